//! Polls manual nodes, and nodes that a call has failed on.

use std::sync::Arc;
use std::time::Duration;

use crate::context::Context;
use crate::store::Result;

/// How often a node is probed after a call to it has failed.
const FAULT_PERIOD: Duration = Duration::from_secs(2);

/// Starts each probe that is due in a task of its own, so that a node which hangs delays no other.
pub async fn probe_due(context: Arc<Context>) -> Result<Duration> {
    let period = context.settings.timers.heartbeat_interval;
    for (node, endpoint) in context.store.claim_probes(period, FAULT_PERIOD).await? {
        let context = context.clone();
        tokio::spawn(async move {
            if let Err(error) = context.probe_node(node, endpoint).await {
                tracing::warn!(%node, "cannot record a probe: {error}");
            }
        });
    }
    Ok(FAULT_PERIOD.min(period / 4))
}
