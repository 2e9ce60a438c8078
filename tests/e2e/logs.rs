//! Logs and reports: live, stored and capped.

use cfleet_tests::{Api, docker, text};
use reqwest::Method;
use serde_json::json;

use crate::{SingleNode, container, timeline};

#[tokio::test]
async fn a_follower_on_any_replica_waits_sees_lines_live_and_ends_with_the_instance() {
    let SingleNode { api, rig, agent, .. } = &mut SingleNode::start(&[], &[]).await;
    let (_other, other_api) = rig.replica(&[]).await;
    api.post("/api/cluster/hold", json!({})).await.ok();
    let script = "echo one; until [ -e /mnt/work/go ]; do sleep 0.1; done; echo two >&2; \
                  echo '<b>' > /mnt/work/report.html";
    let route = api.submit("backtest", script, json!({})).await;
    let mut stream =
        other_api.request(Method::GET, &format!("{route}/logs?follow=true")).send().await.unwrap();
    api.post("/api/cluster/resume", json!({})).await.ok();
    assert_eq!(stream.chunk().await.unwrap().unwrap(), "one\n");

    let running = api.until_state(&route, "running").await;
    agent.kill().await;
    agent.restart();
    docker(&format!("exec -d {} touch /mnt/work/go", container(&running))).await;
    assert_eq!(stream.text().await.unwrap(), "two\n");
    assert_eq!(api.get(&route).await.ok()["state"], "completed");

    agent.kill().await;
    api.delete(&api.node("n1").await).await.ok();
    assert_eq!(api.log(&route).await, "one\ntwo\n");
    let report = api.request(Method::GET, &format!("{route}/report.html")).send().await.unwrap();
    assert!(report.headers()["content-security-policy"].to_str().unwrap().starts_with("sandbox"));
    assert_eq!(report.text().await.unwrap(), "<b>\n");
    api.get(&format!("{route}/logs?attempt=2")).await.assert_refused(404, "attempt 2");
    Api::new(&api.url, "").get(&format!("{route}/logs")).await.assert_refused(401, "Bearer");
}

#[tokio::test]
async fn a_log_that_is_asked_for_just_as_its_instance_is_placed_is_answered() {
    let SingleNode { api, .. } = &SingleNode::start(&[], &[]).await;
    for _ in 0..10 {
        let route = api.submit("backtest", "true", json!({})).await;
        let readers = futures_util::future::join_all([(); 8].map(|()| api.log(&route)));
        tokio::time::timeout(std::time::Duration::from_secs(90), readers).await.unwrap();
    }
}

#[tokio::test]
async fn rotation_repeats_no_line_and_a_gap_is_marked() {
    let SingleNode { api, agent, .. } = &mut SingleNode::start(&[], &[("container.log_file_kib", "1")]).await;
    let script = "for n in $(seq 100); do echo $n; usleep 20000; done; until [ -e /mnt/work/go ]; \
                  do sleep 0.1; done; seq 101 2000";
    let route = api.submit("backtest", script, json!({})).await;
    let follower = api.request(Method::GET, &format!("{route}/logs?follow=true")).send().await.unwrap();
    api.until_logged(&route, "\n100\n").await;
    let running = api.get(&route).await.ok();
    agent.kill().await;
    docker(&format!("exec -d {0} touch /mnt/work/go; docker wait {0}", container(&running))).await;
    agent.restart();

    let log = follower.text().await.unwrap();
    assert_eq!(log, api.log(&route).await);
    let (before, after) = log.split_once("[cfleet:").expect("the gap is marked");
    assert_eq!(
        before.lines().map(|line| line.parse().unwrap()).collect::<Vec<u32>>(),
        Vec::from_iter(1..=100)
    );
    let after: Vec<u32> = after.lines().skip(1).map(|line| line.parse().unwrap()).collect();
    assert_eq!(after, Vec::from_iter(after[0]..=2000));
}

#[tokio::test]
async fn huge_lines_logs_and_reports_are_capped_and_say_so() {
    let SingleNode { api, .. } =
        &SingleNode::start(&[("storage.max_log_mib", "1"), ("storage.max_report_mib", "1")], &[]).await;
    let one_line = api.submit("backtest", "head -c 5000000 /dev/zero | tr '\\0' x", json!({})).await;
    api.until_state(&one_line, "completed").await;
    let log = api.log(&one_line).await;
    assert!(
        log.len() < (1 << 20) + 100 && log.contains("xxxx") && log.contains("[cfleet:"),
        "{} bytes",
        log.len()
    );

    let script = "yes $(seq -s '' 400) | head -n 2000; echo the end; \
                  head -c 3000000 /dev/urandom > /mnt/work/report.json";
    let route = api.submit("backtest", script, json!({})).await;
    let ended = api.until_state(&route, "completed").await;
    let log = api.log(&route).await;
    assert!(log.starts_with("[cfleet:") && log.ends_with("the end\n") && log.len() < (1 << 20) + 100);
    assert!(timeline(&ended).contains("storage.max_report_mib"), "{}", text(&ended["id"]));
}
