//! Places queued work on nodes.

use std::sync::Arc;
use std::time::Duration;

use super::QUEUE_POLL;
use crate::context::Context;
use crate::store::Result;

/// Places what fits. After a pass that has placed something, the next one follows at once.
pub async fn schedule(context: Arc<Context>) -> Result<Duration> {
    let (is_queued, next_due) = context.store.queue_status().await?;
    let placed = if is_queued { context.tracker.place().await? } else { 0 };
    context.metrics.placements.inc_by(placed as u64);
    if placed > 0 {
        return Ok(Duration::ZERO);
    }
    let poll = QUEUE_POLL.min(context.settings.timers.monitor_interval);
    Ok(next_due.map_or(poll, |due| due.min(poll)))
}
