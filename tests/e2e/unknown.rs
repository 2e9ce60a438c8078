//! Nodes that send heartbeats, and yet cannot see their containers or cannot be called.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use cfleet_tests::{Api, Engine, FAST_TIMERS, Fake, Proxy, ProxyMode, Rig, docker, items, until};
use serde_json::json;

use crate::SingleNode;

/// Returns the routes of a cBot that stays on its node and of one that fails over, both trading.
async fn two_bots(api: &Api) -> [String; 2] {
    api.add_cbot().await;
    let routes = [
        api.act("run", "normal", json!({"name": "stays"})).await,
        api.act("run", "normal", json!({"name": "moves", "onNodeLoss": "failover"})).await,
    ];
    for route in &routes {
        api.until_trading(route).await;
    }
    routes
}

async fn assert_one_is_unknown_and_one_moves(api: &Api, [stays, moves]: &[String; 2]) {
    let released = api.once(stays, "is unhealthy", |run| run["isUnhealthy"] == true).await;
    assert_ne!(released["activity"], "trading");
    assert_eq!(api.in_version_2().get(stays).await.ok()["activity"], "unknown");
    api.until_notified(&["The run stays", "may not be trading"]).await;
    api.until_notified(&["Node n1 takes no work"]).await;
    assert_eq!(api.until_attempt_runs(moves, 2).await["node"], "n2");
}

#[tokio::test]
async fn when_docker_has_died_its_bots_are_unknown_and_a_failover_run_moves() {
    let rig = Rig::new().await;
    let mut engine = Engine::start(&rig.path("docker")).await;
    engine.load_stand_in().await;
    let (_replica, api) = rig.replica(FAST_TIMERS).await;
    let _agent = rig.agent("n1", &api, &[("DOCKER_HOST", &engine.docker_host())]).await;
    let routes = two_bots(&api).await;
    let _spare = rig.agent("n2", &api, &[]).await;

    engine.stop().await;
    assert_one_is_unknown_and_one_moves(&api, &routes).await;
    engine.restart().await;
    engine.admit_agents();
    api.until_state(&routes[0], "failed").await;
    api.until_notified(&["Node n1 takes work again"]).await;
}

#[tokio::test]
async fn when_the_data_folder_is_gone_its_bots_are_unknown_and_a_failover_run_moves_once_dead() {
    let SingleNode { api, rig, .. } = &SingleNode::start(FAST_TIMERS, &[]).await;
    let routes = two_bots(api).await;
    let _spare = rig.agent("n2", api, &[]).await;
    std::fs::rename(rig.path("n1"), rig.path("deleted")).unwrap();
    std::fs::remove_dir_all(rig.path("deleted")).unwrap();
    assert_one_is_unknown_and_one_moves(api, &routes).await;
    assert_eq!(rig.running_on("n1").await.len(), 1);
}

#[tokio::test]
async fn a_short_outage_of_dockers_socket_disturbs_nothing() {
    let rig = Rig::new().await;
    let timers = [("discovery.heartbeat_interval", "300ms"), ("discovery.heartbeat_ttl", "30s")];
    let (_replica, api) = rig.replica(&timers).await;
    let front = Fake::start(rig.address(), async |call| call.forward_to_docker().await).await;
    let engine = front.url.trim_start_matches("http://").parse().unwrap();
    let socket = rig.proxy(engine).await;
    let address = socket.address;
    let _agent = rig.agent("n1", &api, &[("DOCKER_HOST", &format!("tcp://{address}"))]).await;
    let [_, route] = two_bots(&api).await;
    let node = api.node("n1").await;
    let before = api.get(&route).await.ok();

    drop(socket);
    api.once(&node, "notices", |node| node["problem"].is_string()).await;
    let _socket = Proxy::start(address, engine).await;
    api.once(&node, "recovers", |node| node["problem"].is_null()).await;
    api.heartbeats("n1", 5).await;
    assert_eq!(api.get(&route).await.ok(), before);
    assert_eq!(api.notifications().await, ["Node n1 registered"]);
}

#[tokio::test]
async fn a_node_that_cannot_be_called_keeps_its_bots_and_is_told_to_stop_one_by_heartbeat() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(FAST_TIMERS).await;
    let address = rig.address();
    let user = api.add_user("user", "user").await;
    let calls = rig.proxy(address).await;
    let _agent = rig.agent_at("n1", address, &api.url, &[("advertise_url", &calls.url())]);
    let (stopped, _) = user.run_bot(json!({})).await;
    let (kept, _) = user.run_bot(json!({"name": "kept", "onNodeLoss": "failover"})).await;

    calls.set(ProxyMode::Silent);
    api.until_notified(&["Node n1 takes no work", "Calling"]).await;
    user.until_notified(&["kept", "cannot call its node"]).await;
    user.post(&format!("{stopped}/stop"), json!({})).await.ok();
    user.until_state(&stopped, "stopped").await;
    assert_eq!(rig.running_on("n1").await.len(), 1);

    calls.set(ProxyMode::Open);
    until("it is cleaned up", async || {
        user.get(&stopped).await.ok()["attempts"][0]["container"] == "removed"
    })
    .await;
    assert_eq!(user.log(&stopped).await, "trading\n");
    let kept = user.until_state(&kept, "running").await;
    assert_eq!(items(&kept["attempts"]).len(), 1);
}

/// Two bots crash while a proxy answers each call with 502, and a person on the node then stops one for good.
#[tokio::test]
async fn what_happens_on_a_node_behind_a_failing_proxy_is_reported_and_nothing_stored_is_lost() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(FAST_TIMERS).await;
    let address = rig.address();
    let calls = rig.address();
    let proxy = Proxy::start(calls, address).await;
    let url = format!("http://{calls}");
    let _agent = rig.agent_at("n1", address, &api.url, &[("advertise_url", &url)]);
    let script = "cd; cat note; until [ -e /crash ]; do sleep 0.1; done; echo newest >note; exit 1";
    let mut routes = Vec::new();
    for name in ["restarts", "stopped"] {
        routes.push(
            api.submit("run", script, json!({"name": name, "restart": {"limit": 1, "delay": "1ms"}})).await,
        );
        api.until_state(&routes[routes.len() - 1], "running").await;
    }

    drop(proxy);
    api.heartbeats("n1", 1).await;
    let broken = Fake::start(calls, async |_| StatusCode::BAD_GATEWAY.into_response()).await;
    for name in rig.running_on("n1").await {
        docker(&format!("exec -d {name} touch /crash")).await;
    }
    for name in ["restarts", "stopped"] {
        api.until_notified(&[name, "exited with code 1"]).await;
    }
    rig.on_node("n1", &["stop", "stopped"], &[]).await.unwrap();
    api.until_state(&routes[1], "stopped").await;

    drop(broken);
    api.heartbeats("n1", 1).await;
    let _proxy = Proxy::start(calls, address).await;
    api.until_attempt_runs(&routes[0], 2).await;
    api.until_logged(&routes[0], "newest").await;
}

#[tokio::test]
async fn a_run_that_waits_too_long_for_a_node_is_reported_with_the_reason() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[FAST_TIMERS, &[("health.unhealthy_after", "1s")]].concat()).await;
    api.submit("run", "sleep 999", json!({"name": "bot"})).await;
    api.until_notified(&["bot", "waiting to start", "no nodes yet"]).await;
}
