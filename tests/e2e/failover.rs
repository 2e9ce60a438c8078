//! Tests failover runs, whose containers end at the fence before the run starts on another node.

use cfleet_tests::{Api, FAST_TIMERS, ProxyMode, Rig, docker, items, text, until};
use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::{SingleNode, container, timeline};

/// Returns the time that Docker has recorded for the start or the end of the instance's container.
async fn docker_time(instance: &Value, field: &str) -> DateTime<Utc> {
    docker(&format!("inspect --format '{{{{.State.{field}}}}}' {}", container(instance)))
        .await
        .parse()
        .unwrap()
}

async fn run_stubborn_bot(api: &Api) -> (String, Value) {
    let script = "echo began; trap 'echo ignored' TERM; while :; do sleep 1 & wait; done";
    let route = api.submit("run", script, json!({"onNodeLoss": "failover"})).await;
    (route.clone(), api.until_state(&route, "running").await)
}

async fn assert_moves_after_its_death(api: &Api, route: &str, old: &Value) {
    let new = api.until_attempt_runs(route, 2).await;
    let end = docker_time(old, "FinishedAt").await;
    let start = docker_time(&new, "StartedAt").await;
    assert!(
        DateTime::UNIX_EPOCH < end && end < start,
        "the old one ended at {end}, the new one began at {start}"
    );
}

#[tokio::test]
async fn with_its_agent_dead_a_bot_that_ignores_sigterm_dies_before_it_moves() {
    let SingleNode { api, rig, agent, .. } = &mut SingleNode::start(FAST_TIMERS, &[]).await;
    let (route, old) = run_stubborn_bot(api).await;
    let _spare = rig.agent("n2", api, &[]).await;
    agent.kill().await;
    assert_moves_after_its_death(api, &route, &old).await;
    assert_eq!(docker(&format!("logs {}", container(&old))).await, "began\nignored");

    // A restart policy or a person might start the container after a reboot. Without a lease, the bot must not begin.
    docker(&format!("start {0}; docker wait {0}", container(&old))).await;
    assert_eq!(docker(&format!("logs {}", container(&old))).await, "began\nignored");
    agent.restart();
    let run = api.once(&route, "is cleaned up", |run| run["attempts"][0]["container"] == "removed").await;
    assert!(timeline(&run).contains("had fenced itself") && run["state"] == "running", "{run:#}");
}

#[tokio::test]
async fn deleting_or_revoking_a_node_waits_out_the_lease() {
    for action in ["delete", "revoke"] {
        let SingleNode { api, rig, agent, .. } = &mut SingleNode::start(FAST_TIMERS, &[]).await;
        let (route, old) = run_stubborn_bot(api).await;
        let _spare = rig.agent("n2", api, &[]).await;
        let node = api.node("n1").await;
        match action {
            "delete" => {
                agent.freeze();
                api.delete(&format!("{node}?force=true")).await.ok()
            }
            _ => api.post(&format!("{node}/revoke"), json!({})).await.ok(),
        };
        assert_moves_after_its_death(api, &route, &old).await;
    }
}

#[tokio::test]
async fn a_replica_with_shorter_timers_or_a_new_disk_waits_out_the_stored_lease() {
    let slow = [FAST_TIMERS, &[("discovery.instance_reclaim_grace", "10s")]].concat();
    let SingleNode { api, rig, agent, .. } = &mut SingleNode::start(&slow, &[]).await;
    let (route, old) = run_stubborn_bot(api).await;
    let _hasty = rig.replica(&[FAST_TIMERS, &[("discovery.instance_reclaim_grace", "1s")]].concat()).await;
    agent.kill().await;
    let _successor =
        rig.agent_at("n1", rig.address(), &api.url, &[("data_root", rig.path("new-disk").to_str().unwrap())]);
    assert_moves_after_its_death(api, &route, &old).await;
    assert_eq!(api.count_events("node.reenrolled").await, 1);
}

#[tokio::test]
async fn restarts_and_a_frozen_replica_within_the_lease_leave_the_bot_alone() {
    let rig = Rig::new().await;
    let (mut first, first_api) = rig.replica(FAST_TIMERS).await;
    let (mut second, api) = rig.replica(FAST_TIMERS).await;
    let mut agent = rig.agent_at("n1", rig.address(), &format!("{},{}", first_api.url, api.url), &[]);
    let (route, before) = api.run_bot(json!({"onNodeLoss": "failover"})).await;

    agent.kill().await;
    agent.restart();
    api.heartbeats("n1", 2).await;
    assert!(second.terminate().await.success());
    second.restart();
    Api::log_in(&api.url).await;
    first.freeze();
    api.heartbeats("n1", 10).await;
    assert_eq!(api.get(&route).await.ok(), before);
    assert_eq!(rig.running_on("n1").await, [container(&before)]);

    api.post(&format!("{route}/stop"), json!({})).await.ok();
    assert_eq!(
        api.until_state(&route, "stopped").await["exitCode"],
        0,
        "the guard forwards the signal and the exit code"
    );
}

#[tokio::test]
async fn a_run_that_fenced_itself_in_an_outage_says_so_and_is_resumed() {
    let SingleNode { api, rig, replica, .. } = &mut SingleNode::start(FAST_TIMERS, &[]).await;
    let (fenced, _) = api.run_bot(json!({"onNodeLoss": "failover"})).await;
    let (_, plain) = api.run_bot(json!({})).await;
    replica.freeze();
    until("only the plain run is left", async || rig.running_on("n1").await == [container(&plain)]).await;
    replica.unfreeze();
    let resumed = api.until_attempt_runs(&fenced, 2).await;
    assert!(text(&resumed["attempts"][0]["reason"]).starts_with("Fenced"), "{resumed:#}");
    assert_eq!(api.count_events("node.offline").await, 0);
}

#[tokio::test]
async fn a_start_that_arrives_after_its_attempt_was_given_up_runs_nothing() {
    let rig = Rig::new().await;
    let (mut placer, first_api) = rig.replica(&[]).await;
    let address = rig.address();
    let slow_network = rig.proxy(address).await;
    let mut agent = rig.agent_at("n1", address, &first_api.url, &[("advertise_url", &slow_network.url())]);
    first_api.node("n1").await;
    slow_network.set(ProxyMode::Silent);
    let route = first_api.submit("run", "sleep 1000", json!({})).await;
    first_api.until_state(&route, "starting").await;
    let late_start = || slow_network.delayed("POST /api/containers ");
    until("the start has been sent", async || late_start().is_some()).await;
    placer.freeze();

    let (_other, api) = rig.replica(&[]).await;
    agent.kill().await;
    let _moved = rig.agent_at("n1", address, &api.url, &[]);
    let run = api.until_attempt_runs(&route, 2).await;
    let reply = || late_start().unwrap().reply;
    assert_eq!(reply(), "", "the start must still be on its way");
    slow_network.set(ProxyMode::Open);
    until("the late start is answered", async || reply().ends_with('}')).await;
    assert!(reply().contains(r#""phase":"refused""#), "{}", reply());
    placer.unfreeze();
    api.until_state(&first_api.submit("backtest", "true", json!({})).await, "completed").await;
    assert_eq!(rig.running_on("n1").await, [container(&run)]);
    assert_eq!(items(&api.get(&route).await.ok()["attempts"]).len(), 2);
}

#[tokio::test]
async fn a_run_resumes_after_a_reboot_that_is_quicker_than_the_reclaim() {
    let SingleNode { api, rig, agent, .. } = &mut SingleNode::start(&[], &[]).await;
    let (route, old) = run_stubborn_bot(api).await;
    agent.kill().await;
    docker(&format!("kill {0}; docker wait {0}", container(&old))).await;
    // This simulates a reboot, after which the lease belongs to another boot.
    cfleet_tests::shell(&format!(
        "sed -i 's/^[0-9a-f]*/earlier/' {}/*/lease",
        rig.path("n1/attempts").display()
    ))
    .await;
    agent.restart();
    api.until_attempt_runs(&route, 2).await;
}
