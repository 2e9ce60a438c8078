//! An instance and one of its attempts, as they stood at one moment.

use cfleet_api_types::{AttemptNumber, ContainerState, OnNodeLoss, RestartPolicy, RevisionNumber, State};
use cfleet_ctrader_cli::Summary;
use cfleet_types::{AttemptId, HumanDuration, InstanceId, Kind, Name, Schedule, Window, keyword};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// All that the lifecycle needs to know in order to decide on one input.
#[derive(Debug, Clone)]
pub struct Snapshot {
    /// When the snapshot was read, by Postgres's clock.
    pub now: DateTime<Utc>,
    /// Whether the cluster is held, so that nothing that is queued would start.
    pub is_held: bool,
    pub instance: InstanceSnapshot,
    /// The attempt that the input is about. It is absent if the instance has had none.
    pub attempt: Option<AttemptSnapshot>,
}

/// The state of an instance.
#[derive(Debug, Clone, PartialEq)]
pub struct InstanceSnapshot {
    pub id: InstanceId,
    /// A value that is new with every write. A change is written only if the instance still has this one.
    pub row_version: Uuid,
    /// The number of the run's present revision.
    pub revision: RevisionNumber,
    pub kind: Kind,
    /// Whether the instance belongs to a sweep.
    pub is_member: bool,
    pub policy: Policy,
    pub state: State,
    /// Why it is stopping in order to be queued again, if it is.
    pub planned_stop: Option<PlannedStop>,
    pub trial: Option<Trial>,
    pub schedule: Option<Schedule>,
    /// The schedule's current or next window, outside which the run is not placed.
    pub window: Option<Window>,
    pub is_archived: bool,
    /// The reason why the coordinator is stopping it, such as a time limit. It is absent if a person asked for the
    /// stop.
    pub stop_reason: Option<String>,
    /// What has gone wrong so far.
    pub failure_counts: FailureCounts,
    /// The end of the pause before a queued instance may be placed again.
    pub not_before: Option<DateTime<Utc>>,
    pub failure_reason: Option<String>,
    pub summary: Option<Summary>,
    /// Why a completed backtest did not reach the end of its dates.
    pub ended_early: Option<String>,
    /// Whether a person forced its latest start.
    pub is_forced: bool,
    /// The node of an ended attempt whose container is not known to be dead.
    pub unconfirmed_on: Option<Name>,
}

impl InstanceSnapshot {
    /// Whether the instance is stopping on request, and not by plan or for a reason of the coordinator's.
    pub fn is_stop_asked(&self) -> bool {
        self.state == State::Stopping && self.planned_stop.is_none() && self.stop_reason.is_none()
    }

    /// Whether only a person's start can make it run again.
    pub fn is_stopped(&self) -> bool {
        self.state.has_ended() || self.is_stop_asked()
    }
}

keyword! {
    /// Why cfleet stops a run that is meant to go on.
    PlannedStop {
        /// Its node is draining.
        Drain = "drain",
        /// It has a new revision.
        Update = "update",
        /// A window of its schedule has ended.
        Schedule = "schedule",
    }
}

keyword! {
    /// The state of a new revision that its rollout would undo if it failed.
    Trial {
        /// The rollout is watching it.
        Running = "running",
        /// It has crashed, and the run waits in the queue for its earlier revision. So the run never ends, keeps its
        /// name, and can still be stopped by a person.
        Failed = "failed",
    }
}

/// The state of one attempt.
#[derive(Debug, Clone, PartialEq)]
pub struct AttemptSnapshot {
    pub id: AttemptId,
    pub number: AttemptNumber,
    /// The revision of the run that its container was started with.
    pub revision: RevisionNumber,
    pub node: Name,
    /// Whether its container ends by itself when its lease does.
    pub is_fenced: bool,
    pub is_unhealthy: bool,
    /// Whether its user has been notified that its node cannot see it.
    pub is_unknown: bool,
    pub state: State,
    pub container: ContainerState,
    pub exit_code: Option<i32>,
    /// Why it ended, unless it completed.
    pub reason: Option<String>,
    /// What it is waiting for, which users see as the instance's `waitReason`.
    pub note: Option<String>,
    pub started_at: Option<DateTime<Utc>>,
    pub ended_at: Option<DateTime<Utc>>,
}

impl AttemptSnapshot {
    /// Whether the attempt's container should be running.
    pub fn is_wanted(&self) -> bool {
        matches!(self.state, State::Starting | State::Running)
    }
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

/// What has gone wrong so far, counted against the policy. It is stored as JSON, so its fields keep their names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FailureCounts {
    /// The retries that a backtest has used.
    pub losses: u16,
    /// The crashes in a row that were followed by a restart.
    pub crashes: u16,
    /// The starts that were refused through nobody's fault since a container last ran.
    pub refusals: u16,
    /// The automatic restarts in quick succession that followed no crash.
    pub restarts: u16,
    /// The number of the last attempt before a person started the instance again.
    pub since_attempt: i32,
}
