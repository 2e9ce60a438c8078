//! Deletes discarded folders, whatever a container has left in them.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::ensure;
use cfleet_runtime::blocking;
use cfleet_runtime::loops::{Loop, LoopSpec};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use walkdir::WalkDir;

use crate::layout::entries;
use crate::machine::Machine;

const RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// A pass waits this long for a deletion. One that takes longer goes on, and the next pass waits for it again.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// The loop that deletes what [`Machine::discard`] has moved to the trash.
struct TrashEmptier {
    machine: Arc<Machine>,
    /// A deletion has no time limit and cannot be interrupted, so it runs apart from the pass, one at a time.
    deletion: Option<AbortOnDropHandle<anyhow::Result<()>>>,
}

/// Empties the trash until the returned future is dropped.
pub async fn keep_empty(machine: Arc<Machine>) -> Infallible {
    let emptier = TrashEmptier { machine: machine.clone(), deletion: None };
    machine.loops.drive(LoopSpec::named("trash emptier"), emptier).await
}

impl Loop for TrashEmptier {
    type Error = anyhow::Error;

    async fn pass(&mut self) -> anyhow::Result<Duration> {
        let deletion = self
            .deletion
            .get_or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(delete_all(self.machine.clone()))));
        let Ok(outcome) = timeout(LONGEST_WAIT, deletion).await else { return Ok(Duration::ZERO) };
        self.deletion = None;
        outcome??;
        Ok(RETRY_INTERVAL)
    }

    async fn woken(&mut self) {
        // While a deletion is running, a wake-up is kept for the folders that were discarded after it began.
        if self.deletion.is_some() {
            return;
        }
        self.machine.wake_trash_emptier.notified().await;
    }

    fn retry_pause(&self) -> Duration {
        RETRY_INTERVAL
    }
}

/// Tries every folder in the trash, since one that cannot be deleted must not keep the others on the disk.
async fn delete_all(machine: Arc<Machine>) -> anyhow::Result<()> {
    let mut failures = Vec::new();
    for folder in entries(&machine.layout.trash()).unwrap_or_default() {
        if let Err(error) = delete(&machine, &folder).await {
            failures.push(format!("cannot delete {}: {error:#}", folder.display()));
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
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
