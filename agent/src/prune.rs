//! Frees the disk of what nobody has wanted for long.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cfleet_service::blocking;
use tokio::time::sleep;

use crate::Node;
use crate::attempt::tombstone;

const INTERVAL: Duration = Duration::from_secs(60);

pub async fn keep_pruning(node: Arc<Node>) {
    let Node { settings, host, roster, .. } = &*node;
    loop {
        let pass = async {
            // Market data can be fetched again, so it goes before the node has to stop taking work.
            let is_short = host.free_mib()? < settings.min_free_disk_mib * 2;
            roster.clean_caches(None, |cache| is_short || is_older(cache, settings.cache_retention)).await?;
            for attempt in roster.all() {
                if attempt.progress().is_over() && is_older(&attempt.folder.record(), settings.work_retention)
                {
                    tracing::warn!(
                        container = attempt.name,
                        "removing {}, which nobody has collected",
                        attempt.name
                    );
                    roster.remove(&attempt).await?;
                }
            }
            let host = host.clone();
            anyhow::Ok(blocking(move || tombstone::prune(&host.layout)).await?)
        };
        if let Err(error) = host.loops.pass("pruner", pass).await {
            tracing::warn!("cannot prune: {error:#}");
        }
        sleep(host.loops.rest("pruner", INTERVAL.min(settings.cache_retention).min(settings.work_retention)))
            .await;
    }
}

fn is_older(path: &Path, age: Duration) -> bool {
    path.metadata()
        .and_then(|metadata| metadata.modified())
        .is_ok_and(|at| at.elapsed().is_ok_and(|since| since > age))
}
