//! How replicas start, and what they record of themselves.

use std::time::Duration;

use cfleet_runtime::loops::LoopStatus;
use cfleet_runtime::tls::Identity;
use cfleet_types::Secret;
use uuid::Uuid;

use super::fixture::Fixture;
use crate::store::signals::REPLICA_LOCK_CLASS;
use crate::store::{Lock, OwnerSeed, Store};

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

#[tokio::test]
async fn a_second_replica_finds_the_database_ready_and_shares_the_identity_of_the_first() {
    let fixture = Fixture::start().await;
    let Fixture { store: first, settings, .. } = &fixture;
    let owner = OwnerSeed { email: "owner@example.com".parse().unwrap(), password_hash: "a hash".into() };
    let second = Store::open(&settings.database, &settings.secret_keys, Some(&owner)).await.unwrap();
    assert!(second.inspect().await.unwrap().connections > 0);
    assert!(second.disconnect_frozen_replicas().await.unwrap().is_empty());
    assert!(second.replicas().await.unwrap().is_empty());
    assert!(!second.has_replica_of_first_release().await.unwrap());

    let offered = Identity::self_signed().unwrap();
    first.shared_identity(&offered).await.unwrap();
    let shared = second.shared_identity(&Identity::self_signed().unwrap()).await.unwrap();
    assert_eq!(shared.fingerprint().unwrap(), offered.fingerprint().unwrap());

    // While it listens, the replica has the lock by which the others know that it is alive.
    let id = Uuid::new_v4();
    let can_take_lock = async {
        second.until_listening().await;
        second.check_connection().await.unwrap();
        let query = format!("select pg_try_advisory_lock({REPLICA_LOCK_CLASS}, hashtext('{id}'))");
        fixture.connect().await.query_one(&query, &[]).await.unwrap().get::<_, bool>(0)
    };
    tokio::select! {
        () = second.listen(id) => unreachable!("a replica listens for ever"),
        can_take_lock = can_take_lock => assert!(!can_take_lock),
    }
}

#[tokio::test]
async fn a_replica_does_not_start_with_another_key_or_while_the_migration_lock_is_taken() {
    let mut fixture = Fixture::start().await;
    fixture.settings.database.migration_wait = Duration::ZERO;
    let database = &fixture.settings.database;
    let failure =
        async |keys: &[Secret]| format!("{:#}", Store::open(database, keys, None).await.err().unwrap());

    let other_key = failure(&["a key that the database has never seen".into()]).await;
    assert!(other_key.contains("`secret_key` is not the key"), "{other_key}");

    let migrator = fixture.connect().await;
    migrator.batch_execute(&format!("select pg_advisory_lock({})", Lock::Migration as i64)).await.unwrap();
    let locked = failure(&fixture.settings.secret_keys).await;
    assert!(locked.contains("the migration lock is held by cfleetd"), "{locked}");
}
