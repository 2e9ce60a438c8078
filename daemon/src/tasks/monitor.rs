//! Marks silent nodes unreachable, and reclaims the work of nodes that are silent or cannot see it.

use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::Origin;

use crate::context::Context;
use crate::decide::lifecycle::LifecycleInput;
use crate::store::{Outcome, Result};

/// The pause before another try at a deadline that has passed, but whose row was locked.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

/// Returns the kinds of node that this replica monitors. Without discovery it receives no heartbeats, so it judges
/// only manual nodes.
fn origins(context: &Context) -> &'static [Origin] {
    if context.settings.discovery.enabled { Origin::ALL } else { &[Origin::Manual] }
}

/// Records that a replica is listening for heartbeats, and reloads the nodes' secrets. This is a loop of its own, so
/// that a long check is not mistaken for an outage.
pub async fn record_listening(context: Arc<Context>) -> Result<Duration> {
    context.store.record_listening(origins(&context), context.settings.timers).await?;
    context.node_secrets.replace_known(context.store.node_secrets().await?);
    Ok(context.settings.timers.check_interval())
}

/// Acts on every deadline that has passed, and returns the time until the next check.
pub async fn check(context: Arc<Context>) -> Result<Duration> {
    let store = &context.store;
    let timers = context.settings.timers;
    let origins = origins(&context);
    let (silent, next_silence) = store.mark_silent_nodes(origins, timers).await?;
    for node in silent {
        tracing::warn!("node {node} is unreachable");
    }

    let mut deadlines = Vec::from_iter(next_silence);
    for attempt in store.stranded_attempts(origins, timers).await? {
        if !attempt.due_in.is_zero() {
            deadlines.push(attempt.due_in);
            continue;
        }
        let loss = LifecycleInput::Lost(attempt.loss);
        if store.record(attempt.instance_id, Some(attempt.id), &loss).await? == Outcome::Applied {
            tracing::warn!("reclaimed instance {} from its node", attempt.instance_id);
        }
    }
    for attempt in store.unconfirmed_attempts().await? {
        if let Some(input) = attempt.review(context.settings.alert_delay(), timers) {
            store.record(attempt.instance_id, Some(attempt.id), &input).await?;
        }
    }
    Ok(deadlines.into_iter().fold(timers.check_interval(), Duration::min).max(SHORTEST_PAUSE))
}
