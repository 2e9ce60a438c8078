//! What replicas record of themselves.

use cfleet_runtime::loops::LoopStatus;
use uuid::Uuid;

use super::fixture::Fixture;

#[tokio::test]
async fn a_replica_is_listed_with_the_latest_status_of_its_loops_until_it_leaves() {
    let Fixture { store, settings, .. } = &Fixture::start().await;
    let id = Uuid::new_v4();
    let stuck =
        LoopStatus { name: "scheduler".into(), last_pass: None, failures_in_a_row: 0, is_stuck: true };
    store.record_replica(id, &settings.as_replica(), &[]).await.unwrap();
    store.record_replica(id, &settings.as_replica(), std::slice::from_ref(&stuck)).await.unwrap();

    let listed = store.replica_loops().await.unwrap();
    assert_eq!(Vec::from_iter(listed.into_iter().map(|(_, loops)| loops)), [[stuck]]);

    store.forget_replica(id).await.unwrap();
    assert!(store.replica_loops().await.unwrap().is_empty());
}
