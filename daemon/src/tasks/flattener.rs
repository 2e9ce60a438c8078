//! Stops the bots and the copying of accounts that are being flattened, and reports accounts that are in trouble.
//!
//! The positions are closed by each account's host. This part needs no connection to a broker.

use std::sync::Arc;
use std::time::Duration;

use crate::context::Context;
use crate::decide::lifecycle::LifecycleInput;
use crate::store::Result;

const ACTIVE_POLL: Duration = Duration::from_secs(1);
/// A new flattening announces itself, so this is only a fallback.
const IDLE_POLL: Duration = Duration::from_secs(5);
/// How long guards may be blind, and a flattening unfinished, before their user is notified.
const TOLERANCE: Duration = Duration::from_secs(30);
const ALERT_POLL: Duration = Duration::from_secs(2);

/// Stops the runs on accounts that are being flattened or are locked out, and flattens the copying of the former.
pub async fn stop_trading(context: Arc<Context>) -> Result<Duration> {
    let store = &context.store;
    if !store.is_any_account_closed_to_trading().await? {
        return Ok(IDLE_POLL);
    }
    // No failure may keep the other steps from stopping what they can.
    let copying = store.flatten_copying().await;
    let runs = stop_runs(&context).await;
    store.report_delayed_flattenings(TOLERANCE).await.and(copying).and(runs)?;
    Ok(ACTIVE_POLL)
}

async fn stop_runs(context: &Context) -> Result<()> {
    let mut outcome = Ok(());
    for (run, is_by_guard) in context.store.runs_to_stop().await? {
        let input = if is_by_guard {
            LifecycleInput::StopAskedBy("A guard of its account".into())
        } else {
            LifecycleInput::StopAsked
        };
        outcome = context.record_and_check(run, &input).await.and(outcome);
    }
    outcome
}

pub async fn report_unguarded_accounts(context: Arc<Context>) -> Result<Duration> {
    context.store.report_unguarded_accounts(TOLERANCE).await?;
    Ok(ALERT_POLL)
}
