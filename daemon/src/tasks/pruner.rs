//! Removes old data from Postgres and from memory.

use std::sync::Arc;
use std::time::Duration;

use cfleet_runtime::{allocator, blocking};

use super::feeder;
use crate::context::Context;
use crate::store::Result;

const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

/// Deletes what is past its retention.
pub async fn prune(context: Arc<Context>) -> Result<Duration> {
    let storage = &context.settings.storage;
    context.rate_limiter.forget_idle_callers();
    blocking(allocator::return_freed_memory).await;
    context.store.prune(storage).await?;
    context
        .store
        .forget_other_pools(&Vec::from_iter(context.settings.pools.iter().map(|pool| &pool.name)))
        .await?;
    for sweep in context.store.sweep_statuses().await? {
        feeder::delete_lesser_reports(&context.store, sweep.id).await?;
    }
    Ok(PRUNE_INTERVAL.min(storage.output_retention).min(storage.history_retention))
}
