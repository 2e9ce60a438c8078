//! Tests that a run's home folder and its log outlast its container and its node.

use cfleet_tests::{Api, FAST_TIMERS, ProxyMode, Rig, docker, shell, text, until};
use serde_json::json;

use crate::command_line::{cfleet, logged_in};
use crate::{SingleNode, container, timeline};

/// This script counts its starts. It records a stop only when it gets SIGTERM.
const COUNTER: &str = "cd; echo >>starts; trap 'echo >>stops; exit 0' TERM
    echo start $(wc -l <starts), stops $(cat stops 2>/dev/null | wc -l); while :; do sleep 1 & wait; done";

async fn until_saved(api: &Api, route: &str) {
    until("the home folder is saved", async || api.get(&format!("{route}/home")).await.status == 200).await;
}

#[tokio::test]
async fn a_home_folder_outlasts_a_restart_a_stop_and_a_drain_and_is_its_users_alone() {
    let SingleNode { api, rig, .. } = &logged_in(&[], &[]).await;
    let route = api.submit("run", COUNTER, json!({"name": "bot", "restart": {"limit": 1}})).await;
    api.until_logged(&route, "start 1, stops 0").await;
    docker(&format!("stop {}", container(&api.get(&route).await.ok()))).await;
    api.until_logged(&route, "start 2, stops 1").await;
    cfleet(rig, "stop bot", "").await.ok();
    cfleet(rig, "start bot", "").await.ok();
    api.until_logged(&route, "start 3, stops 2").await;
    let _second = rig.agent("n2", api, &[]).await;
    cfleet(rig, "node drain n1", "").await.ok();
    api.until_logged(&route, "start 4, stops 3").await;

    let home = format!("{route}/home");
    api.delete(&home).await.assert_refused(409, "stop it first");
    cfleet(rig, "stop bot", "").await.ok();
    api.add_user("admin", "admin").await.get(&home).await.assert_refused(404, "instance");
    api.with_token("research", &["backtest"]).await.get(&home).await.assert_refused(403, "trade");
    assert_eq!(api.with_token("desk", &["trade"]).await.get(&home).await.status, 200);
    assert_eq!(rig.postgres.query(r"select substr(sealed_archive, 1, 3) = '\x1f8b08' from homes").await, "f");
    let file = rig.path("home.tar.gz").display().to_string();
    cfleet(rig, &format!("home download bot -o {file}"), "").await.ok();
    assert_eq!(shell(&format!("tar -xOzf {file} starts | wc -l")).await, "4");

    assert!(cfleet(rig, "home reset bot", "").await.err.contains("--yes"));
    cfleet(rig, "home reset bot --yes", "").await.ok();
    cfleet(rig, "start bot", "").await.ok();
    api.until_logged(&route, "start 1, stops 0").await;
}

#[tokio::test]
async fn after_a_failover_the_saved_home_and_log_are_there_and_the_old_attempt_cannot_write() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(FAST_TIMERS).await;
    let address = rig.address();
    let coordinator = api.url.trim_start_matches("http://").parse().unwrap();
    let links = [rig.proxy(coordinator).await, rig.proxy(address).await];
    let _agent = rig.agent_at("n1", address, &links[0].url(), &[("advertise_url", &links[1].url())]);
    let route = api.submit("run", COUNTER, json!({"onNodeLoss": "failover"})).await;
    until_saved(&api, &route).await;
    until("the log is saved", async || rig.postgres.query("select count(*) from log_pieces").await != "0")
        .await;
    let _spare = rig.agent("n2", &api, &[]).await;

    links.iter().for_each(|link| link.set(ProxyMode::Silent));
    let moved = api.until_attempt_runs(&route, 2).await;
    api.until_logged(&route, "start 2, stops 0").await;
    assert!(timeline(&moved).contains("Restored its home folder from a copy that is"), "{moved:#}");
    assert!(api.get(&format!("{route}/logs?attempt=1")).await.text.starts_with("start 1, stops 0\n"));

    // The first attempt has noted a stop, which must not reach the third.
    api.post(&format!("{route}/stop"), json!({})).await.ok();
    api.until_state(&route, "stopped").await;
    links.iter().for_each(|link| link.set(ProxyMode::Open));
    api.once(&route, "is cleaned up", |run| run["attempts"][0]["container"] == "removed").await;
    api.post(&format!("{route}/start"), json!({})).await.ok();
    api.until_logged(&route, "start 3, stops 1").await;
}

#[tokio::test]
async fn a_home_folder_over_its_limit_keeps_its_small_files_and_follows_no_link() {
    let SingleNode { api, rig, .. } = &SingleNode::start(&[("storage.max_home_mib", "1")], &[]).await;
    std::fs::write(rig.path("outside"), "the node's own").unwrap();
    let script = format!(
        "cd; cat small link; ls; echo kept >small; head -c 2000000 /dev/urandom >large; ln -s {} link; \
         mkfifo pipe; exit 1",
        rig.path("outside").display()
    );
    let route =
        api.submit("run", &script, json!({"name": "bot", "restart": {"limit": 1, "delay": "10ms"}})).await;
    let ended = api.until_state(&route, "failed").await;
    let log = api.log(&route).await;
    assert!(log.contains("kept\n") && !log.contains("large") && !log.contains("node's own"), "{log}");
    assert!(text(&ended["failureReason"]).contains("limit of 1"));
    api.until_notified(&["bot", "storage.max_home_mib"]).await;
}
