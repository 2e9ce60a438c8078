//! Only the latest host of a profile writes its journal, and the next host reads all that was written.

use std::time::Duration;

use cfleet_api_types::EventKind;
use cfleet_copy_engine::{
    Action, Alarm, Alert, AlertKind, Batch, Entry, Guard, GuardState, GuardStateChange, LockOut, Mode, Party,
    Status, Time,
};
use serde_json::json;
use uuid::Uuid;

use super::copy_setup::{CopySetup, batch_of};
use super::observer::until;
use super::sample_data::{FIRST_PAGE, HOUR, from_json};
use crate::store::{DestinationChange, Report};

#[tokio::test]
async fn a_write_needs_the_latest_token_the_latest_settings_and_a_valid_lease() {
    let setup = CopySetup::start().await;
    let store = &setup.store;
    let order = [setup.entry(1, 1, Status::Sending)];
    let replaced = setup.new_host().await;
    let latest = store.begin_hosting(replaced.holder, setup.profile).await.unwrap().unwrap();
    assert!(!setup.write(replaced, &order).await, "an earlier host of the same supervisor wrote");
    assert_eq!(store.revision_for_token(replaced).await.unwrap(), None);

    let revision = store.revision_for_token(latest).await.unwrap().unwrap();
    store.set_destination_mode(setup.profile, setup.destination, Mode::Paused).await.unwrap();
    let is_written = store.write_journal(latest, revision, Uuid::new_v4(), &batch_of(&order)).await.unwrap();
    assert!(!is_written, "a host wrote under settings that have changed");

    setup.expire_lease().await;
    assert!(!setup.write(latest, &order).await, "a host wrote after its lease had expired");
    let successor = setup.new_host().await;
    assert!(!setup.write(latest, &order).await, "a host wrote after another had claimed its profile");
    assert!(setup.open_entries().await.is_empty());
    assert!(setup.write(successor, &order).await);

    let report = Report { revision: setup.revision().await, ..Report::default() };
    let shown = async || store.profiles(setup.user, None, FIRST_PAGE).await.unwrap().items.remove(0).report;
    store.publish_report(latest, &report).await.unwrap();
    assert_eq!(shown().await, None);
    store.publish_report(successor, &report).await.unwrap();
    assert_eq!(shown().await, Some(report));
}

#[tokio::test]
async fn no_other_host_begins_while_a_write_is_in_flight() {
    let setup = CopySetup::start().await;
    let CopySetup { store, observer, .. } = &setup;
    let token = setup.new_host().await;

    // A new host of the same supervisor waits for the write, and then reads it.
    let first_order = [setup.entry(1, 1, Status::Sending)];
    let restart = async {
        let token = store.begin_hosting(token.holder, setup.profile).await.unwrap().unwrap();
        (token, setup.open_entries().await)
    };
    let (is_written, (token, read)) =
        observer.overlap("copy_journal", setup.write(token, &first_order), restart).await.unwrap();
    assert!(is_written);
    assert_eq!(read, first_order);

    // Another supervisor cannot claim the profile, although the lease expires during the write.
    let second_order = [setup.entry(2, 1, Status::Sending)];
    let mut lease = Duration::from_millis(200);
    let (is_written, is_claimed) = loop {
        let milliseconds = lease.as_millis();
        observer
            .run(&format!("update copy_profiles set lease_expires_at = now() + '{milliseconds} ms'"))
            .await;
        let claim = async {
            until(async || observer.value("select lease_expires_at < now() from copy_profiles").await).await;
            setup.claim(Uuid::new_v4()).await
        };
        match observer.overlap("copy_journal", setup.write(token, &second_order), claim).await {
            Some(results) => break results,
            // On a busy machine, the lease can expire before the write has begun.
            None => lease *= 2,
        }
        assert!(lease < Duration::from_secs(10), "the write was refused under a valid lease");
    };
    assert!(is_written);
    assert!(!is_claimed);
    setup.new_host().await;
    assert_eq!(setup.open_entries().await, [first_order, second_order].concat());
}

#[tokio::test]
async fn an_order_is_journalled_for_only_one_write() {
    let setup = CopySetup::start().await;
    let token = setup.new_host().await;
    let order = [setup.entry(1, 1, Status::Sending)];
    let writes =
        setup.observer.overlap("copy_journal", setup.write(token, &order), setup.write(token, &order));
    assert_eq!(writes.await, Some((true, false)));

    // One entry that is not new keeps the whole batch out.
    assert!(!setup.write(token, &[order[0].clone(), setup.entry(2, 1, Status::Sending)]).await);
    assert_eq!(setup.open_entries().await, order);
}

#[tokio::test]
async fn a_repeated_write_does_nothing_twice() {
    let setup = CopySetup::start().await;
    let CopySetup { store, observer, destination, .. } = &setup;
    let token = setup.new_host().await;
    let refused_close = Entry { key: None, action: Action::Close, ..setup.entry(2, 1, Status::Rejected) };
    let reached = LockOut {
        guard: Guard::Drawdown,
        reason: "It lost too much".into(),
        since: Time::UNIX_EPOCH,
        until: None,
        closes_copies: true,
    };
    let lock_out = |revision| GuardStateChange {
        destination: *destination,
        epoch: 0,
        revision,
        watch: GuardState::default(),
        alarms: vec![Alarm { lock_out: Some(reached.clone()), message: "It lost too much".into() }],
    };
    let batch = Batch {
        entries: vec![setup.entry(1, 1, Status::InDoubt), refused_close],
        watches: vec![lock_out(1)],
        alerts: vec![Alert {
            kind: AlertKind::Unreadable,
            parties: vec![Party::Source, Party::Destination(*destination)],
            message: "It is logged out".into(),
        }],
    };
    let revision = setup.revision().await;
    let write_id = Uuid::new_v4();
    for _ in 0..2 {
        assert!(store.write_journal(token, revision, write_id, &batch).await.unwrap());
    }
    assert_eq!(observer.value::<i64>("select count(*) from copy_journal").await, 2);
    assert_eq!(observer.events(EventKind::CopyInDoubt).await.len(), 1);
    assert_eq!(observer.events(EventKind::CopyCloseRefused).await.len(), 1);
    assert_eq!(
        observer.events(EventKind::CopyLockedOut).await,
        ["Profile desk, account 2: It lost too much"]
    );
    assert_eq!(
        observer.events(EventKind::CopyUnreadable).await,
        ["Profile desk, accounts 1, 2: It is logged out"]
    );

    // Guard state from before a reset is not written, even under the latest revision.
    assert!(
        store
            .change_destination(setup.profile, *destination, DestinationChange::ResetGuards)
            .await
            .unwrap()
            .is_ok()
    );
    let late = Batch { watches: vec![lock_out(2)], ..batch_of(&[]) };
    assert!(store.write_journal(token, setup.revision().await, Uuid::new_v4(), &late).await.unwrap());
    assert_eq!(observer.events(EventKind::CopyLockedOut).await.len(), 1);
}

#[tokio::test]
async fn entries_can_be_listed_dismissed_reopened_and_summed_up() {
    let setup = CopySetup::start().await;
    let CopySetup { store, profile, destination, .. } = &setup;
    let filled = Entry {
        is_retired: true,
        source_at: Some(from_json(json!("2025-01-01T00:00:00Z"))),
        filled_at: Some(from_json(json!("2025-01-01T00:00:00.040Z"))),
        source_price: Some(from_json(json!("1.1000"))),
        price: Some(from_json(json!("1.1002"))),
        pip: Some(from_json(json!("0.0001"))),
        ..setup.entry(1, 1, Status::Copied)
    };
    assert!(setup.write(setup.new_host().await, &[filled.clone(), setup.entry(2, 1, Status::InDoubt)]).await);
    assert_eq!(setup.read_profile().await.destinations[0].in_doubt, 1);

    let filter =
        json!({"destinationId": destination, "status": "inDoubt", "action": "open", "sourcePosition": 2});
    let in_doubt = store.journal(*profile, &from_json(filter), FIRST_PAGE).await.unwrap().items;
    assert_eq!(in_doubt.len(), 1);
    assert!(store.dismiss_entry(*profile, in_doubt[0].id).await.unwrap());
    assert_eq!(setup.open_entries().await, [setup.entry(2, 1, Status::Dismissed)]);

    store.reopen_trades(&[filled]).await.unwrap();
    assert_eq!(setup.open_entries().await.len(), 2);

    let report = json!(store.destination_report(*destination, HOUR).await.unwrap());
    assert_eq!(report["copied"], 1);
    assert_eq!(report["fills"][0]["latencyMs"]["p50"], "40");
    assert_eq!(report["fills"][1]["slippagePips"]["max"], "2");
}
