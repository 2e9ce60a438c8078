//! Only one supervisor at a time owns the lease on a profile.

use std::time::Duration;

use cfleet_api_types::EventKind;
use cfleet_copy_engine::Status;
use uuid::Uuid;

use super::copy_setup::CopySetup;
use super::observer::until;
use crate::store::LeaseId;

#[tokio::test]
async fn two_supervisors_never_both_claim_a_profile() {
    let setup = CopySetup::start().await;
    let first = Uuid::new_v4();
    let second = Uuid::new_v4();
    let claims = setup.observer.overlap("copy_profiles", setup.claim(first), setup.claim(second)).await;
    assert_eq!(claims, Some((true, false)));
    assert!(!setup.claim(second).await, "a lease that has not expired was taken");
    assert!(setup.store.begin_hosting(second, setup.profile).await.unwrap().is_none());

    setup.expire_lease().await;
    let settings = &setup.fixture.settings.copy;
    assert!(
        setup.store.claim_leases(second, settings, 1, &[LeaseId(setup.profile.0)]).await.unwrap().is_empty()
    );
    assert!(setup.claim(second).await);
    assert_eq!(setup.read_profile().await.generation, 2);
}

#[tokio::test]
async fn a_former_owner_can_neither_renew_nor_release_a_lease() {
    let setup = CopySetup::start().await;
    let CopySetup { store, observer, profile, .. } = &setup;
    let settings = &setup.fixture.settings.copy;
    let former = setup.new_host().await.holder;
    setup.expire_lease().await;
    let owner = setup.new_host().await.holder;
    let whole_row = "select p::text from copy_profiles p";
    let before: String = observer.value(whole_row).await;

    assert!(store.renew_leases(former, settings).await.unwrap().is_empty());
    store.release_leases_except(former, &[]).await.unwrap();
    store.give_up_lease(former, LeaseId(profile.0), "It is broken").await.unwrap();
    store.release_leases_except(owner, &[LeaseId(profile.0)]).await.unwrap();
    assert_eq!(observer.value::<String>(whole_row).await, before);

    assert!(store.renew_leases(owner, settings).await.unwrap()[0].is_wanted);
    let overview = store.lease_overview(former, settings).await.unwrap();
    assert_eq!(overview.free, 0);
    assert_eq!(overview.others[0].0.supervisor, owner);
    assert_eq!(overview.others[0].0.held, 1);
    assert!(overview.next_claim_in.unwrap() <= settings.lease_ttl);
    assert!(overview.has_duplicate_name);

    store.give_up_lease(owner, LeaseId(profile.0), "It is broken").await.unwrap();
    assert_eq!(observer.events(EventKind::CopyUnhosted).await, ["Profile desk is not copying. It is broken"]);
    store.retire_supervisor(owner).await.unwrap();
    let overview = store.lease_overview(former, settings).await.unwrap();
    assert_eq!(overview.free, 1);
    assert!(overview.others.is_empty());
}

#[tokio::test]
async fn a_supervisor_is_deposed_only_once_its_replica_is_disconnected() {
    let setup = CopySetup::start().await;
    let store = &setup.store;
    let token = setup.new_host().await;
    let listener = store.clone();
    let listening = tokio::spawn(async move { listener.listen(token.holder).await });
    store.until_listening().await;
    store.renew_leases(token.holder, &setup.fixture.settings.copy).await.unwrap();
    let is_connected = async || store.copy_peers(Uuid::nil()).await.unwrap()[0].is_connected;

    assert!(is_connected().await);
    assert!(store.depose_supervisor(token.holder).await.unwrap().is_none());
    assert!(store.assignment(token).await.unwrap().unwrap().depends_on_lock);

    listening.abort();
    until(async || !is_connected().await).await;
    assert!(store.depose_supervisor(token.holder).await.unwrap().is_some());
    assert!(store.assignment(token).await.unwrap().is_none());
    assert!(!setup.write(token, &[setup.entry(1, 1, Status::Sending)]).await);
    // The same supervisor may claim the profile again, but that does not revive its earlier host.
    assert!(setup.claim(token.holder).await);
    assert!(!setup.write(token, &[setup.entry(1, 1, Status::Sending)]).await);
}

#[tokio::test]
async fn a_profile_without_a_host_and_a_shared_name_are_each_reported_once() {
    let setup = CopySetup::start().await;
    let CopySetup { store, observer, .. } = &setup;
    for _ in 0..3 {
        store.report_unattended_profiles(Duration::ZERO).await.unwrap();
        store.record_duplicate_name("Two are called the same").await.unwrap();
    }
    assert_eq!(observer.events(EventKind::CopyNameShared).await.len(), 1);
    let alarms = observer.events(EventKind::CopyUnhosted).await;
    assert_eq!(alarms.len(), 1);
    assert!(alarms[0].starts_with("Profile desk is not copying from account 1 to 2. It has no host"));

    let replica = setup.new_host().await.holder;
    observer.run(&format!("insert into replicas (id, details) values ('{replica}', '{{}}')")).await;
    store.report_unattended_profiles(Duration::from_secs(60)).await.unwrap();
    assert_eq!(observer.events(EventKind::CopyRecovered).await.len(), 1);
}
