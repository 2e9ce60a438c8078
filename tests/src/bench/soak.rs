//! Steady work on simulated agents and on one real agent, with a retention short enough to level off.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, interval, sleep};

use super::fleet::{Fleet, FleetSpec};
use super::runners::Runner;
use super::usage::Usage;
use super::{heading, keeping_connections, rig, submit};

const MINUTES: u32 = 20;
const MINUTES_PER_ROW: u32 = 4;
const BACKTESTS_PER_SECOND: usize = 20;
const FLEET: FleetSpec =
    FleetSpec { nodes: 200, slots: 4, lifetime: Some(Duration::from_secs(5)), log_kib: 8, report_kib: 8 };
const TABLES_MIB: &str = "select sum(pg_total_relation_size(relid)) / 1048576.0 from pg_stat_user_tables";

/// Prints the memory, the file descriptors and the database's size during 20 minutes of work, to reveal leaks.
pub async fn soak() {
    let rig = rig().await;
    let settings =
        [("log_level", "warn"), ("storage.output_retention", "1m"), ("storage.history_retention", "1m")];
    let (replica, api) = rig.replica(&settings).await;
    let agent = rig.agent("real", &api, &[("labels", "real"), ("mode", "Run")]).await;
    let api = &keeping_connections(api);
    let (fleet, _agents) = Fleet::start(&rig, api, FLEET).await;

    let simulated = async {
        let mut seconds = interval(Duration::from_secs(1));
        loop {
            seconds.tick().await;
            submit(api, BACKTESTS_PER_SECOND).await;
        }
    };
    let real = async {
        loop {
            let script = "trap 'exit 0' TERM; while :; do date; sleep 0.1; done";
            let run = api.submit("run", script, json!({"labels": ["real"]})).await;
            let _follower = api.follow(&run).await;
            sleep(Duration::from_secs(3)).await;
            api.end(&run).await;
        }
    };
    let watching = async {
        heading(&[
            "Minute",
            "Backtests",
            "cfleetd: PSS, descriptors",
            "Agent: PSS, descriptors",
            "Tables and indexes",
        ]);
        let began = Instant::now();
        for minute in (MINUTES_PER_ROW..=MINUTES).step_by(MINUTES_PER_ROW as usize) {
            tokio::time::sleep_until(began + Duration::from_secs(60) * minute).await;
            let [replica, agent] = [replica.id(), agent.id()]
                .map(|root| Usage::of(&[root]))
                .map(|usage| format!("{:.1} MiB, {}", usage.pss_mib, usage.descriptors));
            let tables: f64 = rig.postgres.query(TABLES_MIB).await.parse().unwrap();
            println!(
                "| {minute} | {} | {replica} | {agent} | {tables:.0} MiB |",
                fleet.removed.load(Ordering::Relaxed)
            );
        }
    };
    tokio::select! {
        () = simulated => {}
        () = real => {}
        () = watching => fleet.assert_no_heartbeat_failed(),
    }
    assert_eq!(rig.postgres.miscount().await, None);
}
