//! Tests the failures that users have met in the cTrader CLI, as its stand-in simulates them.

use cfleet_tests::{Rig, items, text};
use serde_json::json;

use crate::SingleNode;
use crate::command_line::{cfleet, logged_in};

const MARKET: &str = "--account 123 --symbol EURUSD --period h1";
const DATES: &str = "--from 2025-01-01 --to 2025-03-01";

#[tokio::test]
async fn a_cbot_is_trading_only_once_it_has_started_and_its_handlers_crashes_are_reported() {
    let SingleNode { api, rig, .. } = &logged_in(&[("health.unhealthy_after", "3s")], &[]).await;
    let run = async |act| {
        cfleet(rig, &format!("run stand-in/demo.algo {MARKET} --name {act} -p Act={act}"), "").await.ok()
    };
    let hung = run("never-start").await;
    assert!(hung.contains("unhealthy") && !hung.contains("trading"), "{hung}");
    api.until_notified(&["never-start", "has not been trading"]).await;

    assert!(run("crash-in-handler").await.contains("is trading"));
    api.until_notified(&["crash-in-handler", "Crashed in OnTick"]).await;
    assert!(cfleet(rig, "list", "").await.ok().contains("Crashed in OnTick"));
}

#[tokio::test]
async fn a_backtest_that_ended_early_is_marked_and_not_ranked() {
    let SingleNode { rig, .. } = &logged_in(&[], &[]).await;
    let line = format!("sweep stand-in/demo.algo {MARKET} {DATES} -p Act=crash-in-handler,stop-out --json");
    let sweep = cfleet(rig, &line, "").await.json();
    let acts = |list: &str| {
        Vec::from_iter(items(&sweep[list]).iter().map(|member| text(&member["parameters"]["Act"])))
    };
    assert_eq!(acts("leaders"), ["crash-in-handler"]);
    assert_eq!(acts("endedEarly"), ["stop-out"]);
    assert!(text(&sweep["leaders"][0]["warnings"][0]).contains("Crashed in OnBar"));
    let live = cfleet(rig, &format!("sweep run {} 2 --account 123 --detach", text(&sweep["id"])), "").await;
    assert!(live.err.contains("#2 ended early"), "{live:?}");
    let early = text(&sweep["endedEarly"][0]["instanceId"]);
    for line in
        [format!("sweep show {}", text(&sweep["id"])), format!("show {early}"), format!("wait {early}")]
    {
        assert!(cfleet(rig, &line, "").await.ok().contains("below the stop-out level"), "{line}");
    }
}

#[tokio::test]
async fn a_backtest_is_judged_by_its_report_and_by_what_the_ctrader_cli_prints() {
    let SingleNode { api, .. } = &SingleNode::start(&[("health.report_grace", "1s")], &[]).await;
    api.add_cbot().await;
    let thrown = api.act("backtest", "throw-after-report", json!({})).await;
    let cold = api.act("backtest", "cold-cache", json!({"retries": 2})).await;
    let renko = api.act("backtest", "normal", json!({"period": "Re10"})).await;
    for (route, attempts) in [(thrown, 1), (cold, 2), (renko, 1)] {
        let ended = api.until_state(&route, "completed").await;
        assert!(ended["summary"].is_object() && items(&ended["attempts"]).len() == attempts, "{ended:#}");
    }
    for (act, symbol, reason) in
        [("normal", "EURUSDD", "check its spelling"), ("bad-usage", "EURUSD", "Error: Parameter acted-out")]
    {
        let ended =
            api.until_state(&api.act("backtest", act, json!({"symbol": symbol})).await, "failed").await;
        assert!(text(&ended["failureReason"]).contains(reason), "{ended:#}");
    }
}

#[tokio::test]
async fn a_secret_that_the_ctrader_cli_shortens_is_masked_also_by_an_agent_that_has_restarted() {
    let SingleNode { api, rig, agent, .. } = &mut SingleNode::start(&[], &[]).await;
    api.add_cbot().await;
    let secret =
        json!({"parameters": {"Note": "K-0123456789-abcdefghij-0123456789"}, "secretParameters": ["Note"]});
    let route = api.act("run", "normal", secret).await;
    api.until_trading(&route).await;
    let before = api.log(&route).await;

    // Without its own copy of the log, the agent has to read it all from Docker again.
    agent.kill().await;
    cfleet_tests::shell(&format!("rm -r {}/*/log*", rig.path("n1/attempts").display())).await;
    agent.restart();
    api.post(&format!("{route}/stop"), json!({})).await.ok();
    api.until_state(&route, "stopped").await;
    for log in [before, api.log(&route).await] {
        assert!(log.contains("| ***") && !log.contains("K-0123"), "{log}");
    }
}

#[tokio::test]
async fn typed_parameters_are_checked_and_a_stale_name_in_a_file_only_warns() {
    let SingleNode { rig, agent, .. } = &mut logged_in(&[], &[]).await;
    let run = async |flags: &str| {
        cfleet(rig, &format!("run stand-in/demo.algo {flags} {MARKET} --detach"), "").await
    };
    let refused = run("-p Fsat=1 -p Lots=0,5").await;
    assert!(
        refused.code == 1 && refused.err.contains("did you mean `Fast`?") && refused.err.contains("0,5"),
        "{refused:?}"
    );
    assert_eq!(cfleet(rig, "list --json", "").await.json(), json!([]));
    run("-p Fsat=1 --unchecked").await.ok();

    let file = rig.path("stale.cbotset");
    std::fs::write(&file, "Fast=3\nRetired=1\n").unwrap();
    let stale = run(file.to_str().unwrap()).await;
    assert!(stale.code == 0 && stale.err.contains("Retired"), "{stale:?}");

    cfleet(rig, "node cordon n1", "").await.ok();
    agent.kill().await;
    std::fs::write(rig.path("new.algo"), "another cBot").unwrap();
    let line = format!("backtest {} {MARKET} {DATES} -p Fsat=1 --detach", rig.path("new.algo").display());
    let unchecked = cfleet(rig, &line, "").await;
    assert!(unchecked.code == 0 && unchecked.err.contains("were not checked"), "{unchecked:?}");
}

#[tokio::test]
async fn a_sweep_takes_its_ranges_from_an_optimisation_file() {
    let SingleNode { rig, .. } = &logged_in(&[], &[]).await;
    let file = rig.path("ranges.optset").display().to_string();
    let parameters = json!([
        {"Name": "Fast", "Optimize": true, "Min": "2", "Max": "6", "Step": "2"},
        {"Name": "Mode", "Optimize": true, "Values": ["0", "1"]},
        {"Name": "Lots", "Optimize": false, "Value": "0.2"},
    ]);
    std::fs::write(&file, json!({"parameters": parameters}).to_string()).unwrap();
    for (flags, members) in [("--dry-run", 6), ("--dry-run -p fast=3", 2)] {
        let line = format!("sweep stand-in/demo.algo {file} {MARKET} {DATES} --json {flags}");
        assert_eq!(cfleet(rig, &line, "").await.json()["members"], members);
    }
    let mistaken = cfleet(rig, &format!("backtest stand-in/demo.algo {file} {MARKET} {DATES}"), "").await;
    assert!(mistaken.err.contains("this is an optimisation file"), "{mistaken:?}");
}

#[tokio::test]
async fn a_backtest_token_cannot_start_again_what_needed_the_right_to_trade() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    api.add_cbot().await;
    let research = api.with_token("research", &["backtest"]).await;
    for (has_full_access, status) in [(true, 403), (false, 200)] {
        let route = api.act("backtest", "normal", json!({"fullAccess": has_full_access})).await;
        api.post(&format!("{route}/stop"), json!({})).await.ok();
        assert_eq!(research.post(&format!("{route}/start"), json!({})).await.status, status);
    }
}
