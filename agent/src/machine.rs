//! The machine that attempts run on: its Docker engine, its disk, and its health.

use std::io;
use std::path::Path;
use std::time::Duration;

use cfleet_protocol::Refusal;
use cfleet_runtime::disk;
use cfleet_runtime::loops::Loops;
use cfleet_types::{AttemptId, MIB};
use tokio::sync::Notify;

use crate::Settings;
use crate::docker::Engine;
use crate::layout::Layout;
use crate::settings::Limits;
use crate::stats::DiskSpace;

/// This is far longer than the deadlines of a pass's calls to Docker add up to.
const PASS_TIMEOUT: Duration = Duration::from_secs(600);

/// A node takes no work with fewer free inodes than this, or than a twentieth of all on a small disk.
const MIN_FREE_INODES: u64 = 1000;

pub struct Machine {
    pub docker: Engine,
    pub layout: Layout,
    pub limits: Limits,
    pub loops: Loops,
    min_free_disk_mib: u64,
    /// Rung when there is something that the coordinator should hear at once.
    pub news: Notify,
    pub trash_waiting: Notify,
    pub disk_is_short: Notify,
}

impl Machine {
    pub fn new(layout: Layout, settings: &Settings) -> Self {
        Self {
            docker: Engine::new(layout.root(), settings.registry.clone()),
            layout,
            limits: settings.container.clone(),
            loops: Loops::new(PASS_TIMEOUT),
            min_free_disk_mib: settings.min_free_disk_mib,
            news: Notify::new(),
            trash_waiting: Notify::new(),
            disk_is_short: Notify::new(),
        }
    }

    /// Why this host can take no work at present.
    pub fn problem(&self) -> Option<String> {
        self.blindness().or_else(|| self.disk_shortage(1))
    }

    /// Why this host cannot tell what its containers are doing.
    pub fn blindness(&self) -> Option<String> {
        let lost = || "its data folder is gone; restart the agent, which then enrols anew".to_owned();
        self.docker.problem().or_else(|| (!self.layout.is_intact()).then(lost))
    }

    /// What the disk lacks, if it is to have `margin` times the least that a node needs.
    pub fn disk_shortage(&self, margin: u64) -> Option<String> {
        match DiskSpace::at(self.layout.root()) {
            Err(error) => Some(format!("its data folder is unusable: {error}")),
            Ok(space) if space.available / (MIB as u64) < self.min_free_disk_mib * margin => {
                Some(format!("its disk has less than {} MiB free", self.min_free_disk_mib))
            }
            Ok(DiskSpace { inodes, .. }) => inodes
                .filter(|inodes| inodes.available < MIN_FREE_INODES.min(inodes.total / 20) * margin)
                .map(|_| "its disk has run out of inodes".to_owned()),
        }
    }

    /// Finds what would make any start fail.
    pub async fn check_can_start(&self) -> Result<(), Refusal> {
        let missing_network = match (self.problem(), &self.limits.network) {
            (Some(problem), _) => return Err(Refusal::of_all_work(problem)),
            (None, Some(network)) if self.docker.lacks_network(network).await => network,
            (None, _) => return Ok(()),
        };
        Err(Refusal::of_all_work(format!("Docker has no network {missing_network} (`container.network`)")))
    }

    /// Takes a folder out of use at once. Deleting it may take long, and happens later.
    pub fn discard(&self, folder: &Path) -> io::Result<()> {
        let unique = AttemptId::random().to_string();
        disk::if_found(std::fs::rename(folder, self.layout.trash().join(unique)))?;
        self.trash_waiting.notify_one();
        Ok(())
    }
}
