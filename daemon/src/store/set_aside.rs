//! Keeps work away from a node for a while: after a start has failed on it, or while it is being cleaned.

use std::time::Duration;

use cfleet_protocol::{Fault, Refusal};
use cfleet_types::{AttemptId, Backoff, InstanceId, NodeId};

use super::database::{Interval, Session, from_row, sql};
use super::{Lock, Result, Store};
use crate::decide::placement::Requirements;
use crate::decide::refusal::StartHistory;

const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// How long a node is set aside after each failure in a row.
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(5), LONGEST_PAUSE);
/// Only Postgres knows how often a node has failed, so it gets this many pauses to choose from. The last one repeats.
const PAUSE_COUNT: u32 = 21;
/// The longest that an agent takes to clean up.
const CLEANING_TIME: Duration = Duration::from_secs(60);

/// Selects the rows of `set_aside_nodes` that keep work away at present. A restart of the agent starts a new session,
/// which lifts them.
pub(super) const SET_ASIDE: &str = "(
    select s.* from set_aside_nodes s join nodes n on n.id = s.node_id
    where until > now() and s.session_id is not distinct from n.session_id)";

from_row!(StartHistory { can_start } with |row| {
    requirements: Requirements::from_row(row)?,
    refused_by: row.try_get::<_, Vec<NodeId>>("refused_by")?.into_iter().collect(),
});

impl Store {
    /// Keeps work like this attempt's away from the node for a while. The admins are notified if the node is at fault.
    ///
    /// Starts that were placed before the node was last set aside do not lengthen the pause.
    pub async fn set_aside(&self, node: NodeId, attempt: AttemptId, refusal: &Refusal) -> Result<()> {
        sql!(
            file "sql/set_aside/set_node_aside.sql",
            node,
            attempt,
            reason = refusal.reason,
            affects_all_work = refusal.affects_all_work,
            is_proven = refusal.blame == Fault::Node,
            pauses = Vec::from_iter(BACKOFF.pauses(PAUSE_COUNT).map(Interval)),
        )
        .execute(&self.db)
        .await
    }

    /// Returns what is known of the recent starts of the instance and of others like it.
    pub async fn start_history(&self, instance: InstanceId) -> Result<StartHistory> {
        sql!(file "sql/set_aside/read_start_history.sql", instance, max_age = Interval(LONGEST_PAUSE * 2))
            .one(&self.db)
            .await
    }

    /// Lets the nodes take work like this instance again, once the work and not the nodes has proved to be at fault.
    pub async fn clear_nodes_for(&self, instance: InstanceId) -> Result<()> {
        sql!(
            "delete from set_aside_nodes where lane = (select lane from instances where id = @instance)",
            instance
        )
        .execute(&self.db)
        .await
    }

    /// Keeps work away from an idle node while it is being cleaned. Returns false if the node has work.
    pub async fn begin_cleaning(&self, node: NodeId) -> Result<bool> {
        let begin = |session: Session| async move {
            Lock::Placement.take(&session).await?;
            let written =
                sql!(file "sql/set_aside/begin_cleaning.sql", node, duration = Interval(CLEANING_TIME))
                    .count_changes(&session)
                    .await?;
            Ok(written > 0)
        };
        self.db.transaction(begin).await
    }

    /// Lets the node take work again, unless it is also set aside for a failure.
    pub async fn end_cleaning(&self, node: NodeId) -> Result<()> {
        sql!("delete from set_aside_nodes where node_id = @node and lane = '' and failures = 0", node)
            .execute(&self.db)
            .await?;
        self.signals.wake_queue();
        Ok(())
    }
}
