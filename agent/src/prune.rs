//! Frees the disk of what nobody has wanted for long.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cfleet_runtime::loops::{Loop, LoopSpec};
use cfleet_runtime::{allocator, blocking, disk};
use cfleet_types::AttemptId;

use crate::attempt::tombstone;
use crate::layout::{entries, is_older};
use crate::node::Node;

const INTERVAL: Duration = Duration::from_secs(60);
/// A file's age may be downtime or a jump of the clock, so the coordinators get this long to collect.
const COLLECTION_GRACE: Duration = Duration::from_secs(3600);

/// While the disk is nearly full, an unused image is kept only this long, which covers the pause before a restart.
const SHORT_IMAGE_RETENTION: Duration = Duration::from_secs(2 * 3600);

/// The loop that deletes old caches, kept files, images, uncollected attempts and tombstones.
struct Pruner<'a> {
    node: &'a Node,
    /// When this process first saw that each attempt had ended.
    over_since: HashMap<AttemptId, Instant>,
}

/// Prunes until the returned future is dropped.
pub async fn keep_pruning(node: Arc<Node>) -> Infallible {
    let pruner = Pruner { node: &node, over_since: HashMap::new() };
    node.machine.loops.drive(LoopSpec::named("pruner"), pruner).await
}

impl Loop for Pruner<'_> {
    type Error = anyhow::Error;

    async fn pass(&mut self) -> anyhow::Result<Duration> {
        blocking(allocator::return_freed_memory).await;
        self.prune_caches().await?;
        self.prune_uncollected_attempts().await?;
        let machine = self.node.machine.clone();
        blocking(move || tombstone::prune(&machine.layout)).await?;
        self.prune_images().await?;
        Ok(self.interval())
    }

    async fn woken(&mut self) {
        self.node.machine.wake_pruner.notified().await;
    }

    fn retry_pause(&self) -> Duration {
        self.interval()
    }
}

impl Pruner<'_> {
    fn interval(&self) -> Duration {
        let settings = &self.node.settings;
        INTERVAL.min(settings.cache_retention).min(settings.work_retention).min(settings.image_retention)
    }

    async fn prune_images(&self) -> anyhow::Result<()> {
        let Node { settings, machine, .. } = self.node;
        if machine.docker.problem().is_some() {
            return Ok(());
        }
        let longest = if machine.is_image_disk_nearly_full() { SHORT_IMAGE_RETENTION } else { Duration::MAX };
        machine.prune_images(settings.image_retention.min(longest)).await
    }

    async fn prune_caches(&self) -> anyhow::Result<()> {
        let Node { settings, machine, attempt_table, .. } = self.node;
        // Market data can be fetched again, so it goes before the node has to stop taking work.
        let is_short = machine.is_disk_nearly_full();
        attempt_table
            .clean_caches(None, |cache| is_short || is_older(cache, settings.cache_retention))
            .await?;
        for file in entries(&machine.layout.kept_files())? {
            if is_older(&file, settings.cache_retention.max(INTERVAL)) {
                disk::if_found(std::fs::remove_file(file))?;
            }
        }
        Ok(())
    }

    async fn prune_uncollected_attempts(&mut self) -> anyhow::Result<()> {
        let Node { settings, attempt_table, .. } = self.node;
        let mut over = attempt_table.all();
        over.retain(|attempt| attempt.progress().is_over());
        self.over_since.retain(|id, _| over.iter().any(|attempt| attempt.id == *id));
        for attempt in over {
            let waited = self.over_since.entry(attempt.id).or_insert_with(Instant::now).elapsed();
            // An attempt that was refused before its launch has no record to take the age from.
            if waited >= settings.work_retention
                || waited >= COLLECTION_GRACE && is_older(&attempt.folder.record(), settings.work_retention)
            {
                tracing::warn!(
                    container = attempt.name,
                    "removing {}, which nobody has collected",
                    attempt.name
                );
                attempt_table.remove(&attempt).await?;
            }
        }
        Ok(())
    }
}
