//! What a backtest costs from its placement to its removal, as history, logs and reports grow tenfold.

use std::time::Duration;

use serde_json::json;

use super::fleet::{Connect, Fleet, FleetSpec};
use super::outputs::Outputs;
use super::samples::heading;
use super::usage::Usage;
use super::{keeping_connections, rig, submit, until_at_last};
use crate::{Api, Rig};

const SMALL: Case = Case { history: 0, backtests: 400, log_kib: 1, report_kib: 1 };

#[derive(Clone, Copy)]
struct Case {
    history: usize,
    backtests: usize,
    log_kib: usize,
    report_kib: usize,
}

/// Prints how the cost of a backtest changes when the history, its log or its report is ten times as large.
pub async fn growth() {
    heading(&["Simulated backtests with", "CPU for each", "At ten times", "Ratio", "Peak memory of cfleetd"]);
    let with_history = |history| Case { history, backtests: 3000, ..SMALL };
    compare("a history of 10,000", [10_000, 100_000].map(with_history), 1.0).await;

    compare("logs of 0.5 MiB, per MiB", [512, 5120].map(|log_kib| Case { log_kib, ..SMALL }), 10.0).await;
    compare("reports of 1 MiB, per MiB", [1024, 10_240].map(|report_kib| Case { report_kib, ..SMALL }), 10.0)
        .await;
}

/// What one case has cost.
struct Cost {
    /// The CPU time of cfleetd and Postgres for each backtest.
    cpu_millis: f64,
    /// The peak memory of cfleetd.
    peak_mib: f64,
}

/// Measures both cases and prints their row. The larger has `items` times as much of what the cost is counted by.
async fn compare(what: &str, [small, large]: [Case; 2], items: f64) {
    let small = measure(small).await;
    let large = measure(large).await;
    let ratio = large.cpu_millis / small.cpu_millis / items;
    println!(
        "| {what} | {:.1} ms | {:.1} ms | {ratio:.2} × | {:.0}, then {:.0} MiB |",
        small.cpu_millis, large.cpu_millis, small.peak_mib, large.peak_mib
    );
}

async fn measure(Case { history, backtests, log_kib, report_kib }: Case) -> Cost {
    let spec = FleetSpec {
        nodes: 50,
        slots: 4,
        connect: Connect::Inbound,
        lifetime: Some(Duration::from_millis(100)),
        outputs: Outputs::new(log_kib, report_kib),
    };
    let rig = rig().await;
    let (replica, api) = rig.replica(&[("log_level", "warn")]).await;
    let api = &keeping_connections(api);
    let (fleet, _agents) = Fleet::start(&rig, api, spec).await;
    let until_removed =
        async |count| until_at_last("all are removed", async || fleet.removed() >= count).await;
    submit(api, 1).await;
    until_removed(1).await;
    hold_with_history(&rig, api, history).await;
    submit(api, backtests).await;

    let cpu = || Usage::of(&[replica.id(), rig.postgres.id()]).cpu_seconds;
    let before = cpu();
    api.post("/api/cluster/resume", json!({})).await.ok();
    until_removed(1 + backtests).await;
    fleet.assert_no_heartbeat_failed();
    Cost {
        cpu_millis: (cpu() - before) * 1000.0 / backtests as f64,
        peak_mib: Usage::of(&[replica.id()]).peak_mib,
    }
}

/// Holds the cluster, and fills its history with copies of the one backtest that has run.
async fn hold_with_history(rig: &Rig, api: &Api, copies: usize) {
    api.post("/api/cluster/hold", json!({})).await.ok();
    let sql = format!(
        "with i as (
             insert into instances (id, user_id, kind, image, needs, policy, lane, state, latest_attempt, ended_at)
             select gen_random_uuid(), user_id, kind, image, needs, policy, lane, state, 1, ended_at
             from instances, generate_series(1, {copies}) returning id
         ), a as (
             insert into attempts (id, instance_id, number, node_id, is_fenced, is_run, reserved_mib, \
             state, container, check_at, ended_at)
             select gen_random_uuid(), i.id, 1, node_id, false, false, 0, state, 'removed', check_at, \
             ended_at from i, attempts returning id
         ), o as (
             insert into outputs select a.id, name, start_offset, end_offset, content from a, outputs
         )
         insert into events (kind, message, instance_id) select kind, message, i.id from i, events \
         where instance_id is not null"
    );
    for statement in [&sql, "vacuum analyze", "checkpoint"] {
        rig.postgres.query(statement).await;
    }
}
