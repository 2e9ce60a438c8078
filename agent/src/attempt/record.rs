//! What the agent must remember about an attempt across its own restart.

use std::io;
use std::path::PathBuf;

use cfleet_protocol::{CtraderOptions, Exit};
use cfleet_runtime::{blocking, disk, lock};
use cfleet_types::Kind;
use serde::{Deserialize, Serialize};

use super::Attempt;

/// The content of an attempt's `record.json`, whose field names must stay for later releases to read.
///
/// It is first saved just before Docker is told to start, so the container of a folder without one never ran.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub kind: Kind,
    pub container_id: Option<String>,
    /// The cache folder that the container mounts, which must not be cleaned while it runs.
    pub cache: Option<PathBuf>,
    /// The options for the cTrader CLI, which are present if the container runs a cBot.
    pub console: Option<CtraderOptions>,
    /// Whether the container has secrets, and the record that contained them was lost.
    #[serde(default)]
    pub has_lost_secrets: bool,
    /// Whether the folder that the container writes to was lost before the container was adopted.
    #[serde(default)]
    pub has_lost_folder: bool,
    /// Whether the container has a home folder that the coordinator keeps.
    #[serde(default)]
    pub has_home: bool,
    /// Whether the id may never be started again. A legacy coordinator may use an id again after a stop.
    pub single_use: bool,
    /// Whether the agent has begun to stop the container, which it must go on with after a restart.
    pub halted: bool,
    /// How the container ended. It is saved so that the outcome survives someone pruning Docker's containers.
    pub exit: Option<Exit>,
}

impl Record {
    /// Returns the record of an attempt about which only the kind is known.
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
    /// Changes the record and saves it. The change stays in memory even if saving fails.
    pub(super) async fn save_record(&self, change: impl FnOnce(&mut Record)) -> io::Result<()> {
        change(&mut lock(&self.record));
        let path = self.folder.record();
        let record = self.record();
        blocking(move || disk::save_json(&path, &record)).await
    }
}
