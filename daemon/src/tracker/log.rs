//! Stores a container's log: in pieces while it runs, and whole once it has exited.

use std::collections::VecDeque;
use std::io::Write;
use std::time::Duration;

use cfleet_ctrader_cli::TradeLine;
use cfleet_runtime::blocking;
use cfleet_types::Kind;
use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::time::timeout;

use super::Result;
use super::step::Step;
use crate::agents::{self, LogRead, LogStream, next_chunk};
use crate::store::{Output, OutputName};

const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
/// A legacy agent never ends the log of a running container, so that is read for this long.
const LIVE_READING_TIME: Duration = Duration::from_secs(2);
/// The longest that one reading of a log which should end may take.
const READING_TIMEOUT: Duration = Duration::from_secs(20);

/// Only the end of a run's log says how it ended.
const JUDGED_BYTES_OF_A_RUN: usize = 256 * 1024;

impl Step<'_> {
    /// Stores the log of a container that has exited, and returns the part that explains the exit. What was read is
    /// stored even if the reading then failed.
    pub(super) async fn store_whole_log(&self, end: Option<u64>) -> Result<Vec<u8>> {
        let mut tail = self.empty_tail(0);
        let is_run = self.attempt.kind == Kind::Run;
        // Backtests are collected a few at a time. Runs are collected all at once, so they need the memory budget.
        let length = match end {
            Some(end) if is_run => tail.limit.min(end as usize),
            _ => 0,
        };
        let _memory = self.tracker.memory.reserve(length).await;
        let outcome = match self.read_log(&mut tail, READING_TIMEOUT).await {
            Ok(false) => Err(agents::Error::Unanswered("the log does not end".into())),
            other => other,
        };
        let mut text =
            if tail.bytes.is_empty() && outcome.is_err() { Vec::new() } else { self.store_log(tail).await? };
        if is_run {
            self.store_trade_lines(&text).await?;
            text = text.split_off(text.len().saturating_sub(JUDGED_BYTES_OF_A_RUN));
        }
        self.unless_lost(outcome, "whole log").await?;
        Ok(text)
    }

    /// Stores the log of a running container as its final one, because a legacy agent is about to delete it.
    pub(super) async fn store_log_so_far(&self) -> Result<()> {
        let mut tail = self.empty_tail(0);
        let outcome = self.read_log(&mut tail, LIVE_READING_TIME).await;
        self.store_trade_lines(&self.store_log(tail).await?).await?;
        outcome?;
        Ok(())
    }

    /// Stores what a running container has added to its log. `end` is where the node says that this ends.
    /// Returns false if the time ran out before all of it was read.
    pub(super) async fn store_new_log_piece(&self, end: Option<u64>) -> Result<bool> {
        let store = &self.tracker.store;
        let limit = self.tracker.settings.storage.max_log_bytes;
        let saved = store.saved_log_end(self.attempt.id).await?;
        if end.is_some_and(|end| end <= saved) {
            return Ok(true);
        }
        let start = end.map_or(saved, |end| saved.max(end.saturating_sub(limit as u64)));
        let _memory = self.tracker.memory.reserve(end.map_or(0, |end| (end - start) as usize)).await;
        let mut tail = self.empty_tail(start);
        let time = if self.attempt.agent_id.is_some() { READING_TIMEOUT } else { LIVE_READING_TIME };
        let outcome = self.read_log(&mut tail, time).await;
        if !tail.bytes.is_empty() {
            let (text, piece) = blocking(move || tail.compress()).await;
            // The lines go first, since a piece that is stored is not read again.
            self.store_trade_lines(&text).await?;
            store.save_log_piece(self.attempt.id, &piece, limit).await?;
        }
        // A legacy agent's log never ends, so what it has sent in that time is all that there is.
        Ok(outcome? || self.attempt.agent_id.is_none())
    }

    /// Stores what a part of a live cBot's log says that it has opened.
    async fn store_trade_lines(&self, log: &[u8]) -> Result<()> {
        if self.attempt.kind == Kind::Run && self.attempt.is_cbot {
            let lines = TradeLine::all_in(&String::from_utf8_lossy(log));
            if !lines.is_empty() {
                self.tracker.store.record_trade_lines(self.attempt.id, &lines).await?;
            }
        }
        Ok(())
    }

    fn empty_tail(&self, start: u64) -> Tail {
        Tail { bytes: VecDeque::new(), end: start, limit: self.tracker.settings.storage.max_log_bytes }
    }

    /// Reads on from the end of `tail` for at most `time`, and returns whether the log ended by then.
    async fn read_log(&self, tail: &mut Tail, time: Duration) -> agents::Result<bool> {
        let opened = timeout(
            OPENING_TIMEOUT,
            self.agent.log(&self.attempt.container_name(), tail.end, LogRead::Snapshot),
        )
        .await;
        let LogStream { mut offset, mut body } =
            opened.map_err(|_| agents::Error::Unanswered("the log did not open".into()))??;
        let read_all = async {
            while let Some(chunk) = next_chunk(&mut body).await? {
                tail.push(offset, &chunk);
                offset += chunk.len() as u64;
            }
            Ok(true)
        };
        timeout(time, read_all).await.unwrap_or(Ok(false))
    }

    async fn store_log(&self, tail: Tail) -> Result<Vec<u8>> {
        let (text, output) = blocking(move || tail.compress()).await;
        self.tracker.store.save_output(self.attempt.id, OutputName::Log, &output).await?;
        Ok(text)
    }
}

/// The last `limit` bytes that have been read of a log.
struct Tail {
    bytes: VecDeque<u8>,
    end: u64,
    limit: usize,
}

impl Tail {
    /// Adds a chunk that starts at `offset`. A node may send what has been read already, or may no longer have what
    /// comes next.
    fn push(&mut self, offset: u64, chunk: &[u8]) {
        if offset > self.end {
            self.bytes.clear();
            self.end = offset;
        }
        let new = chunk.get((self.end - offset) as usize..).unwrap_or_default();
        self.end += new.len() as u64;
        self.bytes.extend(new);
        self.bytes.drain(..self.bytes.len().saturating_sub(self.limit));
    }

    /// Returns the text, and the same text in the form that is stored.
    fn compress(self) -> (Vec<u8>, Output) {
        let text = Vec::from(self.bytes);
        let mut gzip = Gzip::new();
        gzip.push(&text);
        let span = self.end - text.len() as u64..self.end;
        (text, Output { span, gzipped: gzip.finish() })
    }
}

/// Compression into memory, which cannot fail.
pub(super) struct Gzip(GzEncoder<Vec<u8>>);

impl Gzip {
    pub fn new() -> Self {
        Self(GzEncoder::new(Vec::new(), Compression::fast()))
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).expect("a Vec takes any write");
    }

    pub fn compressed_len(&self) -> usize {
        self.0.get_ref().len()
    }

    pub fn finish(self) -> Vec<u8> {
        self.0.finish().expect("a Vec takes any write")
    }
}
