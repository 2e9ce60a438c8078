//! The counts that show the cluster at a glance.

use cfleet_api_types::{ClusterStatus, NodeCounts};

use super::database::{from_row, json, sql};
use super::nodes::NODES;
use super::queue::LANES;
use super::replicas::REPLICAS;
use super::schedules::IS_SCHEDULED;
use super::set_aside::SET_ASIDE;
use super::{Result, Store};

from_row!(ClusterStatus { held_since } with |row| {
    replicas: json(row, "replicas")?,
    nodes: None,
    instances: json(row, "instances")?,
    profiles: json(row, "profiles")?,
});

from_row!(NodeCounts { ready, closed, ailing, unreachable, used_slots, free_slots });

impl Store {
    /// Returns the status without the counts of nodes, which cost more to read. [`Self::node_counts`] has those.
    pub async fn status(&self) -> Result<ClusterStatus> {
        sql!(file "sql/status/read_status.sql" with [LANES, REPLICAS, IS_SCHEDULED])
            .prepared()
            .one(&self.db)
            .await
    }

    pub async fn node_counts(&self) -> Result<NodeCounts> {
        sql!(file "sql/status/count_nodes.sql" with [NODES, SET_ASIDE]).one(&self.db).await
    }
}
