//! An instance and one of its attempts, as they stood at one moment.

use std::time::Duration;

use cfleet_api_types::{AttemptNumber, ContainerState, OnNodeLoss, RestartPolicy, State};
use cfleet_ctrader_cli::Summary;
use cfleet_types::{AttemptId, HumanDuration, InstanceId, Kind, Name};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Debug, Clone)]
pub struct Snapshot {
    /// By Postgres's clock.
    pub now: DateTime<Utc>,
    /// Nothing that is queued would start.
    pub is_held: bool,
    pub instance: InstanceSnapshot,
    pub attempt: Option<AttemptSnapshot>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct InstanceSnapshot {
    pub id: InstanceId,
    pub revision: Uuid,
    pub kind: Kind,
    pub is_member: bool,
    pub policy: Policy,
    pub state: State,
    /// Stopping in order to start elsewhere.
    pub is_moving: bool,
    /// Stopping for this reason, which is the coordinator's and not a person's.
    pub cut_short: Option<String>,
    pub setbacks: FailureCounts,
    pub not_before: Option<DateTime<Utc>>,
    pub failure_reason: Option<String>,
    pub summary: Option<Summary>,
    pub ended_early: Option<String>,
    /// Whether a person forced its latest start.
    pub is_forced: bool,
    /// The node of an ended attempt whose container is not known to be dead.
    pub lingers_on: Option<Name>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct AttemptSnapshot {
    pub id: AttemptId,
    pub number: AttemptNumber,
    pub node: Name,
    pub is_fenced: bool,
    pub is_unhealthy: bool,
    /// Whether its user has been told that its node cannot see it.
    pub is_unknown: bool,
    pub state: State,
    pub container: ContainerState,
    pub exit_code: Option<i32>,
    pub reason: Option<String>,
    pub note: Option<String>,
    pub started_at: Option<DateTime<Utc>>,
    pub ended_at: Option<DateTime<Utc>>,
}

/// What the user wants done when an attempt goes wrong.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub retries: u16,
    pub on_node_loss: OnNodeLoss,
    pub restart: Option<RestartPolicy>,
    pub time_limit: Option<HumanDuration>,
}

/// What has gone wrong so far, counted against the policy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FailureCounts {
    /// The retries that a backtest has used.
    pub losses: u16,
    pub crashes: u16,
    pub refusals: u16,
    /// The automatic restarts in quick succession that followed no crash.
    pub restarts: u16,
    /// The number of the last attempt before a person started the instance again.
    pub since_attempt: i32,
}

/// Zero if `later` is not.
pub fn between(earlier: DateTime<Utc>, later: DateTime<Utc>) -> Duration {
    (later - earlier).to_std().unwrap_or_default()
}
