//! Nodes as admins see and manage them.

use cfleet_api_types::{EventKind, Intake, Node};
use cfleet_protocol::DEFAULT_MAX_INSTANCES;
use cfleet_types::{Capability, Mode, Name, NodeId, Secret};
use tokio_postgres::Row;

use super::database::{Session, from_row, sql};
use super::set_aside::SET_ASIDE;
use super::{Lock, Result, Store};
use crate::agents::Endpoint;

/// Selects the nodes as the API shows them. A statement that uses it also needs [`SET_ASIDE`].
pub(super) const NODES: &str = include_str!("sql/nodes/select_nodes.sql");

/// Reads the column `capabilities`, and leaves out those that only a later release knows.
pub(super) fn capabilities_in(row: &Row) -> Result<Vec<Capability>> {
    let words: Vec<&str> = row.try_get("capabilities")?;
    Ok(words.into_iter().filter_map(|word| word.parse().ok()).collect())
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
    stray_containers, pool,
} with |row| { capabilities: capabilities_in(row)? });

/// A node that an admin adds by its address. It sends no heartbeats, and is probed instead.
pub struct ManualNode {
    pub id: NodeId,
    pub name: Name,
    pub endpoint: Endpoint,
    pub mode: Mode,
    pub max_instances: i32,
}

/// Returns how many slots a node has. An announced number of zero or less stands for the default.
pub(super) fn capacity(announced: i32) -> i32 {
    if announced > 0 { announced } else { DEFAULT_MAX_INSTANCES }
}

impl Store {
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        sql!("{NODES}" with [NODES, SET_ASIDE]).all(&self.db).await
    }

    /// Returns up to `limit` nodes in the order of their names, starting after `name`.
    pub async fn nodes_after(&self, name: Option<&Name>, limit: usize) -> Result<Vec<Node>> {
        sql!(
            "{NODES} and (@name is null or name > @name) order by name limit @limit" with [NODES, SET_ASIDE],
            name,
            limit = limit as i64,
        )
        .all(&self.db)
        .await
    }

    pub async fn node(&self, id: NodeId) -> Result<Option<Node>> {
        sql!("{NODES} and id = @id" with [NODES, SET_ASIDE], id).first(&self.db).await
    }

    /// Returns the latest reason for each node that is set aside for some work through its own fault.
    pub async fn reasons_for_setting_aside(&self) -> Result<Vec<(NodeId, String)>> {
        sql!(
            "select distinct on (node_id) node_id, reason from {SET_ASIDE} s
             where is_proven order by node_id, set_at desc"
            with [SET_ASIDE]
        )
        .all(&self.db)
        .await
    }

    /// Returns what is needed to call the node, unless it has been deleted.
    pub async fn endpoint(&self, id: NodeId) -> Result<Option<Endpoint>> {
        let row = sql!(
            "select id as node_id, base_url, sealed_secret, certificate from nodes
             where id = @id and deleted_at is null",
            id,
        )
        .first(&self.reserved)
        .await?;
        row.map(|row| self.endpoint_in(&row)).transpose()
    }

    /// Reads the columns `node_id`, `base_url`, `sealed_secret` and `certificate`.
    pub(super) fn endpoint_in(&self, row: &Row) -> Result<Endpoint> {
        let secret = self.keyring.open_json(row.try_get("node_id")?, row.try_get("sealed_secret")?)?;
        Ok(Endpoint { base_url: row.try_get("base_url")?, secret, certificate: row.try_get("certificate")? })
    }

    /// Adds the node, unless its id or its name is taken. It gets no work until a probe has reached it.
    pub async fn add_manual_node(&self, node: &ManualNode) -> Result<()> {
        sql!(
            file "sql/nodes/add_manual_node.sql",
            id = node.id,
            name = node.name,
            base_url = node.endpoint.base_url,
            mode = node.mode,
            max_instances = capacity(node.max_instances),
            sealed_secret = self.keyring.seal_json(node.id.0, &node.endpoint.secret),
            certificate = node.endpoint.certificate,
        )
        .execute(&self.db)
        .await
    }

    /// Sets the node's scheduling state. Once this returns, no replica places work by the old one. Revocation is final.
    pub async fn set_intake(&self, id: NodeId, intake: Intake) -> Result<()> {
        let event_kind = match intake {
            Intake::Open => EventKind::NodeUncordoned,
            Intake::Cordoned => EventKind::NodeCordoned,
            Intake::Draining => EventKind::NodeDraining,
            Intake::Revoked => EventKind::NodeRevoked,
        };
        self.execute_between_placements(sql!(file "sql/nodes/set_intake.sql", id, intake, event_kind))
            .await?;
        self.signals.wake_nodes();
        Ok(())
    }

    /// Deletes the node and returns true. Without `force`, it keeps a reachable node that has work, and returns false.
    pub async fn delete_node(&self, id: NodeId, force: bool) -> Result<bool> {
        let delete = |session: Session| async move {
            Lock::Placement.take(&session).await?;
            sql!(file "sql/nodes/delete_node.sql", id, force).value(&session).await
        };
        let is_gone = self.db.transaction(delete).await?;
        self.signals.wake_nodes();
        Ok(is_gone)
    }

    /// Makes the replies to the node's heartbeats ask it for a new secret, until it has sent one.
    pub async fn ask_for_new_secret(&self, id: NodeId) -> Result<()> {
        sql!("update nodes set is_rotating_secret = true where id = @id", id).execute(&self.db).await
    }

    /// Replaces the secret with which a manual node is called.
    pub async fn set_manual_secret(&self, id: NodeId, secret: &Secret) -> Result<()> {
        sql!(file "sql/nodes/set_manual_secret.sql", id, sealed_secret = self.keyring.seal_json(id.0, secret))
            .execute(&self.db)
            .await
    }
}
