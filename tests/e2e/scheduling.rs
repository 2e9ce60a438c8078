//! Tests the queue, and placement by several replicas at once.

use cfleet_tests::drill::judge::{self, Recorder};
use cfleet_tests::{Engine, Rig, items, text};
use futures_util::future::join_all;
use serde_json::json;

use crate::{SingleNode, timeline};

#[tokio::test]
async fn a_hundred_backtests_on_two_replicas_and_three_agents_each_run_once() {
    let rig = Rig::new().await;
    let engine = Engine::start(&rig.path("docker")).await;
    let recorder = Recorder::start("engine", &engine).await;
    let replicas = [rig.replica(&[]).await, rig.replica(&[]).await];
    let api = &replicas[0].1;
    let docker_host = engine.docker_host();
    let settings = [("max_instances", "2"), ("DOCKER_HOST", &*docker_host), Engine::NETWORK];
    let _agents = join_all(
        [0, 1, 2].map(async |index| rig.agent(&format!("n{index}"), &replicas[index % 2].1, &settings).await),
    )
    .await;

    let submit = async |index: usize| {
        replicas[index % 2].1.submit("backtest", &format!("echo {index}; sleep 0.3"), json!({})).await
    };
    let mut instances = Vec::new();
    for (index, route) in join_all((0..100).map(submit)).await.iter().enumerate() {
        instances.push(api.until_state(route, "completed").await);
        assert_eq!(api.log(route).await, format!("{index}\n"));
        let kinds: Vec<_> =
            items(&instances[index]["events"]).iter().map(|event| text(&event["kind"])).collect();
        assert_eq!(kinds, ["instance.queued", "instance.starting", "instance.running", "instance.completed"]);
    }

    recorder.catch_up(&engine).await;
    let mut lifetimes = recorder.lifetimes();
    for lifetime in &mut lifetimes {
        lifetime.node =
            text(&instances.iter().find(|instance| instance["id"] == lifetime.instance).unwrap()["node"])
                .to_owned();
    }
    assert_eq!(lifetimes.len(), 100);
    assert_eq!(judge::violations(&lifetimes, &instances, 2), Vec::<String>::new());
    assert!(["n0", "n1", "n2"].iter().all(|node| lifetimes.iter().any(|lifetime| lifetime.node == *node)));
}

#[tokio::test]
async fn work_waits_with_a_reason_and_what_cannot_be_placed_delays_nothing() {
    let rig = Rig::new().await;
    let (_replica, api) =
        rig.replica(&[("discovery.heartbeat_interval", "1h"), ("discovery.heartbeat_ttl", "3h")]).await;
    let foreign = api.submit("backtest", "true", json!({"image": "localhost/cfleet-evil/x:1"})).await;
    api.until_waiting(&foreign, "no nodes yet").await;
    let settings = [("mode", "Backtest"), ("max_instances", "1"), ("heartbeat_interval_seconds", "3600")];
    let _agent = rig.agent("n1", &api, &settings).await;
    api.until_waiting(&foreign, "No node allows the image").await;
    api.until_waiting(&api.submit("run", "true", json!({})).await, "No node's mode takes runs").await;

    let long = api.submit("backtest", "sleep 1000", json!({})).await;
    api.until_state(&long, "running").await;
    let dropped = api.submit("backtest", "true", json!({})).await;
    let next = api.submit("backtest", "sleep 1; exit 3", json!({})).await;
    api.until_waiting(&next, "every node that fits is full").await;
    assert_eq!(api.post(&format!("{dropped}/stop"), json!({})).await.ok()["state"], "stopped");
    api.post(&format!("{long}/stop"), json!({})).await.ok();
    // With heartbeats an hour apart, only a push can report this exit.
    let failed = api.get(&format!("{next}?wait=60s")).await.ok();
    assert_eq!(failed["exitCode"], json!(3));
    assert_eq!(failed["failureReason"], json!("The container exited with code 3"));
    assert!(items(&api.get(&dropped).await.ok()["attempts"]).is_empty());
}

#[tokio::test]
async fn a_crashing_run_restarts_up_to_its_limit() {
    let SingleNode { api, .. } = &SingleNode::start(&[], &[]).await;
    let route =
        api.submit("run", "echo try; exit 9", json!({"restart": {"limit": 2, "delay": "100ms"}})).await;
    let failed = api.until_state(&route, "failed").await;
    assert_eq!(items(&failed["attempts"]).len(), 3);
    assert!(
        timeline(&failed).contains("restart 2 of 2 in 200ms")
            && text(&failed["failureReason"]).contains("limit of 2")
    );
    assert_eq!(api.get(&format!("{route}/logs?attempt=1")).await.text, "try\n");
}

#[tokio::test]
async fn a_held_cluster_starts_nothing_until_it_is_resumed() {
    let SingleNode { api, rig, .. } =
        &SingleNode::start(&[("discovery.heartbeat_interval", "200ms")], &[]).await;
    let (_, bot) = api.run_bot(json!({})).await;
    // The database now looks as if it had been restored from before the bot was submitted.
    rig.postgres.query("delete from instances").await;
    let held = rig.cfleetd(&["serve", "--hold"], rig.address(), &[]);
    held.until_logged("is listening").await;
    let route = api.submit("backtest", "true", json!({})).await;
    api.once(&api.node("n1").await, "has a stray", |node| items(&node["strayContainers"]).len() == 1).await;
    api.heartbeats("n1", 5).await;
    api.until_waiting(&route, "Placement is held").await;
    assert_eq!(rig.running_on("n1").await, [crate::container(&bot)]);
    api.post("/api/cluster/resume", json!({})).await.ok();
    api.until_state(&route, "completed").await;
}
