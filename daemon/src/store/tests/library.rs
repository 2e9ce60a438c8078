//! What a user stores: cBots, accounts and parameter sets, with the quota on them and their encryption.

use std::time::Duration;

use cfleet_api_types::{AccountId, EventKind, ParameterSet, Role};
use cfleet_types::{Fingerprint, InstanceId, Secret};
use serde_json::json;

use super::fixture::Fixture;
use super::observer::Observer;
use super::sample_data::{FIRST_PAGE, add_account, add_cbot, add_user, from_json, name};
use crate::store::{Addition, Store};

#[tokio::test]
async fn what_a_user_stores_is_read_back_under_a_new_key_and_deleted() {
    let Fixture { store, settings, .. } = &Fixture::start().await;
    let observer = Observer::connect(settings).await;
    let user = add_user(store, Role::User).await.id;
    let cbot = add_cbot(store, user).await;
    let account = add_account(store, user).await;
    let add = async |new| store.add_account(user, AccountId::random(), &from_json(new)).await.unwrap();
    assert_eq!(add(json!({"number": 123, "ctid": "ann", "broker": "ACME"})).await, Addition::Taken);
    assert_eq!(add(json!({"number": 124, "ctid": "bob"})).await, Addition::NeedsPassword);
    store.set_password(user, &name("Ann"), &"second".into()).await.unwrap();
    let set = name("fast");
    for _ in 0..2 {
        store.save_parameter_set(user, &cbot.name, &set, &ParameterSet::default()).await.unwrap();
    }

    let inspection = InstanceId::random();
    for fresh in [inspection, InstanceId::random()] {
        assert_eq!(
            store.metadata_or_inspection(cbot.id, fresh).await.unwrap().unwrap().err(),
            Some(inspection)
        );
    }
    store.settle_inspection(cbot.id, inspection, Some(&from_json(json!({"parameters": []})))).await.unwrap();
    assert!(store.metadata(cbot.id).await.unwrap().is_some());

    let usage = store.storage_usage(user, Some(1)).await.unwrap();
    store.record_usage(user, usage).await.unwrap();
    assert_eq!(observer.events(EventKind::StorageFull).await.len(), 1);
    assert_eq!(store.users_to_measure().await.unwrap(), [user]);
    store.lift_quotas().await.unwrap();
    assert!(!store.is_over_quota(user).await.unwrap());
    store.clear_storage(user, Duration::ZERO).await.unwrap();

    let new_key = [Secret::random()];
    let both_keys = [new_key.as_slice(), &settings.secret_keys].concat();
    // The values are the cBot, the password, the parameter set and the key check.
    assert_eq!(Store::open_without_migrating(&settings.database, &both_keys).reseal().await.unwrap(), 4);
    let store = Store::open(&settings.database, &new_key, None).await.unwrap();
    assert_eq!(store.find_cbot(user, "Trend").await.unwrap().unwrap().id, cbot.id);
    assert_eq!(store.algo(cbot.id).await.unwrap().unwrap(), b"algo");
    assert_eq!(store.algo_size_and_digest(cbot.id).await.unwrap(), Some((4, Fingerprint::of(b"algo"))));
    assert_eq!(store.login(account.id).await.unwrap().unwrap().password.expose(), "second");
    assert!(store.parameter_set(user, &cbot.name, &set).await.unwrap().is_some());

    store.delete_parameter_set(user, &cbot.name, &set).await.unwrap();
    assert!(store.delete_account(user, account.id).await.unwrap());
    assert!(store.delete_cbot(cbot.id).await.unwrap());
    assert!(store.parameter_sets(user, &cbot.name, FIRST_PAGE).await.unwrap().items.is_empty());
    assert!(store.accounts(user, FIRST_PAGE).await.unwrap().items.is_empty());
    assert!(store.cbots(user, FIRST_PAGE).await.unwrap().items.is_empty());
    assert_eq!(observer.value::<i64>("select count(*) from ctids").await, 0);
}
