//! Tests the agent against a Docker engine that misbehaves, by way of a scripted server in front of it.

use std::future::pending;
use std::process::Command;

use axum::Json;
use axum::body::to_bytes;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cfleet_tests::{Api, BUSYBOX, Call, Engine, Fake, Process, Rig, docker, items, shell, text, until};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{SingleNode, container};

pub fn refusal(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"message": message}))).into_response()
}

/// Starts a node whose engine is behind `script`. Whatever that leaves unanswered goes to the real engine.
pub async fn agent_behind<F>(
    rig: &Rig,
    api: &Api,
    name: &str,
    script: impl Fn(Call) -> F + Clone + Send + Sync + 'static,
) -> (Process, Fake)
where
    F: Future<Output = Option<Response>> + Send + 'static,
{
    let front = Fake::start(rig.address(), move |call| {
        let scripted = script(call.clone());
        async move {
            match scripted.await {
                Some(response) => response,
                None => call.forward_to_docker().await,
            }
        }
    })
    .await;
    (rig.agent(name, api, &[("DOCKER_HOST", &front.url.replace("http", "tcp"))]).await, front)
}

async fn behind<F>(script: impl Fn(Call) -> F + Clone + Send + Sync + 'static) -> (SingleNode, Fake)
where
    F: Future<Output = Option<Response>> + Send + 'static,
{
    let rig = Rig::new().await;
    let (replica, api) = rig.replica(&[]).await;
    let (agent, front) = agent_behind(&rig, &api, "n1", script).await;
    (SingleNode { agent, replica, api, rig }, front)
}

async fn failure_of(api: &Api, options: serde_json::Value) -> String {
    text(&api.until_state(&api.submit("backtest", "true", options).await, "failed").await["failureReason"])
        .to_owned()
}

#[tokio::test]
async fn a_restarted_agent_adopts_its_containers_and_leaves_others_alone() {
    let SingleNode { api, rig, agent, .. } = &mut SingleNode::start(&[], &[]).await;
    let (run, bot) = api.run_bot(json!({})).await;
    let backtest =
        api.submit("backtest", "until [ -e /mnt/work/go ]; do sleep 0.1; done; echo done", json!({})).await;
    let busy = api.until_state(&backtest, "running").await;
    let _neighbour = rig.agent("n2", api, &[]).await;
    let started_at = format!("inspect --format '{{{{.State.StartedAt}}}}' {}", container(&bot));
    let before = docker(&started_at).await;

    agent.kill().await;
    docker(&format!("exec -d {0} touch /mnt/work/go; docker wait {0}", container(&busy))).await;
    agent.restart();
    api.until_state(&backtest, "completed").await;
    assert_eq!(api.log(&backtest).await, "done\n");
    assert_eq!(api.log(&run).await, "trading\n");
    assert_eq!(docker(&started_at).await, before);
    assert_eq!(api.get(&run).await.ok(), bot);

    let neighbour = api.get(&api.node("n2").await).await.ok();
    assert!(items(&neighbour["strayContainers"]).is_empty());
    docker(&format!("rm -f {}", container(&bot))).await;
    api.until_state(&run, "failed").await;
}

#[tokio::test]
async fn a_name_conflict_is_adopted_if_it_is_ours_and_fails_after_some_tries_if_not() {
    let (SingleNode { api, .. }, front) = &behind(async |call| {
        if call.action() == "create" && call.repeats == 0 {
            call.forward_to_docker().await;
        }
        (call.action() == "create").then(|| refusal(StatusCode::CONFLICT, "the name is in use"))
    })
    .await;
    api.until_state(&api.submit("backtest", "true", json!({})).await, "completed").await;
    assert!(failure_of(api, json!({})).await.contains("Docker has reserved the name"));
    assert_eq!(front.calls("create").len(), 5);
    assert_eq!(front.calls("start").len(), 1);
}

#[tokio::test]
async fn reads_are_retried_a_failed_start_is_looked_up_and_a_lost_exit_is_found() {
    let (SingleNode { api, .. }, front) = &behind(async |call| match call.action() {
        "wait" => pending().await,
        "start" => {
            call.forward_to_docker().await;
            Some(refusal(StatusCode::INTERNAL_SERVER_ERROR, "the reply was lost"))
        }
        "json" if call.repeats < 2 => Some(refusal(StatusCode::INTERNAL_SERVER_ERROR, "busy")),
        _ => None,
    })
    .await;
    let ended = api.until_state(&api.submit("backtest", "sleep 2", json!({})).await, "completed").await;
    assert_eq!(items(&ended["attempts"]).len(), 1);
    assert_eq!(front.calls("start").len(), 1);
}

#[tokio::test]
async fn a_slow_pull_is_progress_and_an_error_in_its_stream_is_its_failure() {
    let (SingleNode { api, .. }, _front) = &behind(async |call| {
        let progress =
            r#"{"status":"Downloading","id":"a","progressDetail":{"current":5242880,"total":9000000}}"#;
        let failure =
            r#"{"errorDetail":{"message":"a layer was not found"},"error":"a layer was not found"}"#;
        let endless = futures_util::StreamExt::chain(
            futures_util::stream::iter([Ok::<_, std::io::Error>(format!("{progress}\n"))]),
            futures_util::stream::pending(),
        );
        match (call.uri.path().ends_with("images/create"), call.repeats) {
            (false, _) => None,
            (true, 0) => Some(format!("{progress}\n{failure}\n").into_response()),
            (true, _) => Some(axum::body::Body::from_stream(endless).into_response()),
        }
    })
    .await;
    assert!(failure_of(api, json!({"pull": true})).await.contains("a layer was not found"));
    let slow = api.submit("backtest", "true", json!({"pull": true})).await;
    api.until_waiting(&slow, "5 MiB so far").await;
    api.post(&format!("{slow}/stop"), json!({})).await.ok();
    api.until_state(&slow, "stopped").await;
}

#[tokio::test]
async fn an_engine_that_is_too_old_says_so_and_gets_no_work() {
    let old = async |call: Call| {
        (call.action() == "version").then(|| Json(json!({"ApiVersion": "1.24"})).into_response())
    };
    let (SingleNode { api, .. }, front) = &behind(old).await;
    api.once(&api.node("n1").await, "has a problem", |node| !node["problem"].is_null()).await;
    api.until_waiting(&api.submit("backtest", "true", json!({})).await, "install Engine 20.10 or later")
        .await;
    assert!(front.calls("create").is_empty());
}

#[tokio::test]
async fn a_missing_image_is_pulled_with_the_registrys_password() {
    let rig = Rig::new().await;
    let host = rig.address().to_string();
    let folder = rig.path("").display().to_string();
    let configuration = format!(
        "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}blobs}}}}\nhttp: {{addr: '{host}'}}\n\
         auth: {{htpasswd: {{realm: test, path: {folder}users}}}}\n"
    );
    std::fs::write(rig.path("registry.yml"), configuration).unwrap();
    shell(&format!("htpasswd -Bbc {folder}users me secret")).await;
    let mut command = Command::new("docker-registry");
    command.arg("serve").arg(rig.path("registry.yml"));
    let registry = Process::spawn(command, &rig.path("registry.log"));
    registry.until_logged("listening on").await;
    let image = format!("{host}/busybox:1");
    let client = format!("docker --config {folder}client");
    shell(&format!(
        "{client} login -u me -p secret {host}; {client} tag {BUSYBOX} {image}; \
         {client} push {image}; {client} rmi {image}"
    ))
    .await;

    let (_replica, api) = rig.replica(&[]).await;
    let mut agent = rig.agent("n1", &api, &[("allowed_image_prefix", &host)]).await;
    let route = api.submit("backtest", "true", json!({"image": image})).await;
    api.until_waiting(&route, "Cannot pull").await;
    agent.terminate().await;
    agent.command.envs(
        [("HOST", &*host), ("USERNAME", "me"), ("PASSWORD", "secret")]
            .map(|(key, value)| (format!("CFLEET_AGENT_REGISTRY__{key}"), value)),
    );
    agent.restart();
    api.until_state(&route, "completed").await;
    docker(&format!("rmi -f {image}")).await;
}

#[tokio::test]
async fn while_docker_is_down_nothing_is_taken_for_dead() {
    let rig = Rig::new().await;
    let mut engine = Engine::start(&rig.path("docker")).await;
    let (_replica, api) = rig.replica(&[("discovery.heartbeat_interval", "200ms")]).await;
    let mut agent = rig.agent("n1", &api, &[("DOCKER_HOST", &engine.docker_host())]).await;
    let (route, _) = api.run_bot(json!({})).await;
    agent.kill().await;
    engine.stop().await;
    agent.restart();
    api.once(&api.node("n1").await, "has a problem", |node| {
        node["problem"].to_string().contains("Docker is unreachable")
    })
    .await;
    api.heartbeats("n1", 10).await;
    assert_eq!(api.get(&route).await.ok()["state"], "running");
    engine.restart().await;
    engine.admit_agents();
    until("its exit is recorded", async || api.get(&route).await.ok()["exitCode"] == 0).await;
}

#[tokio::test]
async fn a_container_that_is_being_removed_without_having_run_has_not_exited() {
    let [refused, shown] = std::array::from_fn(|_| CancellationToken::new());
    let script = move |call: Call| {
        let (refused, shown) = (refused.clone(), shown.clone());
        async move {
            if call.action() == "start" {
                refused.cancel();
                return Some(refusal(StatusCode::INTERNAL_SERVER_ERROR, "no start today"));
            }
            let is_inspection = call.uri.path().contains("/containers/app-") && call.action() == "json";
            if !is_inspection || !refused.is_cancelled() || shown.is_cancelled() {
                return None;
            }
            shown.cancel();
            // While Docker removes a container, it changes only the status, and the exit code stays 0.
            let body = to_bytes(call.forward_to_docker().await.into_body(), usize::MAX).await.unwrap();
            let mut found: serde_json::Value = serde_json::from_slice(&body).unwrap();
            found["State"]["Status"] = json!("removing");
            Some(Json(found).into_response())
        }
    };
    let (SingleNode { api, .. }, _front) = &behind(script).await;
    let route = api.submit("run", "sleep 600", json!({})).await;
    let run = api.once(&route, "has ended an attempt", |run| run["attempts"][0]["endedAt"].is_string()).await;
    assert!(run["attempts"][0]["reason"].to_string().contains("no start today"), "{run:#}");
}

#[tokio::test]
async fn a_stop_does_not_wait_for_a_slow_reading_of_the_log() {
    let [reading, interrupted, given_up, released] = std::array::from_fn(|_| CancellationToken::new());
    let tokens = [reading.clone(), interrupted.clone(), given_up.clone(), released.clone()];
    let script = move |call: Call| {
        let [reading, interrupted, given_up, released] = tokens.clone();
        async move {
            // This gives the agent cause to inspect the container again, for which it does wait for the reading.
            if call.action() == "wait" && !interrupted.is_cancelled() {
                reading.cancelled().await;
                interrupted.cancel();
                return Some(refusal(StatusCode::INTERNAL_SERVER_ERROR, "interrupted"));
            }
            if call.action() == "logs" && call.uri.to_string().contains("follow=false") {
                let unless_answered = given_up.drop_guard();
                reading.cancel();
                released.cancelled().await;
                unless_answered.disarm();
            }
            None
        }
    };
    let (SingleNode { api, rig, .. }, _front) = &behind(script).await;
    let (bot, _) = api.run_bot(json!({})).await;
    until("the log is being read", async || interrupted.is_cancelled()).await;
    api.post(&format!("{bot}/stop"), json!({})).await.ok();
    until("the bot is dead", async || rig.running_on("n1").await.is_empty()).await;
    assert!(!given_up.is_cancelled(), "the stop has waited until the reading timed out");
    released.cancel();
    api.until_state(&bot, "stopped").await;
    assert!(api.log(&bot).await.contains("trading"));
}
