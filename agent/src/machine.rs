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
use crate::settings::ContainerLimits;
use crate::stats::DiskSpace;

/// This is far longer than the deadlines of a pass's calls to Docker add up to.
const PASS_TIMEOUT: Duration = Duration::from_secs(600);

/// A node takes no work with fewer free inodes than this, or than a twentieth of all on a small disk.
const MIN_FREE_INODES: u64 = 1000;

/// The resources that all attempts on this node share.
pub struct Machine {
    pub docker: Engine,
    pub layout: Layout,
    pub limits: ContainerLimits,
    pub loops: Loops,
    min_free_disk_mib: u64,
    /// This is notified when there is something that the coordinator should learn at once.
    pub wake_heartbeat: Notify,
    /// This is notified when a folder has been discarded.
    pub wake_trash_emptier: Notify,
    /// This is notified while the disk is nearly full.
    pub wake_pruner: Notify,
}

impl Machine {
    pub fn new(layout: Layout, settings: &Settings) -> Self {
        Self {
            docker: Engine::new(layout.root(), settings.registry.clone()),
            layout,
            limits: settings.container.clone(),
            loops: Loops::new(PASS_TIMEOUT),
            min_free_disk_mib: settings.min_free_disk_mib,
            wake_heartbeat: Notify::new(),
            wake_trash_emptier: Notify::new(),
            wake_pruner: Notify::new(),
        }
    }

    /// Says why this node can take no work at present, or returns `None` if it can.
    pub fn problem(&self) -> Option<String> {
        self.visibility_problem().or_else(|| self.disk_shortage(1)).or_else(|| self.image_disk_shortage(1))
    }

    /// Says why this node cannot tell what its containers are doing, or returns `None` if it can.
    pub fn visibility_problem(&self) -> Option<String> {
        if let Some(problem) = self.docker.problem() {
            return Some(problem);
        }
        if !self.layout.is_intact() {
            return Some("its data folder is gone; restart the agent, which then enrols anew".to_owned());
        }
        None
    }

    /// Whether the disk has less than twice the space or inodes that a node needs to take work.
    pub fn is_disk_nearly_full(&self) -> bool {
        self.disk_shortage(2).is_some()
    }

    /// Whether Docker's disk is nearly full by the same measure. It has the images, and containers' own files and logs.
    pub fn is_image_disk_nearly_full(&self) -> bool {
        self.image_disk_shortage(2).is_some()
    }

    /// Returns the space on Docker's disk. That is unknown to an agent that is itself in a container.
    pub fn image_disk(&self) -> Option<DiskSpace> {
        DiskSpace::at(&self.docker.image_folder()?).ok()
    }

    fn image_disk_shortage(&self, margin: u64) -> Option<String> {
        self.shortage_of(&self.image_disk()?, margin)
            .map(|lack| format!("the disk of Docker's images {lack}"))
    }

    /// Says what the disk lacks, if it is to have `margin` times the least that a node needs.
    fn disk_shortage(&self, margin: u64) -> Option<String> {
        match DiskSpace::at(self.layout.root()) {
            Err(error) => Some(format!("its data folder is unusable: {error}")),
            Ok(space) => self.shortage_of(&space, margin).map(|lack| format!("its disk {lack}")),
        }
    }

    fn shortage_of(&self, space: &DiskSpace, margin: u64) -> Option<String> {
        if space.available / (MIB as u64) < self.min_free_disk_mib * margin {
            return Some(format!("has less than {} MiB free", self.min_free_disk_mib));
        }
        let inodes = space.inodes?;
        (inodes.available < MIN_FREE_INODES.min(inodes.total / 20) * margin)
            .then(|| "has run out of inodes".into())
    }

    /// Finds what would make any start fail.
    pub async fn check_can_start(&self) -> Result<(), Refusal> {
        if let Some(problem) = self.problem() {
            return Err(Refusal::affecting_all_work(problem));
        }
        if let Some(network) = &self.limits.network
            && self.docker.lacks_network(network).await
        {
            return Err(Refusal::affecting_all_work(format!(
                "Docker has no network {network} (`container.network`)"
            )));
        }
        Ok(())
    }

    /// Takes a folder out of use at once. Deleting it may take long, and happens later.
    pub fn discard(&self, folder: &Path) -> io::Result<()> {
        let unique = AttemptId::random().to_string();
        disk::if_found(std::fs::rename(folder, self.layout.trash().join(unique)))?;
        self.wake_trash_emptier.notify_one();
        Ok(())
    }
}
