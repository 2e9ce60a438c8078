//! Nodes as admins see and steer them.

use std::sync::LazyLock;

use cfleet_api_types::{EventKind, Intake, Node};
use cfleet_protocol::DEFAULT_MAX_INSTANCES;
use cfleet_types::{Capability, Mode, Name, NodeId, Secret};
use tokio_postgres::Row;

use super::ailments::SET_ASIDE;
use super::database::from_row;
use super::{Lock, Result, Store};
use crate::agents::Endpoint;

pub(super) static ALL: LazyLock<String> = LazyLock::new(|| {
    format!("
    select id, name, base_url, mode, max_instances, origin, intake, last_seen_at, agent_version,
           capabilities || added_capabilities as capabilities,
           image_prefixes, is_rotating_secret, stray_containers, unreachable_since is null as is_reachable,
           coalesce(problem, fault, set_aside.reason) as problem, labels, memory_mib,
           case when intake = 'draining' then (
               select move_note from attempts
               where node_id = nodes.id and container <> 'removed' and state = 'running' and move_note is not null
               order by move_to nulls first limit 1
           ) end as drain_wait_reason,
           coalesce(slots, 0) as active_instances,
           least(coalesce(reserved_mib, 0), 2e9::int)::int as reserved_mib,
           least(coalesce(reserved_by_runs_mib, 0), 2e9::int)::int as reserved_by_runs_mib
    from nodes left join loads on loads.node_id = id
    left join {SET_ASIDE} set_aside on set_aside.node_id = id and lane = ''
    where deleted_at is null")
});

/// Leaves out those that only a later release knows.
pub(super) fn capabilities_in(row: &Row) -> Result<Vec<Capability>> {
    Ok(row
        .try_get::<_, Vec<&str>>("capabilities")?
        .into_iter()
        .filter_map(|word| word.parse().ok())
        .collect())
}

from_row!(Node {
    id,
    name,
    base_url,
    mode,
    max_instances,
    active_instances,
    memory_mib,
    reserved_mib,
    reserved_by_runs_mib,
    labels,
    is_reachable,
    origin,
    intake,
    problem,
    drain_wait_reason,
    last_seen_at,
    agent_version,
    image_prefixes,
    is_rotating_secret,
    stray_containers,
} with |row| { capabilities: capabilities_in(row)? });

pub struct ManualNode {
    pub id: NodeId,
    pub name: Name,
    pub endpoint: Endpoint,
    pub mode: Mode,
    pub max_instances: i32,
}

/// Zero or less stands for the default.
pub(super) fn capacity(announced: i32) -> i32 {
    if announced > 0 { announced } else { DEFAULT_MAX_INSTANCES }
}

impl Store {
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        self.db.all(&*ALL, &[]).await
    }

    pub async fn nodes_after(&self, name: Option<&Name>, limit: usize) -> Result<Vec<Node>> {
        let sql = format!("{} and ($1 is null or name > $1) order by name limit $2", *ALL);
        self.db.all(&sql, &[&name, &(limit as i64)]).await
    }

    pub async fn node(&self, id: NodeId) -> Result<Option<Node>> {
        self.db.first(&format!("{} and id = $1", *ALL), &[&id]).await
    }

    /// For each node that is set aside for some work through its own fault, the latest reason.
    pub async fn reasons_for_setting_aside(&self) -> Result<Vec<(NodeId, String)>> {
        let sql = format!(
            "select distinct on (node_id) node_id, reason from {SET_ASIDE} s
             where is_proven order by node_id, set_at desc"
        );
        self.db.all(&sql, &[]).await
    }

    pub async fn endpoint(&self, id: NodeId) -> Result<Option<Endpoint>> {
        let sql = "select id as node_id, base_url, sealed_secret, certificate from nodes where id = $1 and deleted_at is null";
        self.reserved.first(sql, &[&id]).await?.map(|row| self.endpoint_in(&row)).transpose()
    }

    pub(super) fn endpoint_in(&self, row: &Row) -> Result<Endpoint> {
        let secret = self.keyring.open_json(row.try_get("node_id")?, row.try_get("sealed_secret")?)?;
        Ok(Endpoint { base_url: row.try_get("base_url")?, secret, certificate: row.try_get("certificate")? })
    }

    /// Does nothing if the id or the name is taken. The node gets no work until a probe has reached it.
    pub async fn add_manual_node(&self, node: &ManualNode) -> Result<()> {
        let sql = "
            with added as (
                insert into nodes (id, name, origin, base_url, mode, max_instances, sealed_secret, certificate, fault)
                values ($1, $2, 'manual', $3, $4, $5, $6, $7, 'It has not answered yet')
                on conflict do nothing
                returning id, name
            ), inherited as (
                update attempts set node_id = added.id from added, nodes former
                where former.id = node_id and former.deleted_at is not null and former.name = added.name
                  and container <> 'removed'
            )
            insert into events (kind, message, node_id) select 'node.registered', 'Node ' || name || ' was added', id from added";
        let ManualNode { id, name, endpoint, mode, max_instances } = node;
        let sealed = self.keyring.seal_json(id.0, &endpoint.secret);
        let added = self
            .db
            .execute(
                sql,
                &[
                    id,
                    name,
                    &endpoint.base_url,
                    mode,
                    &capacity(*max_instances),
                    &sealed,
                    &endpoint.certificate,
                ],
            )
            .await;
        added.map(drop)
    }

    /// Once this returns, no replica places work against the new intake. Revocation is final.
    pub async fn set_intake(&self, id: NodeId, intake: Intake) -> Result<()> {
        let sql = "
            with changed as (
                update nodes
                set intake = $2, unreachable_since = coalesce(unreachable_since, case when $2 = 'revoked' then now() end)
                where id = $1 and deleted_at is null and intake not in ($2, 'revoked')
                returning id, name
            )
            insert into events (kind, message, node_id) select $3, format('Node %s is %s', name, $2), id from changed";
        let kind = &match intake {
            Intake::Open => EventKind::NodeUncordoned,
            Intake::Cordoned => EventKind::NodeCordoned,
            Intake::Draining => EventKind::NodeDraining,
            Intake::Revoked => EventKind::NodeRevoked,
        };
        self.between_placements(sql, &[&id, &intake, kind]).await.inspect(|()| self.signals.wake_nodes())
    }

    /// Unless forced, leaves a reachable node that has work, and returns false.
    pub async fn delete_node(&self, id: NodeId, force: bool) -> Result<bool> {
        let sql = "
            with deleted as (
                update nodes set deleted_at = now(), unreachable_since = coalesce(unreachable_since, now())
                where id = $1 and deleted_at is null
                  and ($2 or unreachable_since is not null
                       or not exists (select from attempts where node_id = $1 and ended_at is null))
                returning id, name
            ), logged as (
                insert into events (kind, message, node_id)
                select 'node.deleted', 'Node ' || name || ' was deleted', id from deleted
            )
            select exists (select from deleted) or not exists (select from nodes where id = $1 and deleted_at is null)";
        self.db
            .transaction(|session| async move {
                Lock::Placement.take(&session).await?;
                Ok(session.first(sql, &[&id, &force]).await? == Some((true,)))
            })
            .await
            .inspect(|_| self.signals.wake_nodes())
    }

    pub async fn ask_for_new_secret(&self, id: NodeId) -> Result<()> {
        self.db.execute("update nodes set is_rotating_secret = true where id = $1", &[&id]).await.map(drop)
    }

    pub async fn set_manual_secret(&self, id: NodeId, secret: &Secret) -> Result<()> {
        let sql = "
            with changed as (update nodes set sealed_secret = $2 where id = $1 and sealed_secret <> $2 returning id, name)
            insert into events (kind, message, node_id)
            select 'node.secretRotated', 'Node ' || name || ' has a new secret', id from changed";
        self.db.execute(sql, &[&id, &self.keyring.seal_json(id.0, secret)]).await.map(drop)
    }
}
