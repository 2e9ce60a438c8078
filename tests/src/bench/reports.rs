//! How many members of a sweep a replica finishes in a second when their reports are large.

use std::io::Write;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use cfleet_ctrader_cli::Summary;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use tokio::task::block_in_place;

use super::fleet::{Connect, Fleet, FleetSpec};
use super::outputs::Outputs;
use super::samples::{heading, spread};
use super::usage::Usage;
use super::{keeping_connections, rig, start_sweep, until_at_last};

const ROUNDS: usize = 5;
const MEMBERS: usize = 200;
const REPORT_KIB: usize = 6_000_000 / 1024;
const FLOOR_REPORTS_PER_CORE: usize = 20;

/// Prints the rate at which members finish, beside the rate at which all cores can parse and compress their reports.
pub async fn reports() {
    let rig = rig().await;
    let (replica, api) = rig.replica(&[("log_level", "warn")]).await;
    let api = &keeping_connections(api);
    api.add_cbot().await;
    let outputs = Outputs::new(8, REPORT_KIB).with_html_report();
    let spec = FleetSpec {
        nodes: 20,
        slots: 4,
        connect: Connect::Inbound,
        lifetime: Some(Duration::from_millis(100)),
        outputs: outputs.clone(),
    };
    let (fleet, _agents) = Fleet::start(&rig, api, spec).await;

    let [mut floor_time, mut own_time] = [Duration::ZERO; 2];
    let mut ratios = Vec::new();
    for _ in 0..ROUNDS {
        let floor = block_in_place(|| floor_per_member(&outputs));
        let began = Instant::now();
        let sweep = start_sweep(api, json!({"Fast": format!("1..{MEMBERS}")})).await;
        until_at_last("the sweep has ended", async || api.get(&sweep).await.ok()["endedAt"].is_string())
            .await;
        let own = began.elapsed() / MEMBERS as u32;
        assert_eq!(api.get(&sweep).await.ok()["members"]["completed"], MEMBERS);
        floor_time += floor;
        own_time += own;
        ratios.push(floor.div_duration_f64(own));
    }
    fleet.assert_no_heartbeat_failed();

    let megabytes = outputs.report.len() as f64 / 1e6;
    heading(&[&format!("With reports of {megabytes:.1} MB"), "Parsing and compressing alone", "cfleet"]);
    let [floor, own] = [floor_time, own_time].map(|time| ROUNDS as f64 / time.as_secs_f64());
    println!(
        "| Members finished a second | {floor:.1} | {own:.1}, {:.2} × ({}) |",
        own / floor,
        spread(&ratios, 2)
    );
    println!("| Peak memory of cfleetd | | {:.0} MiB |", Usage::of(&[replica.id()]).peak_mib);
}

/// Returns the time for each member when every core parses one of its reports and compresses both, all in memory.
fn floor_per_member(outputs: &Outputs) -> Duration {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let work = || {
        for _ in 0..FLOOR_REPORTS_PER_CORE {
            Summary::read(&outputs.report[..], "").unwrap();
            for report in outputs.html_report.iter().chain([&outputs.report]) {
                let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
                gzip.write_all(report).unwrap();
                std::hint::black_box(gzip.finish().unwrap());
            }
        }
    };
    let began = Instant::now();
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    began.elapsed() / (cores * FLOOR_REPORTS_PER_CORE) as u32
}
