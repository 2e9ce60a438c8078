//! Attempts as the tracker sees them, and the claims that spread tracking over replicas.
//!
//! A claim only saves work. Two replicas that track one attempt do no harm.

use std::time::Duration;

use cfleet_api_types::{AttemptNumber, ContainerState, State};
use cfleet_protocol::container_name;
use cfleet_types::{AgentId, AttemptId, Capability, HumanDuration, InstanceId, Kind, NodeId};
use chrono::{DateTime, Utc};
use tokio_postgres::Row;

use super::database::{FromRow, Interval, from_row, json, sql};
use super::nodes::capabilities_in;
use super::{Result, Store};
use crate::agents::Endpoint;
use crate::decide::snapshot::Policy;

/// How long a claim lasts without renewal.
pub const CLAIM_DURATION: Duration = Duration::from_secs(6);

pub(super) const TRACKED_COLUMNS: &str = include_str!("sql/attempts/tracked_columns.sql");
pub(super) const TRACKED_TABLES: &str =
    "attempts a join instances i on i.id = a.instance_id join nodes n on n.id = a.node_id";

/// The condition on an attempt that matches [`ContainerState::may_be_alive`].
pub(super) const MAY_BE_ALIVE: &str =
    "container in ({ContainerState::Pending}, {ContainerState::Alive}, {ContainerState::Missing})";

/// An attempt, with what the tracker needs to know of its instance and its node.
#[derive(Debug)]
pub struct TrackedAttempt {
    pub id: AttemptId,
    pub instance_id: InstanceId,
    pub kind: Kind,
    /// Whether the instance runs a cBot, and not some other program.
    pub is_cbot: bool,
    /// Whether the instance is a member of a sweep.
    pub is_member: bool,
    /// Whether cTrader is to leave the result of a Monte Carlo test.
    pub has_monte_carlo: bool,
    pub time_limit: Option<HumanDuration>,
    pub is_unhealthy: bool,
    pub started_at: Option<DateTime<Utc>>,
    pub state: State,
    pub container: ContainerState,
    /// When `container` last changed.
    pub container_since: DateTime<Utc>,
    /// When this was read, by Postgres's clock.
    pub now: DateTime<Utc>,
    /// Whether the container ends by itself unless heartbeats keep extending its lease.
    pub is_fenced: bool,
    /// The agent that the attempt was placed on. A legacy agent has no id.
    pub agent_id: Option<AgentId>,
    pub node_id: NodeId,
    /// What the node's agent can do.
    pub capabilities: Vec<Capability>,
    /// Whether the node is reachable.
    pub is_reachable: bool,
    /// Whether the node's heartbeats say when a container has exited.
    pub reports_exits: bool,
    /// Why the node last said that it cannot see the container. This is absent while it can.
    pub unconfirmed: Option<String>,
    /// Whether a heartbeat has reported the attempt's end, and its log, reports and home folder are still on its node.
    pub is_uncollected: bool,
    /// When a run's log and home folder are next to be saved.
    pub save_at: DateTime<Utc>,
    pub number: AttemptNumber,
}

from_row!(TrackedAttempt {
    id, instance_id, kind, is_cbot, is_member, is_unhealthy, started_at, state, container, container_since, now,
    is_fenced, agent_id, node_id, is_reachable, reports_exits, unconfirmed, is_uncollected, save_at, number,
    has_monte_carlo,
} with |row| {
    capabilities: capabilities_in(row)?,
    time_limit: json::<Policy>(row, "policy")?.time_limit,
});

impl TrackedAttempt {
    pub fn container_name(&self) -> String {
        container_name(self.kind, self.id)
    }

    /// Returns whether the attempt's container should be running.
    pub fn is_wanted(&self) -> bool {
        matches!(self.state, State::Starting | State::Running)
    }

    /// Returns whether the attempt's activity or its age is judged while it runs.
    pub fn is_reviewed(&self) -> bool {
        self.is_cbot || self.time_limit.is_some()
    }
}

impl Store {
    /// Returns the attempt and its node's endpoint.
    pub async fn attempt(&self, id: AttemptId) -> Result<Option<(TrackedAttempt, Endpoint)>> {
        let row = sql!(
            "select {TRACKED_COLUMNS} from {TRACKED_TABLES} where a.id = @id" with [TRACKED_COLUMNS, TRACKED_TABLES],
            id,
        )
        .prepared()
        .first(&self.db)
        .await?;
        row.map(|row| self.tracked_in(&row)).transpose()
    }

    /// Returns the instance's attempt with this number, and its node's endpoint.
    pub async fn numbered_attempt(
        &self,
        instance: InstanceId,
        number: AttemptNumber,
    ) -> Result<Option<(TrackedAttempt, Endpoint)>> {
        let row = sql!(
            "select {TRACKED_COLUMNS} from {TRACKED_TABLES} where a.instance_id = @instance and a.number = @number"
            with [TRACKED_COLUMNS, TRACKED_TABLES],
            instance,
            number,
        )
        .prepared()
        .first(&self.db)
        .await?;
        row.map(|row| self.tracked_in(&row)).transpose()
    }

    /// Reads a row that has the [`TRACKED_COLUMNS`].
    pub(super) fn tracked_in(&self, row: &Row) -> Result<(TrackedAttempt, Endpoint)> {
        Ok((TrackedAttempt::from_row(row)?, self.endpoint_in(row)?))
    }

    /// Keeps other replicas from claiming these attempts for about `pause`. A pause of zero hands them over at once.
    pub async fn extend_claims(&self, attempts: &[AttemptId], pause: Duration) -> Result<()> {
        sql!(file "sql/attempts/extend_claims.sql", attempts, pause = Interval(pause)).execute(&self.db).await
    }

    /// Claims the attempts that need a look and that nobody is tracking, apart from those in `except`.
    ///
    /// A replica that receives no heartbeats learns of no exits from them, so it claims running attempts too.
    pub async fn claim_due(&self, receives_heartbeats: bool, except: &[AttemptId]) -> Result<Vec<AttemptId>> {
        sql!(file "sql/attempts/claim_due.sql", claim_duration = Interval(CLAIM_DURATION), receives_heartbeats, except)
            .prepared()
            .column(&self.db)
            .await
    }

    /// Returns once the standby has all that has been read. Call it before a container is removed, because from then
    /// on only Postgres has the container's result.
    pub async fn await_standby(&self) -> Result<()> {
        self.db.await_standby().await
    }

    /// Sets when the run's log and home folder are next to be saved.
    pub async fn schedule_save(&self, attempt: AttemptId, after: Duration) -> Result<()> {
        sql!(
            "update attempts set save_at = now() + @after, check_at = least(check_at, now() + @after)
             where id = @attempt",
            attempt,
            after = Interval(after),
        )
        .execute(&self.db)
        .await
    }

    /// Makes sure that what the attempt left is collected before its container is removed.
    pub async fn mark_uncollected(&self, attempt: AttemptId) -> Result<()> {
        sql!("update attempts set is_uncollected = true where id = @attempt", attempt).execute(&self.db).await
    }
}
