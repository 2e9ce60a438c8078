//! Moving work off draining nodes.

use cfleet_api_types::Node;
use cfleet_types::{AttemptId, InstanceId, NodeId};
use postgres_types::Json;
use serde_json::json;

use super::database::{Session, from_row, sql};
use super::nodes::NODES;
use super::set_aside::SET_ASIDE;
use super::{Lock, Result, Store};
use crate::decide::drain::{self, LeavingRun};
use crate::decide::placement::Requirements;

from_row!(LeavingRun { attempt, instance, avoided, move_to, is_moving, planned_stop } with |row| {
    requirements: Requirements::from_row(row)?.with_home(row.try_get("has_home")?),
});

/// Returns the runs that are to leave their nodes, or are stopping in order to.
pub(super) async fn leaving_runs(session: &Session) -> Result<Vec<LeavingRun>> {
    sql!(file "sql/drains/find_leaving_runs.sql" with [SET_ASIDE]).all(session).await
}

impl Store {
    /// Drains the node, and has its backtests start again elsewhere. `cause` completes "Node n1 is draining, since".
    pub async fn evict_node(&self, id: NodeId, cause: &str) -> Result<()> {
        self.execute_between_placements(sql!(file "sql/drains/evict_node.sql", id, cause)).await?;
        self.signals.wake_nodes();
        Ok(())
    }

    pub async fn backtests_to_evict(&self) -> Result<Vec<(InstanceId, AttemptId)>> {
        sql!(
            "select instance_id, a.id from nodes n join attempts a on a.node_id = n.id
             where is_evicting and intake = {Intake::Draining} and container <> {ContainerState::Removed}
               and not is_run and state in ({State::Starting}, {State::Running})"
        )
        .prepared()
        .all(&self.db)
        .await
    }
    /// Keeps a slot for each run on a draining node, and returns those that have one and have yet to be stopped, each
    /// with the node that it goes to. Returns `None` if no draining node has a run, or the cluster is held.
    pub async fn plan_moves(&self) -> Result<Option<Vec<(LeavingRun, Node)>>> {
        let is_needed: bool = sql!(
            "select exists (
                 select from nodes n join attempts a on a.node_id = n.id, cluster
                 where intake = {Intake::Draining} and container <> {ContainerState::Removed} and is_run
                   and held_since is null)"
        )
        .value(&self.db)
        .await?;
        if !is_needed {
            return Ok(None);
        }
        let plan = |session: Session| async move {
            Lock::Placement.take(&session).await?;
            let runs = leaving_runs(&session).await?;
            let nodes = sql!("{NODES}" with [NODES, SET_ASIDE]).all(&session).await?;
            let moves = drain::plan(runs, nodes);
            let rows = Vec::from_iter(moves.iter().map(|(run, destination)| move_as_json(run, destination)));
            sql!(file "sql/drains/record_moves.sql", moves = Json(rows)).execute(&session).await?;
            let not_yet_stopping = moves.into_iter().filter(|(run, _)| !run.is_moving);
            Ok(Some(not_yet_stopping.filter_map(|(run, node)| Some((run, node.ok()?))).collect()))
        };
        self.db.transaction(plan).await
    }

    /// Returns whether the attempt's node is still draining, and `node` is keeping a slot for the attempt's run.
    pub async fn is_moving_to(&self, attempt: AttemptId, node: NodeId) -> Result<bool> {
        sql!(
            "select from attempts a join nodes n on n.id = a.node_id
             where a.id = @attempt and move_to = @node and intake = {Intake::Draining}",
            attempt,
            node,
        )
        .exists(&self.db)
        .await
    }
}

/// Describes a move as `record_moves.sql` takes it. A run without a destination comes with the reason instead.
fn move_as_json(run: &LeavingRun, destination: &std::result::Result<Node, String>) -> serde_json::Value {
    match destination {
        Ok(node) => json!([run.attempt, node.id, format!("The run moves once {} has its image", node.name)]),
        Err(reason) => {
            json!([run.attempt, null, format!("The run stays until another node can take it. {reason}")])
        }
    }
}
