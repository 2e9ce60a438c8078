//! Which nodes are silent, and whose work is to be given up.
//!
//! Silence counts only from when some replica began listening without a break.

use std::time::Duration;

use cfleet_api_types::{Intake, Origin};
use cfleet_protocol::AgentProfile;
use cfleet_types::{AttemptId, InstanceId, Name, NodeId};
use chrono::{DateTime, Utc};
use tokio_postgres::Row;

use super::database::{Interval, from_row, prepared};
use super::registration::AgentColumns;
use super::{Result, Store};
use crate::agents::Endpoint;
use crate::decide::lifecycle::Loss;
use crate::decide::snapshot::between;
use crate::settings::Timers;

/// An unfinished attempt on a node that is not reachable.
pub struct Stranded {
    pub id: AttemptId,
    pub instance_id: InstanceId,
    pub loss: Loss,
    /// Zero once it may be reclaimed.
    pub due_in: Duration,
}

from_row!(Stranded { id, instance_id } with |row| {
    due_in: between(row.try_get("now")?, row.try_get("due")?),
    loss: match (row.try_get("is_deleted")?, row.try_get("intake")?) {
        (true, _) => Loss::NodeDeleted,
        (_, Intake::Revoked) => Loss::NodeRevoked,
        _ => Loss::NodeUnreachable { since: row.try_get("unreachable_since")? },
    },
});

impl Store {
    /// Says that this replica is listening for nodes of these origins.
    pub async fn keep_listening(&self, origins: &[Origin], timers: Timers) -> Result<()> {
        let sql = "
            insert into listening select unnest($1), clock_timestamp(), clock_timestamp()
            on conflict (origin) do update
            set since = case when listening.heard_at < clock_timestamp() - $2 then clock_timestamp() else listening.since end,
                heard_at = clock_timestamp()";
        self.reserved.execute(sql, &[&origins, &Interval(timers.max_listener_gap())]).await.map(drop)
    }

    /// Returns the nodes that it marked, and how long until the next one could be due.
    pub async fn mark_silent_nodes(
        &self,
        origins: &[Origin],
        timers: Timers,
    ) -> Result<(Vec<Name>, Option<Duration>)> {
        let sql = "
            with heard as materialized (
                select origin, since from listening where origin = any($1) and heard_at > now() - $3
            ), silent as materialized (
                select id from nodes join heard using (origin)
                where unreachable_since is null and greatest(last_seen_at, created_at, since) + $2 <= now()
                for no key update of nodes skip locked
            ), marked as (
                update nodes set unreachable_since = now() from silent where nodes.id = silent.id returning nodes.id, name
            ), logged as (
                insert into events (kind, message, node_id)
                select 'node.offline', 'Node ' || name || ' went offline', id from marked
            )
            select array(select name from marked), now(),
                   (select min(greatest(last_seen_at, created_at, since)) + $2 from nodes join heard using (origin)
                    where unreachable_since is null)";
        let (ttl, deafness) = (Interval(timers.heartbeat_ttl), Interval(timers.max_listener_gap()));
        let (names, now, due): (_, _, Option<DateTime<Utc>>) =
            self.reserved.one(prepared(sql), &[&origins, &ttl, &deafness]).await?;
        Ok((names, due.map(|due| between(now, due))))
    }

    pub async fn stranded_attempts(&self, origins: &[Origin], timers: Timers) -> Result<Vec<Stranded>> {
        let sql = "
            select a.id, instance_id, intake, unreachable_since, deleted_at is not null as is_deleted, now(),
                   greatest(lease_expires_at, case when deleted_at is not null or intake = 'revoked' then now()
                                                   else greatest(unreachable_since, since + $2) + $3 end) as due
            from nodes n
            join attempts a on a.node_id = n.id and container <> 'removed' and ended_at is null
            left join listening l on l.origin = n.origin and l.origin = any($1) and heard_at > now() - $4
            where unreachable_since is not null and (since is not null or deleted_at is not null or intake = 'revoked')";
        let [ttl, grace, deafness] =
            [timers.heartbeat_ttl, timers.reclaim_grace, timers.max_listener_gap()].map(Interval);
        self.reserved.all(prepared(sql), &[&origins, &ttl, &grace, &deafness]).await
    }

    /// Claims the probes that are due: of manual nodes, and of nodes that a call has failed on.
    pub async fn claim_probes(
        &self,
        manual_period: Duration,
        fault_period: Duration,
    ) -> Result<Vec<(NodeId, Endpoint)>> {
        let sql = "
            with due as materialized (
                select id from nodes
                where deleted_at is null and intake <> 'revoked'
                  and (origin = 'manual' and coalesce(probed_at <= now() - $1, true)
                       or fault is not null and unreachable_since is null and coalesce(probed_at <= now() - $2, true))
                for no key update skip locked
            )
            update nodes set probed_at = now() from due where nodes.id = due.id
            returning nodes.id as node_id, base_url, sealed_secret, certificate";
        let rows: Vec<Row> =
            self.reserved.all(sql, &[&Interval(manual_period), &Interval(fault_period)]).await?;
        rows.iter().map(|row| Ok((row.try_get("node_id")?, self.endpoint_in(row)?))).collect()
    }

    /// Keeps work away from the node until a probe reaches it.
    pub async fn record_fault(&self, node: NodeId, fault: &str) -> Result<()> {
        let sql = "
            update nodes
            set fault = $2, probed_at = now(),
                fault_since = coalesce(case when fault is not null then fault_since end, now())
            where id = $1";
        self.db.execute(sql, &[&node, &fault]).await.map(drop)
    }

    /// For a manual node, an answer to a probe is what a heartbeat is for the others.
    pub async fn record_answer(&self, node: NodeId, profile: Option<&AgentProfile>) -> Result<()> {
        let sql = "
            with old as materialized (
                select id, origin, unreachable_since from nodes
                where id = $1 and deleted_at is null and intake <> 'revoked' for no key update
            ), discovered as (
                update nodes set fault = null from old where nodes.id = old.id and old.origin <> 'manual'
            ), manual as (
                update nodes
                set fault = null, last_seen_at = now(), unreachable_since = null, agent_id = $2, agent_version = $3,
                    capabilities = array_remove($4, 'fence'), image_prefixes = $5, problem = $6,
                    labels = $7, memory_mib = $8,
                    added_capabilities = $9
                from old where nodes.id = old.id and old.origin = 'manual'
                returning nodes.id, name, old.unreachable_since
            )
            insert into events (kind, message, node_id)
            select 'node.online', 'Node ' || name || ' came online', id from manual where unreachable_since is not null";
        let AgentColumns {
            version,
            capabilities,
            added_capabilities,
            image_prefixes,
            labels,
            memory_mib,
            problem,
        } = AgentColumns::of(profile);
        let agent = profile.map(|profile| profile.agent_id);
        self.reserved
            .execute(
                sql,
                &[
                    &node,
                    &agent,
                    &version,
                    &capabilities,
                    &image_prefixes,
                    &problem,
                    &labels,
                    &memory_mib,
                    &added_capabilities,
                ],
            )
            .await
            .map(drop)
    }
}
