//! Empty files that mark attempts as finished with, so that a delayed start cannot launch one.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use cfleet_protocol::{Blame, Progress, Refusal};
use cfleet_types::AttemptId;

use crate::layout::{Layout, entries};

/// A start's token lasts five minutes. The rest allows for a coordinator that is away for long.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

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

    pub fn raise(self, layout: &Layout, attempt: AttemptId) -> io::Result<()> {
        File::create(self.path(layout, attempt))?;
        File::open(layout.tombstones())?.sync_all()
    }

    pub fn progress(self) -> Progress {
        match self {
            Self::NeverRan => Progress::Refused(Refusal::new(Blame::Nobody, "The start was called off")),
            Self::Ran => Progress::Removed,
        }
    }
}

pub fn prune(layout: &Layout) -> io::Result<()> {
    for path in entries(&layout.tombstones())? {
        if fs::metadata(&path)?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
