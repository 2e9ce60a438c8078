//! Stops runs at the ends of their windows. Starting them needs no loop, since the queue has them with their next one.

use std::sync::Arc;
use std::time::Duration;

use crate::context::Context;
use crate::decide::lifecycle::LifecycleInput;
use crate::store::Result;

/// A window that has been stored since the last pass is seen within this time.
const POLL: Duration = Duration::from_secs(2);

/// Gives each run whose window has ended its next one, which stops the run unless that is open already.
pub async fn close_windows(context: Arc<Context>) -> Result<Duration> {
    let (runs, next_end) = context.store.ended_windows().await?;
    let mut outcome = Ok(next_end.map_or(POLL, |time| time.min(POLL)));
    for run in runs {
        // One run's trouble must not keep the others trading.
        outcome = context.record_and_check(run, &LifecycleInput::ScheduleDue).await.and(outcome);
    }
    outcome
}
