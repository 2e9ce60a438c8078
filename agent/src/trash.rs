//! Deletes discarded folders, whatever a container has left in them.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use cfleet_runtime::blocking;
use cfleet_runtime::loops::{Loop, LoopSpec};
use walkdir::WalkDir;

use crate::layout::entries;
use crate::machine::Machine;

const RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// The loop that deletes what [`Machine::discard`] has moved to the trash.
struct TrashEmptier<'a>(&'a Machine);

/// Empties the trash until the returned future is dropped.
pub async fn keep_empty(machine: Arc<Machine>) -> Infallible {
    machine.loops.drive(LoopSpec::named("trash emptier"), TrashEmptier(&machine)).await
}

impl Loop for TrashEmptier<'_> {
    type Error = anyhow::Error;

    async fn pass(&mut self) -> anyhow::Result<Duration> {
        let mut outcome = Ok(RETRY_INTERVAL);
        for folder in entries(&self.0.layout.trash()).unwrap_or_default() {
            // A folder that cannot be deleted must not keep the others on the disk.
            let deleted = delete(self.0, &folder).await;
            outcome = deleted.with_context(|| format!("cannot delete {}", folder.display())).and(outcome);
        }
        outcome
    }

    async fn woken(&mut self) {
        self.0.wake_trash_emptier.notified().await;
    }

    fn retry_pause(&self) -> Duration {
        RETRY_INTERVAL
    }
}

async fn delete(machine: &Machine, folder: &Path) -> anyhow::Result<()> {
    let path = folder.to_owned();
    if blocking(move || delete_tree(&path)).await.is_err() {
        // A container that ran as root has left files that the agent may not delete, but Docker may.
        machine.docker.replace_with_empty_file(folder).await?;
        fs::remove_file(folder)?;
    }
    Ok(())
}

/// Deletes a folder and follows no symlinks. Unlike `remove_dir_all` it does not recurse, so depth cannot overflow the
/// stack.
fn delete_tree(folder: &Path) -> io::Result<()> {
    WalkDir::new(folder).contents_first(true).into_iter().try_for_each(|entry| match entry? {
        entry if entry.file_type().is_dir() => fs::remove_dir(entry.path()),
        entry => fs::remove_file(entry.path()),
    })
}
