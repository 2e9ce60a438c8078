//! An attempt is given up only when its container cannot be running on a lease, so that no bot trades twice.

use cfleet_api_types::{EventKind, State};
use cfleet_types::Kind;

use super::scenario::{Placed, Scenario, TestNode};
use crate::decide::lifecycle::{LifecycleInput, Loss};
use crate::store::Outcome;

const END_LEASES: &str = "update attempts set lease_expires_at = now() - interval '1 second'";

/// Starts a node with a failover run that has been granted a lease.
async fn leased_run() -> (Scenario, TestNode, Placed) {
    let scenario = Scenario::start().await;
    let node = scenario.add_node("a", 1).await;
    let run = scenario.run(scenario.failover_run()).await;
    assert_eq!(scenario.heartbeat(&node, &[run.attempt]).await.granted, [run.attempt]);
    (scenario, node, run)
}

#[tokio::test]
async fn no_loss_is_written_until_the_lease_has_ended() {
    let (scenario, _node, run) = leased_run().await;
    let silence = scenario.lose_nodes().await;

    for loss in [silence, Loss::NodeDeleted, Loss::NodeRevoked, Loss::ContainerUnconfirmed] {
        assert_eq!(scenario.record(run, LifecycleInput::Lost(loss)).await, Outcome::NotYet, "{loss:?}");
    }
    assert_eq!(scenario.instance(run.instance).await.state, State::Running);
    assert_eq!(scenario.count_events(EventKind::InstanceReclaimed).await, 0);

    scenario.execute(END_LEASES).await;
    assert_eq!(scenario.record(run, LifecycleInput::Lost(silence)).await, Outcome::Applied);
    assert_eq!(scenario.instance(run.instance).await.state, State::Queued);
    assert_eq!(scenario.count_events(EventKind::InstanceReclaimed).await, 1);
}

#[tokio::test]
async fn a_loss_waits_for_a_lease_that_is_being_granted_and_is_then_not_written() {
    let (scenario, node, run) = leased_run().await;
    scenario.execute(END_LEASES).await;
    let inventory = [run.attempt];

    let pause = scenario.pause_writes_to("nodes").await;
    let heartbeat = scenario.until_blocked(scenario.heartbeat(&node, &inventory)).await;
    // This loss does not rest on the node's silence, so only the lease can stop it.
    let loss =
        scenario.until_blocked(scenario.record(run, LifecycleInput::Lost(Loss::ContainerUnconfirmed))).await;
    pause.commit().await;

    assert_eq!(heartbeat.await.granted, [run.attempt]);
    assert_eq!(loss.await, Outcome::NotYet);
    assert_eq!(scenario.instance(run.instance).await.state, State::Running);
}

#[tokio::test]
async fn a_heartbeat_that_comes_during_or_after_a_loss_gets_no_lease() {
    let (scenario, node, run) = leased_run().await;
    let silence = scenario.lose_nodes().await;
    scenario.execute(END_LEASES).await;
    let inventory = [run.attempt];

    let pause = scenario.pause_writes_to("instances").await;
    let loss = scenario.until_blocked(scenario.record(run, LifecycleInput::Lost(silence))).await;
    let heartbeat = scenario.until_blocked(scenario.heartbeat(&node, &inventory)).await;
    pause.commit().await;

    assert_eq!(loss.await, Outcome::Applied);
    assert_eq!(heartbeat.await.granted, []);
    let later = scenario.heartbeat(&node, &inventory).await;
    assert_eq!(later.granted, []);
    assert_eq!(later.unwanted, [run.attempt]);
    assert!(scenario.value::<bool>("select lease_expires_at < now() from attempts").await);
}

#[tokio::test]
async fn a_node_that_has_come_back_since_the_loss_was_decided_keeps_its_work() {
    let scenario = Scenario::start().await;
    let node = scenario.add_node("a", 1).await;
    // This run has no lease, so only the node's return can stop the loss.
    let run = scenario.run(scenario.submission(Kind::Run)).await;
    let first_silence = scenario.lose_nodes().await;
    let inventory = [run.attempt];

    let pause = scenario.pause_writes_to("nodes").await;
    let heartbeat = scenario.until_blocked(scenario.heartbeat(&node, &inventory)).await;
    let loss = scenario.until_blocked(scenario.record(run, LifecycleInput::Lost(first_silence))).await;
    pause.commit().await;
    heartbeat.await;
    assert_eq!(loss.await, Outcome::NotYet);

    // A later silence has a grace period of its own, and does not revive the earlier decision.
    let second_silence = scenario.lose_nodes().await;
    assert_eq!(scenario.record(run, LifecycleInput::Lost(first_silence)).await, Outcome::NotYet);
    assert_eq!(scenario.instance(run.instance).await.state, State::Running);
    assert_eq!(scenario.record(run, LifecycleInput::Lost(second_silence)).await, Outcome::Applied);
}

#[tokio::test]
async fn only_its_own_agent_renews_a_lease_and_only_for_a_wanted_container_that_it_can_see() {
    let (scenario, node, run) = leased_run().await;
    scenario.execute(END_LEASES).await;
    let has_lease = "select lease_expires_at > now() from attempts";

    let other = scenario.add_node("b", 1).await;
    assert_eq!(scenario.heartbeat(&other, &[run.attempt]).await.granted, []);
    assert!(!scenario.value::<bool>(has_lease).await);

    let mut blind = node.heartbeat.clone();
    let extras = blind.cfleet.as_mut().unwrap();
    extras.inventory.insert(run.attempt, cfleet_protocol::Phase::Running);
    extras.unconfirmed = Some([(run.attempt, "Docker is unreachable".to_owned())].into());
    assert_eq!(scenario.send(&node, &blind).await.granted, []);
    assert!(!scenario.value::<bool>(has_lease).await);
    assert!(scenario.store.unconfirmed_attempts().await.unwrap()[0].has_lease_ended);

    assert_eq!(scenario.record(run, LifecycleInput::StopAsked).await, Outcome::Applied);
    let stopping = scenario.heartbeat(&node, &[run.attempt]).await;
    assert_eq!(stopping.granted, []);
    assert_eq!(stopping.unwanted, [run.attempt]);
    assert!(!scenario.value::<bool>(has_lease).await);
}
