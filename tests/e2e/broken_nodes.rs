//! Tests that a fault of a node, or of a replica, ends nobody's work.

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use cfleet_tests::{BUSYBOX, Call, Disk, FAST_TIMERS, Process, Rig, items, text, until};
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::sync::watch;

use crate::docker::{agent_behind, refusal};
use crate::{SingleNode, simulated, timeline};

#[tokio::test]
async fn work_that_a_node_cannot_pull_or_connect_goes_to_another_and_the_admins_are_notified() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let _cannot_pull = agent_behind(&rig, &api, "cannot-pull", async |call| match call.uri.path() {
        path if path.ends_with("images/create") => {
            Some(refusal(StatusCode::INTERNAL_SERVER_ERROR, "dial tcp: connect: connection refused"))
        }
        path => path.contains("/images/").then(|| refusal(StatusCode::NOT_FOUND, "No such image")),
    })
    .await;
    let _no_network = rig.agent("no-network", &api, &[("container.network", "cfleet-missing")]).await;
    api.add_cbot().await;
    let run = api.act("run", "normal", json!({"onNodeLoss": "failover"})).await;
    let backtest = json!({"kind": "backtest", "cbot": "demo", "account": 123, "symbol": "EURUSD", "period": "h1",
        "from": "2025-01-01", "to": "2025-01-10", "retries": 0});
    let sweep = json!({"backtest": backtest, "vary": {"Fast": "1..12"}, "unchecked": true});
    let sweep = format!("/api/sweeps/{}", text(&api.post("/api/sweeps", sweep).await.ok()["id"]));
    api.until_notified(&["Node cannot-pull is set aside", "connection refused"]).await;
    api.until_notified(&["Node no-network", "cfleet-missing"]).await;

    let _sound = rig.agent("sound", &api, &[("max_instances", "3")]).await;
    assert_eq!(api.until_trading(&run).await["node"], "sound");
    let members = api.once(&sweep, "ends", |sweep| sweep["state"] == "completed").await["members"].take();
    assert_eq!(members["completed"], 12);
    assert_eq!(members["failed"], 0);
}

#[tokio::test]
async fn work_fails_once_every_node_has_found_the_same_fault_with_it_and_no_node_is_blamed() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let script = async |call: Call| {
        call.uri.path().ends_with("images/create").then(|| refusal(StatusCode::NOT_FOUND, "manifest unknown"))
    };
    let _nodes = [agent_behind(&rig, &api, "n1", script).await, agent_behind(&rig, &api, "n2", script).await];
    let route =
        api.submit("run", "", json!({"image": "localhost/cfleet/misspelt", "onNodeLoss": "failover"})).await;
    let failed = api.until_state(&route, "failed").await;
    assert!(
        text(&failed["failureReason"]).contains("manifest unknown") && items(&failed["attempts"]).len() == 2
    );
    let nodes = api.all("/api/nodes", "").await;
    assert!(nodes.iter().all(|node| node["problem"].is_null()), "{nodes:#?}");
}

#[tokio::test]
async fn a_drain_waits_with_its_reason_until_another_node_has_room_and_the_image() {
    let SingleNode { api, rig, .. } = &SingleNode::start(&[], &[]).await;
    let (route, _) = api.run_bot(json!({"name": "bot"})).await;
    let drain =
        rig.cfleet(&["node", "drain", "n1"], &[("CFLEET_URL", &api.url), ("CFLEET_TOKEN", &api.token)]);
    let mut drain = Process::spawn(drain, &rig.path("drain.log"));
    drain.until_logged("stays until another node can take it").await;

    let (pulled, has_pulled) = watch::channel(false);
    let (_target, front) = agent_behind(rig, api, "n2", move |call| {
        let mut has_pulled = has_pulled.clone();
        async move {
            if call.uri.path().ends_with("images/create") {
                has_pulled.wait_for(|has| *has).await.ok();
                return Some("{}\n".into_response());
            }
            (call.uri.path().contains(BUSYBOX) && !*has_pulled.borrow())
                .then(|| refusal(StatusCode::NOT_FOUND, "No such image"))
        }
    })
    .await;
    until("the pull begins", async || !front.calls("create").is_empty()).await;
    assert_eq!(api.until_waiting(&route, "once n2 has its image").await["state"], "running");
    assert_eq!(rig.running_on("n1").await.len(), 1);

    pulled.send_replace(true);
    assert_eq!(api.until_attempt_runs(&route, 2).await["node"], "n2");
    assert!(drain.exit().await.success());
    api.until_notified(&["bot", "drain n1"]).await;
}

/// A cMind agent never reads a container's standard error, so the log of a chatty one never ends.
#[tokio::test]
async fn collection_gives_up_on_a_log_that_never_ends_and_frees_the_slot() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let _agent = simulated::agent(&rig, &api, "cmind", async |call| {
        let endless = stream::iter([Ok::<_, std::io::Error>("so far\n")]).chain(stream::pending());
        (call.action() == "logs").then(|| Body::from_stream(endless).into_response())
    })
    .await;
    let route = api.submit("run", "true", json!({})).await;
    let ended = api.once(&route, "is cleaned up", |run| run["attempts"][0]["container"] == "removed").await;
    assert!(timeline(&ended).contains("would not give the whole log"), "{ended:#}");
    assert_eq!(api.log(&route).await, "so far\n");
}

#[tokio::test]
async fn a_node_with_a_legacy_agent_is_cleaned_only_while_it_has_no_work() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let script = async |call: Call| (call.action() == "status").then(|| simulated::status(true, true));
    let agent = simulated::agent(&rig, &api, "cmind", script).await;
    let clean = format!("{}/clean", api.node("cmind").await);
    api.post(&clean, json!({})).await.ok();
    api.run_bot(json!({})).await;
    api.post(&clean, json!({})).await.assert_refused(409, "drain it first");
    assert_eq!(agent.calls("clean").len(), 1);
}

#[tokio::test]
async fn a_node_that_has_run_out_of_inodes_cleans_itself_up() {
    let rig = Rig::new().await;
    let _disk = Disk::mount(rig.path("n1")).await;
    let (_replica, api) = rig.replica(FAST_TIMERS).await;
    let _agent = rig.agent("n1", &api, &[("min_free_disk_mib", "1")]).await;
    for folder in ["work", "data"] {
        let litter = format!("cd /mnt/{folder}; seq 3000 | xargs touch 2>/dev/null; echo full");
        let route = api.submit("backtest", &litter, json!({})).await;
        api.until_state(&route, "completed").await;
        api.until_state(&api.submit("backtest", "true", json!({})).await, "completed").await;
    }
}

#[tokio::test]
async fn a_bot_that_crashes_on_a_full_disk_is_reported_and_starts_again_only_with_a_restart_policy() {
    let rig = Rig::new().await;
    let _disk = Disk::mount(rig.path("n1")).await;
    let (_replica, api) = rig.replica(FAST_TIMERS).await;
    let _agent = rig.agent("n1", &api, &[("min_free_disk_mib", "1")]).await;
    let fill_and_crash = "cd /mnt/work; for file in $(seq 3000); do true >$file || exit 1; done";

    let route = api.submit("run", fill_and_crash, json!({"name": "bot", "onNodeLoss": "failover"})).await;
    let failed = api.until_state(&route, "failed").await;
    assert_eq!(items(&failed["attempts"]).len(), 1, "{failed:#}");
    assert!(api.log(&route).await.contains("No space left on device"));
    api.until_notified(&["The run bot failed"]).await;

    let route = api.submit("run", fill_and_crash, json!({"restart": {"limit": 1}})).await;
    let failed = api.until_state(&route, "failed").await;
    let crashes = items(&failed["attempts"]).iter().filter(|attempt| attempt["exitCode"] == 1);
    assert_eq!(crashes.count(), 2, "{failed:#}");
}

/// To Postgres, the client in this test looks like a replica that froze while it was being sent a large result.
#[tokio::test]
async fn a_replica_that_has_frozen_in_a_statement_cannot_keep_the_placement_lock() {
    let SingleNode { api, rig, .. } = &SingleNode::start(&[], &[]).await;
    let calls = rig.proxy(rig.postgres.address).await;
    let url = format!("postgres://postgres@{}/postgres?application_name=cfleetd%20frozen", calls.address);
    let (frozen, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let take_placement_lock = "begin; select pg_advisory_xact_lock(x'63666c6565740002'::bigint)";
    frozen.batch_execute(take_placement_lock).await.unwrap();
    let flood = "select pg_sleep(0.5); select repeat('x', 1000000) from generate_series(1, 1000)";
    tokio::spawn(async move { frozen.batch_execute(flood).await });
    let is_waiting_for = async |event| {
        rig.postgres
            .query(&format!("select count(*) from pg_stat_activity where wait_event = '{event}'"))
            .await
            == "1"
    };
    until("the statement has arrived", async || is_waiting_for("PgSleep").await).await;
    calls.set(cfleet_tests::ProxyMode::Silent);
    until("Postgres cannot send", async || is_waiting_for("ClientWrite").await).await;

    let ended = api.until_state(&api.submit("backtest", "true", json!({})).await, "completed").await;
    assert_eq!(items(&ended["attempts"]).len(), 1);
}
