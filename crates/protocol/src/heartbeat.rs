//! What an agent says about itself, and the coordinator's reply.

use std::collections::{BTreeMap, BTreeSet};

use cfleet_types::{
    AgentId, AttemptId, BaseUrl, Capability, Fingerprint, ImagePrefix, Label, Mode, Name, NodeId, Secret,
    SessionId, tolerant,
};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Phase, Progress, Pulse};

/// The capacity of a node that announces none.
pub const DEFAULT_MAX_INSTANCES: i32 = 10;

/// The body of `POST /api/nodes/register`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeat {
    pub name: Name,
    pub base_url: BaseUrl,
    pub mode: Mode,
    /// Zero or less means ten.
    #[serde(default)]
    pub max_instances: i32,
    #[serde(alias = "dataDir")]
    pub data_dir_path: Option<String>,
    pub protocol_version: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cfleet: Option<HeartbeatExtras>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeartbeatExtras {
    #[serde(flatten)]
    pub agent: AgentProfile,
    /// The secret that the node wants to be known by from now on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_secret: Option<Secret>,
    /// The agent's self-made certificate, for the coordinator to pin.
    pub certificate: Option<Fingerprint>,
    /// Every attempt that the agent holds.
    pub inventory: BTreeMap<AttemptId, Phase>,
    /// Of the cBots that are running.
    #[serde(default)]
    pub pulses: BTreeMap<AttemptId, Pulse>,
    /// The attempts whose phase the agent cannot confirm, each with the reason.
    #[serde(default)]
    pub unconfirmed: Option<BTreeMap<AttemptId, String>>,
    /// How attempts have ended. They are sent only while the reply says `isUncallable`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = Object)]
    pub ends: BTreeMap<AttemptId, Progress>,
}

impl HeartbeatExtras {
    /// An agent of release 0.1.0 tells of this only in its `problem`.
    pub fn unconfirmed(&self) -> BTreeMap<AttemptId, String> {
        self.unconfirmed.clone().unwrap_or_else(|| {
            let is_blinding = |problem: &&String| {
                ["Docker is un", "its data folder is unusable"].iter().any(|start| problem.starts_with(start))
            };
            let live = self.inventory.iter().filter(|(_, phase)| **phase <= Phase::Running);
            live.filter_map(|(id, _)| Some((*id, self.agent.problem.as_ref().filter(is_blinding)?.clone())))
                .collect()
        })
    }
}

/// What a cfleet agent adds to both its heartbeat and `GET /api/info`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentProfile {
    pub agent_id: AgentId,
    pub session_id: SessionId,
    pub version: Name,
    #[serde(deserialize_with = "tolerant::list")]
    pub capabilities: BTreeSet<Capability>,
    pub image_prefixes: Vec<ImagePrefix>,
    #[serde(default)]
    pub labels: BTreeSet<Label>,
    /// How much its instances may reserve together.
    pub memory_mib: Option<i32>,
    /// Why the node can take no work at present.
    pub problem: Option<String>,
    pub clock: DateTime<Utc>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeartbeatReply {
    pub node_id: NodeId,
    pub heartbeat_interval_seconds: u32,
    /// Present when a cfleet agent is talking to cfleetd. The node's own secret is then in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cfleet: Option<ReplyExtras>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplyExtras {
    /// The suggested interval, without rounding to seconds.
    pub interval_ms: u64,
    /// Attempts whose lease was extended, and committed, by this heartbeat.
    pub granted: Vec<AttemptId>,
    pub lease: Lease,
    /// Asks the agent for a new secret.
    #[serde(default)]
    pub rotate_secret: bool,
    /// Attempts that are to be stopped, in case the call that says so does not get through.
    #[serde(default)]
    pub halt: Vec<AttemptId>,
    /// The coordinators' calls to this agent fail, so its heartbeats should carry `ends`.
    #[serde(default)]
    pub is_uncallable: bool,
}

/// How long a granted attempt may run, counted from when the heartbeat was sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub term_after_ms: u64,
    pub kill_after_ms: u64,
}

/// The reply of `GET /api/info`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Info {
    pub product_version: String,
    pub protocol_version: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cfleet: Option<AgentProfile>,
}
