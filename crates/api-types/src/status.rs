//! The cluster at a glance.

use cfleet_types::{BaseUrl, Name};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    pub held_since: Option<DateTime<Utc>>,
    /// Those that have reported in the last 15 seconds.
    pub replicas: Vec<Replica>,
    /// Absent for a caller who may not see nodes. From 200 nodes on, up to 10 seconds old.
    pub nodes: Option<NodeCounts>,
    pub instances: InstanceCounts,
    pub profiles: ProfileCounts,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    /// Its `copy.node_name`.
    pub name: Name,
    pub url: BaseUrl,
    pub version: Name,
    /// The most that it opens to Postgres itself, and not through a pooler.
    pub connections: i32,
    pub hosts_profiles: bool,
    /// Zero is no limit.
    pub max_profiles: i32,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeCounts {
    /// Those that take work.
    pub ready: i64,
    /// Cordoned, draining or revoked.
    pub closed: i64,
    /// Reachable, but with a problem.
    pub ailing: i64,
    pub unreachable: i64,
    pub used_slots: i64,
    /// On nodes that are ready.
    pub free_slots: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstanceCounts {
    pub queued: i64,
    pub starting: i64,
    pub running: i64,
    pub stopping: i64,
    /// Of those that are running, the runs that have not been trading for a while.
    pub unhealthy: i64,
    /// How long the first in the queue has waited.
    pub longest_wait_seconds: i64,
    /// Failover runs that hold a lease.
    pub leased: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProfileCounts {
    /// Those that are not stopped.
    pub active: i64,
    /// Active, with no valid lease.
    pub unhosted: i64,
    /// Hosted, but cut off from an account or unable to close a copy.
    pub ailing: i64,
    pub orders_in_doubt: i64,
}
