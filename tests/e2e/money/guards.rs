//! The guards of watched accounts.

use cfleet_broker_simulator::Conditions;
use cfleet_broker_simulator::server::Fault;
use cfleet_ctrader_open_api::wire::{GetPositionUnrealizedPnLReq, Payload};
use cfleet_tests::copy::watched::cents;
use cfleet_tests::copy::{FAST_LEASES, beta_rules};
use cfleet_tests::{Reply, text, until};
use chrono::{TimeDelta, Utc};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use super::{Desk, LOT};

impl Desk {
    /// Counts how often the broker has been asked for the profit of open positions.
    async fn readings(&self) -> usize {
        self.broker.tally().await.requests[&GetPositionUnrealizedPnLReq::KIND]
    }
}

#[tokio::test]
async fn a_firms_daily_limit_counts_the_days_earlier_losses_flattens_and_keeps_bots_from_starting() {
    let mut desk = Desk::start(FAST_LEASES).await;
    // The day is to begin at least an hour from now, so that it does not end during the test.
    let day_start = (Utc::now() + TimeDelta::hours(2)).format("%H:00");
    let earlier = desk.broker.open(1001, "EURUSD", LOT).await;
    desk.broker.quote(1001, "EURUSD", 1.07).await;
    desk.broker.close(1001, earlier).await;
    desk.watch(
        1001,
        &format!(
            "--daily-loss 5% --initial-capital 100000 --daily-loss-from balance --day-start {day_start}"
        ),
    )
    .await;
    desk.account_once(1001, "has 2,000 left", |one| cents(&one["watch"]["headroom"][0]["amount"]) == 200_000)
        .await;

    let bot = desk.api.act("run", "normal", json!({"name": "trend", "account": 1001})).await;
    desk.api.until_trading(&bot).await;
    desk.broker.open(1001, "EURUSD", LOT).await;
    desk.broker.quote(1001, "EURUSD", 1.055).await;
    desk.api.until_notified(&["Equity is 95500, which is near the daily loss limit of 95000"]).await;
    assert_eq!(desk.open_count(1001).await, 1);
    desk.broker.quote(1001, "EURUSD", 1.05).await;
    desk.until_open(1001, 0).await;
    desk.api.until_state(&bot, "stopped").await;
    desk.api.until_notified(&["It is flat"]).await;

    desk.replica.kill().await;
    desk.restart_replica().await;
    desk.cfleet("start trend --yes").await.assert_failed("Locked out until");
    desk.cfleet("run demo --name new --account 1001 --symbol EURUSD --period h1")
        .await
        .assert_failed("Locked out");
    desk.cfleet("account unwatch 1001").await.assert_failed("locked out");
    desk.cfleet("account reset-guards 1001").await.ok();
    desk.account_once(1001, "starts afresh", |one| {
        one["watch"]["headroom"][0]["amount"].is_string() && one["watch"]["lockOut"].is_null()
    })
    .await;
    assert_eq!(desk.api.get(&bot).await.ok()["state"], "stopped");
    desk.cfleet("start trend --yes").await.ok();
    assert_eq!(desk.api.count_events("account.lockedOut").await, 1);
}

#[tokio::test]
async fn ticks_far_from_a_limit_cost_no_request_and_a_bad_tick_closes_nothing() {
    let desk = Desk::start(&[]).await;
    desk.broker.open(1001, "EURUSD", LOT).await;
    desk.watch(1001, "--equity-floor 90000").await;
    let before = desk.readings().await;
    for step in 0..200 {
        desk.broker.quote(1001, "EURUSD", 1.1 + f64::from(step % 20) / 10_000.0).await;
    }
    desk.api.heartbeats("n1", 1).await;
    let quiet = desk.readings().await;
    assert!(quiet - before <= 4, "{before} readings grew to {quiet}");

    desk.broker.inject(Fault::BadTicks).await;
    until("the broker is asked", async || desk.readings().await > quiet + 1).await;
    assert_eq!(desk.open_count(1001).await, 1);
    assert_eq!(desk.api.count_events("account.lockedOut").await, 0);

    desk.broker.inject(Fault::Heal).await;
    desk.broker.quote(1001, "EURUSD", 0.99).await;
    desk.until_open(1001, 0).await;
}

#[tokio::test]
async fn a_guard_closes_positions_while_postgres_is_away_and_the_lock_out_is_stored_later() {
    let mut desk = Desk::start(&[]).await;
    desk.broker.open(1001, "EURUSD", LOT).await;
    desk.watch(1001, "--drawdown 1000").await;
    desk.rig.postgres.crash().await;
    desk.broker.quote(1001, "EURUSD", 1.08).await;
    desk.until_open(1001, 0).await;
    desk.rig.postgres.restart().await;
    desk.api.until_notified(&["Locked out until its guards are reset"]).await;
    desk.api.until_notified(&["It is flat", "Positions closed: 1"]).await;
}

#[tokio::test]
async fn a_trader_is_warned_of_what_is_not_guarded_counted_or_copied() {
    let mut desk = Desk::start(&[]).await;
    let warnings = async |line: &str| desk.cfleet(line).await.err;
    assert!(warnings("account watch 1001 --daily-loss 4% --initial-capital 1000000").await.contains("twice"));
    assert!(warnings("account watch 1001 --daily-loss").await.contains("takes the daily loss limit away"));

    let profile = desk.api.profile(1001, &[(2001, beta_rules())]).await;
    let name = text(&desk.api.command_profile(&profile, "start").await["name"]).to_owned();
    assert!(warnings("pnl").await.contains("Account 2001: It has bots or copies, and is left out"));
    desk.cfleet("panic --yes").await.ok();
    assert!(warnings(&format!("copy start {name}")).await.contains("2001 is still flattened"));

    desk.replica.kill().await;
    desk.rig.postgres.query("update replicas set seen_at = now() - interval '1 minute'").await;
    desk.restart_replica().await;
    desk.api.until_notified(&["has had no host since"]).await;
    desk.api.until_notified(&["has a host again"]).await;
}

#[tokio::test]
async fn the_weekly_time_flattens_and_a_blind_guard_is_reported() {
    let desk = Desk::start(&[]).await;
    for account in [1001, 1002] {
        desk.broker.open(account, "EURUSD", LOT).await;
    }
    desk.watch(1002, "--drawdown 5%").await;
    desk.broker.set_conditions(1002, Conditions { is_disabled: true, ..Conditions::default() }).await;

    let [start, end] =
        [65, 7200].map(|seconds| (Utc::now() + TimeDelta::seconds(seconds)).format("%a %H:%M"));
    desk.cfleet(&format!("account watch 1001 --flat-during '{start}-{end}'")).await.ok();
    assert_eq!(desk.open_count(1001).await, 1);

    desk.api.until_notified(&["Account 1002", "guards are blind"]).await;
    desk.broker.set_conditions(1002, Conditions::default()).await;
    desk.api.until_notified(&["Account 1002", "work again"]).await;
    desk.until_open(1001, 0).await;
    assert_eq!(desk.open_count(1002).await, 1);
}

#[tokio::test]
async fn a_link_for_viewing_gives_figures_but_no_guards_and_no_kill_switch() {
    let desk = Desk::start(&[]).await;
    let consent = "client_id=simulated&redirect_uri=http://localhost/&ctid=alpha&scope=accounts";
    let http =
        reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    let reply = http.get(format!("{}/consent/?{consent}", desk.broker.web.url)).send().await.unwrap();
    let link =
        json!({"code": reply.headers()["location"].to_str().unwrap(), "redirectUri": "http://localhost/"});
    desk.api.post("/api/copy/links", link).await.ok();

    desk.cfleet("account watch 1001 --daily-loss 5%").await.assert_failed("viewing only");
    desk.cfleet("account flatten 1001 --yes").await.assert_failed("viewing only");
    desk.watch(1001, "").await;
    desk.broker.open(1001, "EURUSD", LOT).await;
    desk.until_equal_to_the_ledger(1001).await;
}

#[tokio::test]
async fn the_days_opening_balance_decides_and_not_the_first_that_is_read() {
    let mut desk = Desk::start(FAST_LEASES).await;
    let day_start = (Utc::now() + TimeDelta::hours(2)).format("%H:00");
    let flags =
        format!("--initial-capital 100000 --daily-loss-from balance --day-start {day_start} --daily-loss");
    let earlier = desk.broker.open(1001, "EURUSD", LOT).await;
    desk.broker.quote(1001, "EURUSD", 1.13).await;
    desk.broker.close(1001, earlier).await;
    desk.broker.open(1001, "EURUSD", LOT).await;
    desk.broker.quote(1001, "EURUSD", 1.08).await;
    // The day has made 3,000 and is 5,000 down on an open position, so it has lost 2,000.
    desk.watch(1001, &format!("{flags} 4.5%")).await;
    desk.replica.kill().await;
    desk.rig.postgres.query("update watched_accounts set guard_state = '{}'").await;
    desk.restart_replica().await;
    desk.account_once(1001, "has 2,500 left", |one| {
        let amount = &one["watch"]["headroom"][0]["amount"];
        amount.is_string() && cents(amount) == 250_000
    })
    .await;
    assert_eq!(desk.api.count_events("account.lockedOut").await, 0);

    let earlier = desk.broker.open(1002, "EURUSD", LOT).await;
    desk.broker.quote(1002, "EURUSD", 1.0).await;
    desk.broker.close(1002, earlier).await;
    desk.cfleet(&format!("account watch 1002 {flags} 4.5%")).await.assert_failed("is reached already");
}

#[tokio::test]
async fn a_replica_that_is_shut_down_stores_its_lock_out_first() {
    let mut desk = Desk::start(&[]).await;
    desk.broker.open(1001, "EURUSD", LOT).await;
    desk.watch(1001, "--drawdown 1000").await;
    let blocker = desk.rig.postgres.connect().await;
    blocker.batch_execute("begin; lock table flattenings in exclusive mode").await.unwrap();
    desk.broker.quote(1001, "EURUSD", 1.08).await;
    desk.until_open(1001, 0).await;

    desk.replica.signal(Signal::TERM);
    let is_ready =
        async || Reply::to(desk.api.request(Method::GET, "/health")).await.is_ok_and(|one| one.status == 200);
    until("the replica is shutting down", async || !is_ready().await).await;
    blocker.batch_execute("commit").await.unwrap();
    desk.replica.exit().await;
    assert_eq!(desk.rig.postgres.query("select count(*) from flattenings where is_by_guard").await, "1");
}
