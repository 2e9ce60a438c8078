//! The kill switch.

use cfleet_broker_simulator::{Act, Conditions, Trigger};
use cfleet_tests::copy::{FAST_LEASES, beta_rules};
use cfleet_tests::{items, text};
use serde_json::{Value, json};

use super::{Desk, LOT};

fn closed_market() -> Conditions {
    Conditions { refusal: Some("MARKET_CLOSED".into()), ..Conditions::default() }
}

impl Desk {
    /// Asks for the account to be flattened, and returns the flattening's route.
    async fn flatten(&self, account: i64) -> String {
        let flattening =
            self.api.post(&format!("/api/trading-accounts/{account}/flatten"), json!({})).await.ok();
        format!("/api/flattenings/{}", text(&flattening["id"]))
    }
}

#[tokio::test]
async fn a_flattening_outlasts_a_closed_market_and_a_crash_and_takes_bots_orders_and_followers_with_it() {
    let mut desk = Desk::start(FAST_LEASES).await;
    let profile = desk.api.profile(1001, &[(2001, beta_rules())]).await;
    desk.api.command_profile(&profile, "start").await;
    let bot = desk.bot("trend", 1001, 2).await;
    let bystander = desk.bot("other", 1002, 1).await;
    let place = Act::Place {
        symbol: "EURUSD".into(),
        volume: LOT,
        trigger: Trigger::Limit,
        price: 1.0,
        stop_loss: None,
        expires_at: None,
    };
    desk.broker.act(1001, place).await;
    desk.until_open(2001, 3).await;
    desk.broker.open(2001, "GOLD", 1000).await;
    desk.broker.set_conditions(1001, closed_market()).await;

    desk.cfleet("account flatten 1001").await.assert_failed("followers are closed too: 2001");
    let flattening = desk.flatten(1001).await;
    desk.api.until_waiting(&flattening, "MARKET_CLOSED").await;
    desk.api.until_state(&bot, "stopped").await;
    desk.api.post(&format!("{bot}/start"), json!({})).await.assert_refused(409, "being flattened");
    desk.replica.kill().await;
    desk.broker.set_conditions(1001, Conditions::default()).await;
    desk.restart_replica().await;

    assert!(desk.cfleet("flattening wait 1001").await.ok().contains("Flat. Positions closed: 2"));
    assert_eq!(
        [desk.open_count(1001).await, desk.open_count(2001).await, desk.open_count(1002).await],
        [0, 1, 1]
    );
    assert_eq!(desk.api.get(&bystander).await.ok()["state"], "running");
    assert_eq!(desk.api.get(&profile).await.ok()["state"], "flattened");
    desk.api.until_notified(&["Account 1001", "It is flat"]).await;
}

#[tokio::test]
async fn what_a_bot_that_cannot_be_stopped_opens_is_closed_until_the_flattening_is_cancelled() {
    let mut desk = Desk::start(&[]).await;
    let bot = desk.bot("runaway", 1001, 10_000).await;
    desk.api.until_logged(&bot, "SUCCEEDED").await;
    desk.agent.freeze();
    let flattening = desk.flatten(1001).await;
    desk.api.until_waiting(&flattening, "not known to have stopped").await;
    let closed = |one: &Value| one["progress"]["closed"].as_u64().unwrap_or(0);
    let before = closed(&desk.api.get(&flattening).await.ok());
    desk.api.once(&flattening, "keeps closing", |one| closed(one) > before + 10).await;

    desk.cfleet("flattening cancel").await.ok();
    desk.api.until_notified(&["cancelled the flattening"]).await;
    cfleet_tests::until("positions stay open", async || desk.open_count(1001).await > 20).await;
    desk.agent.unfreeze();
    desk.api.until_state(&bot, "stopped").await;
}

#[tokio::test]
async fn a_flattening_from_before_a_hold_waits_and_one_that_is_asked_for_during_it_does_not() {
    let desk = Desk::start(&[]).await;
    for account in [1001, 1002] {
        desk.broker.open(account, "EURUSD", LOT).await;
    }
    desk.broker.set_conditions(1001, closed_market()).await;
    let old = desk.flatten(1001).await;
    desk.api.until_waiting(&old, "MARKET_CLOSED").await;
    desk.api.post("/api/cluster/hold", json!({})).await.ok();
    desk.api.until_waiting(&old, "before the cluster was held").await;

    desk.api.until_state(&desk.flatten(1002).await, "completed").await;
    desk.broker.set_conditions(1001, Conditions::default()).await;
    desk.broker.open(1002, "EURUSD", LOT).await;
    desk.api.until_state(&desk.flatten(1002).await, "completed").await;
    assert_eq!([desk.open_count(1001).await, desk.open_count(1002).await], [1, 0]);

    desk.api.post("/api/cluster/resume", json!({})).await.ok();
    desk.api.until_state(&old, "completed").await;
    assert_eq!(desk.open_count(1001).await, 0);
}

#[tokio::test]
async fn panic_flattens_every_linked_account_and_names_those_that_it_cannot() {
    let desk = Desk::start(&[]).await;
    let unlinked = desk.api.act("run", "normal", json!({"name": "elsewhere"})).await;
    let linked = desk.bot("trend", 1001, 1).await;
    desk.api.until_trading(&unlinked).await;
    desk.until_open(1001, 1).await;
    for (account, symbol) in [(2002, "EURUSD.b"), (3999, "EURUSD")] {
        desk.broker.open(account, symbol, LOT).await;
    }

    let ran = desk.cfleet("panic --yes --json").await;
    let flattenings: Value = serde_json::from_str(&ran.out).unwrap();
    assert!(items(&flattenings).iter().all(|one| one["state"] == "completed"), "{flattenings}");
    ran.assert_failed("Account 123 is not linked, so the positions of elsewhere stay open");
    for account in [1001, 2002, 3999] {
        assert_eq!(desk.open_count(account).await, 0);
    }
    for route in [unlinked, linked] {
        desk.api.until_state(&route, "stopped").await;
    }
}

#[tokio::test]
async fn no_run_trades_under_a_name_whose_positions_are_being_closed() {
    let desk = Desk::start(&[]).await;
    desk.watch(1001, "").await;
    let old = desk.bot("trend", 1001, 1).await;
    desk.until_owned_by(1001, &["trend"]).await;
    desk.broker.set_conditions(1001, closed_market()).await;
    desk.cfleet("stop trend --close-positions --yes --detach").await.ok();
    desk.api.until_state(&old, "stopped").await;
    let run = "run demo --name TREND --account 1001 --symbol EURUSD --period h1";
    desk.cfleet(run).await.assert_failed("are being closed");

    desk.cfleet("flattening cancel").await.ok();
    desk.bot("trend", 1001, 1).await;
    desk.api.post(&format!("{old}/flatten"), json!({})).await.assert_refused(409, "has its name");
}

#[tokio::test]
async fn a_bot_is_spared_by_a_flattening_only_until_its_window_opens() {
    let desk = Desk::start(&[]).await;
    let bot = desk.api.act("run", "normal", json!({"name": "weekdays", "account": 1001})).await;
    desk.api.until_trading(&bot).await;
    desk.watch(1001, "").await;
    // This is a flattening from before the weekend that has outlasted it.
    desk.rig
        .postgres
        .query(
            "update instances set window_starts_at = now() - interval '1 minute';
             insert into flattenings (id, account_id, reason, is_by_guard, spares_from)
             select gen_random_uuid(), id, 'The weekend', true, now() - interval '1 hour' from watched_accounts;
             update watched_accounts set revision = revision + 1",
        )
        .await;
    desk.api.until_state(&bot, "stopped").await;
}

#[tokio::test]
async fn the_kill_switch_works_on_a_replica_that_hosts_all_that_it_may() {
    let desk = Desk::start(&[("copy.max_profiles_per_node", "1")]).await;
    desk.watch(1002, "").await;
    desk.broker.open(1001, "EURUSD", LOT).await;
    desk.api.until_state(&desk.flatten(1001).await, "completed").await;
    assert_eq!(desk.open_count(1001).await, 0);
    let hosts_so_far = "select generation from watched_accounts where state = 'running'";
    assert_eq!(
        desk.rig.postgres.query(hosts_so_far).await,
        "2",
        "a claim and a host have raised it once each"
    );
}

#[tokio::test]
async fn a_bots_positions_are_closed_also_while_the_broker_cannot_list_deals() {
    let desk = Desk::start(&[]).await;
    desk.watch(1001, "").await;
    desk.bot("trend", 1001, 1).await;
    desk.until_owned_by(1001, &["trend"]).await;
    desk.broker.set_conditions(1001, Conditions { fails_to_list_deals: true, ..Conditions::default() }).await;
    desk.broker.close(1001, desk.broker.open(1001, "EURUSD", LOT).await).await;
    desk.cfleet("stop trend --close-positions --yes --detach").await.ok();
    desk.until_open(1001, 0).await;
}

impl Desk {
    /// Has Postgres refuse to write the rows of a table that meet the condition.
    async fn refuse_writes(&self, table: &str, condition: &str) {
        let sql = format!("alter table {table} add check (not ({condition})) not valid");
        self.rig.postgres.query(&sql).await;
    }
}

#[tokio::test]
async fn one_failure_keeps_neither_panic_nor_a_flattening_from_stopping_the_rest() {
    let desk = Desk::start(&[]).await;
    let mut bots = Vec::new();
    for (name, account) in [("unflattened", 1001), ("stuck-1", 1002), ("other", 1002), ("stuck-2", 1002)] {
        bots.push(desk.bot(name, account, 0).await);
        desk.api.until_state(bots.last().unwrap(), "running").await;
    }
    let id = desk.api.get("/api/trading-accounts/1001").await.ok()["account"]["id"].clone();
    desk.refuse_writes("flattenings", &format!("account_id = '{}'", text(&id))).await;
    desk.refuse_writes("instances", "name like 'stuck-%' and state = 'stopping'").await;

    let panic = desk.api.post("/api/panic", json!({})).await.ok();
    assert!(panic["omissions"].to_string().contains("account 1001 stay open"), "{panic}");
    for stopped in [&bots[0], &bots[2]] {
        desk.api.until_state(stopped, "stopped").await;
    }
}

#[tokio::test]
async fn the_kill_switch_acts_although_nobody_reads_its_output() {
    let desk = Desk::start(&[]).await;
    desk.broker.open(1001, "EURUSD", LOT).await;
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let command = desk.rig.cfleet(&["account", "flatten", "1001", "--yes"], &[]);
    let status = tokio::process::Command::from(command).stdout(writer).status().await.unwrap();
    assert!(status.success());
    assert_eq!(items(&desk.api.get("/api/flattenings").await.ok()).len(), 1);
    desk.until_open(1001, 0).await;
}
