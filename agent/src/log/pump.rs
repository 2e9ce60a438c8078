//! Copies a container's output from Docker to the spool, without losing or repeating a line.
//!
//! Docker's follower can stall or silently skip whole files when its log rotates. So it serves only
//! as a doorbell. The bytes come from plain reads, each of which must contain the last record
//! copied. If none does, the log has rotated past it, and the gap is marked.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cfleet_ctrader_cli::{Reading, handler_crash};
use cfleet_runtime::blocking;
use cfleet_types::{Kind, one_line};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Console, Spool};
use crate::docker::{self, LogRecord};
use crate::machine::Machine;

/// How many of the newest records to read, in turn, before reading them all.
const WINDOWS: [usize; 4] = [4, 64, 1024, 32 * 1024];
const BATCH_BYTES: usize = 256 * 1024;
const MAX_LINE_BYTES: usize = 64 * 1024;
/// The least that Docker's JSON adds to a record on disk, and some allowance for escapes.
const RECORD_OVERHEAD_BYTES: u64 = 80;
/// Only rotation stalls the doorbell, so it is replaced once a burst of output has ended.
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

/// Identifies a record in Docker's log.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Mark {
    from_stderr: bool,
    timestamp: String,
    /// Which piece of a long line.
    piece: u64,
}

/// How far Docker's log has been copied.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cursor {
    last: Option<Mark>,
    /// The length of the unfinished line at the end of the spool.
    column: usize,
    #[serde(default)]
    pub(super) reading: Reading,
    /// What the console last said of a crash in a handler, with secrets masked.
    #[serde(default)]
    pub(super) latest_crash: Option<String>,
}

impl Cursor {
    fn write(&mut self, text: &[u8], out: &mut Vec<u8>) {
        if self.column > 0 && self.column + text.len() > MAX_LINE_BYTES {
            self.end_line(out);
        }
        out.extend_from_slice(text);
        self.column = if text.ends_with(b"\n") { 0 } else { self.column + text.len() };
    }

    fn end_line(&mut self, out: &mut Vec<u8>) {
        out.extend((self.column > 0).then_some(b'\n'));
        self.column = 0;
    }
}

/// Numbers the pieces of long lines. The two streams interleave, so each has its own count.
#[derive(Default)]
struct Marker([Mark; 2]);

impl Marker {
    fn mark(&mut self, record: &LogRecord) -> Mark {
        let previous = &mut self.0[usize::from(record.from_stderr)];
        let piece = if previous.timestamp == record.timestamp { previous.piece + 1 } else { 0 };
        *previous = Mark { from_stderr: record.from_stderr, timestamp: record.timestamp.clone(), piece };
        previous.clone()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LogCopyError {
    #[error(transparent)]
    Docker(#[from] docker::Error),
    #[error("Docker's log did not end within {} s", READ_TIMEOUT.as_secs())]
    Endless,
    #[error("cannot write the log: {0}")]
    Disk(#[from] io::Error),
}

/// What one read of Docker's log found.
#[derive(Default)]
struct Read {
    reached_cursor: bool,
    records: usize,
    bytes_on_disk: u64,
}

pub struct LogCopier<'a> {
    pub machine: &'a Machine,
    pub container: &'a str,
    pub spool: &'a Arc<Spool>,
    pub console: Option<&'a Console>,
}

impl LogCopier<'_> {
    /// Copies output as it appears, until `done`. Never abandons a copy half-way.
    pub async fn follow(&self, done: impl Future<Output = ()>) {
        let mut done = pin!(done);
        loop {
            // Asking for the last record makes a new doorbell ring once, which covers whatever
            // was written while there was none.
            let doorbell = self.machine.docker.logs(self.container, Some(1), true).await;
            let mut rings = pin!(futures_util::stream::iter(doorbell).flatten().ready_chunks(1024));
            let mut quiet = QUIET_WHEN_IDLE;
            loop {
                let ring = tokio::select! {
                    () = &mut done => return,
                    ring = timeout(quiet, rings.next()) => ring,
                };
                let copied = match ring {
                    Err(_) => break,
                    Ok(Some(rings)) if rings.iter().any(Result::is_ok) => self.catch_up().await.ok(),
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
                    breaks += u32::from(self.machine.docker.inspect(self.container).await.is_ok());
                    sleep(QUIET_AFTER_OUTPUT).await;
                }
                Err(error) => {
                    break Some(format!("\n[cfleet: the end of this output may be missing: {error}]\n"));
                }
            }
        };
        self.spool.complete(notice.as_deref());
    }

    /// Returns whether there was anything new.
    async fn catch_up(&self) -> Result<bool, LogCopyError> {
        let before = self.spool.cursor();
        match &before.last {
            None => {
                let limits = &self.machine.limits;
                let full_files = u64::from(limits.log_files - 1) * u64::from(limits.log_file_kib) * 1024;
                if self.copy(None, None).await?.bytes_on_disk >= full_files {
                    self.note_gap(EARLY_GAP).await?;
                }
            }
            Some(last) if !self.copy_after(last, before.column == 0 && last.piece == 0).await? => {
                self.note_gap(GAP).await?;
                self.copy(None, None).await?;
            }
            Some(_) => {}
        }
        let after = self.spool.cursor();
        // A backtest's advances past its login can wait for the next heartbeat.
        let is_run = self.console.is_some_and(|console| console.kind == Kind::Run);
        let has_changed = after.reading.activity != before.reading.activity
            || after.latest_crash.is_some() && before.latest_crash.is_none();
        if has_changed && (is_run || !before.reading.activity.is_working()) {
            self.machine.news.notify_one();
        }
        Ok(after.last != before.last)
    }

    /// Returns whether Docker still has the record `last`.
    async fn copy_after(&self, last: &Mark, is_whole_line: bool) -> Result<bool, LogCopyError> {
        // A window that opens inside a long line would miscount its pieces.
        for window in WINDOWS.into_iter().filter(|_| is_whole_line) {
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
    async fn copy(&self, window: Option<usize>, after: Option<&Mark>) -> Result<Read, LogCopyError> {
        let mut records = pin!(self.machine.docker.logs(self.container, window, false).await?);
        let mut read = Read { reached_cursor: after.is_none(), ..Read::default() };
        let (mut marker, mut cursor, mut batch) = (Marker::default(), self.spool.cursor(), Vec::new());
        let deadline = Instant::now() + READ_TIMEOUT;
        let outcome = loop {
            let record = match timeout_at(deadline, records.try_next()).await {
                Ok(Ok(Some(record))) if Instant::now() < deadline => record,
                Ok(Ok(None)) => break Ok(read),
                Ok(Err(error)) => break Err(error.into()),
                Ok(Ok(Some(_))) | Err(_) => break Err(LogCopyError::Endless),
            };
            let mark = marker.mark(&record);
            read.records += 1;
            read.bytes_on_disk += record.text.len() as u64 + RECORD_OVERHEAD_BYTES;
            if !read.reached_cursor {
                read.reached_cursor = after == Some(&mark);
                continue;
            }
            match self.console {
                Some(console) => {
                    cursor.reading =
                        cursor.reading.after(console.kind, &String::from_utf8_lossy(&record.text));
                    let masked = console.mask(&record.text);
                    if let Some(crash) = handler_crash(&String::from_utf8_lossy(&masked)) {
                        cursor.latest_crash = Some(one_line(crash).chars().take(MAX_CRASH_CHARS).collect());
                    }
                    cursor.write(&masked, &mut batch);
                }
                None => cursor.write(&record.text, &mut batch),
            }
            cursor.last = Some(mark);
            if batch.len() >= BATCH_BYTES {
                self.append(std::mem::take(&mut batch), cursor.clone()).await?;
            }
        };
        if !batch.is_empty() {
            self.append(batch, cursor).await?;
        }
        outcome
    }

    async fn note_gap(&self, notice: &str) -> io::Result<()> {
        let (mut cursor, mut bytes) = (self.spool.cursor(), Vec::new());
        cursor.reading =
            self.console.map_or(cursor.reading, |console| cursor.reading.after_gap(console.kind));
        cursor.end_line(&mut bytes);
        cursor.write(notice.as_bytes(), &mut bytes);
        self.append(bytes, cursor).await
    }

    async fn append(&self, bytes: Vec<u8>, cursor: Cursor) -> io::Result<()> {
        let spool = self.spool.clone();
        blocking(move || spool.append(&bytes, cursor)).await
    }
}
