//! Proposes the next members of each guided sweep. That takes a while, so it is a loop of its own, and holds no lock.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use cfleet_runtime::blocking;
use cfleet_sweep::Outcomes;

use super::QUEUE_POLL;
use crate::context::Context;
use crate::decide::sweep::{SweepAction, SweepStatus};
use crate::store::{Result, Store};

/// Nothing announces that a member has left the queue for a node, so a search looks this often.
const POLL: Duration = Duration::from_millis(250);

pub async fn propose_members(context: Arc<Context>) -> Result<Duration> {
    if !context.store.is_any_sweep_searching().await? {
        return Ok(QUEUE_POLL);
    }
    let mut outcome = Ok(POLL);
    for sweep in context.store.sweep_statuses().await? {
        if let SweepAction::Propose(numbers) = sweep.next_action() {
            // One sweep's trouble must not delay the others.
            outcome = propose(&context.store, &sweep, numbers).await.and(outcome);
        }
    }
    outcome
}

/// If another replica proposes the same members meanwhile, only the first write counts.
async fn propose(store: &Store, sweep: &SweepStatus, numbers: RangeInclusive<u32>) -> Result<()> {
    let Some(mut sweep_spec) = store.sweep_spec(None, sweep.id).await? else { return Ok(()) };
    let ended = store.ended_members(sweep.id).await?;
    let extended_after = sweep.extended_after;
    let proposed = blocking(move || {
        let outcomes = Outcomes::from_iter(ended.into_iter().map(|row| {
            let result = row.summary.filter(|_| row.ended_early.is_none());
            (row.member, sweep_spec.outcome(row.member, result.as_ref()))
        }));
        if sweep_spec.plan.has_converged(&outcomes, extended_after) {
            return None;
        }
        let proposals = sweep_spec.plan.propose(numbers, &outcomes);
        let members = Vec::from_iter(proposals.keys().copied());
        sweep_spec.plan.proposals.extend(proposals);
        Some((sweep_spec, members))
    });
    match proposed.await {
        Some((sweep_spec, members)) => store.enqueue_members(sweep, &sweep_spec, &members).await,
        // A member that has yet to end may still improve on the best.
        None if sweep.unfinished > 0 => Ok(()),
        None => store.record_convergence(sweep).await,
    }
}
