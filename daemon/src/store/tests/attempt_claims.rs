//! One replica at a time claims an attempt, and another takes over when its claim lapses.

use std::time::Duration;

use cfleet_types::{AttemptId, Kind};

use super::scenario::Scenario;
use crate::store::CLAIM_DURATION;

async fn claim(scenario: &Scenario) -> Vec<AttemptId> {
    scenario.store.claim_due(true, &[]).await.unwrap()
}

#[tokio::test]
async fn two_replicas_never_claim_one_attempt() {
    let scenario = Scenario::start().await;
    scenario.add_node("a", 1).await;
    let attempt = scenario.submit_and_place(scenario.submission(Kind::Run)).await.attempt;
    scenario.store.extend_claims(&[attempt], Duration::ZERO).await.unwrap();

    let pause = scenario.pause_writes_to("attempts").await;
    let first = scenario.until_blocked(claim(&scenario)).await;
    assert_eq!(scenario.without_blocking(claim(&scenario)).await, []);
    pause.commit().await;

    assert_eq!(first.await, [attempt]);
    assert_eq!(claim(&scenario).await, []);
}

#[tokio::test]
async fn a_claim_is_taken_over_once_it_has_lapsed() {
    let scenario = Scenario::start().await;
    scenario.add_node("a", 1).await;
    let attempt = scenario.submit_and_place(scenario.submission(Kind::Run)).await.attempt;
    let let_it_lapse =
        format!("update attempts set check_at = check_at - interval '{} s'", CLAIM_DURATION.as_secs());
    assert_eq!(claim(&scenario).await, [], "the replica that placed the attempt owns the first claim");

    scenario.execute(&let_it_lapse).await;
    scenario.store.extend_claims(&[attempt], CLAIM_DURATION).await.unwrap();
    assert_eq!(claim(&scenario).await, [], "the claim has been renewed");

    scenario.execute(&let_it_lapse).await;
    assert_eq!(scenario.store.claim_due(true, &[attempt]).await.unwrap(), []);
    assert_eq!(claim(&scenario).await, [attempt]);
}
