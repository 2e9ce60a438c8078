//! The loops that keep the replicas in step with each other.

use std::sync::Arc;
use std::time::Duration;

use crate::context::Context;
use crate::store::Result;

const REPLICA_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// A replica that has just started is without tunnels for about this long.
const REPLICA_POLL: Duration = Duration::from_millis(500);
const LOCK_WATCH_INTERVAL: Duration = Duration::from_secs(2);

pub async fn load_certificates(context: Arc<Context>) -> Result<Duration> {
    context.certificates.load(&context.store, &context.settings.tls).await?;
    Ok(crate::certificates::LOAD_INTERVAL)
}

pub async fn disconnect_frozen_replicas(context: Arc<Context>) -> Result<Duration> {
    for replica in context.store.disconnect_frozen_replicas().await? {
        tracing::warn!("closed a connection of {replica}, which had a lock and had stopped answering");
    }
    Ok(LOCK_WATCH_INTERVAL)
}

/// Records that this replica is alive, with the state of its loops for `cfleetd doctor`.
pub async fn record_replica(context: Arc<Context>) -> Result<Duration> {
    context
        .store
        .record_replica(context.replica_id, &context.settings.as_replica(), &context.loops.statuses())
        .await?;
    Ok(REPLICA_HEARTBEAT_INTERVAL)
}

/// Tells outbound agents which replicas are running, so that they open a tunnel to each.
pub async fn announce_replicas(context: Arc<Context>) -> Result<Duration> {
    let tunnels = &context.agents.tunnels;
    if tunnels.forget_unused() {
        tunnels.set_replicas(context.store.replica_ids().await?.into_iter().collect());
    }
    Ok(REPLICA_POLL)
}
