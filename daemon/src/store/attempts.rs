//! Attempts as the tracker sees them, and the claims that spread tracking over replicas.
//!
//! A claim only saves work. Two replicas that track one attempt do no harm.

use std::time::Duration;

use cfleet_api_types::{AttemptNumber, ContainerState, State};
use cfleet_protocol::container_name;
use cfleet_types::{AgentId, AttemptId, Capability, HumanDuration, InstanceId, Kind, NodeId};
use chrono::{DateTime, Utc};
use tokio_postgres::Row;

use super::database::{FromRow, Interval, from_row, json, prepared};
use super::nodes::capabilities_in;
use super::{Result, Store};
use crate::agents::Endpoint;
use crate::decide::snapshot::Policy;

/// How long a claim lasts without renewal.
pub const CLAIM: Duration = Duration::from_secs(6);

#[derive(Debug)]
pub struct Tracked {
    pub id: AttemptId,
    pub instance_id: InstanceId,
    pub kind: Kind,
    pub is_cbot: bool,
    pub is_member: bool,
    pub time_limit: Option<HumanDuration>,
    pub is_unhealthy: bool,
    pub started_at: Option<DateTime<Utc>>,
    pub state: State,
    pub container: ContainerState,
    pub container_since: DateTime<Utc>,
    pub now: DateTime<Utc>,
    pub is_fenced: bool,
    /// `None` under protocol 1 alone.
    pub agent_id: Option<AgentId>,
    pub node_id: NodeId,
    pub capabilities: Vec<Capability>,
    pub is_reachable: bool,
    /// The node's heartbeats say when a container has exited.
    pub reports_exits: bool,
    /// Why its node last said that it cannot see the container.
    pub unconfirmed: Option<String>,
    /// A heartbeat has told of its end, and what it left is still on its node.
    pub is_uncollected: bool,
    /// When a run's log and home folder are next to be saved.
    pub save_at: DateTime<Utc>,
    pub number: AttemptNumber,
}

from_row!(Tracked {
    id,
    instance_id,
    kind,
    is_cbot,
    state,
    container,
    container_since,
    now,
    is_fenced,
    agent_id,
    node_id,
    is_reachable,
    reports_exits,
    is_member,
    is_unhealthy,
    started_at, unconfirmed, is_uncollected, save_at, number,
} with |row| { capabilities: capabilities_in(row)?, time_limit: json::<Policy>(row, "policy")?.time_limit });

impl Tracked {
    pub fn container_name(&self) -> String {
        container_name(self.kind, self.id)
    }

    /// Whether its pulse or its age is judged while it runs.
    pub fn is_reviewed(&self) -> bool {
        self.is_cbot || self.time_limit.is_some()
    }
}

pub(super) const TRACKED_COLUMNS: &str = "
    now(), a.id, instance_id, a.state, container, container_since, is_fenced, a.agent_id, node_id,
    is_unhealthy, started_at, i.kind, i.cbot is not null as is_cbot, i.sweep_id is not null as is_member, i.policy,
    a.number, unconfirmed, is_uncollected, save_at, n.capabilities || n.added_capabilities as capabilities,
    n.base_url, n.sealed_secret, n.certificate,
    n.unreachable_since is null as is_reachable, n.secret_fingerprint is not null as reports_exits";
pub(super) const TRACKED_TABLES: &str =
    "attempts a join instances i on i.id = a.instance_id join nodes n on n.id = a.node_id";

impl Store {
    pub async fn attempt(&self, id: AttemptId) -> Result<Option<(Tracked, Endpoint)>> {
        let sql = format!("select {TRACKED_COLUMNS} from {TRACKED_TABLES} where a.id = $1");
        self.db.first(prepared(&sql), &[&id]).await?.map(|row| self.tracked(&row)).transpose()
    }

    pub async fn numbered_attempt(
        &self,
        instance: InstanceId,
        number: AttemptNumber,
    ) -> Result<Option<(Tracked, Endpoint)>> {
        let sql = format!(
            "select {TRACKED_COLUMNS} from {TRACKED_TABLES} where a.instance_id = $1 and a.number = $2"
        );
        self.db.first(prepared(&sql), &[&instance, &number]).await?.map(|row| self.tracked(&row)).transpose()
    }

    pub(super) fn tracked(&self, row: &Row) -> Result<(Tracked, Endpoint)> {
        Ok((Tracked::from_row(row)?, self.endpoint_in(row)?))
    }

    /// Keeps other replicas from claiming these attempts for about `pause`.
    pub async fn defer(&self, attempts: &[AttemptId], pause: Duration) -> Result<()> {
        let sql = "
            update attempts set check_at = now() + $2
            where id = any(array(select id from attempts where id = any($1) and check_at not between now() + $2 * 0.8 and now() + $2
                                 for no key update skip locked))";
        self.db.execute(sql, &[&attempts, &Interval(pause)]).await.map(drop)
    }

    /// Claims attempts that need a look and that nobody is tracking. It does not read those
    /// that simply run.
    pub async fn claim_due(&self, hears_heartbeats: bool, except: &[AttemptId]) -> Result<Vec<AttemptId>> {
        let sql = "
            with wanting as (
                select id, check_at from attempts where container <> 'removed' and (state, container) <> ('running', 'alive')
                union all
                select id, check_at from attempts where container <> 'removed' and review_at <= now()
                union all
                select id, check_at from attempts where is_run and state = 'running' and save_at <= now()
                union all
                select id, check_at from attempts where container <> 'removed' and node_id = any(array(
                    select id from nodes where not $2 or secret_fingerprint is null))
            ), due as materialized (
                select a.id from attempts a join nodes n on n.id = a.node_id
                where a.id = any(array(select id from wanting where check_at <= now() and id <> all($3)))
                  and container <> 'removed' and check_at <= now() and n.unreachable_since is null
                order by check_at limit 500
                for no key update of a skip locked
            )
            update attempts set check_at = now() + $1 from due where attempts.id = due.id returning attempts.id";
        self.db.column(sql, &[&Interval(CLAIM), &hears_heartbeats, &except]).await
    }

    /// To be called before a container is removed, after which only Postgres has its result.
    pub async fn await_standby(&self) -> Result<()> {
        self.db.await_standby().await
    }

    pub async fn schedule_save(&self, attempt: AttemptId, after: Duration) -> Result<()> {
        let sql =
            "update attempts set save_at = now() + $2, check_at = least(check_at, now() + $2) where id = $1";
        self.db.execute(sql, &[&attempt, &Interval(after)]).await.map(drop)
    }

    /// Makes sure that what the attempt left is collected before its container is removed.
    pub async fn mark_uncollected(&self, attempt: AttemptId) -> Result<()> {
        self.db
            .execute("update attempts set is_uncollected = true where id = $1", &[&attempt])
            .await
            .map(drop)
    }
}
