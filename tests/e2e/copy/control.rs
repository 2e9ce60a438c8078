//! Start, pause, stop and flatten.

use cfleet_broker_simulator::{Act, Conditions};
use cfleet_tests::copy::{FAST_LEASES, beta_rules};
use cfleet_tests::{Api, text};
use serde_json::json;

use super::{CopyFixture, LOT};

#[tokio::test]
async fn pause_blocks_opens_alone_and_stop_leaves_positions_as_they_are() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, .. } = &fixture;
    let route = fixture.copy_to_beta().await;
    let [first, second] = [broker.open(1001, "EURUSD", LOT).await, broker.open(1001, "EURUSD", LOT).await];
    broker.until_copy_is(2001, second, 2 * LOT).await;

    api.command_profile(&route, "pause").await;
    let blocked = broker.open(1001, "EURUSD", LOT).await;
    broker.close(1001, first).await;
    broker
        .act(
            1001,
            Act::Protect { position: second, stop_loss: Some(1.0), take_profit: None, is_trailing: None },
        )
        .await;
    broker.until_copy_is(2001, first, 0).await;
    broker.copy_once(2001, second, |copy| copy.stop_loss == Some(1.0)).await;
    assert_eq!(api.journalled(&route, "action=open&status=skipped").await["reason"], "The profile is paused");

    api.delete(&route).await.assert_refused(409, "stop it first");
    assert!(api.command_profile(&route, "stop").await["host"].is_null());
    broker.close(1001, second).await;
    assert_eq!(broker.copies(2001, second).await[0].volume, 2 * LOT);
    api.command_profile(&route, "start").await;
    broker.until_copy_is(2001, second, 0).await;
    assert_eq!(broker.copies(2001, blocked).await, []);
}

#[tokio::test]
async fn an_operator_cannot_revive_a_stopped_profile_by_pausing_it_and_the_desk_hears_of_their_stop() {
    let fixture = CopyFixture::start(&[]).await;
    let route = fixture.copy_to_beta().await;
    let operator = fixture.api.add_colleague("operator").await;
    operator.command_profile(&route, "pause").await;
    operator.command_profile(&route, "stop").await;
    operator.post(&format!("{route}/pause"), json!({})).await.assert_refused(403, "An operator may only");
    fixture.api.until_notified(&["operator@example.com has set it to stopped"]).await;
}

#[tokio::test]
async fn flatten_survives_a_crash() {
    let mut fixture = CopyFixture::start(FAST_LEASES).await;
    let route = fixture.copy_to_beta().await;
    let CopyFixture { api, broker, replica, .. } = &mut fixture;
    let own = broker.open(2001, "EURUSD.b", LOT).await;
    let position = broker.open(1001, "EURUSD", LOT).await;
    broker.until_copy_is(2001, position, 2 * LOT).await;
    broker
        .set_conditions(2001, Conditions { refusal: Some("MARKET_CLOSED".into()), ..Default::default() })
        .await;
    api.post(&format!("{route}/flatten"), json!({})).await.ok();
    api.until_waiting(&route, "MARKET_CLOSED").await;
    replica.kill().await;
    broker.set_conditions(2001, Conditions::default()).await;
    let blocked = broker.open(1001, "EURUSD", LOT).await;

    replica.restart();
    broker.until_copy_is(2001, position, 0).await;
    Api::log_in(&api.url).await.journalled(&route, &format!("sourcePosition={blocked}&status=skipped")).await;
    assert_eq!(broker.ledger(2001).await.open().map(|holding| holding.id).collect::<Vec<_>>(), [own]);
}

#[tokio::test]
async fn old_positions_are_copied_only_by_choice_and_late_ones_only_within_max_delay() {
    let mut fixture = CopyFixture::start(&[]).await;
    let old = fixture.broker.open(1001, "EURUSD", LOT).await;
    let destinations = [
        (2001, beta_rules()),
        (3001, json!({"copyExisting": true, "symbols": ["EURUSD"]})),
        (3002, json!({"maxDelay": "1s", "symbols": ["EURUSD"]})),
    ];
    let route = fixture.copy_to(&destinations).await;
    let CopyFixture { api, broker, replica, .. } = &mut fixture;
    broker.until_copy_is(3001, old, LOT).await;
    assert!(text(&api.journalled(&route, "status=skipped").await["reason"]).contains("predates"));

    replica.terminate().await;
    let late = broker.open(1001, "EURUSD", LOT).await;
    let opened = std::time::Instant::now();
    cfleet_tests::until("it is over a second old", async || opened.elapsed().as_millis() > 1000).await;
    replica.restart();
    broker.until_copy_is(2001, late, 2 * LOT).await;
    let skipped = Api::log_in(&api.url)
        .await
        .journalled(&route, &format!("sourcePosition={late}&status=skipped"))
        .await;
    assert!(text(&skipped["reason"]).contains("maxDelay"), "{skipped:#}");
    assert_eq!(broker.copies(2001, old).await, []);
    assert_eq!(broker.copies(3002, late).await, []);
}

#[tokio::test]
async fn a_held_cluster_copies_nothing_until_it_is_resumed() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, .. } = &fixture;
    let route = fixture.copy_to_beta().await;
    api.post("/api/cluster/hold", json!({})).await.ok();
    assert!(
        text(&api.once(&route, "has no host", |profile| profile["host"].is_null()).await["waitReason"])
            .contains("held")
    );
    let position = broker.open(1001, "EURUSD", LOT).await;
    api.post("/api/cluster/resume", json!({})).await.ok();
    broker.until_copy_is(2001, position, 2 * LOT).await;
}

#[tokio::test]
async fn a_copy_that_a_restored_journal_lacks_is_adopted_and_not_doubled() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, rig, .. } = &fixture;
    let route = fixture.copy_to_beta().await;
    let position = broker.open(1001, "EURUSD", LOT).await;
    broker.until_copy_is(2001, position, 2 * LOT).await;
    api.command_profile(&route, "stop").await;
    rig.postgres.query("delete from copy_journal").await;

    api.command_profile(&route, "start").await;
    assert!(text(&api.journalled(&route, "").await["reason"]).starts_with("Adopted"));
    broker.act(1001, Act::Close { position, volume: Some(LOT / 2) }).await;
    assert_eq!(broker.until_copy_is(2001, position, LOT).await.bought(), 2 * LOT);
}
