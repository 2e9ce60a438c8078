//! Tests that a cBot which does not work is noticed even though its container is alive. These tests use the stand-in
//! for the cTrader CLI.

use cfleet_tests::{Rig, items, text};
use serde_json::json;

use crate::{SingleNode, timeline};

const TIMEOUT: cfleet_tests::Settings =
    &[("health.unhealthy_after", "2s"), ("health.stall_after", "8s"), ("health.report_grace", "1s")];

fn bring_back(rig: &Rig) {
    for attempt in rig.path("n1/attempts").read_dir().unwrap() {
        std::fs::write(attempt.unwrap().path().join("files/back"), "").unwrap();
    }
}

#[tokio::test]
async fn a_run_that_cannot_trade_is_unhealthy_until_it_can_and_that_outlasts_its_agent() {
    let SingleNode { api, rig, agent, .. } = &mut SingleNode::start(TIMEOUT, &[]).await;
    api.add_cbot().await;
    let secret = json!({"parameters": {"Note": "connection"}, "secretParameters": ["Note"]});
    let well = api.act("run", "normal", json!({})).await;
    let looping = api.act("run", "login-loop", json!({})).await;
    let blip = api.act("run", "blip", secret).await;
    for (route, activity) in [(&looping, "failingLogin"), (&blip, "reconnecting")] {
        let run = api.once(route, "is unhealthy", |run| run["isUnhealthy"] == true).await;
        assert_eq!(run["state"], "running");
        assert_eq!(run["activity"], activity);
    }
    agent.kill().await;
    agent.restart();
    bring_back(rig);
    let recovered = api.once(&blip, "recovers", |run| run["isUnhealthy"] == false).await;
    assert!(timeline(&recovered).ends_with("it is reconnecting\nThe cBot is trading again"), "{recovered:#}");
    let log = api.log(&blip).await;
    assert!(log.contains("The *** has been restored") && !log.contains("connection"), "{log}");
    assert_eq!(api.get(&well).await.ok()["activity"], "trading");
    assert_eq!(api.count_events("instance.unhealthy").await, 2);
    assert_eq!(api.count_events("instance.healthy").await, 1);
}

#[tokio::test]
async fn an_unhealthy_run_is_restarted_if_asked_and_left_running_at_the_limit() {
    let SingleNode { api, .. } = &SingleNode::start(TIMEOUT, &[]).await;
    api.add_cbot().await;
    let route = api
        .act("run", "login-loop", json!({"restart": {"limit": 1, "delay": "100ms", "whenUnhealthy": true}}))
        .await;
    api.until_attempt_runs(&route, 2).await;
    let run = api.once(&route, "is unhealthy again", |run| run["isUnhealthy"] == true).await;
    assert_eq!(run["state"], "running");
    assert_eq!(items(&run["attempts"]).len(), 2);
    assert!(text(&run["attempts"][0]["reason"]).contains("failing to log in"), "{run:#}");
}

#[tokio::test]
async fn a_backtest_that_hangs_after_its_report_completes_and_one_that_stalls_or_overruns_fails() {
    let SingleNode { api, .. } = &SingleNode::start(TIMEOUT, &[]).await;
    api.add_cbot().await;
    let hung = api.act("backtest", "hang-after-report", json!({})).await;
    let frozen = api.act("backtest", "freeze", json!({})).await;
    let slow = api.act("backtest", "normal", json!({"parameters": {"StepMillis": 1200}})).await;
    let endless = api.submit("backtest", "sleep 999", json!({"timeLimit": "1s"})).await;

    api.once(&frozen, "shows its progress", |backtest| {
        backtest["activity"] == "backtesting" && backtest["progressPercent"] == 44
    })
    .await;
    let completed = api.until_state(&hung, "completed").await;
    assert!(timeline(&completed).contains("hung after writing its report"), "{completed:#}");
    assert_eq!(completed["summary"], api.until_state(&slow, "completed").await["summary"]);
    for (route, reason) in [
        (frozen, "The backtest stalled: no progress for 8s while backtesting at 44%"),
        (endless, "The backtest ran into its time limit of 1s"),
    ] {
        assert_eq!(api.until_state(&route, "failed").await["failureReason"], reason);
    }
}
