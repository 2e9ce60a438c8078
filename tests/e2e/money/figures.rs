//! The figures of watched accounts, compared with the broker's ledger.

use cfleet_broker_simulator::server::Fault;
use cfleet_broker_simulator::{Act, Conditions, Variant};
use cfleet_tests::copy::FAST_LEASES;
use cfleet_tests::copy::watched::cents;
use cfleet_tests::{items, text, until};
use serde_json::json;

use super::{Desk, LOT};
use crate::command_line::write;

#[tokio::test]
async fn the_figures_equal_the_brokers_after_an_outage_over_several_pages_and_with_eight_digits() {
    let mut desk = Desk::start(FAST_LEASES).await;
    let costs =
        Conditions { commission_per_lot: 317, conversion_fee: 70, spread_points: 7, ..Conditions::default() };
    for (account, lists_oldest_first) in [(1001, false), (1002, true)] {
        let variant = Variant {
            has_eight_money_digits: true,
            history_delay: 1500,
            lists_oldest_first,
            ..Variant::default()
        };
        desk.broker.set_variant(account, variant).await;
        desk.broker.set_conditions(account, costs.clone()).await;
        desk.watch(account, "").await;
    }

    desk.replica.kill().await;
    let broker = &desk.broker;
    for account in [1001, 1002] {
        broker.open(account, "EURUSD", LOT).await;
        for step in 0..130 {
            let position = broker.open(account, "USDJPY", LOT / 10).await;
            broker.charge_swap(account, -13).await;
            broker.quote(account, "USDJPY", 150.0 + f64::from(step % 7) / 50.0).await;
            broker.act(account, Act::Close { position, volume: Some(LOT / 100 * 3) }).await;
            broker.close(account, position).await;
        }
        broker.transfer(account, 500_000).await;
    }
    desk.restart_replica().await;

    for account in [1001, 1002] {
        desk.until_equal_to_the_ledger(account).await;
        assert_eq!(desk.api.all(&format!("/api/trading-accounts/{account}/trades"), "").await.len(), 260);
    }
    assert_eq!(desk.broker.tally().await.over_limit, 0);
    let ledger = desk.broker.ledger(1001).await;
    let rows = desk.cfleet("pnl --by symbol --account 1001 --since 1d --json").await.json()["rows"].take();
    assert_eq!((text(&rows[1]["name"]), cents(&rows[1]["realized"])), ("USDJPY", ledger.realized_since(0)));
    assert_eq!(cents(&rows[0]["floating"]), ledger.equity - ledger.balance);
}

#[tokio::test]
async fn stale_figures_say_how_old_they_are_and_currencies_are_never_added() {
    let desk = Desk::start(&[("copy.request_timeout", "1s")]).await;
    for account in [1001, 2001, 3998] {
        desk.watch(account, "").await;
    }
    for (account, symbol) in [(1001, "EURUSD"), (2001, "EURUSD.b"), (3998, "EURUSD")] {
        let position = desk.broker.open(account, symbol, LOT).await;
        desk.broker.quote(account, "EURUSD", 1.25).await;
        desk.broker.close(account, position).await;
        desk.until_equal_to_the_ledger(account).await;
    }
    assert_eq!(
        desk.cfleet("pnl --since 1d --csv").await.ok(),
        "bot,kind,currency,realized,floating,costs,trades,wins,open_positions\n\
         (unattributed),live,USD,15000.00,0,0.00,1,1,0\n\
         (unattributed),demo,EUR,12000.00,0,0.00,1,1,0\n\
         (unattributed),demo,USD,15000.00,0,0.00,1,1,0\n"
    );

    for (command, start) in [("pnl", "the start of each account's day"), ("pnl --by day", "7days ago")] {
        let report = desk.cfleet(command).await.ok();
        assert!(report.ends_with(&format!("\nClosed trades count from {start}.\n")), "{report}");
    }

    desk.broker.set_conditions(1001, Conditions { is_deaf: true, ..Conditions::default() }).await;
    let stale = desk.account_once(1001, "is stale", |one| one["problem"].is_string()).await;
    assert!(stale["ageSeconds"].as_u64() >= Some(5) && cents(&stale["balance"]) == 11_500_000, "{stale}");
    assert!(desk.cfleet("pnl").await.err.contains("Account 1001: The figures are"));
    desk.broker.set_conditions(1001, Conditions::default()).await;
    desk.broker.inject(Fault::Disconnect).await;
    desk.until_equal_to_the_ledger(1001).await;
}

#[tokio::test]
async fn old_equity_is_thinned_to_its_extremes_and_a_day_is_summed_up_once() {
    let mut desk = Desk::start(FAST_LEASES).await;
    desk.cfleet("account watch 1001 --daily-summary").await.ok();
    desk.until_equal_to_the_ledger(1001).await;
    desk.replica.kill().await;
    let postgres = &desk.rig.postgres;
    postgres
        .query(
            "insert into equity_samples (account_id, at, balance, equity)
             select id, date_trunc('hour', now()) - interval '3 days' + step * interval '5s', 100,
                    case step when 17 then 1 when 40 then 999 else 100 end
             from watched_accounts, generate_series(0, 179) step;
             update watched_accounts set summarized_until = now() - interval '1 day'",
        )
        .await;
    desk.restart_replica().await;

    let old = "select string_agg(equity::text, ' ' order by at)
               from equity_samples where at < now() - interval '1 day'";
    until("the history is thinned", async || desk.rig.postgres.query(old).await == "1 999 100").await;
    assert!(items(&desk.api.get("/api/trading-accounts/1001/equity").await.ok()).len() >= 4);
    desk.api.until_notified(&["Account 1001 (demo)", "realized +0.00 USD"]).await;
    desk.broker.open(1001, "EURUSD", LOT).await;
    desk.until_equal_to_the_ledger(1001).await;
    assert_eq!(desk.api.count_events("account.summary").await, 1);
}

#[tokio::test]
async fn a_desk_file_watches_accounts_and_its_export_changes_nothing() {
    let desk = Desk::start(&[]).await;
    let on_file = async |command, content: &str| {
        desk.cfleet(&format!("{command} {}", write(&desk.rig, "desk.toml", content))).await
    };
    let file = "[account.1001]\n\
        guards = { daily_loss = \"5%\", initial_capital = 100000, daily_loss_from = \"balance\" }\n";
    on_file("apply --yes", file).await.ok();
    let account = desk.account_once(1001, "is guarded", |one| one["watch"]["headroom"][0].is_object()).await;
    assert_eq!(cents(&account["watch"]["headroom"][0]["level"]), 9_500_000);
    on_file("diff", file).await.ok();
    on_file("diff", &desk.cfleet("export").await.ok()).await.ok();
    on_file("diff", &file.replace("daily_loss =", "dialy_loss =")).await.assert_failed("daily_loss");

    on_file("apply --yes --prune", "[account.1002]\n").await.ok();
    let watched = desk.api.all("/api/trading-accounts", "").await;
    assert_eq!(json!(Vec::from_iter(watched.iter().map(|one| &one["account"]["number"]))), json!([1002]));
}
