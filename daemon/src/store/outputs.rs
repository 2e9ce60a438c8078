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

use super::database::{from_row, prepared};
use super::{Result, Store};

/// How much of a stored output is read at a time, and so how much memory a slow reader costs.
const SLICE_BYTES: i32 = 256 * 1024;
const PIECES_PER_READ: i32 = 64;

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

pub struct Output {
    /// Which bytes of the original these are.
    pub span: Range<u64>,
    pub gzipped: Vec<u8>,
}

/// An output that is read from Postgres and decompressed only as fast as it is consumed.
pub struct OutputReader {
    pub span: Range<u64>,
    pub content: Pin<Box<dyn AsyncRead + Send>>,
}

from_row!(Output { gzipped } with |row| { span: span_in(row)? });

fn span_in(row: &Row) -> Result<Range<u64>> {
    let offset = |column| row.try_get::<_, i64>(column).map(i64::unsigned_abs);
    Ok(offset("start_offset")?..offset("end_offset")?)
}

fn as_bigint(offset: u64) -> i64 {
    i64::try_from(offset).unwrap_or(i64::MAX)
}

impl Store {
    /// Of two readings of one output, the one that reaches further is kept.
    pub async fn save_output(&self, attempt: AttemptId, name: OutputName, output: &Output) -> Result<()> {
        let sql = "
            with replaced as (delete from log_pieces where attempt_id = $1 and $2 = 'log' and end_offset <= $4)
            insert into outputs (attempt_id, name, start_offset, end_offset, content) values ($1, $2, $3, $4, $5)
            on conflict (attempt_id, name) do update
            set start_offset = $3, end_offset = $4, content = $5, stored_at = now()
            where outputs.end_offset < $4";
        let [start, end] = [output.span.start, output.span.end].map(as_bigint);
        let db = self.db.for_bytes(output.gzipped.len());
        db.execute(prepared(sql), &[&attempt, &name.as_str(), &start, &end, &output.gzipped]).await.map(drop)
    }

    pub async fn open_output(
        &self,
        instance: InstanceId,
        number: AttemptNumber,
        name: OutputName,
    ) -> Result<Option<OutputReader>> {
        let find = "
            select attempt_id, start_offset, end_offset, length(content) from outputs join attempts on id = attempt_id
            where instance_id = $1 and number = $2 and name = $3";
        // The slices of an output that is replaced meanwhile would not fit together, so its end is named too.
        let slice = "
            select substring(content from $4 + 1 for $5) from outputs
            where attempt_id = $1 and name = $2 and end_offset = $3";
        let Some(row) = self.db.first::<Row>(find, &[&instance, &number, &name.as_str()]).await? else {
            return Ok(None);
        };
        let (attempt, span): (AttemptId, _) = (row.try_get("attempt_id")?, span_in(&row)?);
        let (db, end) = (self.db.clone(), as_bigint(span.end));
        let starts = (0..row.try_get::<_, i32>("length")?).step_by(SLICE_BYTES as usize);
        let slices = stream::iter(starts).then(move |start| {
            let db = db.clone();
            async move {
                let found = db
                    .one::<(Vec<u8>,)>(slice, &[&attempt, &name.as_str(), &end, &start, &SLICE_BYTES])
                    .await;
                found.map(|(bytes,)| Bytes::from(bytes)).map_err(io::Error::other)
            }
        });
        Ok(Some(OutputReader { span, content: Box::pin(GzipDecoder::new(StreamReader::new(slices))) }))
    }

    /// How far the pieces of a running container's log reach.
    pub async fn saved_log_end(&self, attempt: AttemptId) -> Result<u64> {
        let sql =
            "select end_offset from log_pieces where attempt_id = $1 order by start_offset desc limit 1";
        Ok(self.db.column(sql, &[&attempt]).await?.pop().map_or(0, i64::unsigned_abs))
    }

    /// Deletes the pieces that lie more than `limit` bytes before the end of this one.
    pub async fn save_log_piece(&self, attempt: AttemptId, piece: &Output, limit: usize) -> Result<()> {
        let sql = "
            with dropped as (
                delete from log_pieces where attempt_id = $1 and start_offset < $3 - $5 and end_offset <= $3 - $5
            )
            insert into log_pieces select id, $2, $3, $4 from attempts where id = $1 and container = 'alive'
            on conflict do nothing";
        let [start, end, limit] = [piece.span.start, piece.span.end, limit as u64].map(as_bigint);
        let db = self.db.for_bytes(piece.gzipped.len());
        db.execute(sql, &[&attempt, &start, &end, &piece.gzipped, &limit]).await.map(drop)
    }

    /// The next few pieces that start after `start`, in order.
    pub async fn log_pieces(&self, attempt: AttemptId, after_start: Option<u64>) -> Result<Vec<Output>> {
        let sql = "
            select start_offset, end_offset, content as gzipped from (
                select *, sum(length(content)) over (order by start_offset) - length(content) as bytes_before
                from log_pieces where attempt_id = $1 and start_offset > $2 order by start_offset limit $3
            ) pieces
            where bytes_before < $4 order by start_offset";
        let after_start = after_start.map_or(-1, as_bigint);
        self.db.all(sql, &[&attempt, &after_start, &PIECES_PER_READ, &SLICE_BYTES]).await
    }
}
