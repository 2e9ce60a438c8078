//! The logs and reports of attempts.

use std::io;
use std::ops::Range;
use std::pin::Pin;

use async_compression::tokio::bufread::GzipDecoder;
use bytes::Bytes;
use cfleet_api_types::AttemptNumber;
use cfleet_protocol::ReportFormat;
use cfleet_types::{AttemptId, InstanceId};
use futures_util::{StreamExt, stream};
use tokio::io::AsyncRead;
use tokio_postgres::Row;
use tokio_util::io::StreamReader;

use super::database::{Database, from_row, sql};
use super::replicas::HAS_FIRST_RELEASE;
use super::{Result, Store};

/// How much of a stored output is read at a time, and so how much memory a slow reader costs.
const SLICE_BYTES: i32 = 256 * 1024;
const PIECES_PER_READ: i32 = 64;

/// Says which of an attempt's outputs is meant.
#[derive(Debug, Clone, Copy)]
pub enum OutputName {
    Log,
    Report(ReportFormat),
}

impl OutputName {
    fn as_str(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Report(format) => format.as_str(),
        }
    }
}

/// A log, a piece of one, or a report, in the form in which it is stored.
pub struct Output {
    /// Which bytes of the uncompressed original these are. Of a long log, only the end is kept.
    pub span: Range<u64>,
    pub gzipped: Vec<u8>,
}

/// An output that is read from Postgres and decompressed only as fast as it is consumed.
pub struct OutputReader {
    /// Which bytes of the original `content` yields.
    pub span: Range<u64>,
    pub content: Pin<Box<dyn AsyncRead + Send>>,
}

from_row!(Output { gzipped } with |row| { span: range_in(row)? });

fn range_in(row: &Row) -> Result<Range<u64>> {
    let offset = |column| row.try_get::<_, i64>(column).map(i64::unsigned_abs);
    Ok(offset("start_offset")?..offset("end_offset")?)
}

fn as_bigint(offset: u64) -> i64 {
    i64::try_from(offset).unwrap_or(i64::MAX)
}

/// Reads the slice of a stored output that begins at `start`, counted in its compressed bytes.
///
/// The slices of an output that is replaced meanwhile would not fit together, so this fails unless the output still
/// ends at `end_offset`.
async fn read_slice(
    db: &Database,
    attempt: AttemptId,
    name: OutputName,
    end_offset: i64,
    start: i32,
) -> Result<Bytes> {
    let bytes: Vec<u8> = sql!(
        "select substring(content from @start + 1 for @length) from outputs
         where attempt_id = @attempt and name = @name and end_offset = @end_offset",
        attempt,
        name = name.as_str(),
        end_offset,
        start,
        length = SLICE_BYTES,
    )
    .value(db)
    .await?;
    Ok(Bytes::from(bytes))
}

impl Store {
    /// Stores a log or a report. Of two readings of one output, the one that reaches further is kept.
    pub async fn save_output(&self, attempt: AttemptId, name: OutputName, output: &Output) -> Result<()> {
        let db = self.db.for_bytes(output.gzipped.len());
        sql!(
            file "sql/outputs/save_output.sql" with [HAS_FIRST_RELEASE],
            attempt,
            name = name.as_str(),
            start = as_bigint(output.span.start),
            end = as_bigint(output.span.end),
            content = output.gzipped,
        )
        .prepared()
        .execute(&db)
        .await
    }

    /// Opens an output of the instance's attempt with this number, if that output is stored.
    pub async fn open_output(
        &self,
        instance: InstanceId,
        number: AttemptNumber,
        name: OutputName,
    ) -> Result<Option<OutputReader>> {
        let row: Option<Row> = sql!(
            "select attempt_id, start_offset, end_offset, length(content) from outputs join attempts on id = attempt_id
             where instance_id = @instance and number = @number and name = @name",
            instance,
            number,
            name = name.as_str(),
        )
        .first(&self.db)
        .await?;
        let Some(row) = row else { return Ok(None) };
        let attempt: AttemptId = row.try_get("attempt_id")?;
        let stored_bytes: i32 = row.try_get("length")?;
        let range = range_in(&row)?;
        let end_offset = as_bigint(range.end);
        let db = self.db.clone();
        let slices = stream::iter((0..stored_bytes).step_by(SLICE_BYTES as usize)).then(move |start| {
            let db = db.clone();
            async move { read_slice(&db, attempt, name, end_offset, start).await.map_err(io::Error::other) }
        });
        Ok(Some(OutputReader { span: range, content: Box::pin(GzipDecoder::new(StreamReader::new(slices))) }))
    }

    /// Records that all that a running container had logged by `at` has been read.
    pub async fn record_log_read(&self, attempt: AttemptId, at: chrono::DateTime<chrono::Utc>) -> Result<()> {
        sql!("update attempts set log_read_at = @at where id = @attempt", attempt, at).execute(&self.db).await
    }

    /// Returns the latest time that [`Self::record_log_read`] has recorded.
    pub async fn log_read_at(&self, attempt: AttemptId) -> Result<Option<chrono::DateTime<chrono::Utc>>> {
        sql!("select max(log_read_at) from attempts where id = @attempt", attempt).value(&self.db).await
    }

    /// Returns the offset up to which the log of a running container has been saved in pieces.
    pub async fn saved_log_end(&self, attempt: AttemptId) -> Result<u64> {
        let end = sql!(
            "select end_offset from log_pieces where attempt_id = @attempt order by start_offset desc limit 1",
            attempt,
        )
        .optional_value(&self.db)
        .await?;
        Ok(end.map_or(0, i64::unsigned_abs))
    }

    /// Stores a piece of a running container's log, and deletes those that lie more than `limit` bytes before its end.
    pub async fn save_log_piece(&self, attempt: AttemptId, piece: &Output, limit: usize) -> Result<()> {
        let db = self.db.for_bytes(piece.gzipped.len());
        sql!(
            file "sql/outputs/save_log_piece.sql",
            attempt,
            start = as_bigint(piece.span.start),
            end = as_bigint(piece.span.end),
            content = piece.gzipped,
            limit = as_bigint(limit as u64),
        )
        .execute(&db)
        .await
    }

    /// Returns the next few pieces that start after `after_start`, or the first few, in order.
    pub async fn log_pieces(&self, attempt: AttemptId, after_start: Option<u64>) -> Result<Vec<Output>> {
        sql!(
            file "sql/outputs/read_log_pieces.sql",
            attempt,
            after_start = after_start.map_or(-1, as_bigint),
            max_pieces = PIECES_PER_READ,
            max_bytes = SLICE_BYTES,
        )
        .all(&self.db)
        .await
    }
}
