//! Tests which trades are copied, and at what size.

use cfleet_broker_simulator::{Act, Conditions, Trigger};
use cfleet_tests::copy::{beta_rules, gamma_rules};
use cfleet_tests::text;
use serde_json::json;

use super::{CopyFixture, LOT};

fn place(trigger: Trigger, price: f64, expires_at: Option<i64>) -> Act {
    Act::Place { symbol: "EURUSD".into(), volume: LOT, trigger, price, stop_loss: Some(1.05), expires_at }
}

#[tokio::test]
async fn a_position_is_followed_from_its_first_part_to_its_last() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, .. } = &fixture;
    let route = fixture.copy_to(&[(2001, beta_rules()), (3001, gamma_rules())]).await;
    broker.inject(cfleet_broker_simulator::server::Fault::RepeatEvents).await;
    broker.quote(2001, "EURUSD", 1.1002).await;
    broker.set_conditions(1001, Conditions { fills_in_parts: true, ..Default::default() }).await;
    let position = broker.open(1001, "EURUSD", LOT).await;
    assert_eq!(broker.until_copy_is(2001, position, 2 * LOT).await.symbol, "EURUSD.b");
    broker.set_conditions(1001, Conditions::default()).await;

    let levels =
        |stop_loss, take_profit, is_trailing| Act::Protect { position, stop_loss, take_profit, is_trailing };
    broker.act(1001, levels(Some(1.09004), Some(1.12346), None)).await;
    let rounded = broker.copy_once(3001, position, |copy| copy.stop_loss.is_some()).await;
    assert_eq!(rounded.stop_loss, Some(1.09));
    assert_eq!(rounded.take_profit, Some(1.1235));
    broker.act(1001, levels(Some(1.09), None, Some(true))).await;
    broker.quote(1001, "EURUSD", 1.105).await;
    broker
        .copy_once(2001, position, |copy| {
            (copy.stop_loss, copy.take_profit, copy.is_trailing) == (Some(1.095), None, true)
        })
        .await;

    broker.act(1001, Act::Increase { position, volume: LOT / 2 }).await;
    broker.until_copy_is(2001, position, 3 * LOT).await;
    for (closed, left) in [(LOT / 2, LOT), (LOT * 3 / 4, LOT / 4), (LOT / 4, 0)] {
        broker.act(1001, Act::Close { position, volume: Some(closed) }).await;
        broker.until_copy_is(2001, position, 2 * left).await;
        broker.until_copy_is(3001, position, left).await;
    }
    let copies = broker.copies(2001, position).await;
    assert_eq!(copies.len(), 1);
    assert_eq!(copies[0].bought(), 3 * LOT);

    let beta = text(&api.get(&route).await.ok()["destinations"][0]["id"]).to_owned();
    let opened = api.journalled(&route, &format!("destinationId={beta}&action=open&status=copied")).await;
    assert!(opened["slippage"] == "0.0002" && opened["latencyMs"].is_u64(), "{opened:#}");
    assert!(copies[0].label.ends_with(text(&opened["key"])), "{opened:#}");
}

#[tokio::test]
async fn each_sizing_goes_through_the_brokers_lots_steps_and_limits() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, .. } = &fixture;
    broker.set_balance(2004, 2_500_000).await;
    let sized =
        |sizing: &str, factor: &str| json!({"sizing": {sizing: factor}, "symbols": ["US30", "BTCUSD"]});
    let route = fixture
        .copy_to(&[
            (2001, sized("fixedLots", "0.5")),
            (2002, sized("lotMultiplier", "1")),
            (2003, sized("notionalMultiplier", "1")),
            (2004, sized("balanceMultiplier", "2")),
            (1002, sized("equityMultiplier", "3")),
            (1003, sized("notionalMultiplier", "1000")),
        ])
        .await;

    // A lot of the index is 1 unit at Alpha and 10 at Beta, and both trade it in steps of 0.1 units.
    let index = broker.open(1001, "US30", 70).await;
    for (account, volume) in [(2001, 500), (2002, 700), (2003, 70), (2004, 30), (1002, 210), (1003, 10_000)] {
        broker.until_copy_is(account, index, volume).await;
    }
    let coin = broker.open(1001, "BTCUSD", -1).await;
    assert!(!broker.until_copy_is(2002, coin, 10).await.is_buy);
    let skipped = api.journalled(&route, &format!("sourcePosition={coin}&status=skipped")).await;
    assert!(text(&skipped["reason"]).contains("minimum of 0.01 lots"), "{skipped:#}");
    let gold = broker.open(1001, "XAUUSD", 100).await;
    let unlisted = api.journalled(&route, &format!("sourcePosition={gold}&status=skipped")).await;
    assert!(text(&unlisted["reason"]).contains("`symbols`"), "{unlisted:#}");
}

#[tokio::test]
async fn a_pending_order_has_one_copy_whichever_side_fills_first() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { broker, .. } = &fixture;
    fixture.copy_to_beta().await;
    let until_placed = async |position, price| {
        broker
            .copy_once(2001, position, |copy| copy.pending().is_some_and(|order| order.price == Some(price)))
            .await
    };
    let position = broker.act(1001, place(Trigger::Limit, 1.09, None)).await;
    until_placed(position, 1.09).await;
    broker.act(1001, Act::Amend { position, volume: 2 * LOT, price: 1.095 }).await;
    assert_eq!(until_placed(position, 1.095).await.pending().unwrap().volume, 4 * LOT);
    broker.act(1001, Act::Cancel { position }).await;
    broker.until_copy_is(2001, position, 0).await;

    for (first, second, price) in [(2001, 1001, 1.11), (1001, 2001, 1.12)] {
        let position = broker.act(1001, place(Trigger::Stop, price, None)).await;
        until_placed(position, price).await;
        broker.quote(first, "EURUSD", price).await;
        broker.until_copy_is(2001, position, 2 * LOT).await;
        broker.quote(second, "EURUSD", price).await;
        fixture.round_trip().await;
        let copies = broker.copies(2001, position).await;
        assert_eq!(copies.iter().map(|copy| copy.bought()).sum::<i64>(), 2 * LOT, "{copies:#?}");
        broker.copy_once(2001, position, |copy| copy.stop_loss == Some(1.05)).await;
    }

    let soon = chrono::Utc::now().timestamp_millis() + 3000;
    let position = broker.act(1001, place(Trigger::Limit, 1.08, Some(soon))).await;
    assert_eq!(broker.until_copy_is(2001, position, 0).await.bought(), 0);
}

#[tokio::test]
async fn a_copy_that_its_stop_or_owner_closed_stays_closed_and_other_positions_are_left_alone() {
    let mut fixture = CopyFixture::start(&[]).await;
    let route = fixture.copy_to_beta().await;
    let broker = &fixture.broker;
    let own = broker.open(2001, "EURUSD.b", LOT).await;
    let [stopped, by_hand] = [broker.open(1001, "EURUSD", LOT).await, broker.open(1001, "EURUSD", LOT).await];
    broker
        .act(
            1001,
            Act::Protect { position: stopped, stop_loss: Some(1.09), take_profit: None, is_trailing: None },
        )
        .await;
    broker.copy_once(2001, stopped, |copy| copy.stop_loss.is_some()).await;
    broker.quote(2001, "EURUSD", 1.089).await;
    broker.close(2001, broker.until_copy_is(2001, by_hand, 2 * LOT).await.id).await;

    fixture.replica.terminate().await;
    broker.act(1001, Act::Increase { position: by_hand, volume: LOT }).await;
    fixture.replica.restart();
    fixture.round_trip().await;
    fixture.api.journalled(&route, &format!("sourcePosition={by_hand}&action=increase&status=skipped")).await;
    assert_eq!(broker.ledger(2001).await.open().map(|holding| holding.id).collect::<Vec<_>>(), [own]);
}

#[tokio::test]
async fn a_failing_destination_delays_no_other_and_its_close_is_tried_until_it_works() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, .. } = &fixture;
    let route = fixture.copy_to(&[(2001, beta_rules()), (3001, gamma_rules())]).await;
    let refuse = async |code: Option<&str>| {
        broker
            .set_conditions(3001, Conditions { refusal: code.map(str::to_owned), ..Default::default() })
            .await;
    };
    let held = broker.open(1001, "EURUSD", LOT).await;
    broker.until_copy_is(3001, held, LOT).await;

    refuse(Some("NOT_ENOUGH_MONEY")).await;
    let refused = broker.open(1001, "EURUSD", LOT).await;
    broker.until_copy_is(2001, refused, 2 * LOT).await;
    assert!(text(&api.journalled(&route, "status=rejected").await["reason"]).contains("NOT_ENOUGH_MONEY"));
    refuse(Some("MARKET_CLOSED")).await;
    broker.close(1001, held).await;
    api.journalled(&route, "action=close&status=rejected").await;
    api.once(&route, "says so", |profile| profile["destinations"][1]["problem"].is_string()).await;
    assert_eq!(api.count_events("copy.closeRefused").await, 1);
    refuse(None).await;
    broker.until_copy_is(3001, held, 0).await;
    assert_eq!(broker.copies(3001, refused).await, []);
}

#[tokio::test]
async fn a_burst_keeps_to_the_rate_limit_on_shared_connections_with_closes_first() {
    let fixture = CopyFixture::start(&[]).await;
    let CopyFixture { api, broker, .. } = &fixture;
    fixture.copy_to_beta().await;
    api.command_profile(&api.profile(1002, &[(2002, beta_rules())]).await, "start").await;
    let old = broker.open(1001, "EURUSD", LOT).await;
    broker.until_copy_is(2001, old, 2 * LOT).await;

    let burst = futures_util::future::join_all((0..200).map(|_| broker.open(1002, "EURUSD", LOT))).await;
    broker.close(1001, old).await;
    broker.until_copy_is(2001, old, 0).await;
    assert!(broker.ledger(2002).await.holdings.len() < burst.len(), "the close waited for the opens");
    cfleet_tests::until("all are copied", async || broker.ledger(2002).await.open().count() == burst.len())
        .await;
    let tally = broker.tally().await;
    // A few requests are refused, and sent again, whenever the simulator is slow to read. Without the rate limiter,
    // most would be.
    assert!(tally.connections == 2 && tally.over_limit < burst.len() / 2, "{tally:?}");
}
