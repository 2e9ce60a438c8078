//! Tests the coordinator's three HTTP clients against simulated legacy agents.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use cfleet_tests::{JOIN_TOKEN, Rig, items, text, until};
use jsonwebtoken::{DecodingKey, Validation};
use serde_json::{Value, json};

use crate::simulated;

#[tokio::test]
async fn a_legacy_agent_gets_the_documented_requests() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let agent = simulated::agent(&rig, &api, "old", async |_| None).await;
    let route = api.submit("backtest", "true", json!({"files": {"a.txt": "aGk="}})).await;
    api.until_state(&route, "completed").await;
    assert_eq!(api.log(&route).await, "simulated output\n");
    until("the container is removed", async || agent.calls("stop").len() == 1).await;

    let [start] = &agent.calls("containers")[..] else { panic!("one start is expected") };
    let body = start.json();
    assert_eq!(body["kind"], json!("Backtest"));
    assert_eq!(body["files"], json!({"a.txt": "aGk="}));
    assert_eq!(body.get("cfleet"), None);
    assert_eq!(start.headers["x-node-protocol-version"], "1");
    let token = start.headers["authorization"].to_str().unwrap().strip_prefix("Bearer ").unwrap();
    let mut rules = Validation::default();
    rules.set_audience(&["app-node"]);
    let key = DecodingKey::from_secret(JOIN_TOKEN.as_bytes()).unwrap();
    assert_eq!(jsonwebtoken::decode::<Value>(token, &key, &rules).unwrap().claims["iss"], "app-main");

    let needs_env = api.submit("backtest", "true", json!({"env": {"A": "b"}})).await;
    api.until_waiting(&needs_env, "capability `env`").await;
    let needs_fence = api.submit("run", "true", json!({"onNodeLoss": "failover"})).await;
    api.until_waiting(&needs_fence, "No node can fence").await;
}

#[tokio::test]
async fn a_read_is_tried_four_times_and_a_write_once() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let agent = simulated::agent(&rig, &api, "old", async |call| match call.action() {
        "stats" if call.repeats == 6 => Some(r#"{"cpuPercent": 5}"#.into_response()),
        _ => Some(StatusCode::SERVICE_UNAVAILABLE.into_response()),
    })
    .await;
    let node = api.node("old").await;
    api.get(&format!("{node}/stats")).await.assert_refused(502, "503");
    assert_eq!(agent.calls("stats").len(), 4);
    assert_eq!(api.get(&format!("{node}/stats")).await.ok()["cpuPercent"], 5.0);
    api.post(&format!("{node}/clean"), json!({})).await.assert_refused(502, "503");
    assert_eq!(agent.calls("clean").len(), 1);
}

#[tokio::test]
async fn a_start_without_an_answer_is_looked_up_and_neither_repeated_nor_moved() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let pulling = simulated::agent(&rig, &api, "pulling", async |call| match call.action() {
        "containers" => Some(StatusCode::GATEWAY_TIMEOUT.into_response()),
        "status" => Some(simulated::status(call.repeats > 3, true)),
        _ => None,
    })
    .await;
    let route = api.submit("run", "true", json!({})).await;
    api.until_waiting(&route, "may be pulling").await;
    let idle = simulated::agent(&rig, &api, "idle", async |_| None).await;
    let run = api.until_state(&route, "running").await;
    assert_eq!(pulling.calls("containers").len(), 1);
    assert_eq!(idle.calls("containers").len(), 0);
    assert_eq!(items(&run["attempts"]).len(), 1);
    let name =
        format!("app-run-{}", text(&pulling.calls("containers")[0].json()["instanceId"]).replace('-', ""));
    assert_eq!(pulling.calls("status")[0].uri.path(), format!("/api/containers/{name}/status"));

    api.post(&format!("{route}/stop"), json!({})).await.ok();
    api.until_state(&route, "stopped").await;
    assert_eq!(api.log(&route).await, "simulated output\n");
}

/// A write has the longest timeout, of 30 seconds. Once one has timed out, every other timeout has passed too.
#[tokio::test]
async fn a_hung_node_delays_no_other_and_a_stream_outlasts_every_timeout() {
    let crate::SingleNode { api, rig, .. } = &crate::SingleNode::start(&[], &[]).await;
    let script = "echo first; until [ -e /mnt/work/go ]; do sleep 0.1; done; echo last";
    let quiet = api.submit("run", script, json!({})).await;
    let running = api.until_state(&quiet, "running").await;
    let mut stream =
        api.request(reqwest::Method::GET, &format!("{quiet}/logs?follow=true")).send().await.unwrap();
    assert_eq!(stream.chunk().await.unwrap().unwrap(), "first\n");

    let is_looked_up = Arc::new(AtomicBool::new(false));
    let flag = is_looked_up.clone();
    let hung = simulated::agent(rig, api, "hung", move |call| {
        flag.fetch_or(call.action() == "status", Ordering::Relaxed);
        pending()
    })
    .await;
    api.submit("backtest", "true", json!({})).await;
    until("the start is sent", async || hung.calls("containers").len() == 1).await;
    api.post(&format!("{}/cordon", api.node("hung").await), json!({})).await.ok();
    api.until_state(&api.submit("backtest", "true", json!({})).await, "completed").await;
    assert!(!is_looked_up.load(Ordering::Relaxed), "the other backtest ends while the start still hangs");

    until("the write times out", async || is_looked_up.load(Ordering::Relaxed)).await;
    cfleet_tests::docker(&format!("exec {} touch /mnt/work/go", crate::container(&running))).await;
    assert_eq!(stream.text().await.unwrap(), "last\n");
    assert_eq!(hung.calls("containers").len(), 1);
}

#[tokio::test]
async fn a_stop_whose_reply_is_lost_still_ends_as_stopped() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let is_removed = Arc::new(AtomicBool::new(false));
    let _agent = simulated::agent(&rig, &api, "old", move |call| {
        let exists = !is_removed.fetch_or(call.action() == "stop", Ordering::Relaxed);
        std::future::ready(match call.action() {
            "status" => Some(simulated::status(exists, exists)),
            "stop" if exists => Some(StatusCode::GATEWAY_TIMEOUT.into_response()),
            _ => None,
        })
    })
    .await;
    let (route, _) = api.run_bot(json!({})).await;
    api.post(&format!("{route}/stop"), json!({})).await.ok();
    api.until_state(&route, "stopped").await;
}
