//! Spreads the tracking of attempts over the replicas.

use std::sync::Arc;
use std::time::Duration;

use crate::context::Context;
use crate::store::{CLAIM_DURATION, Result};
use crate::tracker::TrackedAttempts;

/// Renews this replica's claims, and takes over attempts that nobody is tracking. The claims of attempts that it is
/// stuck on are left to lapse, since another replica may be able to reach their node.
pub async fn claim_attempts(context: Arc<Context>) -> Result<Duration> {
    let TrackedAttempts { progressing, stuck } = context.tracker.tracked();
    if !progressing.is_empty() {
        context.store.extend_claims(&progressing, CLAIM_DURATION).await?;
    }
    for attempt in context.store.claim_due(context.settings.discovery.enabled, &stuck).await? {
        context.tracker.check(attempt);
    }
    Ok(CLAIM_DURATION / 3)
}
