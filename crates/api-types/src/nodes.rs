use cfleet_types::{
    AttemptId, BaseUrl, Capability, Fingerprint, ImagePrefix, Label, Mode, Name, NodeId, Secret, keyword,
};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

keyword! {
    /// How a node joined, which decides how the coordinators know that it is alive.
    Origin {
        /// It registers itself and sends heartbeats.
        Discovered = "discovered",
        /// An admin added it, and it is polled.
        Manual = "manual",
    }
}

keyword! {
    /// What the operator wants of a node.
    Intake {
        Open = "open",
        /// Takes no new work.
        Cordoned = "cordoned",
        /// Takes no new work, and its runs move elsewhere.
        Draining = "draining",
        /// No longer trusted. It must be deleted before its name can enrol again.
        Revoked = "revoked",
    }
}

keyword! {
    /// A node in one word.
    NodeStanding {
        Ready = "ready",
        /// It reports in, but has a problem.
        Ailing = "ailing",
        Cordoned = "cordoned",
        Draining = "draining",
        Drained = "drained",
        Unreachable = "unreachable",
        Revoked = "revoked",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub id: NodeId,
    pub name: Name,
    pub base_url: BaseUrl,
    pub mode: Mode,
    pub max_instances: i32,
    /// Slots in use.
    pub active_instances: i32,
    /// What its instances may reserve together. Absent when the node does not say.
    pub memory_mib: Option<i32>,
    pub reserved_mib: i32,
    /// The part of that which will not be freed by waiting.
    pub reserved_by_runs_mib: i32,
    pub labels: Vec<Label>,
    pub is_reachable: bool,
    pub origin: Origin,
    pub intake: Intake,
    /// Why a node that reports in still gets no work, or none of some kind.
    pub problem: Option<String>,
    /// What the drain of one of its runs is waiting for.
    pub drain_wait_reason: Option<String>,
    pub last_seen_at: Option<DateTime<Utc>>,
    pub agent_version: Option<Name>,
    #[serde(deserialize_with = "cfleet_types::tolerant::list")]
    pub capabilities: Vec<Capability>,
    /// Empty when the node announces no allow-list.
    pub image_prefixes: Vec<ImagePrefix>,
    /// The node has been asked for a new secret and has yet to send one.
    pub is_rotating_secret: bool,
    /// Running containers that the database has no record of, as after a restore. They are left
    /// alone. Each id is the container's `app.instance` label.
    pub stray_containers: Vec<AttemptId>,
}

impl Node {
    pub fn standing(&self) -> NodeStanding {
        match self.intake {
            Intake::Revoked => NodeStanding::Revoked,
            _ if !self.is_reachable => NodeStanding::Unreachable,
            Intake::Draining if self.active_instances == 0 => NodeStanding::Drained,
            Intake::Draining => NodeStanding::Draining,
            Intake::Cordoned => NodeStanding::Cordoned,
            Intake::Open if self.problem.is_some() => NodeStanding::Ailing,
            Intake::Open => NodeStanding::Ready,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewNode {
    pub name: Name,
    pub base_url: BaseUrl,
    /// The agent's `jwt_secret`.
    pub api_secret: Secret,
    /// The default is `Mixed`.
    pub mode: Option<Mode>,
    /// The default, also for zero, is 10.
    pub max_instances: Option<u16>,
    /// Pins the agent's self-made certificate.
    pub fingerprint: Option<Fingerprint>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RotateSecret {
    /// For a manual node only. A discovered node makes its own.
    pub api_secret: Option<Secret>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Force {
    #[serde(default)]
    pub force: bool,
}
