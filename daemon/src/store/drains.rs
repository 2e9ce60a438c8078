//! Moving runs off draining nodes.

use cfleet_api_types::Node;
use cfleet_types::{AttemptId, NodeId};
use postgres_types::Json;

use super::ailments::SET_ASIDE;
use super::database::{Session, from_row};
use super::{Lock, Result, Store, nodes};
use crate::decide::drain::{self, LeavingRun};
use crate::decide::placement::Requirements;

from_row!(LeavingRun { attempt, instance, avoided, move_to, is_moving } with |row| {
    demand: Requirements::from_row(row)?.with_home(row.try_get("has_home")?),
});

/// The runs that are to leave their nodes, or are stopping in order to.
pub(super) async fn leaving_runs(session: &Session) -> Result<Vec<LeavingRun>> {
    let sql = format!(
        "select a.id as attempt, i.id as instance, move_to, is_moving, kind, image, needs, i.labels, i.memory_mib,
                array(select node_id from {SET_ASIDE} s where lane = i.lane) as avoided,
                exists (select from homes where id = i.id and sealed_archive is not null) as has_home
         from attempts a join instances i on i.id = a.instance_id
         where a.id in (
                 select id from attempts where ended_at is null and move_to is not null
                 union
                 select a.id from nodes n join attempts a on a.node_id = n.id
                 where intake = 'draining' and container <> 'removed' and is_run)
           and a.ended_at is null
           and (is_moving or a.state <> 'stopping' and exists (
                 select from nodes where id = a.node_id and intake = 'draining' and unreachable_since is null))
         order by i.seq"
    );
    session.all(&sql, &[]).await
}

impl Store {
    /// Keeps a slot for each run on a draining node, and returns those that have one and have yet to be stopped.
    pub async fn plan_moves(&self) -> Result<Option<Vec<(LeavingRun, Node)>>> {
        let is_needed = "
            select exists (
                select from nodes n join attempts a on a.node_id = n.id, cluster
                where intake = 'draining' and container <> 'removed' and is_run and held_since is null)";
        let write = "
            update attempts a set move_to = (move->>1)::uuid, move_note = move->>2
            from jsonb_array_elements($1) move
            where a.id = any(array(
                    select id from attempts
                    where id in (select (value->>0)::uuid from jsonb_array_elements($1)) for no key update skip locked))
              and a.id = (move->>0)::uuid
              and (move_to, move_note) is distinct from ((move->>1)::uuid, move->>2)";
        if self.db.one::<(bool,)>(is_needed, &[]).await? == (false,) {
            return Ok(None);
        }
        let plan = |session: Session| async move {
            Lock::Placement.take(&session).await?;
            let moves = drain::plan(leaving_runs(&session).await?, session.all(&*nodes::ALL, &[]).await?);
            let row = |(run, node): &(LeavingRun, std::result::Result<Node, String>)| match node {
                Ok(node) => {
                    (run.attempt, Some(node.id), format!("The run moves once {} has its image", node.name))
                }
                Err(reason) => {
                    (run.attempt, None, format!("The run stays until another node can take it. {reason}"))
                }
            };
            session.execute(write, &[&Json(Vec::from_iter(moves.iter().map(row)))]).await?;
            let ready = moves.into_iter().filter(|(run, _)| !run.is_moving);
            Ok(Some(ready.filter_map(|(run, node)| Some((run, node.ok()?))).collect()))
        };
        self.db.transaction(plan).await
    }

    /// Whether the node is keeping a slot for the attempt's run.
    pub async fn is_moving_to(&self, attempt: AttemptId, node: NodeId) -> Result<bool> {
        let sql = "
            select from attempts a join nodes n on n.id = a.node_id
            where a.id = $1 and move_to = $2 and intake = 'draining'";
        Ok(self.db.execute(sql, &[&attempt, &node]).await? > 0)
    }
}
