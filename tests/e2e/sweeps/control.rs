//! Pausing, cancelling and retrying, and a wrong password.

use cfleet_tests::{Process, items, text};
use rustix::process::Signal;
use serde_json::json;

use super::{SWEEP, column, request, start, until_ended};
use crate::SingleNode;
use crate::command_line::{cfleet, logged_in};

#[tokio::test]
async fn a_wrong_password_is_tried_once_and_the_sweep_resumes_with_the_right_one() {
    let SingleNode { rig, api, .. } = &logged_in(&[], &[]).await;
    cfleet(rig, "account password 123", "wrong-password").await.ok();
    let ran = cfleet(rig, &format!("{SWEEP} --to 2025-01-10 -p Fast=1..6 --name typo"), "").await;
    assert!(
        ran.code == 1
            && ran.err.contains("refused the cTID or its password")
            && ran.err.contains("sweep resume"),
        "{ran:?}"
    );
    let route =
        format!("/api/sweeps/{}", text(&cfleet(rig, "sweep show typo --json", "").await.json()["id"]));
    let paused = api.once(&route, "is at rest", |sweep| sweep["members"]["running"] == 0).await;
    assert_eq!(paused["state"], "paused");
    assert_eq!(paused["members"]["waiting"], 6);
    assert!(cfleet(rig, "account delete 123", "").await.err.contains("sweep or rollout uses"));

    cfleet(rig, "account password 123", "the-right-one").await.ok();
    cfleet(rig, "sweep resume typo", "").await.ok();
    assert!(cfleet(rig, "sweep watch typo", "").await.ok().contains("6 of 6 done"));
    assert_eq!(rig.postgres.query("select count(*) from attempts where exit_code = 81").await, "1");
    assert_eq!(api.count_events("sweep.paused").await, 1);
    assert_eq!(api.count_events("sweep.completed").await, 1);
}

#[tokio::test]
async fn ctrl_c_detaches_and_a_sweep_is_paused_resumed_and_cancelled() {
    let SingleNode { rig, api, .. } = &logged_in(&[("discovery.heartbeat_interval", "200ms")], &[]).await;
    let line = format!("{SWEEP} --to 2025-01-10 -p Fast=1..300 -p Act=freeze --max-parallel 2 --name long");
    let mut watcher =
        Process::spawn(rig.cfleet(&line.split(' ').collect::<Vec<_>>(), &[]), &rig.path("watcher.log"));
    watcher.until_logged("of 300 done").await;
    assert_eq!(watcher.end(Signal::INT).await.code(), Some(130));
    let route =
        format!("/api/sweeps/{}", text(&cfleet(rig, "sweep show long --json", "").await.json()["id"]));
    let running = async |count: u64| {
        api.once(&route, "runs members", |sweep| sweep["members"]["running"] == count).await
    };
    running(2).await;

    cfleet(rig, "sweep pause long", "").await.ok();
    let member = format!(
        "/api/instances/{}",
        text(&api.all(&format!("{route}/members"), "").await.last().unwrap()["instanceId"])
    );
    api.post(&format!("{member}/stop"), json!({})).await.ok();
    api.until_state(&member, "stopped").await;
    api.post(&format!("{member}/start"), json!({})).await.assert_refused(409, "member of a sweep");
    api.until_state(&api.submit("backtest", "true", json!({})).await, "completed").await;
    assert_eq!(api.get(&route).await.ok()["members"]["running"], 1);
    cfleet(rig, "sweep resume long", "").await.ok();
    running(2).await;

    cfleet(rig, "sweep cancel long", "").await.ok();
    let cancelled = until_ended(api, &route).await;
    assert_eq!(cancelled["state"], "cancelled");
    assert_eq!(cancelled["members"]["stopped"], 300);
    assert_eq!(rig.running_on("n1").await, [""; 0]);
    api.post(&format!("{route}/resume"), json!({})).await.assert_refused(409, "cancelled");
}

#[tokio::test]
async fn a_retry_runs_each_failure_once_more_and_nothing_else() {
    let SingleNode { api, rig, .. } = &SingleNode::start(&[], &[]).await;
    let (_second, other) = rig.replica(&[]).await;
    api.add_cbot().await;
    let route = start(api, request(json!({}), json!({"Act": ["normal", "no-data"], "Fast": [1, 2]}))).await;
    assert_eq!(until_ended(api, &route).await["members"]["failed"], 2);
    other.post(&format!("{route}/retry"), json!({})).await.ok();
    assert_eq!(until_ended(api, &route).await["members"]["failed"], 2);

    let mut attempts = Vec::new();
    for id in column(&api.get(&format!("{route}/members")).await.ok(), "/instanceId") {
        let member = api.get(&format!("/api/instances/{}", text(&id))).await.ok();
        attempts.push(json!([member["member"], items(&member["attempts"]).len(), member["retries"]]));
    }
    assert_eq!(json!(attempts), json!([[4, 2, 2], [3, 2, 2], [2, 1, 2], [1, 1, 2]]));
    let stranger = api.add_user("other", "user").await;
    for rest in ["", "/ranking", "/ranking.csv", "/members", "/members/1/parameters"] {
        stranger.get(&format!("{route}{rest}")).await.assert_refused(404, "no sweep");
    }
    stranger.post(&format!("{route}/retry"), json!({})).await.assert_refused(404, "no sweep");
}
