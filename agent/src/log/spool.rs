//! An append-only log on disk that keeps its newest bytes.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use cfleet_ctrader_cli::OutputState;
use cfleet_protocol::dropped_log_notice;
use cfleet_runtime::{blocking, disk, lock};
use cfleet_types::MIB;
use futures_util::Stream;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::cursor::Cursor;

/// The size of one file of the log. The current segment and the one before it are kept.
const SEGMENT_BYTES: u64 = 8 * MIB as u64;
const READ_BYTES: u64 = 64 * 1024;
const MAX_NEWEST_BYTES: usize = 4096;
/// How much waits in memory while the disk is full.
const MAX_UNSAVED_BYTES: usize = MIB;

/// How far the log on disk goes. It is saved after the bytes that it counts, so a crash repeats a write but never skips
/// one.
#[derive(Default, Serialize, Deserialize)]
struct Checkpoint {
    end: u64,
    cursor: Cursor,
}

/// What the writer knows. `unsaved` contains the bytes after `saved_end` that the disk has not taken yet.
struct State {
    saved_end: u64,
    unsaved: Vec<u8>,
    cursor: Cursor,
}

/// What readers know of the log, and wait on.
#[derive(Clone, Default)]
struct Extent {
    end: u64,
    /// The latest append if it was small, so that a follower need not wait for the disk.
    newest: Bytes,
    /// Whether nothing more will be appended.
    complete: bool,
}

/// What the output of the cTrader CLI has shown so far.
pub struct OutputSummary {
    pub reading: OutputState,
    /// The latest crash in one of the cBot's event handlers, with secrets masked.
    pub latest_crash: Option<String>,
    /// The time since the reading last took a step.
    pub unchanged_for: Duration,
}

/// Where a read of the log stops.
#[derive(Clone, Copy)]
pub enum ReadMode {
    /// It stops at the end that the log has when the read begins.
    ToCurrentEnd,
    /// It waits for more output until the log is complete.
    Follow,
}

/// The log of one attempt, in which every byte has an offset that never changes.
pub struct Spool {
    folder: PathBuf,
    state: Mutex<State>,
    /// A copy of the cursor, with when its reading last took a step. Heartbeats read it, so it is not under the lock
    /// that waits for the disk.
    reading: Mutex<(Cursor, Instant)>,
    extent: watch::Sender<Extent>,
}

impl Spool {
    /// Opens the log in `folder`, or an empty one. Writes are not synced, so if a power cut lost some, the spool starts
    /// again from Docker's copy.
    pub fn open(folder: PathBuf) -> Self {
        let checkpoint = disk::load_json::<Checkpoint>(&folder.join("checkpoint")).ok().flatten();
        let intact = checkpoint.filter(|Checkpoint { end, .. }| {
            let last = end.saturating_sub(1);
            let segment = fs::metadata(folder.join((last / SEGMENT_BYTES).to_string()));
            segment.is_ok_and(|segment| segment.len() > last % SEGMENT_BYTES)
        });
        let Checkpoint { end, cursor } = intact.unwrap_or_default();
        let reading = Mutex::new((cursor.clone(), Instant::now()));
        let state = Mutex::new(State { saved_end: end, unsaved: Vec::new(), cursor });
        Self { folder, state, reading, extent: watch::Sender::new(Extent { end, ..Extent::default() }) }
    }

    pub(super) fn cursor(&self) -> Cursor {
        lock(&self.state).cursor.clone()
    }

    pub fn summary(&self) -> OutputSummary {
        let (cursor, stepped_at) = &*lock(&self.reading);
        OutputSummary {
            reading: cursor.reading,
            latest_crash: cursor.latest_crash.clone(),
            unchanged_for: stepped_at.elapsed(),
        }
    }

    pub fn end(&self) -> u64 {
        self.extent.borrow().end
    }

    /// Appends `bytes`, which bring the log up to `cursor`. On an error nothing was appended.
    pub(super) fn append(&self, bytes: &[u8], cursor: Cursor) -> io::Result<()> {
        let mut state = lock(&self.state);
        if state.unsaved.len() > MAX_UNSAVED_BYTES {
            self.save(&mut state)?;
        }
        // The time that an image took to pull does not count.
        let is_step = cursor.reading.steps != state.cursor.reading.steps || state.saved_end == 0;
        let stepped_at = if is_step { Instant::now() } else { lock(&self.reading).1 };
        *lock(&self.reading) = (cursor.clone(), stepped_at);
        state.cursor = cursor;
        self.push(&mut state, bytes);
        Ok(())
    }

    /// Ends the log, with a last line if something has to be explained.
    pub fn complete(&self, notice: Option<&str>) {
        if let Some(notice) = notice {
            self.push(&mut lock(&self.state), notice.as_bytes());
        }
        self.extent.send_modify(|extent| extent.complete = true);
    }

    fn push(&self, state: &mut State, bytes: &[u8]) {
        state.unsaved.extend_from_slice(bytes);
        let end = state.saved_end + state.unsaved.len() as u64;
        let newest = Bytes::copy_from_slice(if bytes.len() <= MAX_NEWEST_BYTES { bytes } else { &[] });
        self.extent.send_modify(|extent| {
            extent.end = end;
            extent.newest = newest;
        });
        if let Err(error) = self.save(state) {
            tracing::debug!(%error, "keeping log output in memory");
        }
    }

    fn save(&self, state: &mut State) -> io::Result<()> {
        fs::create_dir(&self.folder).ok();
        let mut end = state.saved_end;
        let mut rest = &state.unsaved[..];
        while !rest.is_empty() {
            let index = end / SEGMENT_BYTES;
            let within = end % SEGMENT_BYTES;
            let (piece, later) = rest.split_at(rest.len().min((SEGMENT_BYTES - within) as usize));
            if within == 0
                && let Some(oldest) = index.checked_sub(2)
            {
                disk::if_found(fs::remove_file(self.segment(oldest)))?;
            }
            let file = File::options().write(true).create(true).truncate(false).open(self.segment(index))?;
            file.write_all_at(piece, within)?;
            end += piece.len() as u64;
            rest = later;
        }
        let draft = self.folder.join("checkpoint.new");
        fs::write(&draft, serde_json::to_vec(&Checkpoint { end, cursor: state.cursor.clone() })?)?;
        fs::rename(draft, self.folder.join("checkpoint"))?;
        state.saved_end = end;
        state.unsaved = Vec::new();
        Ok(())
    }

    fn segment(&self, index: u64) -> PathBuf {
        self.folder.join(index.to_string())
    }

    /// Returns the offset of the oldest byte that is still kept.
    pub fn start(&self) -> u64 {
        let current_segment = self.end().saturating_sub(1) / SEGMENT_BYTES;
        current_segment.saturating_sub(1) * SEGMENT_BYTES
    }

    /// Returns some of the bytes from `offset`, which must be before the end.
    fn read_at(&self, offset: u64) -> io::Result<Bytes> {
        let state = lock(&self.state);
        if let Some(into_unsaved) = offset.checked_sub(state.saved_end) {
            return Ok(Bytes::copy_from_slice(&state.unsaved[into_unsaved as usize..]));
        }
        let within = offset % SEGMENT_BYTES;
        let mut bytes =
            vec![0; READ_BYTES.min(state.saved_end - offset).min(SEGMENT_BYTES - within) as usize];
        File::open(self.segment(offset / SEGMENT_BYTES))?.read_exact_at(&mut bytes, within)?;
        Ok(bytes.into())
    }

    /// Streams the log from `offset`. It fails if the reader falls so far behind that its next byte is gone.
    pub fn read(self: Arc<Self>, offset: u64, mode: ReadMode) -> impl Stream<Item = io::Result<Bytes>> {
        let stop_at = match mode {
            ReadMode::ToCurrentEnd => self.end(),
            ReadMode::Follow => u64::MAX,
        };
        futures_util::stream::try_unfold((self, offset), move |(spool, offset)| async move {
            let mut extent = spool.extent.subscribe();
            let ready = extent.wait_for(|extent| offset >= stop_at || offset < extent.end || extent.complete);
            let Extent { end, newest, .. } = ready.await.map_err(io::Error::other)?.clone();
            if offset >= end.min(stop_at) {
                return Ok(None);
            }
            let reader = spool.clone();
            let bytes = if offset + newest.len() as u64 == end {
                newest
            } else {
                blocking(move || reader.read_at(offset)).await?
            };
            let next = offset + bytes.len() as u64;
            Ok(Some((bytes, (spool, next))))
        })
    }

    /// Returns the notice of dropped output, if there is any, for a reader that cannot be told an offset.
    pub fn preface(start: u64) -> Option<Bytes> {
        (start > 0).then(|| dropped_log_notice(start).into())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::TryStreamExt;

    use super::*;

    async fn content(spool: &Arc<Spool>, offset: u64) -> Vec<u8> {
        spool.clone().read(offset, ReadMode::ToCurrentEnd).try_collect::<Vec<_>>().await.unwrap().concat()
    }

    #[tokio::test]
    async fn offsets_stay_the_same_across_rotation_and_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let written: Vec<u8> = (0..20 * MIB).map(|index| (index % 251) as u8).collect();
        let spool = Spool::open(folder.path().into());
        for piece in written.chunks(3 * MIB) {
            spool.append(piece, Cursor::default()).unwrap();
        }
        let reopened = Arc::new(Spool::open(folder.path().into()));
        assert_eq!(reopened.start(), SEGMENT_BYTES);
        assert!(content(&reopened, SEGMENT_BYTES + 7).await == written[SEGMENT_BYTES as usize + 7..]);
        assert!(!folder.path().join("0").exists());
    }

    #[tokio::test]
    async fn output_waits_in_memory_while_the_disk_refuses_it() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("missing/log");
        let spool = Arc::new(Spool::open(folder.clone()));
        spool.append(b"one ", Cursor::default()).unwrap();
        assert_eq!(content(&spool, 0).await, b"one ");

        fs::create_dir_all(&folder).unwrap();
        spool.append(b"two", Cursor::default()).unwrap();
        assert_eq!(content(&Arc::new(Spool::open(folder)), 0).await, b"one two");
    }
}
