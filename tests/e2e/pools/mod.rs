//! Pools of nodes, on real replicas, agents and Docker. The cloud is simulated.

mod cloud;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use cfleet_tests::{Api, FAST_TIMERS, Rig, Settings, items, text, until};
use serde_json::{Value, json};

use self::cloud::{Cloud, GROUP, values};
use crate::sweeps::scale::ranking;
use crate::sweeps::{request, start, until_ended};

const POOL: Settings = &[
    ("pool.spot.max_nodes", "3"),
    ("pool.spot.max_node_hours_a_day", "10"),
    ("pool.spot.max_instances", "1"),
    ("pool.spot.allowed_image_prefix", "localhost/cfleet/"),
    ("pool.spot.interval", "300ms"),
    ("pool.spot.idle_time", "2s"),
];

async fn pool(api: &Api) -> Value {
    api.get("/api/pools").await.ok()["items"][0].take()
}

async fn token(api: &Api) -> String {
    text(&api.post("/api/join-tokens", json!({"name": "pool", "pool": "spot"})).await.ok()["token"])
        .to_owned()
}

#[tokio::test]
async fn a_sweep_grows_a_pool_from_nothing_and_back_through_a_spot_notice_and_ranks_as_an_undisturbed_one() {
    let rig = Rig::new().await;
    let cloud = Cloud::start(&rig).await;
    let provider = [
        ("pool.spot.provider", "aws"),
        ("pool.spot.aws.group", GROUP),
        ("pool.spot.aws.region", "us-east-1"),
        ("pool.spot.aws.endpoint", &cloud.url),
        ("pool.spot.aws.access_key_id", &cloud.pools_key[0]),
        ("pool.spot.aws.secret_access_key", &cloud.pools_key[1]),
    ];
    let settings = [FAST_TIMERS, POOL, &provider].concat();
    let (_first, api) = rig.replica(&settings).await;
    let (_second, other) = rig.replica(&settings).await;
    let api = api.in_version_2();
    api.add_cbot().await;
    let (token, main_url) = (token(&api).await, format!("{},{}", api.url, other.url));
    let user_data = [("jwt_secret", &*token), ("main_url", &main_url), ("max_instances", "1")];
    let run = api.submit("run", "sleep 999", json!({})).await;
    let mut sweep = request(json!({"StepMillis": 300}), json!({"Fast": "2..13"}));
    sweep["backtest"]["retries"] = json!(0);

    let mut machines = BTreeMap::new();
    let mut step = async || {
        cloud.run_instances(&rig, &mut machines, &user_data).await;
        assert!(machines.len() <= 3);
        if let [Some(first), _, Some(_)] = [0, 1, 2].map(|place| machines.values().nth(place))
            && api.count_events("node.draining").await == 0
        {
            first.give_spot_notice();
        }
        assert_eq!(pool(&api).await["problem"], Value::Null);
    };
    // The sweep is accepted once its cBot has been inspected, for which the pool starts its first machine.
    let (disturbed, ()) = tokio::join!(
        start(&api, sweep),
        until("a node has joined", async || {
            step().await;
            pool(&api).await["joined"] == 1
        })
    );
    for wanted in ["nodes", "sweep", "nothing"] {
        until(&format!("the pool has come as far as its {wanted}"), async || {
            step().await;
            match wanted {
                "nodes" => pool(&api).await["joined"] == 3,
                "sweep" => api.get(&disturbed).await.ok()["endedAt"].is_string(),
                _ => api.all("/api/nodes", "").await.is_empty(),
            }
        })
        .await;
    }
    assert_eq!(cloud.instances().await, [""; 0]);
    let changes = pool(&api).await["changes"].take();
    let reasons = Vec::from_iter(items(&changes).iter().map(|change| text(&change["reason"]))).join("\n");
    for reason in ["Backtests that wait for a node", "has had a spot notice", "has been idle for 2s"] {
        assert!(reasons.contains(reason), "{changes:#}");
    }
    assert_eq!(changes[0]["size"], 0);
    let browser = cfleet_tests::Browser::start(&rig, &api.url).await;
    crate::console::log_in(&browser, "/nodes").await;
    browser.until_shown("main", "has had a spot notice").await;
    let folder = cfleet_tests::Browser::screenshot_folder();
    browser.screenshot(1280, &folder.join("pool.png")).await;
    assert_eq!(api.get(&run).await.ok()["state"], "queued");
    assert!(matches!(&api.notifications().await[..], [only] if only.contains("is completed")));
    let scheduled =
        cloud.call("autoscaling", &format!("DescribeScheduledActions&AutoScalingGroupName={GROUP}")).await;
    assert_eq!(values(&scheduled, "DesiredCapacity"), ["0"], "{scheduled}");

    api.post(&format!("{run}/stop"), json!({})).await.ok();
    let _agent = rig.agent("own", &api, &[]).await;
    let undisturbed = start(&api, request(json!({}), json!({"Fast": "2..13"}))).await;
    assert_eq!(until_ended(&api, &undisturbed).await["members"]["completed"], 12);
    assert_eq!(ranking(&api, &disturbed).await, ranking(&api, &undisturbed).await);
}

#[tokio::test]
async fn a_machine_that_never_joins_is_terminated_and_a_provider_that_fails_is_reported() {
    let rig = Rig::new().await;
    let folder = rig.path("").display().to_string();
    let script = format!(
        r#"#!/bin/sh -e
        cd {folder}; mkdir -p machines; echo "$@" $CFLEETD_SECRET_KEY >>calls
        [ ! -e broken ] || {{ echo "Out of credit" >&2; exit 3; }}
        case $1 in
            list) ls machines ;;
            grow-to) while [ "$(ls machines | wc -l)" -lt "$2" ]; do mktemp machines/mXXXXXX; done ;;
            terminate) rm "machines/$2" ;;
        esac"#
    );
    std::fs::write(rig.path("provider"), script).unwrap();
    std::fs::set_permissions(rig.path("provider"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let program = rig.path("provider").display().to_string();
    let provider =
        [("pool.spot.provider", "command"), ("pool.spot.command", &program), ("pool.spot.boot_time", "2s")];
    let settings = [POOL, &provider].concat();
    let (_first, api) = rig.replica(&settings).await;
    let _second = rig.replica(&settings).await;
    api.post("/api/cluster/hold", json!({})).await.ok();
    for _ in 0..5 {
        api.submit("backtest", "true", json!({})).await;
    }
    api.post("/api/cluster/resume", json!({})).await.ok();

    api.until_notified(&["Pool spot", "has not joined within 2s", "tried again in 4s"]).await;
    let calls = std::fs::read_to_string(rig.path("calls")).unwrap();
    let growth = Vec::from_iter(calls.lines().filter(|call| call.starts_with("grow-to")));
    assert_eq!(growth[..2], ["grow-to 3", "grow-to 1"], "{calls}");
    assert!(calls.contains("empty-after 1800\ngrow-to 3"), "{calls}");

    std::fs::write(rig.path("broken"), "").unwrap();
    api.until_notified(&["Pool spot", "Its provider fails", "Out of credit"]).await;
    assert!(api.get("/").await.text.contains("Out of credit"));
    api.until_waiting(&api.submit("backtest", "true", json!({})).await, "The pool spot cannot grow").await;
    let found = rig.on_replica(&["doctor"], rig.address(), &settings).await.unwrap_err();
    assert!(found.contains("Out of credit"), "{found}");

    let state = json!({"machines": {"m1": {"listed_at": "2025-01-01T00:00:00Z", "busy_at": "2025-01-01T00:00:00Z",
                                           "has_joined": true, "terminated_at": null}}});
    rig.postgres
        .query(&format!("insert into pools (name, state, due_at) values ('old', '{state}', '2025-01-01')"))
        .await;
    let _pruning_at_its_start = rig.replica(&[]).await;
    api.until_notified(&["Pool old", "end its machines yourself: m1"]).await;
}

#[tokio::test]
async fn the_metric_follows_the_queue_and_an_evicted_backtest_needs_no_retry() {
    let rig = Rig::new().await;
    let hours = [("pool.spot.provider", "metric")];
    let (_replica, api) = rig.replica(&[FAST_TIMERS, POOL, &hours].concat()).await;
    let wants = async |count: u32| {
        let line = format!("cfleet_node_pool_wanted_nodes{{pool=\"spot\"}} {count}\n");
        until(&line, async || api.get("/metrics").await.text.contains(&line)).await;
    };
    let wait = "trap 'exit 0' TERM; until [ -e /mnt/work/go ]; do sleep 0.1; done";
    let backtests =
        [api.submit("backtest", wait, json!({})).await, api.submit("backtest", wait, json!({})).await];
    wants(2).await;
    let mut agent =
        rig.agent("pod", &api, &[("jwt_secret", &token(&api).await), ("max_instances", "2")]).await;
    wants(1).await;

    api.until_state(&backtests[0], "running").await;
    rig.postgres.query("update nodes set intake = 'draining', is_evicting = true").await;
    api.once(&backtests[0], "is queued again", |one| one["state"] == "queued").await;
    for backtest in &backtests {
        api.post(&format!("{backtest}/stop"), json!({})).await.ok();
    }
    wants(0).await;
    agent.kill().await;
    until("the node is deleted", async || api.all("/api/nodes", "").await.is_empty()).await;
    assert_eq!(api.notifications().await, [""; 0]);
}

#[tokio::test]
async fn a_spot_notice_warns_the_user_of_a_run_that_has_nowhere_to_go() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(FAST_TIMERS).await;
    let address = rig.address();
    let _agent = rig.agent("n1", &api, &[("spot.metadata_url", &format!("http://{address}"))]).await;
    api.run_bot(json!({})).await;
    let notice =
        axum::Router::new().fallback(async || r#"{"action": "terminate", "time": "2027-01-01T00:00:00Z"}"#);
    let listener = tokio::net::TcpListener::bind(address).await.unwrap();
    tokio::spawn(axum::serve(listener, notice).into_future());
    api.until_notified(&["Its node n1 is about to go", "spot notice"]).await;
}
