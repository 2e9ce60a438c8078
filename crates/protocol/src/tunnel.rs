//! How an outbound agent, which has no address of its own, opens a tunnel to each replica.

use cfleet_types::{BaseUrl, SessionId};
use serde::{Deserialize, Serialize};

/// The `baseUrl` of every outbound agent. No name under `.invalid` ever resolves.
pub const OUTBOUND_URL: &str = "https://outbound.invalid";
/// The coordinator's route that opens a tunnel. The bearer token is the node's own secret.
pub const TUNNEL_ROUTE: &str = "/api/nodes/tunnel";
/// The header in which a replica gives its id, both when it grants a tunnel and when the agent has one to it already.
pub const REPLICA_HEADER: &str = "cfleet-replica";
/// The agent's route to which a replica puts the ids of all running replicas. It exists only in a tunnel.
pub const REPLICAS_ROUTE: &str = "/api/node/replicas";

/// The query of [`TUNNEL_ROUTE`].
#[derive(Debug, Serialize, Deserialize)]
pub struct TunnelQuery {
    /// The agent's process, which must be the one that has registered last.
    pub session: SessionId,
    /// The ids of the replicas to which the agent has a tunnel already, with commas between them.
    pub held: String,
}

/// Whether an agent that gives this URL is reached through its tunnels.
pub fn is_outbound(base_url: &BaseUrl) -> bool {
    base_url.as_str() == OUTBOUND_URL
}
