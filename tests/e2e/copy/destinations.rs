//! Changing some of a profile's destinations while the others go on.

use cfleet_ctrader_open_api::wire::{AccountAuthReq, Payload};
use cfleet_tests::copy::beta_rules;
use cfleet_tests::{items, text};
use futures_util::future::join_all;
use serde_json::json;

use super::{CopyFixture, LOT};
use crate::command_line::cfleet;

#[tokio::test]
async fn adding_editing_and_removing_destinations_leaves_the_others_logged_in() {
    let (fixture, route) = &CopyFixture::at_the_command_line().await;
    let CopyFixture { api, broker, .. } = fixture;
    let added = fixture.json("add from-1001 2001,2002 2003 --symbols EURUSD,USDJPY --lot-multiplier 2").await;
    assert_eq!(items(&added).len(), 3);
    let generation = api.command_profile(route, "start").await["generation"].clone();
    let logins = async || broker.tally().await.requests[&AccountAuthReq::KIND];

    assert!(
        fixture
            .refusal("edit from-1001 2002 2009 --lot-multiplier 3")
            .await
            .contains("does not copy to 2009")
    );
    let before = logins().await;
    fixture.run("edit from-1001 2002 2003 --lot-multiplier 3").await;
    fixture.run("remove from-1001 2003").await;
    let partly = fixture.refusal("add from-1001 3999 2004 --symbols EURUSD").await;
    assert!(partly.contains("1 of 2 accounts") && partly.contains("3999: "), "{partly}");
    assert_eq!(api.until_hosted(route, |_| true).await["generation"], generation);
    // Each of the three changes checks the rules against two accounts, and the host logs in the new one.
    assert_eq!(logins().await - before, 3 * 2 + 1);

    let position = broker.open(1001, "EURUSD", LOT).await;
    for (account, lots) in [(2001, 2), (2002, 3), (2004, 1)] {
        broker.until_copy_is(account, position, lots * LOT).await;
    }
    assert_eq!(broker.copies(2003, position).await, []);
    api.journalled(route, "status=copied").await;
    assert!(fixture.run("journal from-1001 --account 2002").await.contains("buy 3 lots EURUSD.b"));
}

#[tokio::test]
async fn one_destination_is_paused_or_flattened_alone() {
    let (fixture, route) = &CopyFixture::at_the_command_line().await;
    let CopyFixture { api, broker, .. } = fixture;
    fixture.run("add from-1001 2001 2002 2003 --symbols EURUSD,USDJPY --lot-multiplier 2").await;
    assert!(fixture.refusal("flatten from-1001 2003 --yes").await.contains("profile is stopped"));
    api.command_profile(route, "start").await;
    let old = broker.open(1001, "EURUSD", LOT).await;
    join_all([2001, 2002, 2003].map(|account| broker.until_copy_is(account, old, 2 * LOT))).await;

    assert!(fixture.run("pause from-1001 2002").await.contains("paused"));
    assert!(fixture.refusal("flatten from-1001 2003").await.contains("--yes"));
    fixture.run("flatten from-1001 2003 --yes").await;
    let open = async |account| broker.ledger(account).await.open().count();
    assert_eq!(open(2001).await, 1);
    assert_eq!(open(2002).await, 1);
    assert_eq!(open(2003).await, 0);
    let skipped = broker.open(1001, "EURUSD", LOT).await;
    broker.until_copy_is(2001, skipped, 2 * LOT).await;
    broker.close(1001, old).await;
    broker.until_copy_is(2002, old, 0).await;

    fixture.run("start from-1001 2002 2003").await;
    let later = broker.open(1001, "EURUSD", LOT).await;
    for account in [2002, 2003] {
        broker.until_copy_is(account, later, 2 * LOT).await;
        assert_eq!(open(account).await, 1);
    }
}

#[tokio::test]
async fn the_readmes_example_works_as_written() {
    let (CopyFixture { broker, rig, .. }, _) = &CopyFixture::at_the_command_line().await;
    let readme = include_str!("../../../README.md");
    let example = readme.lines().find(|line| line.starts_with("cfleet copy create")).unwrap();
    for command in example.replace("123", "1001").replace("456", "2001").split(" && ") {
        cfleet(rig, command.strip_prefix("cfleet ").unwrap(), "").await.ok();
    }
    broker.until_copy_is(2001, broker.open(1001, "EURUSD", LOT).await, 2 * LOT).await;
}

#[tokio::test]
async fn of_concurrent_edits_that_are_based_on_the_same_rules_only_one_passes() {
    let CopyFixture { api, rig, .. } = &CopyFixture::start(&[]).await;
    let route = api.profile(1001, &[(2001, beta_rules())]).await;
    let read = api.get(&route).await.ok()["destinations"][0].clone();
    let target =
        format!("{route}/destinations/{}?basedOn={}", text(&read["id"]), text(&read["rulesFingerprint"]));
    let edit = async |max_lots: &str| {
        let mut rules = read["rules"].clone();
        rules["maxLots"] = json!(max_lots);
        api.put(&target, rules).await.status
    };
    // Both edits have read the rules when they come to wait for this lock.
    let holder = rig.postgres.connect().await;
    holder.batch_execute("begin; select from copy_profiles for update").await.unwrap();
    let release = async {
        let waiting = "select count(*) from pg_stat_activity where wait_event_type = 'Lock'";
        cfleet_tests::until("both wait", async || rig.postgres.query(waiting).await == "2").await;
        holder.batch_execute("commit").await.unwrap();
    };
    let (first, second, ()) = tokio::join!(edit("1"), edit("2"), release);
    assert_eq!([first.min(second), first.max(second)], [200, 409]);
}

#[tokio::test]
async fn a_client_of_the_first_version_neither_sees_nor_loses_a_newer_rule() {
    let (fixture, route) = &CopyFixture::at_the_command_line().await;
    fixture.run("add from-1001 2001 --symbols EURUSD --close-beyond-stop never").await;
    let mut read = fixture.api.get(route).await.ok()["destinations"][0].clone();
    assert_eq!(read["rules"].get("closeBeyondStop"), None);
    read["rules"]["maxLots"] = json!("2");
    let target =
        format!("{route}/destinations/{}?basedOn={}", text(&read["id"]), text(&read["rulesFingerprint"]));
    fixture.api.put(&target, read["rules"].clone()).await.ok();
    let rules = fixture.json("export from-1001 2001").await;
    assert_eq!(rules["closeBeyondStop"], "never");
    assert_eq!(rules["maxLots"], "2");

    fixture.run("edit from-1001 2001 --close-beyond-stop 10s").await;
    assert_eq!(
        fixture.rig.postgres.query("select rules ? 'closeBeyondStop' from copy_destinations").await,
        "f"
    );
}

#[tokio::test]
async fn a_withdrawal_trips_no_guard_and_a_limit_that_is_reached_already_is_refused() {
    let (fixture, route) = &CopyFixture::at_the_command_line().await;
    let CopyFixture { api, broker, .. } = fixture;
    let added =
        fixture.run("add from-1001 2001 --symbols EURUSD,USDJPY --lot-multiplier 2 --drawdown 80").await;
    assert!(
        added.contains("80 USD under its highest. That is an amount; for a percentage, write 80%"),
        "{added}"
    );
    fixture.run("edit from-1001 2001 --daily-loss 5% --drawdown 8%").await;
    let until_peak_is = async |peak: &str| {
        let amount = |value: &str| value.parse::<f64>().ok();
        let is_so = |profile: &serde_json::Value| {
            profile["destinations"][0]["watch"]["peak"].as_str().and_then(amount) == amount(peak)
        };
        api.once(route, "has that peak", is_so).await;
    };
    api.command_profile(route, "start").await;
    until_peak_is("100000").await;
    broker.transfer(2001, -2_000_000).await;
    until_peak_is("80000").await;

    api.command_profile(route, "stop").await;
    broker.transfer(2001, -3_000_000).await;
    broker.set_balance(2001, 4_900_000).await;
    for flag in ["--drawdown 1%", "--daily-loss 1000"] {
        assert!(
            fixture.refusal(&format!("edit from-1001 2001 {flag}")).await.contains("reached already"),
            "{flag}"
        );
    }
    fixture.run("edit from-1001 2001 --drawdown 3%").await;
    api.command_profile(route, "start").await;
    // The withdrawal took the equity from 79,000 to 49,000, and under a percentage the peak shrinks in proportion.
    until_peak_is("49620.25").await;
    fixture.round_trip().await;
    assert_eq!(api.count_events("copy.lockedOut").await, 0);
}

#[tokio::test]
async fn flattening_a_whole_profile_asks_on_a_terminal_but_not_in_a_script() {
    let (fixture, route) = &CopyFixture::at_the_command_line().await;
    fixture.run("add from-1001 2001 --symbols EURUSD").await;
    fixture.run("start from-1001").await;

    // `script` gives the command a terminal.
    let cfleet = fixture.rig.programs.join("cfleet");
    let home = fixture.rig.path("home");
    let line = format!("HOME={} {} copy flatten from-1001", home.display(), cfleet.display());
    let printed = cfleet_tests::shell(&format!("echo n | script --quiet --command '{line}' /dev/null")).await;
    assert!(printed.contains("on every destination") && printed.contains("nothing was changed"), "{printed}");
    assert_eq!(fixture.api.get(route).await.ok()["state"], "running");

    fixture.run("flatten from-1001").await;
    assert_ne!(fixture.api.get(route).await.ok()["state"], "running");
}
