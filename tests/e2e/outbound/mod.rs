//! Agents that dial out, on real nginx and NAT rules. Only the cTrader CLI is simulated.

mod network;

use cfleet_tests::{Api, FAST_TIMERS, Process, ProxyMode, Rig, Settings, items, text, until};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use self::network::{Nat, connect_proxy, nginx};
use crate::{SingleNode, sweeps};

/// Nothing listens at an outbound agent's `advertise_url`, so these tests would fail if it were used.
const OUTBOUND: Settings = &[("connect", "outbound"), ("advertise_url", "http://127.0.0.1:1")];
const TIMERS: Settings = &[
    ("discovery.heartbeat_interval", "1s"),
    ("discovery.heartbeat_ttl", "15s"),
    ("discovery.instance_reclaim_grace", "15s"),
];

async fn until_callable(api: &Api, node: &str) {
    let stats = format!("{}/stats", api.node(node).await);
    until("the node answers", async || api.get(&stats).await.status == 200).await;
}

#[tokio::test]
async fn a_node_behind_nat_and_nginx_sweeps_and_trades_while_a_replica_dies_and_its_address_changes() {
    let rig = Rig::new().await;
    let nat = Nat::create().await;
    let (mut first, first_api) = rig.replica(TIMERS).await;
    let (_second, api) = rig.replica(TIMERS).await;
    let (_nginx, front) = nginx(&rig, (nat.outside, 20_443).into(), [&first_api, &api]).await;
    let ca_file = rig.path("ca.pem").display().to_string();
    let settings = [OUTBOUND, &[("tls.ca_file", &ca_file), ("max_instances", "3")]].concat();
    let command = rig.agent_command("n1", rig.address(), &front.url, &settings);
    let _agent = Process::spawn(nat.inside(&command), &rig.path("n1.log"));
    for replica in [&first_api, &api] {
        until_callable(replica, "n1").await;
    }
    api.add_cbot().await;
    front.post("/api/cbots", json!({"name": "large", "content": "AAAA".repeat(1 << 20)})).await.ok();
    let (bot, _) = front.run_bot(json!({"onNodeLoss": "failover"})).await;
    let mut log = front.request(Method::GET, &format!("{bot}/logs?follow=true")).send().await.unwrap();
    assert_eq!(log.chunk().await.unwrap().unwrap(), "trading\n");

    let request = sweeps::request(json!({}), json!({"Fast": "5..16"}));
    let undisturbed = sweeps::start(&api, request.clone()).await;
    sweeps::until_ended(&api, &undisturbed).await;
    let disturbed = sweeps::start(&api, request).await;
    api.once(&disturbed, "is under way", |sweep| sweep["members"]["completed"].as_u64() > Some(0)).await;
    first.kill().await;
    nat.change_address().await;
    assert_eq!(sweeps::until_ended(&api, &disturbed).await["members"]["completed"], 12);
    let summaries = async |sweep: &str| {
        let ranking = api.all(&format!("{sweep}/ranking"), "").await;
        assert!(ranking.len() == 12 && ranking[0]["summary"].is_object(), "{ranking:?}");
        Vec::from_iter(ranking.iter().map(|member| member["summary"].clone()))
    };
    assert_eq!(summaries(&disturbed).await, summaries(&undisturbed).await);

    first.restart();
    for replica in [&Api::log_in(&first_api.url).await, &api] {
        until_callable(replica, "n1").await;
    }
    let bot = api.get(&bot).await.ok();
    assert_eq!((text(&bot["state"]), items(&bot["attempts"]).len()), ("running", 1));
}

#[tokio::test]
async fn a_stalled_log_reader_delays_no_start_and_a_new_secret_or_process_gets_new_tunnels() {
    let SingleNode { api, agent, .. } = &mut SingleNode::start(&[], OUTBOUND).await;
    let chatty =
        api.submit("run", "while :; do yes $(seq -s x 200) | head -1000; sleep 0.05; done", json!({})).await;
    api.until_state(&chatty, "running").await;
    let _stalled = api.request(Method::GET, &format!("{chatty}/logs?follow=true")).send().await.unwrap();
    let script = "head -c 3000000 /dev/zero | tr '\\0' x > /mnt/work/report.html";
    for _ in 0..3 {
        let backtest = api.submit("backtest", script, json!({})).await;
        api.until_state(&backtest, "completed").await;
        assert_eq!(api.get(&format!("{backtest}/report.html")).await.text.len(), 3_000_000);
    }
    api.post(&format!("{chatty}/stop"), json!({})).await.ok();
    api.until_state(&chatty, "stopped").await;

    agent.kill().await;
    api.post(&format!("{}/rotate-secret", api.node("n1").await), json!({})).await.ok();
    agent.restart();
    api.once(&api.node("n1").await, "has a new secret", |node| node["isRotatingSecret"] == false).await;
    until_callable(api, "n1").await;
}

#[tokio::test]
async fn a_start_that_a_broken_tunnel_has_swallowed_runs_once() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(TIMERS).await;
    let proxy = rig.proxy(api.url.trim_start_matches("http://").parse().unwrap()).await;
    let _agent = rig.agent_at("n1", rig.address(), &proxy.url(), OUTBOUND);
    until_callable(&api, "n1").await;
    proxy.set(ProxyMode::Silent);
    let bot = api.submit("run", "sleep 600", json!({})).await;
    api.until_state(&bot, "starting").await;
    let connections = proxy.connections();
    proxy.set(ProxyMode::Refused);
    until("the agent dials again", async || proxy.connections() > connections).await;
    proxy.set(ProxyMode::Open);
    api.until_state(&bot, "running").await;
    assert_eq!(rig.running_on("n1").await.len(), 1);
}

#[tokio::test]
async fn a_tunnel_goes_through_an_http_proxy_and_only_the_registered_process_opens_one() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let front_address = rig.address();
    let (_nginx, _) = nginx(&rig, front_address, [&api, &api]).await;
    // The URL's own port is closed, so nothing but the proxy leads to nginx.
    let proxy_address = rig.address();
    let _proxy = connect_proxy(proxy_address, front_address).await;
    let (proxy_url, ca_file) = (format!("http://{proxy_address}"), rig.path("ca.pem").display().to_string());
    let settings = [OUTBOUND, &[("proxy_url", &proxy_url), ("tls.ca_file", &ca_file)]].concat();
    let _agent = rig.agent_at("n1", rig.address(), &format!("https://{}", rig.address()), &settings);
    api.until_state(&api.submit("backtest", "true", json!({})).await, "completed").await;

    let stored: Value =
        serde_json::from_slice(&std::fs::read(rig.path("n1/credentials.json")).unwrap()).unwrap();
    for (bearer, status) in [
        ("wrong", StatusCode::UNAUTHORIZED),
        (cfleet_tests::JOIN_TOKEN, StatusCode::FORBIDDEN),
        (text(&stored["enrolled"]), StatusCode::FORBIDDEN),
    ] {
        let route = format!("/api/nodes/tunnel?session={}&held=", uuid::Uuid::new_v4());
        let request = cfleet_runtime::tunnel::ask(Api::new(&api.url, bearer).request(Method::GET, &route));
        assert_eq!(request.send().await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn join_with_outbound_writes_no_address() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let file = rig.path("agent.toml");
    std::fs::write(&file, format!("listen = '{}'\ndata_root = {:?}\n", rig.address(), rig.path("n1")))
        .unwrap();
    let agent = rig.programs.join("cfleet-agent");
    let join = format!("{} --config {} join {} --no-start", agent.display(), file.display(), api.url);
    for flags in ["--outbound", ""] {
        cfleet_tests::shell(&format!("echo {} | {join} {flags}", cfleet_tests::JOIN_TOKEN)).await;
        let written = std::fs::read_to_string(&file).unwrap();
        assert!(
            written.contains("connect = \"outbound\"") && !written.contains("advertise_url"),
            "{written}"
        );
    }
}

#[tokio::test]
async fn an_inbound_node_without_a_set_address_follows_its_machines() {
    let rig = Rig::new().await;
    let nat = Nat::create().await;
    let address = (nat.outside, 7400).into();
    let _replica = rig.cfleetd(&["serve"], address, FAST_TIMERS);
    let api = Api::log_in(&format!("http://{address}")).await;
    let settings = [("advertise_url", ""), ("tls.self_signed", "true")];
    let command = rig.agent_command("n1", ([0, 0, 0, 0], 7401).into(), &api.url, &settings);
    let _agent = Process::spawn(nat.on_router(&command), &rig.path("n1.log"));
    let (bot, _) = api.run_bot(json!({"onNodeLoss": "failover"})).await;

    nat.change_address().await;
    api.once(&api.node("n1").await, "has its new address", |node| {
        text(&node["baseUrl"]).ends_with(".3:7401")
    })
    .await;
    api.until_state(&api.submit("backtest", "true", json!({})).await, "completed").await;
    assert_eq!(api.get(&bot).await.ok()["attempts"][0]["state"], "running");
}

#[tokio::test]
async fn behind_nginx_a_large_cbot_is_stored_and_a_trusted_range_shows_the_callers_address() {
    let rig = Rig::new().await;
    let (_replica, direct) = rig.replica(&[("trusted_proxies", "127.0.0.0/8")]).await;
    let (_nginx, api) = nginx(&rig, rig.address(), [&direct, &direct]).await;
    api.post("/api/cbots", json!({"name": "large", "content": "QUJD".repeat(1_000_000)})).await.ok();
    let forwarded = direct.request(Method::POST, "/api/cluster/hold").header("x-forwarded-for", "192.0.2.7");
    assert!(forwarded.send().await.unwrap().status().is_success());
    assert!(api.get("/api/audit?limit=1").await.text.contains("192.0.2.7"));
}
