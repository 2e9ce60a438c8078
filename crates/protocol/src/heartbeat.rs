//! What an agent says about itself, and the coordinator's reply.

use std::collections::{BTreeMap, BTreeSet};

use cfleet_types::{
    AgentId, AttemptId, BaseUrl, Capability, Fingerprint, ImagePrefix, Label, Mode, Name, NodeId, Secret,
    SessionId, tolerant,
};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{ActivityReport, Phase, Progress};

/// The capacity of a node that announces none.
pub const DEFAULT_MAX_INSTANCES: i32 = 10;

/// An agent's registration, which it repeats as its heartbeat. It is the body of `POST /api/nodes/register`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeat {
    /// The node's name, which is unique in the cluster.
    pub name: Name,
    /// The URL at which coordinators reach the agent.
    pub base_url: BaseUrl,
    /// Which kinds of instance the node takes.
    pub mode: Mode,
    /// How many containers the node may run at once. Zero or less means ten.
    #[serde(default)]
    pub max_instances: i32,
    /// The path of the agent's data folder on the node.
    #[serde(alias = "dataDir")]
    pub data_dir_path: Option<String>,
    /// The version of the node protocol that the agent speaks, which must be 1.
    pub protocol_version: i32,
    /// cfleet's additions, which a legacy agent does not send.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cfleet: Option<HeartbeatExtras>,
}

/// What a cfleet agent adds to the heartbeat of the base protocol.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeartbeatExtras {
    /// Who the agent is, and what work it can take.
    #[serde(flatten)]
    pub agent: AgentProfile,
    /// The secret that the node wants to be known by from now on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_secret: Option<Secret>,
    /// The fingerprint of the agent's self-signed certificate, for the coordinator to pin.
    pub certificate: Option<Fingerprint>,
    /// The phase of every attempt that the agent has.
    pub inventory: BTreeMap<AttemptId, Phase>,
    /// The activity of each cBot that is running.
    #[serde(default)]
    pub pulses: BTreeMap<AttemptId, ActivityReport>,
    /// The attempts whose phase the agent cannot confirm, each with the reason. An agent of release 0.1.0 leaves this
    /// field out.
    #[serde(default)]
    pub unconfirmed: Option<BTreeMap<AttemptId, String>>,
    /// How attempts have ended. They are sent only while the reply says `isUncallable`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = Object)]
    pub ends: BTreeMap<AttemptId, Progress>,
    /// The fingerprint of the coordinators' certificate, if the agent has pinned one.
    pub main_certificate: Option<Fingerprint>,
    /// Whether the cloud has given notice that it is about to take the machine away.
    #[serde(default)]
    pub has_spot_notice: bool,
}

impl HeartbeatExtras {
    /// Returns the attempts whose phase the agent cannot confirm, each with the reason.
    ///
    /// An agent of release 0.1.0 does not list them, so for it they are inferred from the wording of its `problem`.
    pub fn unconfirmed(&self) -> BTreeMap<AttemptId, String> {
        if let Some(unconfirmed) = &self.unconfirmed {
            return unconfirmed.clone();
        }
        let Some(problem) = &self.agent.problem else { return BTreeMap::new() };
        let hides_containers =
            problem.starts_with("Docker is un") || problem.starts_with("its data folder is unusable");
        if !hides_containers {
            return BTreeMap::new();
        }
        let live = self.inventory.iter().filter(|(_, phase)| **phase <= Phase::Running);
        live.map(|(id, _)| (*id, problem.clone())).collect()
    }
}

/// What a cfleet agent adds to both its heartbeat and `GET /api/info`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentProfile {
    /// The id that is stored in the agent's data folder, and so survives a restart.
    pub agent_id: AgentId,
    /// The id of the agent's process, which is new at every start.
    pub session_id: SessionId,
    /// The agent's release, such as `0.2.0`.
    pub version: Name,
    /// The additions to the base protocol that the agent supports. Unknown ones are ignored.
    #[serde(deserialize_with = "tolerant::list")]
    pub capabilities: BTreeSet<Capability>,
    /// The node runs only images whose names start with one of these prefixes.
    pub image_prefixes: Vec<ImagePrefix>,
    /// The labels that the operator has given the node, which an instance can require.
    #[serde(default)]
    pub labels: BTreeSet<Label>,
    /// How much memory the node's instances may reserve together, in MiB.
    pub memory_mib: Option<i32>,
    /// Why the node can take no work at present. It is absent if it can.
    pub problem: Option<String>,
    /// The node's time, for the coordinator to compare with its own.
    pub clock: DateTime<Utc>,
}

/// The coordinator's answer to a heartbeat that it has accepted.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeartbeatReply {
    /// The id under which the node is registered.
    pub node_id: NodeId,
    /// How often the coordinator suggests that the agent send a heartbeat.
    pub heartbeat_interval_seconds: u32,
    /// cfleet's additions, which are present when a cfleet agent is talking to cfleetd. The node's own secret is then
    /// in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cfleet: Option<ReplyExtras>,
}

/// What cfleetd adds to its reply to a cfleet agent's heartbeat.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplyExtras {
    /// The suggested interval between heartbeats, in milliseconds.
    pub interval_ms: u64,
    /// The attempts whose lease this heartbeat has extended. The extension is committed already.
    pub granted: Vec<AttemptId>,
    /// How long the granted attempts may run without another grant.
    pub lease: Lease,
    /// Whether the agent should offer a new secret.
    #[serde(default)]
    pub rotate_secret: bool,
    /// The attempts that are to be stopped, in case the call that says so does not get through.
    #[serde(default)]
    pub halt: Vec<AttemptId>,
    /// Whether the coordinators' calls to this agent fail, in which case its heartbeats should carry `ends`.
    #[serde(default)]
    pub is_uncallable: bool,
    /// The fingerprint of the self-signed certificate that all replicas serve. An agent that has pinned an earlier
    /// one is to pin this one instead.
    pub main_certificate: Option<Fingerprint>,
}

/// How long a granted attempt may run, counted from when the heartbeat was sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    /// After this many milliseconds, the container's command is sent SIGTERM.
    pub term_after_ms: u64,
    /// After this many milliseconds, every process in the container is killed.
    pub kill_after_ms: u64,
}

/// The reply of `GET /api/info`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Info {
    /// The agent's release.
    pub product_version: String,
    /// The version of the base protocol that the agent speaks.
    pub protocol_version: i32,
    /// cfleet's additions, which a legacy agent does not send.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cfleet: Option<AgentProfile>,
}
