//! Guards, previews, symbol maps and reports, through the command line.

use cfleet_broker_simulator::Act;
use cfleet_broker_simulator::server::Fault;
use cfleet_tests::{items, text, until};
use serde_json::{Value, json};

use super::{CopyFixture, LOT};

impl CopyFixture {
    fn file(&self, name: &str, content: &str) -> String {
        std::fs::write(self.rig.path(name), content).unwrap();
        self.rig.path(name).display().to_string()
    }
}

#[tokio::test]
async fn a_preview_says_what_then_happens_and_the_report_counts_it() {
    let (fixture, route) = &CopyFixture::at_the_command_line().await;
    let CopyFixture { broker, api, .. } = fixture;
    fixture.run("add from-1001 3998 --symbols USDJPY --risk-percent 1 --max-slippage 5").await;
    fixture.run("add from-1001 2001 --symbols USDJPY --reverse --shadow --max-lots 0.5").await;
    fixture.run("add from-1001 2002 --symbols USDJPY --direction sell").await;
    broker.quote(3998, "USDJPY", 150.02).await;
    let forecasts = fixture.json("preview from-1001 usdjpy --stop 75").await;
    // 1,000 EUR is 1,100 USD, or 165,022 JPY. Over 0.75 that is 220,029, in steps of 100.
    assert_eq!(
        Value::from_iter(items(&forecasts).iter().map(|one| json!([
            one["status"],
            one["order"]["side"],
            one["order"]["lots"],
            one["reason"]
        ]))),
        json!([
            ["sending", "buy", "22", "1% at risk, on a balance of 100000, over a stop of 75 pips"],
            ["shadow", "sell", "0.5", "Units × 1, cut from 1 lots to the maximum of 0.5"],
            ["skipped", null, null, "It is a buy, which is not the `direction`"],
        ])
    );
    assert!(api.all(&format!("{route}/journal"), "").await.is_empty());

    api.command_profile(route, "start").await;
    let enter =
        || Act::Enter { symbol: "USDJPY".into(), volume: LOT, stop: Some(0.75), target: None, label: None };
    broker.until_copy_is(3998, broker.act(1001, enter()).await, 22_000_000).await;
    // The prices are subscribed to anew on the next connection.
    broker.quote(3998, "USDJPY", 150.06).await;
    broker.inject(Fault::Disconnect).await;
    broker.act(1001, enter()).await;
    until("the skip is reported", async || {
        fixture.json("report from-1001 3998").await["skips"][0]["cause"] == "slippage"
    })
    .await;
    let report = fixture.json("report from-1001 3998").await;
    assert_eq!(report["copied"], 1);
    assert_eq!(report["fills"][1]["symbol"], "USDJPY");
    assert_eq!(report["fills"][0]["slippagePips"]["p50"], "2");
    assert!(fixture.run("report from-1001 3998").await.contains("6 pips worse"));
    assert!(broker.ledger(2001).await.holdings.is_empty());
}

#[tokio::test]
async fn a_lock_out_closes_and_notifies_and_only_a_reset_lifts_it_which_a_settings_lock_forbids() {
    let (fixture, route) = &CopyFixture::at_the_command_line().await;
    let CopyFixture { broker, api, rig, .. } = fixture;
    let add = "add from-1001 2001 --symbols EURUSD,USDJPY --lot-multiplier 2 --equity-floor 98000";
    fixture.run(add).await;
    api.command_profile(route, "start").await;
    let position = broker.open(1001, "EURUSD", LOT).await;
    broker.until_copy_is(2001, position, 2 * LOT).await;
    let is_told = async |words| {
        api.all("/api/notifications", "").await.iter().any(|one| text(&one["message"]).contains(words))
    };
    for (price, words) in [
        (1.092, "Equity is 98400, which is near the floor"),
        (1.09, "account 2001: Locked out until its guards are reset"),
    ] {
        broker.quote(2001, "EURUSD", price).await;
        until("the user is told", async || is_told(words).await).await;
    }
    broker.until_copy_is(2001, position, 0).await;

    broker.set_balance(2001, 10_000_000).await;
    fixture.run("remove from-1001 2001").await;
    assert!(fixture.run(add).await.contains("Locked out"));
    api.until_hosted(route, |_| true).await;
    fixture.run("create other --source 3001").await;
    assert!(fixture.refusal("add other 2001 --symbols EURUSD").await.contains("locked out"));
    assert!(fixture.refusal("edit from-1001 2001 --equity-floor 980000").await.contains("reached already"));
    let barred = broker.open(1001, "EURUSD", LOT).await;
    assert_eq!(api.journalled(route, &format!("sourcePosition={barred}")).await["cause"], "lockedOut");

    fixture.run("lock from-1001 2001 7d").await;
    fixture.run("lock from-1001 2001 1ms").await;
    let settings = fixture.file("settings.json", &fixture.run("export from-1001 2001").await);
    for line in [
        "reset-guards from-1001 2001",
        "edit from-1001 2001 --equity-floor",
        "remove from-1001 2001",
        "delete from-1001",
        &format!("import from-1001 2001 {settings}"),
    ] {
        assert!(fixture.refusal(line).await.contains("settings are locked until"), "{line}");
    }
    rig.postgres.query("update copy_destinations set settings_locked_until = now()").await;
    let misspelt = fixture.file("misspelt.json", r#"{"guards": {"dailyLos": "5%"}}"#);
    let refusal = fixture.refusal(&format!("import from-1001 2001 {misspelt}")).await;
    assert!(refusal.contains("unknown field `dailyLos`"), "{refusal}");
    fixture.run("reset-guards from-1001 2001").await;
    api.until_hosted(route, |_| true).await;
    fixture.round_trip().await;
    assert_eq!(api.count_events("copy.lockedOut").await, 1);
}

#[tokio::test]
async fn symbol_maps_and_settings_go_through_files_and_a_bad_file_changes_nothing() {
    let (fixture, route) = &CopyFixture::at_the_command_line().await;
    let suggested = fixture.run("symbols suggest from-1001 2001").await;
    assert!(suggested.contains("XAUUSD,GOLD,1\nUS30,US30.cash,1"), "{suggested}");
    assert!(
        fixture.refusal("symbols suggest from-1001 3001").await.contains("any of XAUUSD.ecn, XAUUSD.pro")
    );
    let map = fixture
        .file("map.csv", &suggested.replace("GOLD,1", "gold,0.5").replace(',', ";").replace("0.5", "0,5"));
    assert_eq!(
        fixture.json(&format!("symbols check {map}")).await[2],
        json!({"source": "XAUUSD", "destination": "gold", "volumeMultiplier": 0.5})
    );
    let first = fixture
        .json(&format!(
            "add from-1001 2001 --map-file {map} --daily-loss 5% \
             --time-zone europe/prague --label a --label b"
        ))
        .await;
    let exported =
        fixture.api.get(&format!("{route}/destinations/{}/symbols.csv", text(&first["id"]))).await.text;
    assert!(exported.ends_with("XAUUSD,GOLD,0.5\n"), "{exported}");

    for (content, flaw) in [
        (format!("{exported}US30,GOLD,1"), "row 7: US30 is mapped otherwise in row 4"),
        (exported.replace("GOLD", "GLOD"), "no symbol GLOD"),
    ] {
        assert!(
            fixture
                .refusal(&format!("symbols import from-1001 2001 {}", fixture.file("bad.csv", &content)))
                .await
                .contains(flaw),
            "{flaw}"
        );
    }
    let settings = fixture.file("settings.json", &fixture.run("export from-1001 2001").await);
    assert_eq!(fixture.json(&format!("add from-1001 2002 --from {settings}")).await["rules"], first["rules"]);
    let imported =
        fixture.json(&format!("symbols import from-1001 2002 {}", fixture.file("new.csv", &suggested))).await;
    assert_eq!(imported["rules"]["symbolMultipliers"], json!({}));
    assert_eq!(imported["rules"]["guards"]["dailyLoss"], "5%");
    assert!(
        fixture.json("edit from-1001 2002 --daily-loss --label").await["rules"]["guards"]["dailyLoss"]
            .is_null()
    );
    let stale = format!(
        "{route}/destinations/{}?basedOn={}",
        text(&imported["id"]),
        text(&imported["rulesFingerprint"])
    );
    fixture.api.put(&stale, imported["rules"].clone()).await.assert_refused(409, "changed meanwhile");
    assert_eq!(fixture.json(&format!("import from-1001 2002 {settings}")).await["rules"], first["rules"]);
}
