//! Discovery, manual nodes, and what follows when a node goes silent and returns.

use cfleet_tests::{Api, FAST_TIMERS, JOIN_TOKEN, Rig, items, text, until};
use serde_json::json;

use crate::simulated::{heartbeat, register};
use crate::{SingleNode, container, timeline};

const RECLAIMED: &str = "Node unreachable - instance reclaimed";

#[tokio::test]
async fn registration_upserts_by_name_and_fixes_the_mode() {
    let rig = Rig::new().await;
    let (replica, api) = rig.replica(&[]).await;
    let (_other, other_api) = rig.replica(&[]).await;
    let url = format!("http://{}", rig.address());
    let moved_url = format!("http://{}", rig.address());
    let (first, second) =
        tokio::join!(register(&api, heartbeat("n1", &url)), register(&other_api, heartbeat("n1", &url)));
    let reply = first.ok();
    assert_eq!(reply, second.ok());
    assert_eq!(reply["heartbeatIntervalSeconds"], json!(30));
    assert_eq!(api.count_events("node.registered").await, 1);

    let changed =
        json!({"name": "n1", "baseUrl": moved_url, "mode": "Run", "maxInstances": 3, "protocolVersion": 1});
    assert_eq!(register(&api, changed.clone()).await.ok(), reply);
    let route = api.node("n1").await;
    let node = api.get(&route).await.ok();
    assert_eq!(node["baseUrl"], moved_url);
    assert_eq!(node["maxInstances"], 3);
    assert_eq!(node["mode"], "Mixed");
    replica.until_logged("announces mode Run").await;
    api.delete(&route).await.ok();
    assert_ne!(register(&api, changed).await.ok()["nodeId"], reply["nodeId"]);
    assert_eq!(api.get(&api.node("n1").await).await.ok()["mode"], "Run");

    Api::new(&api.url, "wrong")
        .post("/api/nodes/register", json!({}))
        .await
        .assert_refused(401, "join token");
    register(&api, json!({"protocolVersion": 2})).await.assert_refused(426, "protocol 1");
    for (field, value) in [("name", " "), ("baseUrl", "ftp://n1"), ("mode", "Fast")] {
        let mut bad = heartbeat("n2", &url);
        bad[field] = value.into();
        register(&api, bad).await.assert_refused(400, field);
    }
}

#[tokio::test]
async fn a_silent_node_is_reclaimed_and_cleaned_up_when_it_returns() {
    let SingleNode { api, rig, agent, .. } = &mut SingleNode::start(FAST_TIMERS, &[]).await;
    let _second_replica = rig.replica(FAST_TIMERS).await;
    let (run, running) = api.run_bot(json!({})).await;
    let plain = api.submit("backtest", "sleep 1000", json!({})).await;
    let retried = api.submit("backtest", "sleep 1000", json!({"retries": 1})).await;
    api.until_state(&plain, "running").await;
    api.until_state(&retried, "running").await;

    agent.kill().await;
    api.until_reachable("n1", false).await;
    assert_eq!(api.get(&run).await.ok()["state"], "running");
    api.until_waiting(&api.submit("backtest", "true", json!({})).await, "is reachable").await;
    let _spare = rig.agent("n2", api, &[]).await;
    for route in [&run, &plain] {
        let failed = api.until_state(route, "failed").await;
        assert_eq!(text(&failed["failureReason"]), RECLAIMED);
        assert_eq!(items(&failed["attempts"]).len(), 1);
    }
    assert_eq!(api.until_attempt_runs(&retried, 2).await["node"], "n2");
    api.post(&format!("{run}/start"), json!({})).await.assert_refused(409, "n1 is not confirmed dead");
    api.post(&format!("{plain}/start"), json!({"force": true})).await.ok();
    assert!(rig.running_on("n1").await.iter().any(|name| name == container(&running)));

    agent.restart();
    until("the old containers are stopped", async || rig.running_on("n1").await.is_empty()).await;
    let ended = api.once(&run, "is cleaned up", |run| run["attempts"][0]["container"] == "removed").await;
    assert!(
        timeline(&ended).contains("it had run on for") && ended["failureReason"] == RECLAIMED,
        "{ended:#}"
    );
    assert_eq!(api.log(&run).await, "trading\n");
    api.post(&format!("{run}/start"), json!({})).await.ok();
    api.until_attempt_runs(&run, 2).await;
    assert_eq!(api.count_events("node.offline").await, 1);
    assert_eq!(api.count_events("node.online").await, 1);
}

#[tokio::test]
async fn a_manual_node_works_with_discovery_off_and_is_reclaimed_like_any() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[FAST_TIMERS, &[("discovery.enabled", "false")]].concat()).await;
    let address = rig.address();
    let secret = "a manual node's secret, long enough";
    let next_secret = "the secret that it is given later on";
    let mut agent =
        rig.agent_at("m1", address, "", &[("jwt_secret", next_secret), ("previous_jwt_secret", secret)]);
    agent.until_logged("is listening").await;
    let mut node = json!({
        "name": "m1",
        "baseUrl": format!("http://{address}"),
        "apiSecret": "short",
        "mode": "Mixed",
        "maxInstances": 2,
    });
    api.post("/api/nodes", node.clone()).await.assert_refused(400, "apiSecret");
    node["apiSecret"] = secret.into();
    assert_eq!(api.post("/api/nodes", node.clone()).await.ok()["isReachable"], true);
    api.post("/api/nodes", node).await.assert_refused(409, "m1");
    register(&api, heartbeat("n1", &api.url)).await.assert_refused(404, "Discovery is off");

    let route = api.node("m1").await;
    api.post(&format!("{route}/rotate-secret"), json!({"apiSecret": JOIN_TOKEN}))
        .await
        .assert_refused(502, "secret");
    api.post(&format!("{route}/rotate-secret"), json!({"apiSecret": next_secret})).await.ok();
    api.until_state(&api.submit("backtest", "sleep 1", json!({})).await, "completed").await;
    let (run, _) = api.run_bot(json!({})).await;
    api.delete(&route).await.assert_refused(409, "drain it first");
    agent.freeze();
    assert_eq!(api.until_state(&run, "failed").await["failureReason"], RECLAIMED);
    agent.unfreeze();
    api.until_reachable("m1", true).await;
    until("the old container is stopped", async || rig.running_on("m1").await.is_empty()).await;
}

#[tokio::test]
async fn a_node_that_cannot_be_called_says_so_and_its_work_goes_elsewhere() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let _misaddressed =
        rig.agent("n1", &api, &[("advertise_url", &format!("http://{}", rig.address()))]).await;
    let route = api.submit("backtest", "true", json!({})).await;
    api.until_waiting(&route, "cannot connect").await;
    let _agent = rig.agent("n2", &api, &[]).await;
    assert_eq!(api.until_state(&route, "completed").await["node"], "n2");
}

#[tokio::test]
async fn a_drain_moves_runs_and_lets_backtests_finish() {
    let SingleNode { api, rig, .. } = &SingleNode::start(&[], &[]).await;
    let (run, _) = api.run_bot(json!({})).await;
    let backtest = api.submit("backtest", "until [ -e /mnt/work/go ]; do sleep 0.1; done", json!({})).await;
    let busy = api.until_state(&backtest, "running").await;
    let _spare = rig.agent("n2", api, &[]).await;

    let drain =
        rig.cfleet(&["node", "drain", "n1"], &[("CFLEET_URL", &api.url), ("CFLEET_TOKEN", &api.token)]);
    let mut drain = cfleet_tests::Process::spawn(drain, &rig.path("drain.log"));
    let moved = api.until_attempt_runs(&run, 2).await;
    assert_eq!(moved["node"], "n2");
    assert_eq!(moved["attempts"][0]["state"], "stopped");
    drain.until_logged("Draining n1: 1 of").await;
    cfleet_tests::docker(&format!("exec {} touch /mnt/work/go", container(&busy))).await;
    assert!(drain.exit().await.success() && drain.log().contains("n1 is drained"));
    api.until_state(&backtest, "completed").await;

    api.post(&format!("{}/cordon", api.node("n2").await), json!({})).await.ok();
    let next = api.submit("backtest", "true", json!({})).await;
    api.until_waiting(&next, "No node that fits takes work").await;
    api.post(&format!("{}/uncordon", api.node("n1").await), json!({})).await.ok();
    assert_eq!(api.until_state(&next, "completed").await["node"], "n1");
    assert_eq!(api.get(&run).await.ok()["state"], "running");
}

#[tokio::test]
async fn an_outage_of_all_coordinators_gives_nodes_a_fresh_grace_period() {
    let SingleNode { api, rig, agent, replica } = &mut SingleNode::start(FAST_TIMERS, &[]).await;
    let (run, _) = api.run_bot(json!({})).await;
    agent.freeze();
    replica.kill().await;
    let is_past_grace = "select last_seen_at < now() - interval '9s' from nodes";
    until("the node is long overdue", async || rig.postgres.query(is_past_grace).await == "t").await;
    replica.restart();
    let has_swept = async || {
        Api::log_in(&api.url)
            .await
            .get("/metrics")
            .await
            .text
            .contains(r#"loop_seconds_count{loop="monitor"}"#)
    };
    until("the monitor has swept", has_swept).await;
    agent.unfreeze();
    api.heartbeats("n1", 2).await;
    assert_eq!(api.count_events("node.offline").await, 0);
    assert_eq!(api.get(&run).await.ok()["state"], json!("running"));
}

#[tokio::test]
async fn a_stop_through_a_replica_that_cannot_call_the_node_says_why_and_is_taken_over() {
    let rig = Rig::new().await;
    let address = rig.address();
    let authority = rig.path("ca.pem");
    crate::certificates::Authority::create(&authority).certify(address, &rig.path(""));
    let (mut able, api) = rig.replica(&[("tls.ca_file", authority.to_str().unwrap())]).await;
    let [cert, key] = ["server.crt", "server.key"].map(|file| rig.path(file).display().to_string());
    let _agent = rig.agent_at(
        "n1",
        address,
        &api.url,
        &[("tls.cert_file", &cert), ("tls.key_file", &key), ("advertise_url", &format!("https://{address}"))],
    );
    let (route, _) = api.run_bot(json!({})).await;

    able.freeze();
    let (_distrustful, other_api) = rig.replica(&[]).await;
    other_api.post(&format!("{route}/stop"), json!({})).await.ok();
    other_api.until_waiting(&route, "Calling the node fails").await;
    able.unfreeze();
    other_api.until_state(&route, "stopped").await;
}

#[tokio::test]
async fn an_agent_refuses_a_data_folder_that_was_moved_from_under_its_containers() {
    let SingleNode { api, rig, agent, .. } = &mut SingleNode::start(&[], &[]).await;
    api.run_bot(json!({})).await;
    agent.kill().await;
    std::fs::rename(rig.path("n1"), rig.path("moved")).unwrap();
    let mut moved =
        rig.agent_at("n1", rig.address(), &api.url, &[("data_root", rig.path("moved").to_str().unwrap())]);
    assert!(!moved.exit().await.success() && moved.log().contains("move it back"), "{}", moved.log());
}
