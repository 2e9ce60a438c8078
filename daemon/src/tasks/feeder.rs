//! Keeps a few members of each sweep in the queue, and ends the sweeps that are done.

use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::SweepId;
use cfleet_sweep::MemberNumber;

use super::QUEUE_POLL;
use crate::context::Context;
use crate::decide::lifecycle::LifecycleInput;
use crate::decide::sweep::{SweepAction, SweepSpec, SweepStatus};
use crate::store::{Error, Result, Store};

/// Takes the next action for each unfinished sweep. Whatever an action changes also wakes this loop, so one action in
/// each pass is enough.
pub async fn feed_sweeps(context: Arc<Context>) -> Result<Duration> {
    let statuses = context.store.sweep_statuses().await?;
    if !statuses.is_empty() {
        context.store.record_logins().await?;
    }
    let mut outcome = Ok(QUEUE_POLL);
    for sweep in statuses {
        // One sweep's trouble must not delay the others.
        outcome = advance(&context, &sweep).await.and(outcome);
    }
    outcome
}

async fn advance(context: &Context, sweep: &SweepStatus) -> Result<()> {
    let store = &*context.store;
    let sweep_spec = async || {
        store.sweep_spec(None, sweep.id).await?.ok_or_else(|| Error::Failed("a sweep has gone".into()))
    };
    match sweep.next_action() {
        SweepAction::Wait | SweepAction::Propose(_) => {}
        SweepAction::Enqueue(numbers) => {
            let members: Vec<_> = numbers.map(|number| MemberNumber(number.cast_unsigned())).collect();
            store.enqueue_members(sweep, &sweep_spec().await?, &members).await?;
        }
        SweepAction::Retry { before, most } => {
            for member in store.members_failed_before(sweep.id, before, most).await? {
                store.record(member, None, &LifecycleInput::RetryAsked { before }).await?;
            }
        }
        SweepAction::Conclude => {
            let sweep_spec = sweep_spec().await?;
            match &missing_tests(store, sweep, &sweep_spec).await?[..] {
                [] => end(store, sweep).await?,
                tests => store.enqueue_members(sweep, &sweep_spec, tests).await?,
            }
        }
        SweepAction::StopMembers => {
            for (member, attempt) in store.members_to_stop(sweep.id).await? {
                store.record(member, None, &LifecycleInput::StopAsked).await?;
                if let Some(attempt) = attempt {
                    context.tracker.check(attempt);
                }
            }
        }
        SweepAction::End => end(store, sweep).await?,
    }
    Ok(())
}

async fn end(store: &Store, sweep: &SweepStatus) -> Result<()> {
    delete_lesser_reports(store, sweep.id).await?;
    store.end_sweep(sweep).await
}

/// Deletes the reports that the sweep is not to keep. A member that is not among the best so far never will be.
pub async fn delete_lesser_reports(store: &Store, sweep: SweepId) -> Result<()> {
    match store.sweep_spec(None, sweep).await? {
        Some(sweep_spec @ SweepSpec { keep_reports: Some(kept), .. }) => {
            store
                .delete_lesser_reports(sweep, &sweep_spec.plan.folds(), &sweep_spec.own_ranking(), kept)
                .await
        }
        _ => Ok(()),
    }
}

/// Returns the members that are to test each fold's winner on unseen dates, and that have not been queued yet.
async fn missing_tests(
    store: &Store,
    sweep: &SweepStatus,
    sweep_spec: &SweepSpec,
) -> Result<Vec<MemberNumber>> {
    let plan = &sweep_spec.plan;
    let winners = store.winners(sweep.id, &plan.folds(), &sweep_spec.own_ranking()).await?;
    let mut tests: Vec<_> = winners.iter().map(|winner| plan.test_of(winner.member)).collect();
    let existing = store.numbered_members(sweep.id, &tests).await?;
    tests.retain(|test| existing.iter().all(|known| known.member != *test));
    Ok(tests)
}
