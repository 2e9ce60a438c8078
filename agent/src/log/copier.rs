//! Copies a container's output from Docker to the spool, without losing or repeating a line.
//!
//! Docker's follower can stall or silently skip whole files when its log rotates. So it only wakes the copier. The
//! bytes come from plain reads, each of which must contain the last record copied. If none does, the log has rotated
//! past it, and the gap is marked.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cfleet_ctrader_cli::handler_crash;
use cfleet_runtime::blocking;
use cfleet_types::{Kind, one_line};
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::cursor::{Cursor, RecordCounter, RecordId};
use super::{CtraderOutput, Spool};
use crate::docker;
use crate::machine::Machine;

/// How many of the newest records to read, in turn, before reading them all.
const WINDOWS: [usize; 4] = [4, 64, 1024, 32 * 1024];
const BATCH_BYTES: usize = 256 * 1024;
/// The least that Docker's JSON adds to a record on disk, and some allowance for escapes.
const RECORD_OVERHEAD_BYTES: u64 = 80;
/// Only rotation stalls the follower, so it is replaced once a burst of output has ended.
const QUIET_AFTER_OUTPUT: Duration = Duration::from_secs(1);
const QUIET_WHEN_IDLE: Duration = Duration::from_secs(60);
/// How long one read of Docker's log may take. What it has copied by then is kept.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// How often the read of a dead container's log may break off while Docker answers otherwise.
const MAX_BREAKS: u32 = 3;
/// A heartbeat carries this much of the latest crash of each cBot.
const MAX_CRASH_CHARS: usize = 300;
const GAP: &str = "[cfleet: output is missing here; Docker rotated it away before it could be read]\n";
const EARLY_GAP: &str =
    "[cfleet: the start of this output may be missing; Docker had already rotated its log]\n";

/// Why a copy stopped before the end of Docker's log.
#[derive(Debug, thiserror::Error)]
pub enum LogCopyError {
    #[error(transparent)]
    Docker(#[from] docker::Error),
    #[error("Docker's log did not end within {} s", READ_TIMEOUT.as_secs())]
    TimedOut,
    #[error("cannot write the log: {0}")]
    Disk(#[from] io::Error),
}

/// What one read of Docker's log found.
#[derive(Default)]
struct ReadSummary {
    /// Whether the read contained the last record that had been copied before.
    reached_cursor: bool,
    records: usize,
    /// An estimate of the space that the records take in Docker's files.
    bytes_on_disk: u64,
}

/// Copies the log of one container.
pub struct LogCopier<'a> {
    pub machine: &'a Machine,
    pub container: &'a str,
    pub spool: &'a Arc<Spool>,
    pub ctrader: Option<&'a CtraderOutput>,
}

impl LogCopier<'_> {
    /// Copies output as it appears, until `done`. Never abandons a copy half-way.
    pub async fn follow(&self, done: impl Future<Output = ()>) {
        let mut done = pin!(done);
        loop {
            // A new follower yields the last record at once, and that wake-up covers whatever was written while there
            // was no follower.
            let follower = self.machine.docker.follow_log(self.container).await;
            let mut wake_ups = pin!(futures_util::stream::iter(follower).flatten().ready_chunks(1024));
            let mut quiet = QUIET_WHEN_IDLE;
            loop {
                let wake_up = tokio::select! {
                    () = &mut done => return,
                    wake_up = timeout(quiet, wake_ups.next()) => wake_up,
                };
                let copied = match wake_up {
                    Err(_) => break,
                    Ok(Some(records)) if records.iter().any(Result::is_ok) => self.catch_up().await.ok(),
                    Ok(_) => None,
                };
                match copied {
                    Some(true) => quiet = QUIET_AFTER_OUTPUT,
                    Some(false) => {}
                    None => tokio::select! {
                        () = &mut done => return,
                        () = sleep(QUIET_AFTER_OUTPUT) => break,
                    },
                }
            }
        }
    }

    /// Copies the rest of a dead container's output, waiting for Docker if it is away.
    pub async fn finish(&self) {
        let mut breaks = 0;
        let notice = loop {
            match self.catch_up().await {
                Ok(_) => break None,
                Err(LogCopyError::Docker(docker::Error::Unreachable(_))) if breaks < MAX_BREAKS => {
                    // An outage of Docker does not count, since the log can be read once it is over.
                    if self.machine.docker.inspect(self.container).await.is_ok() {
                        breaks += 1;
                    }
                    sleep(QUIET_AFTER_OUTPUT).await;
                }
                Err(error) => {
                    break Some(format!("\n[cfleet: the end of this output may be missing: {error}]\n"));
                }
            }
        };
        self.spool.complete(notice.as_deref());
    }

    /// Copies everything that follows the cursor, and returns whether there was anything new.
    async fn catch_up(&self) -> Result<bool, LogCopyError> {
        let before = self.spool.cursor();
        match &before.last {
            None => {
                let limits = &self.machine.limits;
                // A log that is as large as all but one of Docker's files may have rotated already.
                let full_files = u64::from(limits.log_files - 1) * u64::from(limits.log_file_kib) * 1024;
                if self.copy(None, None).await?.bytes_on_disk >= full_files {
                    self.note_gap(EARLY_GAP).await?;
                }
            }
            Some(last) => {
                let is_whole_line = before.column == 0 && last.piece == 0;
                if !self.copy_after(last, is_whole_line).await? {
                    self.note_gap(GAP).await?;
                    self.copy(None, None).await?;
                }
            }
        }
        let after = self.spool.cursor();
        // Once a backtest has logged in, a change of its activity can wait for the next heartbeat.
        let is_run = self.ctrader.is_some_and(|ctrader| ctrader.kind == Kind::Run);
        let is_first_crash = after.latest_crash.is_some() && before.latest_crash.is_none();
        let has_changed = after.reading.activity != before.reading.activity || is_first_crash;
        if has_changed && (is_run || !before.reading.activity.is_working()) {
            self.machine.wake_heartbeat.notify_one();
        }
        Ok(after.last != before.last)
    }

    /// Copies the records that follow `last`, and returns whether Docker still has that record.
    async fn copy_after(&self, last: &RecordId, is_whole_line: bool) -> Result<bool, LogCopyError> {
        // A window that opens inside a long line would miscount its pieces.
        let windows: &[usize] = if is_whole_line { &WINDOWS } else { &[] };
        for &window in windows {
            let read = self.copy(Some(window), Some(last)).await?;
            if read.reached_cursor {
                return Ok(true);
            }
            if read.records < window {
                break;
            }
        }
        Ok(self.copy(None, Some(last)).await?.reached_cursor)
    }

    /// Reads Docker's log once and copies the records that follow `after`.
    async fn copy(
        &self,
        window: Option<usize>,
        after: Option<&RecordId>,
    ) -> Result<ReadSummary, LogCopyError> {
        let mut records = pin!(self.machine.docker.read_log(self.container, window).await?);
        let mut read = ReadSummary { reached_cursor: after.is_none(), ..ReadSummary::default() };
        let mut counter = RecordCounter::default();
        let mut cursor = self.spool.cursor();
        let mut batch = Vec::new();
        let deadline = Instant::now() + READ_TIMEOUT;
        let outcome = loop {
            let record = match timeout_at(deadline, records.try_next()).await {
                Ok(Ok(Some(record))) if Instant::now() < deadline => record,
                Ok(Ok(None)) => break Ok(read),
                Ok(Err(error)) => break Err(error.into()),
                Ok(Ok(Some(_))) | Err(_) => break Err(LogCopyError::TimedOut),
            };
            let id = counter.identify(&record);
            read.records += 1;
            read.bytes_on_disk += record.text.len() as u64 + RECORD_OVERHEAD_BYTES;
            if !read.reached_cursor {
                read.reached_cursor = after == Some(&id);
                continue;
            }
            match self.ctrader {
                Some(ctrader) => {
                    cursor.reading =
                        cursor.reading.after(ctrader.kind, &String::from_utf8_lossy(&record.text));
                    let masked = ctrader.mask(&record.text);
                    if let Some(crash) = handler_crash(&String::from_utf8_lossy(&masked)) {
                        cursor.latest_crash = Some(one_line(crash).chars().take(MAX_CRASH_CHARS).collect());
                    }
                    cursor.write(&masked, &mut batch);
                }
                None => cursor.write(&record.text, &mut batch),
            }
            cursor.last = Some(id);
            if batch.len() >= BATCH_BYTES {
                self.append(std::mem::take(&mut batch), cursor.clone()).await?;
            }
        };
        if !batch.is_empty() {
            self.append(batch, cursor).await?;
        }
        outcome
    }

    /// Writes a notice that output is missing, on a line of its own.
    async fn note_gap(&self, notice: &str) -> io::Result<()> {
        let mut cursor = self.spool.cursor();
        if let Some(ctrader) = self.ctrader {
            cursor.reading = cursor.reading.after_gap(ctrader.kind);
        }
        let mut bytes = Vec::new();
        cursor.end_line(&mut bytes);
        cursor.write(notice.as_bytes(), &mut bytes);
        self.append(bytes, cursor).await
    }

    async fn append(&self, bytes: Vec<u8>, cursor: Cursor) -> io::Result<()> {
        let spool = self.spool.clone();
        blocking(move || spool.append(&bytes, cursor)).await
    }
}
