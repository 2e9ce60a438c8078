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
    let store = &context.store;
    let (runs, next_end) = store.ended_windows().await?;
    for run in runs {
        store.record(run, None, &LifecycleInput::ScheduleDue).await?;
        context.check_latest_attempt(run).await?;
    }
    Ok(next_end.map_or(POLL, |time| time.min(POLL)))
}
