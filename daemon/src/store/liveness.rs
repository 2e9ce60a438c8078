//! Which nodes are silent, and whose work is to be given up.
//!
//! Silence counts only from when some replica began listening without a break.

use std::time::Duration;

use cfleet_api_types::{Intake, Origin};
use cfleet_protocol::AgentProfile;
use cfleet_types::{AttemptId, InstanceId, Name, NodeId, between};
use chrono::{DateTime, Utc};
use tokio_postgres::Row;

use super::database::{Interval, from_row, sql};
use super::registration::AgentColumns;
use super::{Result, Store};
use crate::agents::Endpoint;
use crate::decide::lifecycle::Loss;
use crate::settings::Timers;

/// An unfinished attempt on a node that is not reachable.
pub struct StrandedAttempt {
    pub id: AttemptId,
    pub instance_id: InstanceId,
    pub loss: Loss,
    /// How long it is until the attempt may be reclaimed. This is zero once it may.
    pub due_in: Duration,
}

from_row!(StrandedAttempt { id, instance_id } with |row| {
    due_in: between(row.try_get("now")?, row.try_get("due")?),
    loss: match (row.try_get("is_deleted")?, row.try_get("intake")?) {
        (true, _) => Loss::NodeDeleted,
        (_, Intake::Revoked) => Loss::NodeRevoked,
        _ => Loss::NodeUnreachable { since: row.try_get("unreachable_since")? },
    },
});

impl Store {
    /// Records that this replica is listening for nodes of these origins.
    pub async fn record_listening(&self, origins: &[Origin], timers: Timers) -> Result<()> {
        sql!(file "sql/liveness/record_listening.sql", origins, max_gap = Interval(timers.max_listener_gap()))
            .execute(&self.reserved)
            .await
    }

    /// Marks the nodes that have been silent for the heartbeat TTL as unreachable. Returns their names, and how long it
    /// is until the next one could be due.
    pub async fn mark_silent_nodes(
        &self,
        origins: &[Origin],
        timers: Timers,
    ) -> Result<(Vec<Name>, Option<Duration>)> {
        let (names, now, due): (_, _, Option<DateTime<Utc>>) = sql!(
            file "sql/liveness/mark_silent_nodes.sql",
            origins,
            ttl = Interval(timers.heartbeat_ttl),
            max_gap = Interval(timers.max_listener_gap()),
        )
        .prepared()
        .one(&self.reserved)
        .await?;
        Ok((names, due.map(|due| between(now, due))))
    }

    /// Returns the unfinished attempts on unreachable nodes, whether or not they are due to be reclaimed.
    pub async fn stranded_attempts(
        &self,
        origins: &[Origin],
        timers: Timers,
    ) -> Result<Vec<StrandedAttempt>> {
        sql!(
            file "sql/liveness/find_stranded_attempts.sql",
            origins,
            ttl = Interval(timers.heartbeat_ttl),
            grace = Interval(timers.reclaim_grace),
            max_gap = Interval(timers.max_listener_gap()),
        )
        .prepared()
        .all(&self.reserved)
        .await
    }

    /// Claims the probes that are due. Manual nodes are probed once in `manual_period`, and nodes that a call has
    /// failed on once in `fault_period`.
    pub async fn claim_probes(
        &self,
        manual_period: Duration,
        fault_period: Duration,
    ) -> Result<Vec<(NodeId, Endpoint)>> {
        let rows: Vec<Row> = sql!(
            file "sql/liveness/claim_probes.sql",
            manual_period = Interval(manual_period),
            fault_period = Interval(fault_period),
        )
        .prepared()
        .all(&self.reserved)
        .await?;
        rows.iter().map(|row| Ok((row.try_get("node_id")?, self.endpoint_in(row)?))).collect()
    }

    /// Records that a call to the node has failed, which keeps work away from it until a probe reaches it.
    pub async fn record_fault(&self, node: NodeId, fault: &str) -> Result<()> {
        sql!(
            "update nodes
             set fault = @fault, probed_at = now(),
                 fault_since = coalesce(case when fault is not null then fault_since end, now())
             where id = @node",
            node,
            fault,
        )
        .execute(&self.db)
        .await
    }

    /// Records that the node has answered a probe. For a manual node, that is what a heartbeat is for the others.
    pub async fn record_answer(&self, node: NodeId, profile: Option<&AgentProfile>) -> Result<()> {
        let agent = AgentColumns::of(profile);
        sql!(
            file "sql/liveness/record_answer.sql",
            node,
            agent_id = profile.map(|profile| profile.agent_id),
            agent_version = agent.version,
            capabilities = agent.capabilities,
            image_prefixes = agent.image_prefixes,
            problem = agent.problem,
            labels = agent.labels,
            memory_mib = agent.memory_mib,
            added_capabilities = agent.added_capabilities,
        )
        .execute(&self.reserved)
        .await
    }
}
