//! Frees the disk of what nobody has wanted for long.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cfleet_runtime::{blocking, disk};
use tokio::time::timeout;

use crate::Node;
use crate::attempt::tombstone;
use crate::layout::entries;

const INTERVAL: Duration = Duration::from_secs(60);
/// A file's age may be downtime or a jump of the clock, so the coordinators get this long to collect.
const LAST_CALL: Duration = Duration::from_secs(3600);

pub async fn keep_pruning(node: Arc<Node>) {
    let Node { settings, machine, attempt_table, .. } = &*node;
    let mut over_since = HashMap::new();
    loop {
        let pass = async {
            // Market data can be fetched again, so it goes before the node has to stop taking work.
            let is_short = machine.disk_shortage(2).is_some();
            attempt_table
                .clean_caches(None, |cache| is_short || is_older(cache, settings.cache_retention))
                .await?;
            for file in entries(&machine.layout.kept_files())? {
                if is_older(&file, settings.cache_retention.max(INTERVAL)) {
                    disk::if_found(std::fs::remove_file(file))?;
                }
            }
            let over: Vec<_> =
                attempt_table.all().into_iter().filter(|attempt| attempt.progress().is_over()).collect();
            over_since.retain(|id, _| over.iter().any(|attempt| attempt.id == *id));
            for attempt in over {
                let waited = over_since.entry(attempt.id).or_insert_with(Instant::now).elapsed();
                if waited >= LAST_CALL.min(settings.work_retention)
                    && is_older(&attempt.folder.record(), settings.work_retention)
                {
                    tracing::warn!(
                        container = attempt.name,
                        "removing {}, which nobody has collected",
                        attempt.name
                    );
                    attempt_table.remove(&attempt).await?;
                }
            }
            let machine = machine.clone();
            anyhow::Ok(blocking(move || tombstone::prune(&machine.layout)).await?)
        };
        if let Err(error) = machine.loops.pass("pruner", pass).await {
            tracing::warn!("cannot prune: {error:#}");
        }
        let pause =
            machine.loops.rest("pruner", INTERVAL.min(settings.cache_retention).min(settings.work_retention));
        timeout(pause, machine.disk_is_short.notified()).await.ok();
    }
}

fn is_older(path: &Path, age: Duration) -> bool {
    path.metadata()
        .and_then(|metadata| metadata.modified())
        .is_ok_and(|at| at.elapsed().is_ok_and(|since| since > age))
}
