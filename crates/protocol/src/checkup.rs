//! An agent's question whether it could join, which changes nothing.

use cfleet_types::{AgentId, BaseUrl, Fingerprint, Name};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An agent's question whether it could join. It is the body of `POST /api/nodes/check`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checkup {
    /// The name that the agent would register under.
    pub name: Name,
    /// The URL at which the coordinator should try to reach the agent.
    pub base_url: BaseUrl,
    /// The fingerprint of the self-signed certificate that is served at that URL, if there is one.
    pub certificate: Option<Fingerprint>,
    /// The agent's id, which is absent before its first start.
    pub agent_id: Option<AgentId>,
}

/// What the coordinator found when it checked whether an agent could join.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckupReply {
    /// Why the coordinator got no answer at `baseUrl`. It is absent if the call worked.
    pub call_problem: Option<String>,
    /// Why this agent cannot take the name. It is absent if it can.
    pub name_problem: Option<String>,
    /// Whether this agent has the name, and is reachable under it.
    pub is_registered: bool,
    /// The coordinator's time, for the agent to compare with its own.
    pub clock: DateTime<Utc>,
}
