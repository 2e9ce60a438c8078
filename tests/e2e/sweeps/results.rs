//! From one command to a ranking, and from its rows to files and runs.

use cfleet_tests::{items, text};
use serde_json::{Value, json};

use super::{SWEEP, column};
use crate::SingleNode;
use crate::command_line::{cfleet, logged_in};

fn figure(member: &Value, name: &str) -> f64 {
    text(&member["summary"][name]).parse().unwrap()
}

#[tokio::test]
async fn one_command_ranks_a_grid_and_a_row_becomes_a_file_or_a_run() {
    let SingleNode { rig, api, .. } = &logged_in(&[], &[]).await;
    let sweep = format!(
        "{SWEEP} --memory-mib 700 --to 2025-02-01 --symbol EURUSD,GBPUSD -p fast=5..10:5 -p Mode=trend,Reverse -p \
         Note=hunter2 --secret note \
         --rank profit-factor --name grid"
    );
    assert_eq!(cfleet(rig, &format!("{sweep} --dry-run"), "").await.ok(), "8 backtests.\n");
    assert_eq!(api.get("/api/sweeps").await.ok()["items"], json!([]));
    let printed = cfleet(rig, &sweep, "").await.ok();
    assert!(printed.contains("completed: 8 of 8 done") && printed.contains("By profit-factor"), "{printed}");

    let ranked = cfleet(rig, "sweep rank grid --json", "").await.json();
    assert!(
        items(&ranked).len() == 8
            && items(&ranked).is_sorted_by_key(|member| -figure(member, "profitFactor"))
    );
    let bound = &ranked[3]["summary"]["profitFactor"];
    let filtered =
        format!("sweep rank grid --json --rank drawdown --filter profit-factor>={},trades>0", text(bound));
    let filtered = cfleet(rig, &filtered, "").await.json();
    assert!(
        items(&filtered).len() == 4
            && items(&filtered).is_sorted_by_key(|member| figure(member, "maxEquityDrawdownPercent"))
    );
    assert_eq!(cfleet(rig, "sweep export grid --json", "").await.json(), ranked);
    let id = cfleet(rig, "sweep show grid --json", "").await.json()["id"].clone();
    let route = format!("/api/sweeps/{}/ranking?limit=5", text(&id));
    let next = api.get(&route).await.ok()["next"].clone();
    assert_eq!(items(&api.get(&format!("{route}&cursor={}", text(&next))).await.ok()), &items(&ranked)[5..]);

    // The saved file, backtested by itself, gives the row's result.
    let best = &ranked[0];
    let file = rig.path("best.cbotset").display().to_string();
    assert!(
        cfleet(rig, &format!("sweep save grid {} -o {file}", best["number"]), "")
            .await
            .err
            .contains("secret: Note")
    );
    let alone = format!("backtest demo {file} --account 123 --from 2025-01-01 --to 2025-02-01 --json");
    assert_eq!(cfleet(rig, &alone, "").await.json()["summary"], best["summary"]);

    let run = cfleet(rig, &format!("sweep run grid {} --account 123 --name best --json", best["number"]), "")
        .await
        .json();
    assert_eq!(run["kind"], "run");
    assert_eq!(run["activity"], "trading");
    assert_eq!(rig.postgres.query("select memory_mib from instances where kind = 'run'").await, "700");
    assert_eq!(run["cbot"]["symbol"], best["symbol"]);
    for instance in ["best", &text(&best["instanceId"])[..8]] {
        let log = cfleet(rig, &format!("logs {instance}"), "").await.ok().replace(' ', "");
        assert!(
            log.contains("|Note|***|")
                && log.contains(&format!("|Fast|{}|", text(&best["parameters"]["Fast"]))),
            "{log}"
        );
    }
    assert_eq!(
        column(&api.get("/api/instances").await.ok(), "/name"),
        [json!("best"), Value::Null, json!("parameters of demo")]
    );
}

#[tokio::test]
async fn a_mistake_is_named_before_anything_is_queued_and_text_stays_text() {
    let SingleNode { rig, api, .. } = &logged_in(&[], &[]).await;
    let sweep = format!("{SWEEP} --to 2025-01-10");
    for (flags, reason) in [
        ("-p Fsat=1,2", "did you mean `Fast`"),
        ("-p Fast=1..2:0.5", "\"1.5\" is not a whole number"),
        ("-p Lots=50..200:50", "at most 100"),
        ("-p Mode=Trend,Revrse", "did you mean `Reverse`"),
        ("-p Mode=Trend,0", "given twice"),
        ("-p Slow=x", "not a whole number"),
        ("-p Fast=1,2 -p fast=3,4", "given twice"),
        ("-p Fast=1,2 --secret Fast", "would show it"),
        ("--secret Lost", "did you mean `Lots`"),
        ("--symbol EURUSD,EURUSD", "given twice"),
        ("--train 1mo --test 1w", "shorter than"),
    ] {
        let ran = cfleet(rig, &format!("{sweep} {flags}"), "").await;
        assert!(ran.code == 1 && ran.err.contains(reason), "{flags}: {ran:?}");
    }
    std::fs::write(rig.path("odd.algo"), "no-metadata").unwrap();
    let odd = sweep.replace("stand-in/demo.algo", &rig.path("odd.algo").display().to_string());
    assert!(cfleet(rig, &odd, "").await.err.contains("The file is not a cBot"));
    assert_eq!(api.get("/api/sweeps").await.ok()["items"], json!([]));

    cfleet(rig, &format!("{odd} --unchecked --name odd -p Note==cmd|\"x\",-1"), "").await.ok();
    let csv = cfleet(rig, "sweep export odd", "").await.ok();
    let starts = [
        "place,member,symbol,period,from,to,Note,net profit,",
        "1,1,EURUSD,h1,2025-01-01,2025-01-10,\"'=cmd|\"\"x\"\"\",",
        "2,2,EURUSD,h1,2025-01-01,2025-01-10,-1,",
    ];
    assert!(
        csv.lines().count() == 3 && csv.lines().zip(starts).all(|(line, start)| line.starts_with(start)),
        "{csv}"
    );
}

#[tokio::test]
async fn a_walk_forward_tests_each_windows_best_on_the_time_that_follows() {
    let SingleNode { rig, api, .. } = &logged_in(&[], &[]).await;
    let sweep = format!(
        "{SWEEP} --to 2025-04-30 -p Fast=2..25 --sample 3 --seed 7 --train 2mo --test 1mo --name walk"
    );
    let ended = cfleet(rig, &format!("{sweep} --json"), "").await.json();
    assert_eq!(ended["members"]["completed"], 8);
    let trainings = api.all(&format!("/api/sweeps/{}/ranking", text(&ended["id"])), "").await;
    let folds = items(&ended["walkForwardResult"]["folds"]);
    let mut per_day = [0.0, 0.0];
    let dates = [("2025-01-01", "2025-03-01", "2025-03-31"), ("2025-02-01", "2025-04-01", "2025-04-30")];
    assert_eq!(folds.len(), 2);
    assert_eq!(trainings.len(), 6);
    for (fold, (trained_from, from, to)) in folds.iter().zip(dates) {
        let best = trainings.iter().find(|member| member["from"] == trained_from).unwrap();
        let fast = text(&best["parameters"]["Fast"]);
        let alone = format!(
            "backtest demo stand-in/demo.cbotset --account 123 --from {from} --to {to} -p Fast={fast} --json"
        );
        assert_eq!(&fold["training"], best);
        assert_eq!(fold["test"]["summary"], cfleet(rig, &alone, "").await.json()["summary"]);
        per_day = [
            per_day[0] + figure(best, "netProfit") / 118.0,
            per_day[1] + figure(&fold["test"], "netProfit") / 61.0,
        ];
    }
    let efficiency = (per_day[0] > 0.0).then(|| format!("{:.1}", 100.0 * per_day[1] / per_day[0]));
    assert_eq!(ended["walkForwardResult"]["efficiencyPercent"], json!(efficiency));
    assert!(cfleet(rig, "sweep show walk", "").await.ok().contains("training → test"));
    assert_eq!(cfleet(rig, "sweep members walk", "").await.ok().lines().count(), 9);
    let mut tests = Vec::new();
    for number in 7..=13 {
        tests.extend(
            (cfleet(rig, &format!("sweep save walk #{number}"), "").await.code == 0).then_some(json!(number)),
        );
    }
    assert_eq!(tests, column(&ended["walkForwardResult"]["folds"], "/test/number"));
}
