//! What the agent must remember about an attempt across its own restart.

use std::io;
use std::path::PathBuf;

use cfleet_protocol::{ConsoleOptions, Exit};
use cfleet_runtime::{blocking, disk, lock};
use cfleet_types::Kind;
use serde::{Deserialize, Serialize};

use super::Attempt;

/// First saved just before Docker is told to start, so a folder without one never ran.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub kind: Kind,
    pub container_id: Option<String>,
    pub cache: Option<PathBuf>,
    pub console: Option<ConsoleOptions>,
    /// The container has secrets, and the record that held them was lost.
    #[serde(default)]
    pub has_lost_secrets: bool,
    /// The folder that the container writes to was lost before the container was adopted.
    #[serde(default)]
    pub has_lost_folder: bool,
    #[serde(default)]
    pub has_home: bool,
    /// The id may never be started again. Protocol 1 alone allows that after a stop.
    pub single_use: bool,
    pub halted: bool,
    /// Saved so that the outcome survives someone pruning Docker's containers.
    pub exit: Option<Exit>,
}

impl Record {
    /// For an attempt about which nothing was stored.
    pub fn bare(kind: Kind) -> Self {
        Self {
            kind,
            container_id: None,
            cache: None,
            console: None,
            has_lost_secrets: false,
            has_lost_folder: false,
            has_home: false,
            single_use: true,
            halted: false,
            exit: None,
        }
    }
}

impl Attempt {
    /// The change holds in memory even if saving fails.
    pub(super) async fn save_record(&self, change: impl FnOnce(&mut Record)) -> io::Result<()> {
        change(&mut lock(&self.record));
        let (path, record) = (self.folder.record(), self.record());
        blocking(move || disk::save_json(&path, &record)).await
    }
}
