//! End-to-end tests on real processes, Postgres and Docker. They are all in one binary, because linking is slow.

#![allow(clippy::unwrap_used, reason = "helpers of tests panic as tests do")]

mod access;
mod agent;
mod api;
mod broken_nodes;
mod cbot_versions;
mod cbots;
mod certificates;
mod clients;
mod command_line;
mod console;
mod copy;
mod ctrader_cli;
mod database;
mod desk_files;
mod diagnostics;
mod docker;
mod endings;
mod failover;
mod fuzzing;
mod health;
mod homes;
mod hosts;
mod installed;
mod isolation;
mod join_tokens;
mod logs;
mod mcp;
mod migrations;
mod money;
mod nodes;
mod notifications;
mod operations;
mod outbound;
mod pools;
mod populated;
mod queue;
mod rollouts;
mod schedules;
mod scheduling;
mod second_factors;
mod selection;
mod sharing;
mod simulated;
mod sweeps;
mod trust;
mod tutorial;
mod unknown;
mod users;
mod versions;

use std::net::SocketAddr;

use cfleet_tests::{Api, Process, Rig, Settings, balance, drill, items, text};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

/// A replica and the agent `n1`. The fields are dropped in this order.
struct SingleNode {
    agent: Process,
    replica: Process,
    api: Api,
    rig: Rig,
}

impl SingleNode {
    async fn start(replica: Settings<'_>, agent: Settings<'_>) -> Self {
        let rig = Rig::new().await;
        let (replica, api) = rig.replica(replica).await;
        Self { agent: rig.agent("n1", &api, agent).await, replica, api, rig }
    }
}

/// Starts a load balancer in front of the replicas, and logs in through it.
async fn behind_balancer(rig: &Rig, replicas: &[(Process, Api)]) -> (AbortOnDropHandle<()>, Api) {
    let front = rig.address();
    let addresses = replicas.iter().map(|(_, api)| api.url["http://".len()..].parse::<SocketAddr>().unwrap());
    let balancer = balance(front, addresses.collect()).await;
    (balancer, Api::log_in(&format!("http://{front}")).await)
}

/// Returns the messages of the instance's events, on a line each.
fn timeline(instance: &Value) -> String {
    items(&instance["events"]).iter().map(|event| text(&event["message"])).collect::<Vec<_>>().join("\n")
}

/// Returns the name of the container of the instance's latest attempt.
fn container(instance: &Value) -> &str {
    text(&items(&instance["attempts"]).last().unwrap()["containerName"])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slice_of_the_drill_finds_no_violation() {
    let report = drill::run(7, drill::KINDS).await;
    assert!(
        report.violations.is_empty() && report.faults.len() == drill::KINDS && report.containers > 10,
        "{report}"
    );
}
