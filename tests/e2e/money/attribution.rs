//! Whose a position is, and what follows from that: profit by bot, updates that wait, and drift.

use cfleet_broker_simulator::Act;
use cfleet_tests::copy::watched::cents;
use cfleet_tests::{items, text, until};
use chrono::{DateTime, Timelike, Utc};
use serde_json::{Value, json};

use super::{Desk, LOT};

fn labelled(label: &str) -> Act {
    Act::Enter { symbol: "EURUSD".into(), volume: LOT, stop: None, target: None, label: Some(label.into()) }
}

#[tokio::test]
async fn a_position_is_attributed_by_the_log_then_by_a_label_then_as_a_copy_and_otherwise_to_nobody() {
    let desk = Desk::start(&[]).await;
    let Desk { api, broker, .. } = &desk;
    desk.watch(1001, "").await;
    let quiet =
        api.act("run", "normal", json!({"name": "quiet", "account": 1001, "tradeLabel": "mine"})).await;
    api.until_trading(&quiet).await;
    // Its log comes before the label that the other run declares.
    let parameters = json!({"TradeMillis": 200, "Hold": 2, "Label": "mine"});
    api.act("run", "normal", json!({"name": "loud", "account": 1001, "parameters": parameters})).await;
    broker.act(1001, labelled("mine")).await;
    let by_hand = broker.act(1001, labelled("=cmd()")).await;
    let profile = api.profile(3001, &[(1001, json!({"symbols": ["EURUSD"]}))]).await;
    api.command_profile(&profile, "start").await;
    broker.open(3001, "EURUSD", LOT).await;
    desk.until_owned_by(1001, &["-", "from-3001", "loud", "loud", "quiet"]).await;

    // A line that claims the position with another volume shows nothing.
    desk.rig
        .postgres
        .query(&format!(
            "insert into trade_lines (run_id, login_id, is_order, broker_id, symbol, side, volume)
             select id, account_id, false, {by_hand}, 'EURUSD', 'buy', 5000 from instances where name = 'loud'"
        ))
        .await;
    assert!(desk.cfleet("positions --csv").await.ok().contains(",'=cmd(),(unattributed),"));

    broker.quote(1001, "EURUSD", 1.11).await;
    let stopped = desk.cfleet("stop quiet --close-positions --yes").await.ok();
    assert!(
        stopped.contains("Positions closed: 1") && stopped.contains(&format!("(position {by_hand})")),
        "{stopped}"
    );
    desk.until_owned_by(1001, &["-", "from-3001", "loud", "loud"]).await;
    desk.until_equal_to_the_ledger(1001).await;
    let rows = desk.cfleet("pnl --since 1d --json").await.json()["rows"].take();
    let figures = |name: &str| {
        let row = items(&rows).iter().find(|row| row["name"] == name).unwrap();
        (cents(&row["realized"]), cents(&row["floating"]))
    };
    assert_eq!(
        ["quiet", "(unattributed)", "(copy from-3001)"].map(figures),
        [(100_000, 0), (0, 100_000), (0, 100_000)]
    );

    desk.cfleet("stop loud --close-positions --yes").await.ok();
    desk.until_owned_by(1001, &["-", "from-3001"]).await;
}

#[tokio::test]
async fn an_update_that_is_to_wait_until_the_bot_is_flat_does() {
    let desk = Desk::start(&[]).await;
    desk.watch(1001, "").await;
    let route = desk.bot("holder", 1001, 1).await;
    let account = desk.until_owned_by(1001, &["holder"]).await;
    let update = "update holder -p TradeMillis=0 --when-flat --min-healthy 1s --yes --detach --json";
    let rollout = format!("/api/rollouts/{}", text(&desk.cfleet(update).await.json()["id"]));
    let is_waiting =
        |one: &Value| one["steps"][0]["note"].as_str().is_some_and(|note| note.contains("position"));
    desk.api.once(&rollout, "waits for the position", is_waiting).await;
    assert_eq!(desk.api.get(&route).await.ok()["revision"], 1);

    desk.broker.close(1001, account["positions"][0]["id"].as_i64().unwrap()).await;
    desk.api.until_state(&rollout, "completed").await;
    assert_eq!(desk.api.get(&route).await.ok()["revision"], 2);
}

#[tokio::test]
async fn a_label_does_not_let_a_bot_close_what_another_bots_log_says_that_it_ordered() {
    let desk = Desk::start(&[]).await;
    desk.watch(1001, "").await;
    let quiet =
        desk.api.act("run", "normal", json!({"name": "quiet", "account": 1001, "tradeLabel": "mine"})).await;
    let loud = desk.api.act("run", "normal", json!({"name": "loud", "account": 1001})).await;
    for run in [quiet, loud] {
        desk.api.until_trading(&run).await;
    }
    let position = desk.broker.act(1001, labelled("mine")).await;
    desk.until_owned_by(1001, &["quiet"]).await;
    let deals = format!("account_deals where position_id = {position}");
    let postgres = &desk.rig.postgres;
    until("its deal is stored", async || {
        postgres.query(&format!("select count(*) from {deals}")).await == "1"
    })
    .await;
    postgres
        .query(&format!(
            "insert into trade_lines (run_id, login_id, is_order, broker_id, symbol, side, volume)
             select i.id, i.account_id, true, order_id, 'EURUSD', 'buy', ordered_volume from instances i, {deals}
             and i.name = 'loud'"
        ))
        .await;
    assert!(desk.cfleet("stop quiet --close-positions --yes").await.ok().contains("Positions closed: 0"));
    desk.until_owned_by(1001, &["loud"]).await;
}

#[tokio::test]
async fn drift_matches_a_runs_trades_with_its_backtests_and_gives_their_slippage() {
    let desk = Desk::with_broker("--moving-prices", &[]).await;
    desk.watch(1001, "").await;
    let request = json!({"name": "clock", "account": 1001, "parameters": {"TradeMillis": 2000}});
    let route = desk.api.act("run", "normal", request).await;
    desk.api.until_trading(&route).await;
    let trades = async || desk.api.all("/api/trading-accounts/1001/trades", "").await;
    // A backtest covers whole minutes.
    let minute = |trade: &Value| text(&trade["openedAt"]).parse::<DateTime<Utc>>().unwrap().minute();
    until("three trades lie in a minute that is over", async || {
        trades().await.iter().filter(|trade| minute(trade) != Utc::now().minute()).count() >= 3
    })
    .await;

    let drift = desk.cfleet("drift clock --within 900ms --json").await.json();
    let outcomes =
        |wanted: &str| Vec::from_iter(items(&drift["trades"]).iter().filter(|one| one["outcome"] == wanted));
    assert!(outcomes("matched").len() >= 2, "{drift:#}");
    assert_eq!(
        outcomes("matched").len() + outcomes("extra").len(),
        items(&drift["trades"]).iter().filter(|one| one["live"].is_object()).count()
    );
    for trade in outcomes("matched") {
        assert_eq!(trade["live"]["side"], trade["backtest"]["side"]);
        assert!(cents(&trade["entrySlippagePips"]).abs() < 500, "{trade:#}");
    }
    assert!(desk.cfleet("drift clock --last").await.ok().contains("* live   . backtest"));
}

#[tokio::test]
async fn an_opening_deal_that_was_missed_is_read_later() {
    let desk = Desk::start(&[]).await;
    desk.broker.close(1001, desk.broker.open(1001, "EURUSD", LOT).await).await;
    let position = desk.broker.open(1001, "EURUSD", LOT).await;
    desk.cfleet("account status 1001").await.ok();
    let deals = format!("account_deals where position_id = {position}");
    desk.rig.postgres.query(&format!("delete from {deals}")).await;
    until("the deal is read again", async || {
        desk.api.get("/api/trading-accounts/1001").await.ok();
        desk.rig.postgres.query(&format!("select count(*) from {deals}")).await == "1"
    })
    .await;
}
