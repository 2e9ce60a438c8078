//! Tests sweeps, on the stand-in for the cTrader CLI.

mod control;
mod guided;
mod research;
mod results;
pub mod scale;

use cfleet_tests::{Api, Engine, FAST_TIMERS, Process, Rig, items, text};
use futures_util::future::join_all;
use serde_json::{Value, json};

const SWEEP: &str = "sweep stand-in/demo.algo stand-in/demo.cbotset --account 123 --from 2025-01-01";

/// Two replicas and three agents with two slots each, on a Docker engine of their own, with the cBot stored.
struct ThreeNodes {
    agents: Vec<Process>,
    /// The replica that the test is to kill, and a client of it.
    doomed: Process,
    first: Api,
    /// The other replica, and a client of it.
    _survivor: Process,
    api: Api,
    _engine: Engine,
    rig: Rig,
}

impl ThreeNodes {
    async fn start() -> Self {
        let rig = Rig::new().await;
        let engine = Engine::start(&rig.path("docker")).await;
        engine.load_stand_in().await;
        let (doomed, first) = rig.replica(FAST_TIMERS).await;
        let (_survivor, api) = rig.replica(FAST_TIMERS).await;
        let settings = [
            ("max_instances", "2"),
            ("DOCKER_HOST", &*engine.docker_host()),
            Engine::NETWORK,
            ("main_url", &*format!("{},{}", first.url, api.url)),
        ];
        let agents =
            join_all(["n0", "n1", "n2"].map(async |name| rig.agent(name, &api, &settings).await)).await;
        api.add_cbot().await;
        Self { agents, doomed, first, _survivor, api, _engine: engine, rig }
    }
}

/// Returns the request for a sweep of the cBot and the account that [`Api::add_cbot`] stores.
pub fn request(parameters: Value, vary: Value) -> Value {
    let backtest = json!({"kind": "backtest", "cbot": "demo", "account": 123, "symbol": "EURUSD", "period": "h4",
        "from": "2025-01-01", "to": "2025-01-31", "parameters": parameters});
    json!({"backtest": backtest, "vary": vary})
}

/// Starts a sweep, and returns its route.
pub async fn start(api: &Api, request: Value) -> String {
    format!("/api/sweeps/{}", text(&api.post("/api/sweeps", request).await.ok()["id"]))
}

/// Waits until the sweep has ended. The timeout begins anew whenever the counts of its members change.
pub async fn until_ended(api: &Api, route: &str) -> Value {
    let mut sweep = api.get(route).await.ok();
    while sweep["endedAt"].is_null() {
        sweep = api
            .once(route, "moves on", |now| now["members"] != sweep["members"] || !now["endedAt"].is_null())
            .await;
    }
    sweep
}

fn column(page: &Value, pointer: &str) -> Vec<Value> {
    items(page).iter().map(|member| member.pointer(pointer).unwrap().clone()).collect()
}
