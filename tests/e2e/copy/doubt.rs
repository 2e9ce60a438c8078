//! Orders that get no answer, and connections that go quiet.

use cfleet_broker_simulator::server::Fault;
use cfleet_broker_simulator::{Act, Conditions};
use cfleet_tests::copy::beta_rules;
use cfleet_tests::text;
use serde_json::json;

use super::{CopyFixture, LOT};

#[tokio::test]
async fn an_order_whose_reply_is_lost_is_looked_up_and_not_sent_again() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, .. } = &fixture;
    let route = fixture.copy_to_beta().await;
    broker.inject(Fault::LoseReply).await;
    let position = broker.open(1001, "EURUSD", LOT).await;
    api.journalled(&route, "action=open&status=copied").await;
    broker.inject(Fault::LoseReply).await;
    broker.act(1001, Act::Close { position, volume: Some(LOT / 4) }).await;
    api.journalled(&route, "action=reduce&status=copied").await;

    fixture.round_trip().await;
    let copies = broker.copies(2001, position).await;
    assert_eq!(copies.len(), 1);
    assert_eq!(copies[0].instructions.len(), 2);
    assert_eq!(copies[0].volume, LOT * 3 / 2);
    assert_eq!(api.count_events("copy.inDoubt").await, 0);
}

#[tokio::test]
async fn an_order_in_doubt_is_never_replaced_and_is_adopted_or_closed_when_it_appears() {
    let mut fixture = CopyFixture::start(&[]).await;
    let route = fixture.copy_to_beta().await;
    let mut positions = Vec::new();
    for _ in 0..2 {
        fixture.broker.inject(Fault::HoldOrder).await;
        let position = fixture.broker.open(1001, "EURUSD", LOT).await;
        fixture.api.journalled(&route, &format!("sourcePosition={position}&status=inDoubt")).await;
        positions.push(position);
    }
    fixture.broker.act(1001, Act::Increase { position: positions[0], volume: LOT }).await;
    fixture.broker.close(1001, positions[1]).await;
    fixture.replica.terminate().await;
    fixture.replica.restart();
    fixture.round_trip().await;
    let CopyFixture { api, broker, .. } = &fixture;
    assert_eq!(broker.ledger(2001).await.open().count(), 0);
    assert_eq!(api.count_events("copy.inDoubt").await, 2);
    assert_eq!(api.get(&route).await.ok()["destinations"][0]["inDoubt"], 2);

    broker.inject(Fault::ReleaseOrders).await;
    broker.until_copy_is(2001, positions[0], 4 * LOT).await;
    assert_eq!(broker.until_copy_is(2001, positions[1], 0).await.bought(), 2 * LOT);
    api.once(&route, "has no doubts", |profile| profile["destinations"][0]["inDoubt"] == 0).await;
}

#[tokio::test]
async fn a_person_resolves_a_lost_order_and_it_is_not_sent_again() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, .. } = &fixture;
    let route = fixture.copy_to_beta().await;
    broker.inject(Fault::LoseOrder).await;
    let position = broker.open(1001, "EURUSD", LOT).await;
    let entry = api.journalled(&route, "status=inDoubt").await;
    let alarm = api.all("/api/events", "kind=copy.inDoubt").await.remove(0);
    assert!(
        text(&alarm["message"]).contains(&format!("entry {}, to open EURUSD.b on account 2001", entry["id"]))
    );

    api.post(&format!("{route}/journal/0/resolve"), json!({})).await.assert_refused(409, "in doubt");
    api.post(&format!("{route}/journal/{}/resolve", entry["id"]), json!({})).await.ok();
    api.until_hosted(&route, |_| true).await;
    fixture.round_trip().await;
    assert_eq!(api.journalled(&route, "status=dismissed").await["id"], entry["id"]);
    assert_eq!(broker.copies(2001, position).await, []);
}

#[tokio::test]
async fn what_the_source_does_while_the_connection_is_silent_is_reconciled() {
    let fixture = CopyFixture::start(&[("copy.silence_timeout", "2s")]).await;
    let CopyFixture { broker, .. } = &fixture;
    fixture.copy_to_beta().await;
    let [closed, reduced] = [broker.open(1001, "EURUSD", LOT).await, broker.open(1001, "EURUSD", LOT).await];
    broker.until_copy_is(2001, reduced, 2 * LOT).await;

    broker.inject(Fault::Silence).await;
    broker.close(1001, closed).await;
    broker.act(1001, Act::Close { position: reduced, volume: Some(LOT / 2) }).await;
    let opened = broker.open(1001, "USDJPY", LOT).await;
    for (position, volume) in [(closed, 0), (reduced, LOT), (opened, 2 * LOT)] {
        broker.until_copy_is(2001, position, volume).await;
    }
}

#[tokio::test]
async fn an_account_that_never_answers_costs_the_others_no_connection() {
    let fixture = CopyFixture::start(&[("copy.request_timeout", "2s")]).await;
    let CopyFixture { api, broker, .. } = &fixture;
    let route = fixture.copy_to(&[(2001, beta_rules()), (2002, beta_rules())]).await;
    broker.set_conditions(2002, Conditions { is_deaf: true, ..Default::default() }).await;
    fixture.round_trip().await;
    fixture.replica.until_logged("timed out").await;
    fixture.round_trip().await;

    broker.set_conditions(2002, Conditions::default()).await;
    api.journalled(&route, "status=inDoubt").await;
    assert_eq!(broker.tally().await.connections, 2);
}

#[tokio::test]
async fn a_destination_that_moves_to_another_profile_keeps_its_journal() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, .. } = &fixture;
    let route = fixture.copy_to_beta().await;
    broker.inject(Fault::HoldOrder).await;
    let position = broker.open(1001, "EURUSD", LOT).await;
    let entry = api.journalled(&route, "status=inDoubt").await;
    api.command_profile(&route, "stop").await;
    api.delete(&route).await.assert_refused(409, "unsettled");
    let destination = format!("{route}/destinations/{}", text(&entry["destinationId"]));
    api.delete(&destination).await.assert_refused(409, "in doubt");
    api.post(&format!("{route}/journal/{}/resolve", entry["id"]), json!({})).await.ok();
    api.delete(&destination).await.ok();

    let other = api.post("/api/copy/profiles", json!({"name": "other", "source": 1001})).await.ok();
    let other = format!("/api/copy/profiles/{}", text(&other["id"]));
    let rules =
        json!({"symbols": ["EURUSD", "USDJPY"], "sizing": {"lotMultiplier": "2"}, "copyExisting": true});
    api.post(&format!("{other}/destinations"), json!({"account": 2001, "rules": rules})).await.ok();
    api.command_profile(&other, "start").await;
    fixture.round_trip().await;
    broker.inject(Fault::ReleaseOrders).await;
    api.journalled(&other, &format!("sourcePosition={position}&status=copied")).await;
    assert_eq!(broker.copies(2001, position).await.len(), 1);
}
