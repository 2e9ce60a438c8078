//! What keeps work away from a node, and what lets it back.

use std::time::Duration;

use cfleet_api_types::{EventKind, Intake};
use cfleet_protocol::{Fault, Refusal};
use cfleet_types::{Capability, Kind, Mode, NodeId};

use super::scenario::Scenario;
use crate::agents::Endpoint;
use crate::decide::admission::Admission;
use crate::store::ManualNode;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_node_is_set_aside_twice_as_long_after_each_failure_up_to_five_minutes() {
    let scenario = Scenario::start().await;
    let store = &scenario.store;
    let node = scenario.add_node("a", 2).await;
    let placed = scenario.submit_and_place(scenario.submission(Kind::Run)).await;
    let refusal = Refusal { blame: Fault::Node, reason: "The disk is full".into(), affects_all_work: false };
    let pause = "select extract(epoch from until - set_at)::int from set_aside_nodes";

    for seconds in [5, 10, 20, 40, 80, 160, 300, 300] {
        scenario.execute("update attempts set placed_at = now()").await;
        store.set_aside(node.id, placed.attempt, &refusal).await.unwrap();
        // The attempt was placed before the node was set aside, so its second report does not count.
        store.set_aside(node.id, placed.attempt, &refusal).await.unwrap();
        assert_eq!(scenario.value::<i32>(pause).await, seconds);
    }
    scenario
        .execute("update attempts set placed_at = now(); update set_aside_nodes set failures = 1000")
        .await;
    store.set_aside(node.id, placed.attempt, &refusal).await.unwrap();
    assert_eq!(scenario.value::<i32>(pause).await, 300);

    assert_eq!(scenario.count_events(EventKind::NodeAiling).await, 1);
    assert_eq!(store.reasons_for_setting_aside().await.unwrap(), [(node.id, refusal.reason)]);
    assert!(store.start_history(placed.instance).await.unwrap().refused_by.contains(&node.id));
    scenario.submit(scenario.submission(Kind::Run)).await;
    assert_eq!(scenario.place().await, []);
    store.clear_nodes_for(placed.instance).await.unwrap();
    assert_eq!(scenario.place().await.len(), 1);
}

#[tokio::test]
async fn a_node_gets_no_work_while_it_is_being_cleaned_or_cannot_be_called() {
    let scenario = Scenario::start().await;
    let store = &scenario.store;
    let node = scenario.add_node("a", 2).await;
    scenario.submit(scenario.submission(Kind::Run)).await;

    assert!(store.begin_cleaning(node.id).await.unwrap());
    assert_eq!(scenario.place().await, []);
    store.forget_caches(node.id).await.unwrap();
    store.end_cleaning(node.id).await.unwrap();

    store.record_fault(node.id, "The connection was refused").await.unwrap();
    assert_eq!(scenario.place().await, []);
    assert_eq!(store.node_counts().await.unwrap().ailing, 1);
    for _ in 0..3 {
        store.report_degraded_nodes(Duration::ZERO).await.unwrap();
    }
    assert_eq!(scenario.count_events(EventKind::NodeAiling).await, 1);
    assert_eq!(store.claim_probes(HOUR, Duration::ZERO).await.unwrap().len(), 1);
    assert!(store.claim_probes(Duration::ZERO, HOUR).await.unwrap().is_empty());

    store.record_answer(node.id, None).await.unwrap();
    store.report_degraded_nodes(Duration::ZERO).await.unwrap();
    assert_eq!(scenario.count_events(EventKind::NodeRecovered).await, 1);
    assert_eq!(scenario.place().await.len(), 1);
    assert!(!store.begin_cleaning(node.id).await.unwrap());
}

#[tokio::test]
async fn a_heartbeat_counts_only_for_the_node_that_it_was_admitted_for() {
    let scenario = Scenario::start().await;
    let store = &scenario.store;
    let mut node = scenario.add_node("a", 2).await;
    store.register(&node.heartbeat, &node.secret, None).await.unwrap();
    assert_eq!(scenario.count_events(EventKind::NodeRegistered).await, 1);
    let name = node.heartbeat.name.clone();
    let before_rotation = store.find_node(&name).await.unwrap().unwrap();

    store.ask_for_new_secret(node.id).await.unwrap();
    assert!(scenario.heartbeat(&node, &[]).await.is_rotating_secret);
    node.secret = "a new secret".into();
    assert!(!scenario.heartbeat(&node, &[]).await.is_rotating_secret);
    assert_eq!(store.node_with_secret(node.secret.fingerprint()).await.unwrap(), Some(name.clone()));
    assert_eq!(store.node_secrets().await.unwrap(), [node.secret.fingerprint()].into());

    let current = store.find_node(&name).await.unwrap().unwrap();
    let is_recorded = async |stored, admission| {
        store
            .record_heartbeat(stored, admission, &node.heartbeat, &node.secret, HOUR)
            .await
            .unwrap()
            .is_some()
    };
    assert!(is_recorded(&current, Admission::Refresh).await);
    assert!(!is_recorded(&before_rotation, Admission::Refresh).await);
    assert!(!is_recorded(&current, Admission::Reenrol).await, "the node is reachable, so it keeps its name");
    store.set_intake(node.id, Intake::Revoked).await.unwrap();
    store.set_intake(node.id, Intake::Open).await.unwrap();
    assert!(!is_recorded(&current, Admission::Refresh).await, "revocation is final");
}

#[tokio::test]
async fn a_manual_node_is_ready_once_it_has_answered_but_cannot_fence() {
    let scenario = Scenario::start().await;
    let store = &scenario.store;
    let discovered = scenario.add_node("a", 2).await;
    let id = NodeId::random();
    let endpoint = Endpoint {
        base_url: "https://b.invalid".parse().unwrap(),
        secret: "first".into(),
        certificate: None,
    };
    let manual = ManualNode { id, name: "b".parse().unwrap(), endpoint, mode: Mode::Mixed, max_instances: 3 };
    store.add_manual_node(&manual).await.unwrap();
    store.add_manual_node(&manual).await.unwrap();
    assert_eq!(store.node_counts().await.unwrap().free_slots, 2);

    store.record_answer(id, Some(&discovered.heartbeat.cfleet.as_ref().unwrap().agent)).await.unwrap();
    assert_eq!(store.node_counts().await.unwrap().free_slots, 5);
    assert_eq!(store.nodes().await.unwrap().len(), 2);
    let after_first = store.nodes_after(Some(&discovered.heartbeat.name), 10).await.unwrap();
    assert_eq!(after_first.len(), 1);
    assert_eq!(after_first[0].capabilities, [Capability::Home]);
    assert_eq!(after_first[0].memory_mib, Some(4096));

    store.set_manual_secret(id, &discovered.secret).await.unwrap();
    let secret = store.endpoint(id).await.unwrap().unwrap().secret;
    assert_eq!(secret.fingerprint(), discovered.secret.fingerprint());
}
