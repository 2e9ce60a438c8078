//! Empty files that mark attempts as finished with, so that a delayed start cannot launch one.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use cfleet_protocol::{Fault, Progress, Refusal};
use cfleet_types::AttemptId;

use crate::layout::{Layout, entries};

/// How long a tombstone is kept. A start's token lasts five minutes, and the rest allows for a coordinator that is away
/// for long.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

/// What became of an attempt that the agent no longer has.
#[derive(Debug, Clone, Copy)]
pub enum Tombstone {
    NeverRan,
    Ran,
}

impl Tombstone {
    fn path(self, layout: &Layout, attempt: AttemptId) -> PathBuf {
        let suffix = match self {
            Self::NeverRan => "never-ran",
            Self::Ran => "ran",
        };
        layout.tombstones().join(format!("{attempt}.{suffix}"))
    }

    pub fn find(layout: &Layout, attempt: AttemptId) -> Option<Self> {
        [Self::Ran, Self::NeverRan].into_iter().find(|tombstone| tombstone.path(layout, attempt).exists())
    }

    /// Creates the tombstone, and returns once it would survive a power cut.
    pub fn write(self, layout: &Layout, attempt: AttemptId) -> io::Result<()> {
        File::create(self.path(layout, attempt))?;
        File::open(layout.tombstones())?.sync_all()
    }

    /// Returns what a coordinator is told about an attempt that has this tombstone.
    pub fn progress(self) -> Progress {
        match self {
            Self::NeverRan => Progress::Refused(Refusal::new(Fault::Nobody, "The start was called off")),
            Self::Ran => Progress::Removed,
        }
    }
}

/// Deletes the tombstones that are older than [`KEPT_FOR`].
pub fn prune(layout: &Layout) -> io::Result<()> {
    for path in entries(&layout.tombstones())? {
        if fs::metadata(&path)?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
