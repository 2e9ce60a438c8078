//! Deletes discarded folders, whatever a container has left in them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use cfleet_runtime::blocking;
use walkdir::WalkDir;

use crate::layout::entries;
use crate::machine::Machine;

const RETRY_INTERVAL: Duration = Duration::from_secs(60);

pub async fn keep_empty(machine: Arc<Machine>) {
    loop {
        for folder in entries(&machine.layout.trash()).unwrap_or_default() {
            if let Err(error) = delete(&machine, &folder).await {
                tracing::warn!("cannot delete {} yet: {error:#}", folder.display());
            }
        }
        tokio::time::timeout(RETRY_INTERVAL, machine.trash_waiting.notified()).await.ok();
    }
}

async fn delete(machine: &Machine, folder: &Path) -> anyhow::Result<()> {
    let path = folder.to_owned();
    if blocking(move || delete_tree(&path)).await.is_err() {
        machine.docker.replace_with_empty_file(folder).await?;
        fs::remove_file(folder)?;
    }
    Ok(())
}

/// Follows no links. Unlike `remove_dir_all` it does not recurse, so depth cannot overflow the stack.
fn delete_tree(folder: &Path) -> io::Result<()> {
    WalkDir::new(folder).contents_first(true).into_iter().try_for_each(|entry| match entry? {
        entry if entry.file_type().is_dir() => fs::remove_dir(entry.path()),
        entry => fs::remove_file(entry.path()),
    })
}
