//! One replica with thousands of simulated agents and a long queue.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::sleep;

use super::fleet::{Connect, Fleet, FleetSpec};
use super::outputs::Outputs;
use super::reader::read_during;
use super::samples::{heading, spread};
use super::usage::Usage;
use super::{keeping_connections, rig, submit, until_at_last, until_running};
use crate::Api;

const NODES: usize = 5000;
const SLOTS: usize = 20;
const STARTS: usize = NODES * SLOTS;
/// The rate is also given for the slowest and the fastest of this many parts of the queue.
const PARTS: usize = 5;
/// Every node sends a heartbeat in this time.
const TIME_AT_REST: Duration = Duration::from_secs(30);
const READS: [&str; 3] = ["/api/status", "/api/instances?limit=50", "/api/nodes?limit=50"];

/// Prints how fast one replica starts a long queue on 5,000 nodes, and how quickly it answers meanwhile.
pub async fn scale() {
    for connect in [Connect::Inbound, Connect::Outbound] {
        heading(&[&format!("{NODES} simulated nodes"), &format!("{connect:?}")]);
        measure(connect).await;
    }
}

async fn measure(connect: Connect) {
    let rig = rig().await;
    let address = rig.address();
    let has_tls = connect == Connect::Outbound;
    let settings = [("log_level", "warn"), ("tls.self_signed", &has_tls.to_string())];
    let replica = rig.cfleetd(&["serve"], address, &settings);
    let scheme = if has_tls { "https" } else { "http" };
    let api = &keeping_connections(Api::log_in(&format!("{scheme}://{address}")).await);
    let memory_mib = || Usage::of(&[replica.id()]).pss_mib;
    let cpu = || [replica.id(), rig.postgres.id()].map(|root| Usage::of(&[root]).cpu_seconds);
    api.post("/api/cluster/hold", json!({})).await.ok();
    submit(api, STARTS).await;
    let memory_without_nodes = memory_mib();
    let spec =
        FleetSpec { nodes: NODES, slots: SLOTS as i32, connect, lifetime: None, outputs: Outputs::new(0, 0) };
    let (fleet, _agents) = Fleet::start(&rig, api, spec).await;

    let before = cpu();
    let mut rates = Vec::new();
    let burst = async {
        api.post("/api/cluster/resume", json!({})).await.ok();
        for part in 1..=PARTS {
            let began = Instant::now();
            until_running(api, STARTS * part / PARTS).await;
            rates.push((STARTS / PARTS) as f64 / began.elapsed().as_secs_f64());
        }
    };
    let latencies = latencies_during(api, burst).await;
    let after = cpu();
    let rate = PARTS as f64 / rates.iter().map(|rate| rate.recip()).sum::<f64>();
    println!("| Starts a second | {rate:.0} ({}) |", spread(&rates, 0));
    let [own, postgres] = [0, 1].map(|index| (after[index] - before[index]) * 1000.0 / STARTS as f64);
    println!("| CPU time for each start: cfleetd, Postgres | {own:.2}, {postgres:.2} ms |");
    println!("| Status, instances and nodes at p99, in the burst | {latencies} |");
    println!("| The same at rest | {} |", latencies_during(api, sleep(TIME_AT_REST)).await);
    println!(
        "| cfleetd's memory for each node | {:.0} KiB |",
        (memory_mib() - memory_without_nodes) * 1024.0 / NODES as f64
    );

    if connect == Connect::Outbound {
        let began = Instant::now();
        fleet.cut_tunnels();
        until_at_last("all have dialled again", async || fleet.tunnels_opened() >= 2 * NODES).await;
        println!("| Time for all to dial again at once | {:.1} s |", began.elapsed().as_secs_f64());
        sleep(TIME_AT_REST).await;
    }
    let troubled = "select count(*) from nodes where fault is not null or probed_at is not null";
    let offline = api.count_events("node.offline").await;
    println!(
        "| Nodes marked as unreachable, and as failing calls | {offline}, {} |",
        rig.postgres.query(troubled).await
    );
    println!("| Peak memory of cfleetd | {:.0} MiB |", Usage::of(&[replica.id()]).peak_mib);
    println!("| Heartbeats that had to be sent again | {} |", fleet.failed_heartbeats());
}

/// Returns the 99th percentile of each of [`READS`] until `period` ends.
async fn latencies_during(api: &Api, period: impl Future<Output = ()>) -> String {
    let samples = read_during(api, &READS.map(str::to_owned), Duration::from_millis(50), period).await;
    Vec::from_iter(samples.iter().map(|samples| format!("{:.0}", samples.percentile(99)))).join(", ") + " ms"
}
