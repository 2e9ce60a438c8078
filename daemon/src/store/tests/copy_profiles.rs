//! Changes that users make to profiles and their destinations.

use cfleet_api_types::EventKind;
use cfleet_copy_engine::{DestinationId, Mode, Rules, Status};
use serde_json::json;

use super::copy_setup::CopySetup;
use super::sample_data::{HOUR, from_json};
use crate::store::{ChangeRefusal, DestinationChange};

#[tokio::test]
async fn a_change_is_refused_after_another_change_or_a_settings_lock() {
    let setup = CopySetup::start().await;
    let CopySetup { store, observer, profile, destination, .. } = &setup;
    let old = Rules::default();
    let ours: Rules = from_json(json!({"maxSlippagePips": "1"}));
    let theirs: Rules = from_json(json!({"maxSlippagePips": "2"}));
    let change_to = |new| {
        store.change_destination(
            *profile,
            *destination,
            DestinationChange::Rules { new, expected: Some(&old) },
        )
    };
    let (first, second) =
        observer.overlap("copy_destinations", change_to(&ours), change_to(&theirs)).await.unwrap();
    assert!(first.unwrap().is_ok());
    assert!(matches!(second, Ok(Err(ChangeRefusal::ChangedMeanwhile))));
    assert_eq!(setup.read_profile().await.destinations[0].rules, ours);

    let lock = store.lock_settings(*profile, *destination, HOUR);
    let delete = store.change_destination(*profile, *destination, DestinationChange::Delete);
    let (locked, deleted) = observer.overlap("copy_destinations", lock, delete).await.unwrap();
    locked.unwrap();
    assert!(matches!(deleted, Ok(Err(ChangeRefusal::LockedUntil(_)))));
    store.set_mode(*profile, Mode::Stopped).await.unwrap();
    assert!(!store.delete_profile(*profile).await.unwrap());
    assert_eq!(observer.events(EventKind::CopyChanged).await[1], "Profile desk was set to stopped");
}

#[tokio::test]
async fn a_destination_that_is_added_again_inherits_the_unfinished_trades() {
    let setup = CopySetup::start().await;
    let store = &setup.store;
    let token = setup.new_host().await;
    assert!(setup.write(token, &[setup.entry(1, 1, Status::Copied)]).await);
    let profile = setup.read_profile().await;
    let account = profile.destinations[0].account.id;
    let successor = DestinationId::random();
    let add = async || store.add_destination(&profile, successor, account, &Rules::default()).await.unwrap();
    assert!(add().await.is_err(), "a second path between two accounts was added");

    assert!(
        store
            .change_destination(profile.id, setup.destination, DestinationChange::Delete)
            .await
            .unwrap()
            .is_ok()
    );
    assert!(setup.open_entries().await.is_empty());
    assert_eq!(store.inherited_guard_state(&profile, account).await.unwrap(), Default::default());
    add().await.unwrap();
    assert_eq!(setup.open_entries().await[0].destination, successor);

    assert_eq!(store.delete_link(setup.link).await.unwrap(), Err("The profile desk".into()));
    store.set_mode(profile.id, Mode::Stopped).await.unwrap();
    assert!(!store.delete_profile(profile.id).await.unwrap(), "a profile with a host was deleted");
    store.release_leases_except(token.holder, &[]).await.unwrap();
    assert!(store.delete_profile(profile.id).await.unwrap());
    assert_eq!(store.delete_link(setup.link).await.unwrap(), Ok(()));
}
