//! Nodes, which are the machines that run an agent and its containers.

use cfleet_types::{
    AttemptId, BaseUrl, Capability, Fingerprint, ImagePrefix, Label, Mode, Name, NodeId, PoolName, Secret,
    keyword,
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
    /// A node's scheduling state: whether the operator wants it to be given work.
    Intake {
        /// The node takes new work.
        Open = "open",
        /// The node takes no new work.
        Cordoned = "cordoned",
        /// The node takes no new work, and its runs move elsewhere.
        Draining = "draining",
        /// The node is no longer trusted. It must be deleted before its name can enrol again.
        Revoked = "revoked",
    }
}

keyword! {
    /// A node's condition in one word, as lists show it.
    NodeCondition {
        /// The node is reachable, open to work and without a problem.
        Ready = "ready",
        /// The node is degraded: it reports in, but has a problem.
        Ailing = "ailing",
        /// The operator has closed the node to new work.
        Cordoned = "cordoned",
        /// The node is being drained, and still has instances.
        Draining = "draining",
        /// The node is being drained, and has no instances left.
        Drained = "drained",
        /// The node has not been heard from for too long.
        Unreachable = "unreachable",
        /// The node is no longer trusted.
        Revoked = "revoked",
    }
}

/// A machine that runs an agent, and on which instances are placed.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    /// The node's id.
    pub id: NodeId,
    /// The node's name, which is unique in the cluster.
    pub name: Name,
    /// The address at which the coordinators call its agent.
    pub base_url: BaseUrl,
    /// Whether it takes only runs (`Run`), only backtests (`Backtest`) or both (`Mixed`).
    pub mode: Mode,
    /// How many slots it has. Each instance takes one.
    pub max_instances: i32,
    /// How many of its slots are in use.
    pub active_instances: i32,
    /// The memory that its instances may reserve together, in MiB. It is absent if the node does not say.
    pub memory_mib: Option<i32>,
    /// The memory that its instances have reserved, in MiB.
    pub reserved_mib: i32,
    /// The part of `reservedMib` that runs have reserved, and that waiting will therefore not free.
    pub reserved_by_runs_mib: i32,
    /// The labels that it has, and that instances can ask for.
    pub labels: Vec<Label>,
    /// Whether it has been heard from recently enough to count as alive.
    pub is_reachable: bool,
    /// How it joined. A `discovered` node registers itself and sends heartbeats. An admin added a `manual` one, which
    /// is polled.
    pub origin: Origin,
    /// Its scheduling state. An `open` node takes new work, and a `cordoned` one does not. A `draining` one also has
    /// its runs moved elsewhere. A `revoked` one is no longer trusted.
    pub intake: Intake,
    /// Why a node that reports in still gets no work, or none of some kind. It is absent if nothing is wrong.
    pub problem: Option<String>,
    /// What a drain is waiting for before it moves one of the node's runs. It is absent if nothing is in the way.
    pub drain_wait_reason: Option<String>,
    /// When it was last heard from. It is absent if it never was.
    pub last_seen_at: Option<DateTime<Utc>>,
    /// The release of its agent. It is absent if the agent does not say, as a legacy agent does not.
    pub agent_version: Option<Name>,
    /// What its agent can do beyond what a legacy agent can.
    #[serde(deserialize_with = "cfleet_types::tolerant::list")]
    pub capabilities: Vec<Capability>,
    /// The images that it may run, by the start of their references. It is empty if the node announces no allow-list.
    pub image_prefixes: Vec<ImagePrefix>,
    /// Whether the node has been asked for a new secret and has yet to send one.
    pub is_rotating_secret: bool,
    /// Running containers that the database has no record of, as after a restore. They are left
    /// alone. Each id is the container's `app.instance` label.
    pub stray_containers: Vec<AttemptId>,
    /// The pool that it belongs to, if any.
    pub pool: Option<PoolName>,
}

impl Node {
    /// Sums up the node in one word. Where several apply, the one that matters most to an operator is chosen.
    pub fn condition(&self) -> NodeCondition {
        match self.intake {
            Intake::Revoked => NodeCondition::Revoked,
            _ if !self.is_reachable => NodeCondition::Unreachable,
            Intake::Draining if self.active_instances == 0 => NodeCondition::Drained,
            Intake::Draining => NodeCondition::Draining,
            Intake::Cordoned => NodeCondition::Cordoned,
            Intake::Open if self.problem.is_some() => NodeCondition::Ailing,
            Intake::Open => NodeCondition::Ready,
        }
    }
}

/// A request to add a manual node, which the coordinators poll since it does not register itself.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewNode {
    /// The node's name, which must be unique in the cluster.
    pub name: Name,
    /// The address at which the coordinators can call its agent.
    pub base_url: BaseUrl,
    /// The agent's `jwt_secret`, with which calls to it are signed.
    pub api_secret: Secret,
    /// Whether it takes only runs (`Run`), only backtests (`Backtest`) or both (`Mixed`). The default is `Mixed`.
    pub mode: Option<Mode>,
    /// How many instances it runs at once. The default, also for zero, is 10.
    pub max_instances: Option<u16>,
    /// The fingerprint of the agent's self-signed certificate, which is then the only one that is trusted for it.
    pub fingerprint: Option<Fingerprint>,
}

/// A request to replace the secret that a node shares with the coordinators.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RotateSecret {
    /// The new `jwt_secret` of a manual node. Leave it out for a discovered node, which makes its own.
    pub api_secret: Option<Secret>,
}

/// Whether to override a safety check.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Force {
    /// Starts an instance whose earlier container is not confirmed dead, or deletes a node that has unfinished
    /// instances. Either way, a container may still be trading. The default is false.
    #[serde(default)]
    pub force: bool,
}
