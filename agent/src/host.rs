//! The machine that attempts run on: its Docker engine, its disk, and its health.

use std::io;
use std::path::Path;
use std::time::Duration;

use cfleet_service::disk;
use cfleet_service::loops::Loops;
use cfleet_types::{AttemptId, MIB};
use tokio::sync::Notify;

use crate::Settings;
use crate::docker::Engine;
use crate::layout::Layout;
use crate::settings::Limits;
use crate::stats::DiskSpace;

/// Far longer than Docker's deadlines add up to.
const LONGEST_PASS: Duration = Duration::from_secs(3600);

pub struct Host {
    pub docker: Engine,
    pub layout: Layout,
    pub limits: Limits,
    pub loops: Loops,
    min_free_disk_mib: u64,
    /// Rung when there is something that the coordinator should hear at once.
    pub news: Notify,
    pub trash_waiting: Notify,
}

impl Host {
    pub fn new(layout: Layout, settings: &Settings) -> Self {
        Self {
            docker: Engine::new(layout.root(), settings.registry.clone()),
            layout,
            limits: settings.container.clone(),
            loops: Loops::new(LONGEST_PASS),
            min_free_disk_mib: settings.min_free_disk_mib,
            news: Notify::new(),
            trash_waiting: Notify::new(),
        }
    }

    /// Why this host can take no work at present.
    pub fn problem(&self) -> Option<String> {
        self.docker.problem().or_else(|| match self.free_mib() {
            Ok(free) if free >= self.min_free_disk_mib => None,
            Ok(_) => Some(format!("its disk has less than {} MiB free", self.min_free_disk_mib)),
            Err(error) => Some(format!("its data folder is unusable: {error}")),
        })
    }

    pub fn free_mib(&self) -> io::Result<u64> {
        DiskSpace::at(self.layout.root()).map(|space| space.available / MIB as u64)
    }

    /// Takes a folder out of use at once. Deleting it may take long, and happens later.
    pub fn discard(&self, folder: &Path) -> io::Result<()> {
        let unique = AttemptId::random().to_string();
        disk::if_found(std::fs::rename(folder, self.layout.trash().join(unique)))?;
        self.trash_waiting.notify_one();
        Ok(())
    }
}
