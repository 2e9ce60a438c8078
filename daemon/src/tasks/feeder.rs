//! Keeps a few members of each sweep in the queue, and ends the sweeps that are done.

use std::sync::Arc;
use std::time::Duration;

use cfleet_sweep::MemberNumber;

use super::QUEUE_POLL;
use crate::decide::lifecycle::Happening;
use crate::decide::sweep::{Blueprint, Move, Standing};
use crate::service::Service;
use crate::store::{Error, Ranking, Result, Store};

/// Whatever a move changes also wakes this loop.
pub async fn feed_sweeps(service: Arc<Service>) -> Result<Duration> {
    let standings = service.store.sweep_standings().await?;
    if !standings.is_empty() {
        service.store.note_logins().await?;
    }
    let mut outcome = Ok(QUEUE_POLL);
    for sweep in standings {
        // One sweep's trouble must not hold up the others.
        outcome = advance(&service, &sweep).await.and(outcome);
    }
    outcome
}

async fn advance(service: &Service, sweep: &Standing) -> Result<()> {
    let store = &*service.store;
    let blueprint = async || {
        store.blueprint(None, sweep.id).await?.ok_or_else(|| Error::Failed("a sweep has gone".into()))
    };
    match sweep.next_move() {
        Move::Wait => {}
        Move::Feed(numbers) => {
            let members: Vec<_> = numbers.map(|number| MemberNumber(number.cast_unsigned())).collect();
            store.feed(sweep, &blueprint().await?, &members).await?;
        }
        Move::Retry { before, most } => {
            for member in store.members_failed_before(sweep.id, before, most).await? {
                store.record(member, None, &Happening::RetryAsked { before }).await?;
            }
        }
        Move::Conclude => {
            let blueprint = blueprint().await?;
            match &missing_tests(store, sweep, &blueprint).await?[..] {
                [] => store.end_sweep(sweep).await?,
                tests => store.feed(sweep, &blueprint, tests).await?,
            }
        }
        Move::StopMembers => {
            for (member, attempt) in store.members_to_stop(sweep.id).await? {
                store.record(member, None, &Happening::StopAsked).await?;
                attempt.inspect(|attempt| service.tracker.check(*attempt));
            }
        }
        Move::End => store.end_sweep(sweep).await?,
    }
    Ok(())
}

async fn missing_tests(store: &Store, sweep: &Standing, blueprint: &Blueprint) -> Result<Vec<MemberNumber>> {
    let Blueprint { plan, rank, filter, .. } = blueprint;
    let winners = store.winners(sweep.id, &plan.folds(), Ranking { by: *rank, filter }).await?;
    let mut tests: Vec<_> = winners.iter().map(|winner| plan.test_of(winner.member)).collect();
    let existing = store.numbered_members(sweep.id, &tests).await?;
    tests.retain(|test| existing.iter().all(|known| known.member != *test));
    Ok(tests)
}
