//! How quickly lists and pages come with a million ended instances and a year of deals.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::json;

use super::fleet::{Connect, Fleet, FleetSpec};
use super::outputs::Outputs;
use super::reader::{read_during, time_read};
use super::samples::{Samples, heading};
use super::{keeping_connections, rig, start_sweep, submit, until_at_last, until_running};
use crate::copy::{Broker, beta_rules};
use crate::{Api, text};

const NODES: usize = 500;
const STARTS: usize = 40_000;
/// Half of the ended instances are the members of these sweeps.
const SWEEPS: usize = 50;
const WATCHED_ACCOUNTS: i64 = 10;
const READS_AT_REST: usize = 100;

/// The lists of the API and the pages of the console. A word in braces stands for an id.
const ROUTES: &[&str] = &[
    "/api/status",
    "/api/instances",
    "/api/instances?kind=run",
    "/api/instances?state=failed",
    "/api/instances?state=stopping",
    "/api/instances?current=true&kind=run",
    "/api/instances?archived=true",
    "/api/instances?group=none",
    "/api/instances?account=1001",
    "/api/instances?name=bot-7*",
    "/api/instances?node={node}",
    "/api/instances?search=bot-7&exact=true",
    "/api/instances?search=eurusd",
    "/api/instances?search=nothing",
    "/api/events",
    "/api/events?kind=node.offline",
    "/api/events?profileId={profile}",
    "/api/sweeps",
    "/api/sweeps/{sweep}/ranking",
    "/api/sweeps/{sweep}/members",
    "/api/nodes",
    "/api/audit",
    "/api/notifications",
    "/api/rollouts",
    "/api/accounts",
    "/api/cbots",
    "/api/copy/profiles",
    "/api/trading-accounts?stored=true",
    "/api/trading-accounts/1001/trades",
    "/api/trading-accounts/1001/equity?last=365d",
    "/",
    "/instances",
    "/instances/{backtest}",
    "/instances/{run}",
    "/sweeps",
    "/sweeps/{sweep}",
    "/cbots",
    "/accounts",
    "/trading-accounts/1001",
    "/copy",
    "/copy/{profile}",
    "/nodes",
    "/nodes/{node_id}",
    "/rollouts",
    "/notifications",
    "/users",
    "/audit",
    "/settings",
];

/// These are no lists. They add up a whole history, and so take longer as that grows.
const SUMS: [&str; 3] = ["/api/pnl?since=30d", "/api/pnl?since=365d", "/api/storage"];

/// Prints the latency of each list and page, at rest and while a long queue is being started.
pub async fn history() {
    let rig = rig().await;
    let broker = Broker::start(&rig, &format!("--accounts {WATCHED_ACCOUNTS}")).await;
    let (mut replica, api) = broker.replica(&rig, "r0", &[("log_level", "warn")]).await;
    let api = &keeping_connections(api);
    let spec = FleetSpec {
        nodes: NODES,
        slots: (STARTS / NODES + 1) as i32,
        connect: Connect::Inbound,
        lifetime: Some(Duration::from_millis(100)),
        outputs: Outputs::new(8, 100),
    };
    let (fleet, _agents) = Fleet::start(&rig, api, spec).await;
    let ids = add_work(api, &broker).await;

    replica.terminate().await;
    rig.postgres.set("max_wal_size", "8GB").await;
    for statement in [include_str!("history.sql"), "vacuum analyze", "checkpoint"] {
        rig.postgres.query(statement).await;
    }
    replica.restart();
    Api::log_in(&api.url).await;
    api.post("/api/cluster/resume", json!({})).await.ok();
    let is_settled = "select not exists (select from sweeps where ended_at is null)
                         and not exists (select from nodes where last_seen_at < now() - interval '35 seconds')";
    until_at_last("the sweeps have ended", async || rig.postgres.query(is_settled).await == "t").await;
    // Only instances that were really submitted have parameters to show, so the first page consists of those.
    for _ in 0..50 {
        api.until_state(&api.act("backtest", "normal", json!({})).await, "completed").await;
    }

    let fill = |route: &&str| {
        ids.iter().fold((*route).to_owned(), |route, (name, id)| route.replace(&format!("{{{name}}}"), id))
    };
    let routes = Vec::from_iter(ROUTES.iter().map(fill));
    let mut at_rest = Vec::from_iter(routes.iter().map(|_| Samples::default()));
    for _ in 0..READS_AT_REST {
        for (samples, route) in at_rest.iter_mut().zip(&routes) {
            samples.0.push(time_read(api, route).await);
        }
    }
    let mut sums = Vec::new();
    for route in SUMS {
        sums.push(Samples(stream::iter(0..5).then(|_| time_read(api, route)).collect().await));
    }
    api.post("/api/cluster/hold", json!({})).await.ok();
    fleet.keep_backtests_running();
    submit(api, STARTS).await;
    api.post("/api/cluster/resume", json!({})).await.ok();
    let in_burst = read_during(api, &routes, Duration::from_millis(5), until_running(api, STARTS)).await;

    heading(&["List or page", "At rest: p50, p99", "In a burst of starts: p50, slowest"]);
    let both = |samples: &Samples| format!("{:.0}, {:.0} ms", samples.percentile(50), samples.percentile(99));
    for ((route, at_rest), in_burst) in ROUTES.iter().zip(&at_rest).zip(&in_burst) {
        println!("| `{route}` | {} | {} |", both(at_rest), both(in_burst));
    }
    let pooled = |all: Vec<Samples>| Samples(all.into_iter().flat_map(|samples| samples.0).collect());
    println!("| All together: p50, p99 | {} | {} |", both(&pooled(at_rest)), both(&pooled(in_burst)));
    for (route, samples) in SUMS.iter().zip(&sums) {
        println!("| `{route}` | {} | |", both(samples));
    }
}

/// Adds the work that `history.sql` goes on from, and holds the cluster. Returns the ids that [`ROUTES`] needs.
async fn add_work(api: &Api, broker: &Broker) -> [(&'static str, String); 6] {
    api.add_cbot().await;
    for ctid in ["alpha", "beta"] {
        broker.link(api, ctid).await;
    }
    let profile = api.profile(1001, &[(2001, beta_rules())]).await;
    api.command_profile(&profile, "start").await;
    let backtest = api.act("backtest", "normal", json!({})).await;
    api.until_state(&backtest, "completed").await;
    let mut run = String::new();
    for account in (1001..=1000 + WATCHED_ACCOUNTS).rev() {
        api.put(&format!("/api/trading-accounts/{account}/watch"), json!({"guards": {"dailyLoss": "5%"}}))
            .await
            .ok();
        api.post("/api/accounts", json!({"number": account, "ctid": "stand-in"})).await.ok();
        run = api.act("run", "normal", json!({"name": format!("live-{account}"), "account": account})).await;
        api.until_state(&run, "running").await;
    }
    api.post("/api/cluster/hold", json!({})).await.ok();
    let mut sweep = String::new();
    for _ in 0..SWEEPS {
        sweep = start_sweep(api, json!({"Fast": "1..100", "Slow": "1..100"})).await;
    }
    let node = &api.all("/api/nodes", "").await[0];
    let id_in = |route: &str| route.rsplit('/').next().unwrap().to_owned();
    [
        ("profile", id_in(&profile)),
        ("backtest", id_in(&backtest)),
        ("run", id_in(&run)),
        ("sweep", id_in(&sweep)),
        ("node", text(&node["name"]).to_owned()),
        ("node_id", text(&node["id"]).to_owned()),
    ]
}
