//! Placement stays right when several replicas do it at once, or the cluster changes under it.

use cfleet_api_types::{EventKind, Intake, State};
use cfleet_types::Kind;

use super::scenario::Scenario;
use crate::decide::lifecycle::LifecycleInput;
use crate::store::Outcome;

/// Only a placement's write touches this table, so the lock stops a placer between its plan and its write.
const STOP_BEFORE_WRITE: &str = "lock table turns in share mode";

#[tokio::test]
async fn two_placers_never_overfill_a_node() {
    let scenario = Scenario::start().await;
    let node = scenario.add_node("a", 1).await;
    let backtest = scenario.submit(scenario.submission(Kind::Backtest)).await;

    let lock = scenario.begin(STOP_BEFORE_WRITE).await;
    let first = scenario.until_blocked(scenario.place()).await;
    // Runs go first, so the second placer would give the same slot to another instance.
    let run = scenario.submit(scenario.submission(Kind::Run)).await;
    let second = scenario.until_blocked(scenario.place()).await;
    lock.commit().await;
    tokio::join!(first, second);

    assert_eq!(scenario.store.node(node.id).await.unwrap().unwrap().active_instances, 1);
    assert_eq!(scenario.instance(backtest).await.state, State::Starting);
    assert_eq!(scenario.instance(run).await.state, State::Queued);

    let counts = scenario.store.status().await.unwrap().instances;
    assert_eq!(counts.queued, 1);
    assert_eq!(counts.starting, 1);
    assert_eq!(scenario.store.active_by_kind(scenario.user).await.unwrap(), [(Kind::Backtest, 1)]);
    assert_eq!(scenario.store.queue_status().await.unwrap(), (true, None));
}

#[tokio::test]
async fn two_placers_place_an_instance_once_and_a_stopped_one_not_at_all() {
    let scenario = Scenario::start().await;
    scenario.add_node("a", 4).await;
    let wanted = scenario.submit(scenario.submission(Kind::Run)).await;
    let stopped = scenario.submit(scenario.submission(Kind::Run)).await;

    let lock = scenario.begin(STOP_BEFORE_WRITE).await;
    let first = scenario.until_blocked(scenario.place()).await;
    let second = scenario.until_blocked(scenario.place()).await;
    let stop = scenario.store.record(stopped, None, &LifecycleInput::StopAsked).await;
    assert_eq!(stop.unwrap(), Outcome::Applied);
    lock.commit().await;
    let (_, by_second) = tokio::join!(first, second);

    assert_eq!(by_second, []);
    assert_eq!(scenario.instance(wanted).await.attempts.len(), 1);
    let stopped = scenario.instance(stopped).await;
    assert_eq!(stopped.state, State::Stopped);
    assert!(stopped.attempts.is_empty());
    assert_eq!(scenario.count_events(EventKind::InstanceStarting).await, 1);
}

#[tokio::test]
async fn a_hold_waits_for_a_placement_that_is_under_way_and_stops_the_next() {
    let scenario = Scenario::start().await;
    scenario.add_node("a", 4).await;
    scenario.submit(scenario.submission(Kind::Run)).await;

    let lock = scenario.begin(STOP_BEFORE_WRITE).await;
    let placement = scenario.until_blocked(scenario.place()).await;
    let hold = scenario.until_blocked(scenario.store.set_held(true)).await;
    lock.commit().await;
    let (placed, held) = tokio::join!(placement, hold);
    held.unwrap();
    assert_eq!(placed.len(), 1);

    scenario.store.set_held(true).await.unwrap();
    assert_eq!(scenario.count_events(EventKind::ClusterHeld).await, 1);
    assert!(scenario.store.cluster().await.unwrap().held_since.is_some());
    scenario.submit(scenario.submission(Kind::Run)).await;
    assert_eq!(scenario.place().await, []);

    scenario.store.set_held(false).await.unwrap();
    assert_eq!(scenario.place().await.len(), 1);
}

#[tokio::test]
async fn a_drain_keeps_a_slot_for_its_run_that_no_other_work_gets() {
    let scenario = Scenario::start().await;
    let store = &scenario.store;
    let draining = scenario.add_node("a", 1).await;
    let run = scenario.run(scenario.submission(Kind::Run)).await;
    assert!(store.plan_moves().await.unwrap().is_none());

    store.set_intake(draining.id, Intake::Draining).await.unwrap();
    assert!(store.plan_moves().await.unwrap().unwrap().is_empty());
    let wait_reason = store.node(draining.id).await.unwrap().unwrap().drain_wait_reason.unwrap();
    assert!(wait_reason.starts_with("The run stays until"), "{wait_reason}");

    let destination = scenario.add_node("b", 1).await;
    assert_eq!(store.plan_moves().await.unwrap().unwrap().len(), 1);
    assert!(store.is_moving_to(run.attempt, destination.id).await.unwrap());
    scenario.submit(scenario.submission(Kind::Run)).await;
    assert_eq!(scenario.place().await, []);

    assert!(!store.delete_node(draining.id, false).await.unwrap());
    assert!(store.delete_node(draining.id, true).await.unwrap());
    assert!(store.delete_node(draining.id, false).await.unwrap());
    assert_eq!(scenario.count_events(EventKind::NodeDeleted).await, 1);
}
