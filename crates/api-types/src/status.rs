//! The cluster at a glance.

use cfleet_types::{BaseUrl, Name};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The cluster at a glance.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// When the cluster was put on hold, which pauses placement and copy trading. It is absent while it is not held.
    pub held_since: Option<DateTime<Utc>>,
    /// The replicas that have reported in the last 15 seconds.
    pub replicas: Vec<Replica>,
    /// The nodes by condition. It is absent for a caller who may not see nodes. From 200 nodes on, it may be up to 10
    /// seconds old.
    pub nodes: Option<NodeCounts>,
    /// The unfinished instances of all users.
    pub instances: InstanceCounts,
    /// The copy profiles of all users.
    pub profiles: ProfileCounts,
}

/// One running coordinator, which is a process of `cfleetd`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    /// Its setting `copy.node_name`, which names the replica and not a node.
    pub name: Name,
    /// The address that it reports for itself.
    pub url: BaseUrl,
    /// Its release of cfleet.
    pub version: Name,
    /// The most connections that it opens to Postgres itself, and not through a pooler.
    pub connections: i32,
    /// Whether it runs copy profiles, which its setting `copy.enabled` decides.
    pub hosts_profiles: bool,
    /// The most copy profiles that it runs at once. Zero means that there is no limit.
    pub max_profiles: i32,
}

/// How many nodes are in each condition, and how many slots they have. Each node is counted once.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeCounts {
    /// The nodes that take work.
    pub ready: i64,
    /// The nodes that are revoked, and the cordoned or draining ones that are otherwise well.
    pub closed: i64,
    /// The nodes that are degraded: they are reachable, but have a problem.
    pub ailing: i64,
    /// The nodes that have not been heard from for too long.
    pub unreachable: i64,
    /// The slots that are in use, on all nodes.
    pub used_slots: i64,
    /// The slots that are free on nodes that are ready.
    pub free_slots: i64,
}

/// How many instances are unfinished, by state.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstanceCounts {
    /// The instances that wait for a node, with all the members that running sweeps have yet to start.
    pub queued: i64,
    /// The instances that have a node, and whose container has not been seen running yet.
    pub starting: i64,
    /// The instances whose container has been seen running.
    pub running: i64,
    /// The instances whose container is being stopped.
    pub stopping: i64,
    /// The runs that have not been trading for a while, or whose state has been unknown for a while.
    pub unhealthy: i64,
    /// How many seconds the first in the queue has waited. It is zero if the queue is empty.
    pub longest_wait_seconds: i64,
    /// The failover runs that have a valid lease. Their containers end unless a coordinator keeps renewing it.
    pub leased: i64,
}

/// How many copy profiles are at work, and how many need attention.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProfileCounts {
    /// The profiles that are not stopped.
    pub active: i64,
    /// The active profiles that no replica runs, since none owns a valid lease on them.
    pub unhosted: i64,
    /// The active profiles that are degraded: they have a host, but it is cut off from an account or cannot close a
    /// copy.
    pub ailing: i64,
    /// The orders whose outcome is unknown, and that nobody has dismissed.
    pub orders_in_doubt: i64,
}
