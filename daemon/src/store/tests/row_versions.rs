//! A change is written only on top of the version of its row that it was decided on.

use cfleet_api_types::{ContainerState, EventKind, State};
use cfleet_types::Kind;

use super::scenario::Scenario;
use crate::decide::lifecycle::LifecycleInput;
use crate::store::Outcome;

#[tokio::test]
async fn a_change_that_was_decided_on_a_stale_snapshot_is_decided_again() {
    let scenario = Scenario::start().await;
    scenario.add_node("a", 1).await;
    let run = scenario.submit_and_place(scenario.submission(Kind::Run)).await;
    let (starting, _) = scenario.store.attempt(run.attempt).await.unwrap().unwrap();

    // Both calls read the attempt while it is starting, and the stop is written first.
    let pause = scenario.pause_writes_to("instances").await;
    let stop = scenario.until_blocked(scenario.record(run, LifecycleInput::StopAsked)).await;
    let running = scenario.until_blocked(scenario.record(run, LifecycleInput::Running)).await;
    assert!(!scenario.without_blocking(scenario.store.mark_running(&starting)).await.unwrap());
    pause.commit().await;
    assert_eq!(stop.await, Outcome::Applied);
    assert_eq!(running.await, Outcome::Applied);
    assert!(!scenario.store.mark_running(&starting).await.unwrap());

    let instance = scenario.instance(run.instance).await;
    assert_eq!(instance.state, State::Stopping);
    assert_eq!(instance.attempts[0].state, State::Stopping);
    assert_eq!(instance.attempts[0].container, ContainerState::Alive);
    assert_eq!(scenario.count_events(EventKind::InstanceRunning).await, 0);
}

#[tokio::test]
async fn of_two_equal_changes_only_one_is_written_and_has_an_event() {
    let scenario = Scenario::start().await;
    let instance = scenario.submit(scenario.submission(Kind::Run)).await;
    let stop = || scenario.store.record(instance, None, &LifecycleInput::StopAsked);

    let pause = scenario.pause_writes_to("instances").await;
    let first = scenario.until_blocked(stop()).await;
    let second = scenario.until_blocked(stop()).await;
    pause.commit().await;

    assert_eq!(first.await.unwrap(), Outcome::Applied);
    assert_eq!(second.await.unwrap(), Outcome::Unchanged);
    assert_eq!(scenario.count_events(EventKind::InstanceStopped).await, 1);
}
