//! One replica with thousands of simulated agents and a long queue, and with a tenth of both.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::runtime::Builder;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::fleet::{Fleet, FleetSpec};
use super::usage::Usage;
use super::{Samples, count, heading, keeping_connections, rig, submit};
use crate::Api;

const SLOTS: usize = 20;
const TIME_AT_REST: Duration = Duration::from_secs(20);
const READS: [&str; 3] = ["/api/status", "/api/instances?limit=50", "/api/nodes?limit=50"];

/// Prints how fast one replica starts a long queue on 500 and on 5,000 nodes, and how quickly it answers meanwhile.
pub async fn scale() {
    heading(&[
        "Simulated nodes, queued",
        "Starts a second",
        "CPU for each: cfleetd, Postgres",
        "Status, instances, nodes at p99: all queued",
        "While starting",
        "All running",
        "Falsely unreachable",
        "Peak memory of cfleetd",
    ]);
    for nodes in [500, 5000] {
        measure(nodes).await;
    }
}

async fn measure(nodes: usize) {
    let rig = rig().await;
    let queued = nodes * SLOTS;
    let (replica, api) = rig.replica(&[("log_level", "warn")]).await;
    let api = &keeping_connections(api);
    api.post("/api/cluster/hold", json!({})).await.ok();
    submit(api, queued).await;
    let spec = FleetSpec { nodes, slots: SLOTS as i32, lifetime: None, log_kib: 0, report_kib: 0 };
    let (fleet, _agents) = Fleet::start(&rig, api, spec).await;
    let all_queued = read_during(api, sleep(TIME_AT_REST)).await;

    let cpu = || [replica.id(), rig.postgres.id()].map(|root| Usage::of(&[root]).cpu_seconds);
    let before = cpu();
    let began = Instant::now();
    api.post("/api/cluster/resume", json!({})).await.ok();
    let all_run = async {
        while count(api, &["running"]).await < queued {
            sleep(Duration::from_millis(200)).await;
        }
    };
    let while_starting = read_during(api, all_run).await;
    let rate = queued as f64 / began.elapsed().as_secs_f64();
    let after = cpu();
    let [own, postgres] = [0, 1].map(|index| (after[index] - before[index]) * 1000.0 / queued as f64);

    let all_running = read_during(api, sleep(TIME_AT_REST)).await;
    let offline = api.count_events("node.offline").await;
    let peak = Usage::of(&[replica.id()]).peak_mib;
    fleet.assert_no_heartbeat_failed();
    println!(
        "| {nodes}, {queued} | {rate:.0} | {own:.2}, {postgres:.2} ms | {all_queued} | {while_starting} \
         | {all_running} | {offline} | {peak:.0} MiB |"
    );
}

/// Times each of [`READS`] until `period` ends, and returns their 99th percentiles. The reader has a thread of its own,
/// so that it does not queue behind the simulated agents' tasks.
async fn read_during(api: &Api, period: impl Future<Output = ()>) -> String {
    let api = keeping_connections(api.clone());
    // The reader goes on until the sender is dropped.
    let (keep_reading, watcher) = watch::channel(());
    let reading = async move {
        let mut samples = <[Samples; READS.len()]>::default();
        for index in (0..READS.len()).cycle().take_while(|_| watcher.has_changed().is_ok()) {
            let began = Instant::now();
            api.get(READS[index]).await.ok();
            samples[index].0.push(began.elapsed());
            sleep(Duration::from_millis(50)).await;
        }
        samples
    };
    let reader =
        spawn_blocking(|| Builder::new_current_thread().enable_all().build().unwrap().block_on(reading));
    period.await;
    drop(keep_reading);
    let samples = reader.await.unwrap();
    samples.map(|samples| format!("{:.0}", samples.percentile(99))).join(", ") + " ms"
}
