//! Guided searches.

use std::collections::BTreeSet;

use cfleet_tests::{items, text};
use serde_json::json;

use super::{SWEEP, ThreeNodes, request, start, until_ended};
use crate::SingleNode;
use crate::command_line::{cfleet, logged_in};

#[tokio::test]
async fn a_guided_sweep_that_loses_an_agent_and_a_replica_spends_exactly_its_budget_and_repeats_no_point() {
    let ThreeNodes { agents, doomed, first, api, rig, .. } = &mut ThreeNodes::start().await;
    let vary = json!({"Fast": "2..20", "Slow": "21..60", "Mode": "Trend,Reverse", "Act": "normal,no-report"});
    let mut sweep = request(json!({"StepMillis": 50}), vary);
    (sweep["search"], sweep["budget"]) = (json!("guided"), json!(80));
    let route = start(first, sweep).await;
    for done in [20, 40] {
        api.once(&route, "advances", |sweep| {
            sweep["members"]["running"] == 6 && sweep["members"]["waiting"].as_u64() <= Some(80 - done)
        })
        .await;
    }
    agents[0].kill().await;
    doomed.kill().await;

    let counts = until_ended(api, &route).await["members"].take();
    let members = api.all(&format!("{route}/members"), "").await;
    let points = BTreeSet::from_iter(members.iter().map(|member| member["parameters"].to_string()));
    assert_eq!((members.len(), points.len(), &counts["total"]), (80, 80, &json!(80)));
    let has_its_result = |member: &serde_json::Value| {
        (member["parameters"]["Act"] == "normal") == (member["state"] == "completed")
    };
    assert!(members.iter().all(has_its_result), "{members:#?}");
    // Half of the grid fails, and the search learns that.
    assert!(counts["failed"].as_u64() < Some(25), "{counts}");
    let lost = "select count(*) > 0 from attempts where reason like 'Node unreachable%'";
    assert_eq!(rig.postgres.query(lost).await, "t");
}

#[tokio::test]
async fn a_search_stops_when_it_no_longer_improves_and_goes_on_with_more_budget() {
    let SingleNode { rig, api, .. } = &logged_in(&[], &[]).await;
    let sweep = format!("{SWEEP} --to 2025-01-10 -p Hold=1..1000000 --max-parallel 1 --name flat");
    for (flags, reason) in [
        ("--search guided", "budget: is missing"),
        ("--search guided --budget 20001", "the limit is 20000"),
        ("--search grid --budget 5", "only for the search `guided`"),
        ("--sample 5 --holdout 1mo", "leaves nothing"),
        ("--sample 5 --filter sharp>1", "did you mean `sharpe`"),
        ("--sample 5 --redownload-data", "use a single backtest"),
    ] {
        let ran = cfleet(rig, &format!("{sweep} {flags}"), "").await;
        assert!(ran.code == 1 && ran.err.contains(reason), "{flags}: {ran:?}");
    }

    // This parameter changes nothing in a backtest, so the first member stays the best.
    let ended =
        cfleet(rig, &format!("{sweep} --search guided --budget 50 --patience 3 --json"), "").await.json();
    let spent = ended["members"]["completed"].as_u64().unwrap();
    assert!((4..=8).contains(&spent) && ended["members"]["total"] == spent, "{ended}");
    assert!(cfleet(rig, "sweep show flat", "").await.ok().contains("no longer improved"));
    assert!(cfleet(rig, "sweep extend flat --budget 2", "").await.err.contains("give the new total"));

    let route = format!("/api/sweeps/{}", text(&ended["id"]));
    api.post("/api/cluster/hold", json!({})).await.ok();
    for _ in 0..2 {
        cfleet(rig, &format!("sweep extend flat --budget {}", spent + 3), "").await.ok();
    }
    cfleet(rig, "sweep pause flat", "").await.ok();
    api.post("/api/cluster/resume", json!({})).await.ok();
    assert_eq!(api.get(&route).await.ok()["members"]["waiting"], 3);
    cfleet(rig, "sweep resume flat", "").await.ok();
    let extended = until_ended(api, &route).await;
    assert_eq!(extended["members"]["completed"], spent + 3);
    assert_eq!(extended["hasConverged"], false);
}

#[tokio::test]
async fn each_markets_best_report_is_kept_and_a_holdout_that_ends_early_or_is_tried_again_is_named() {
    let SingleNode { rig, api, .. } = &logged_in(&[], &[]).await;
    let sweep = format!(
        "{SWEEP} --to 2025-06-30 --symbol EURUSD,GBPUSD -p Fast=4,8 --holdout 1mo --keep-reports 1 --name kept --json"
    );
    let route = format!("/api/sweeps/{}", text(&cfleet(rig, &sweep, "").await.json()["id"]));
    assert_eq!(rig.postgres.query("select count(*) from outputs where name = 'report.json'").await, "4");

    // The leader's test is made to have ended early, and the other market's test to be of the leader's rival.
    let leader = api.get(&format!("{route}/verdict")).await.ok()["leader"].as_u64().unwrap();
    let (test, rival) = (leader + 4, ((leader - 1) ^ 1) + 5);
    let change = format!(
        "update instances set member = {rival} where member > 4 and member <> {test};
         update instances set ended_early = 'a stop-out' where member = {test}"
    );
    rig.postgres.query(&change).await;
    let verdict = cfleet(rig, "sweep verdict kept", "").await.ok();
    assert!(!verdict.starts_with("Robust") && verdict.contains("ended early: a stop-out"), "{verdict}");
    assert!(verdict.contains("tried with 2 leaders"), "{verdict}");
}

#[tokio::test]
async fn a_guided_walk_forward_searches_each_window_and_symbol_and_stitches_their_tests() {
    let SingleNode { rig, .. } = &logged_in(&[], &[]).await;
    let sweep = format!(
        "{SWEEP} --to 2025-06-30 --symbol EURUSD,GBPUSD -p Fast=2..25 --search guided --budget 6 --train 2mo \
         --test 2mo --name walk --json"
    );
    let ended = cfleet(rig, &sweep, "").await.json();
    let result = &ended["walkForwardResult"];
    assert_eq!((&ended["members"]["completed"], items(&result["folds"]).len()), (&json!(16), 4));
    let number = |value: &serde_json::Value| text(value).parse::<f64>().unwrap();
    for market in items(&result["markets"]) {
        let folds =
            Vec::from_iter(items(&result["folds"]).iter().filter(|fold| fold["symbol"] == market["symbol"]));
        assert!(folds.iter().all(|fold| fold["test"]["parameters"] == fold["training"]["parameters"]));
        let growth: f64 =
            folds.iter().map(|fold| 1.0 + number(&fold["test"]["summary"]["roiPercent"]) / 100.0).product();
        let curve = items(&market["curve"]);
        assert_eq!((&curve[0]["day"], curve.len()), (&json!("2025-03-01"), 122));
        assert!((number(&curve[121]["percent"]) - 100.0 * (growth - 1.0)).abs() < 0.02, "{market}");
        let profit =
            |part: &str| folds.iter().map(|fold| number(&fold[part]["summary"]["netProfit"])).sum::<f64>();
        let efficiency = 100.0 * (profit("test") / 122.0) / (profit("training") / 120.0);
        assert_eq!(
            market["efficiencyPercent"],
            json!((profit("training") > 0.0).then(|| format!("{efficiency:.1}")))
        );
    }
    let shown = cfleet(rig, "sweep show walk", "").await.ok();
    assert!(shown.contains("GBPUSD h1: ") && shown.contains("the tests' return"), "{shown}");
    assert!(
        cfleet(rig, "sweep verdict walk", "").await.ok().contains("On 122 days that the search never saw")
    );
}
