//! Positions in Docker's log, which has none of its own.
//!
//! A cursor is stored in the spool's checkpoint, so the names of its fields must stay.

use cfleet_ctrader_cli::OutputState;
use serde::{Deserialize, Serialize};

use crate::docker::LogRecord;

/// A line is broken between two of Docker's records where it would grow beyond this length.
const MAX_LINE_BYTES: usize = 64 * 1024;

/// Identifies a record in Docker's log.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RecordId {
    from_stderr: bool,
    timestamp: String,
    /// Which piece of a long line the record is, counted from zero.
    pub piece: u64,
}

/// How far Docker's log has been copied.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cursor {
    /// The last record that was copied, which is absent before the first.
    pub last: Option<RecordId>,
    /// The length of the unfinished line at the end of the spool.
    pub column: usize,
    /// What the output of the cTrader CLI has shown up to here.
    #[serde(default)]
    pub reading: OutputState,
    /// What the cTrader CLI last printed about a crash in a handler, with secrets masked.
    #[serde(default)]
    pub latest_crash: Option<String>,
}

impl Cursor {
    /// Adds `text` to `out`, on a new line if the current one would grow too long.
    pub fn write(&mut self, text: &[u8], out: &mut Vec<u8>) {
        if self.column > 0 && self.column + text.len() > MAX_LINE_BYTES {
            self.end_line(out);
        }
        out.extend_from_slice(text);
        self.column = if text.ends_with(b"\n") { 0 } else { self.column + text.len() };
    }

    /// Adds a line break to `out` if a line is unfinished.
    pub fn end_line(&mut self, out: &mut Vec<u8>) {
        if self.column > 0 {
            out.push(b'\n');
        }
        self.column = 0;
    }
}

/// Numbers the pieces of long lines. The two streams interleave, so each has its own count.
#[derive(Default)]
pub struct RecordCounter([RecordId; 2]);

impl RecordCounter {
    pub fn identify(&mut self, record: &LogRecord) -> RecordId {
        let previous = &mut self.0[usize::from(record.from_stderr)];
        let piece = if previous.timestamp == record.timestamp { previous.piece + 1 } else { 0 };
        *previous = RecordId { from_stderr: record.from_stderr, timestamp: record.timestamp.clone(), piece };
        previous.clone()
    }
}
