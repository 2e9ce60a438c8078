//! One replica with thousands of simulated agents and a long queue, and with a tenth of both.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use super::fleet::Fleet;
use super::usage::Usage;
use super::{Samples, heading, keeping_connections};
use crate::{Api, Rig, until};

const SLOTS: usize = 20;
const LONGEST_PLACING: Duration = Duration::from_secs(60);
const READS: [&str; 3] = ["/api/status", "/api/instances?limit=50", "/api/nodes?limit=50"];

pub async fn scale() {
    heading(&[
        "Simulated nodes, queued",
        "Starts a second",
        "Status, instances, nodes at p99",
        "The same while placing",
        "Falsely unreachable",
        "PSS of cfleetd",
    ]);
    for nodes in [500, 5000] {
        measure(nodes).await;
    }
}

async fn measure(nodes: usize) {
    let (rig, queued) = (Rig::new().await, nodes * SLOTS);
    let (replica, api) = rig.replica(&[("log_level", "warn")]).await;
    let api = &keeping_connections(api);
    api.post("/api/cluster/hold", json!({})).await.ok();
    stream::iter(0..queued)
        .for_each_concurrent(16, async |_| drop(api.submit("backtest", "true", json!({})).await))
        .await;
    let (fleet, _agents) = Fleet::start(&rig, api, nodes, SLOTS as i32).await;
    until("all have registered", async || fleet.registered.load(Ordering::Relaxed) == nodes).await;
    let began = Instant::now();
    let at_rest = read_while(api, || began.elapsed() < Duration::from_secs(15)).await;

    api.post("/api/cluster/resume", json!({})).await.ok();
    let (began, started) = (Instant::now(), || fleet.started.load(Ordering::Relaxed));
    let while_placing = read_while(api, || started() < queued && began.elapsed() < LONGEST_PLACING).await;
    let (rate, pss) = (started() as f64 / began.elapsed().as_secs_f64(), Usage::of(&[replica.id()]).pss_mib);
    let offline = api.count_events("node.offline").await;
    assert_eq!(fleet.failed_heartbeats.load(Ordering::Relaxed), 0, "heartbeats have failed");
    println!("| {nodes}, {queued} | {rate:.0} | {at_rest} | {while_placing} | {offline} | {pss:.0} MiB |");
}

async fn read_while(api: &Api, goes_on: impl Fn() -> bool) -> String {
    let mut samples = <[Samples; 3]>::default();
    while goes_on() {
        for (route, samples) in READS.iter().zip(&mut samples) {
            let began = Instant::now();
            api.get(route).await.ok();
            samples.0.push(began.elapsed());
            sleep(Duration::from_millis(30)).await;
        }
    }
    samples.map(|samples| format!("{:.0}", samples.percentile(99))).join(", ") + " ms"
}
