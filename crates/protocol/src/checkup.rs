//! An agent's question whether it could join, which changes nothing.

use cfleet_types::{AgentId, BaseUrl, Fingerprint, Name};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The body of `POST /api/nodes/check`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checkup {
    pub name: Name,
    pub base_url: BaseUrl,
    /// The self-made certificate that is served there.
    pub certificate: Option<Fingerprint>,
    /// Absent before the agent's first start.
    pub agent_id: Option<AgentId>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckupReply {
    /// Why the coordinator got no answer at `baseUrl`.
    pub call_problem: Option<String>,
    /// Why the name is not this agent's to take.
    pub name_problem: Option<String>,
    /// Whether this agent has the name, and is reachable under it.
    pub is_registered: bool,
    pub clock: DateTime<Utc>,
}
