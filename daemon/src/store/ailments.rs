//! Nodes that report in and yet cannot work: setting them aside, and telling people of them.

use std::time::Duration;

use cfleet_protocol::{Blame, Refusal};
use cfleet_types::{AttemptId, InstanceId, NodeId};

use super::database::{Interval, from_row};
use super::{Lock, Result, Store};
use crate::decide::placement::Requirements;
use crate::decide::refusal::StartHistory;

/// A node is set aside for the first of these, and then for twice as long each time up to the second.
const FIRST_BACK_OFF: Duration = Duration::from_secs(5);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
/// The longest that an agent takes to clean up.
const CLEANING_TIME: Duration = Duration::from_secs(60);

/// The rows of `set_aside_nodes` that keep work away at present.
pub(super) const SET_ASIDE: &str = "(
    select s.* from set_aside_nodes s join nodes n on n.id = s.node_id
    where until > now() and s.session_id is not distinct from n.session_id)";

from_row!(StartHistory { can_start } with |row| {
    demand: Requirements::from_row(row)?,
    refused_by: row.try_get::<_, Vec<NodeId>>("refused_by")?.into_iter().collect(),
});

impl Store {
    /// Keeps work like this attempt's away from the node for a while. The admins are told if the node is at fault.
    ///
    /// Starts that were placed before the node was last set aside do not lengthen that.
    pub async fn set_aside(&self, node: NodeId, attempt: AttemptId, refusal: &Refusal) -> Result<()> {
        let sql = "
            with failed as (
                select n.id as node_id, case when $3 then '' else lane end as lane, session_id, n.name,
                       case when a.node_id = n.id then placed_at else now() end as placed_at
                from attempts a join instances i on i.id = a.instance_id, nodes n
                where a.id = $1 and n.id = $7
            ), set_aside as (
                insert into set_aside_nodes as old
                select node_id, lane, session_id, $2, $4, 1, now(), now() + $5 from failed
                on conflict (node_id, lane) do update
                set session_id = excluded.session_id, reason = $2, is_proven = old.is_proven or $4,
                    failures = old.failures + 1, set_at = now(),
                    until = now() + least($5 * 2 ^ least(old.failures, 20), $6)
                where old.set_at < (select placed_at from failed)
                returning is_proven
            )
            insert into events (kind, exact_kind, message, node_id)
            select 'node.offline', 'node.ailing', format('Node %s is set aside: %s', name, $2), node_id
            from failed f, set_aside
            where is_proven
              and not exists (select from set_aside_nodes where node_id = f.node_id and lane = f.lane and is_proven)";
        let Refusal { blame, reason, affects_all_work } = refusal;
        let [first, longest] = [FIRST_BACK_OFF, LONGEST_BACK_OFF].map(Interval);
        let is_proven = *blame == Blame::Node;
        self.db
            .execute(sql, &[&attempt, reason, affects_all_work, &is_proven, &first, &longest, &node])
            .await
            .map(drop)
    }

    pub async fn start_history(&self, instance: InstanceId) -> Result<StartHistory> {
        let sql = "
            select kind, image, needs, labels, memory_mib,
                   exists (select from attempts where instance_id = i.id and started_at is not null
                           and number > coalesce((setbacks->>'since_attempt')::int, 0))
                       or exists (select from set_aside_nodes where lane = i.lane and is_proven and set_at > now() - $2)
                       as can_start,
                   array(select node_id from set_aside_nodes where lane = i.lane and set_at > now() - $2) as refused_by
            from instances i where id = $1";
        self.db.one(sql, &[&instance, &Interval(LONGEST_BACK_OFF * 2)]).await
    }

    /// For when the work has turned out to be at fault, and not the nodes that refused it.
    pub async fn clear_nodes_for(&self, instance: InstanceId) -> Result<()> {
        let sql = "delete from set_aside_nodes where lane = (select lane from instances where id = $1)";
        self.db.execute(sql, &[&instance]).await.map(drop)
    }

    /// Keeps work away from an idle node while it is being cleaned. Returns false if the node has work.
    pub async fn begin_cleaning(&self, node: NodeId) -> Result<bool> {
        let sql = "
            insert into set_aside_nodes
            select id, '', session_id, 'It is being cleaned', false, 0, now(), now() + $2 from nodes
            where id = $1 and not exists (select from attempts where node_id = $1 and container <> 'removed')
            on conflict (node_id, lane) do update set until = greatest(set_aside_nodes.until, excluded.until)";
        let begin = |session: super::Session| async move {
            Lock::Placement.take(&session).await?;
            Ok(session.execute(sql, &[&node, &Interval(CLEANING_TIME)]).await? > 0)
        };
        self.db.transaction(begin).await
    }

    pub async fn end_cleaning(&self, node: NodeId) -> Result<()> {
        let sql = "delete from set_aside_nodes where node_id = $1 and lane = '' and failures = 0";
        self.db.execute(sql, &[&node]).await?;
        self.signals.wake_queue();
        Ok(())
    }

    /// Tells the admins of each node that has had a problem or been uncallable for `delay`, and of its recovery.
    /// The users of the runs on an uncallable node are told too.
    pub async fn report_ailments(&self, delay: Duration) -> Result<()> {
        let sql = "
            with found as materialized (
                select id, name, reported_ailment as told, coalesce(fault, problem) as trouble,
                       case when ailing_since <= now() - $1 then
                           case when fault is not null then 'fault' when problem is not null then 'problem' end
                       end as ailment
                from nodes
                where deleted_at is null and unreachable_since is null
                  and (problem is not null or fault is not null or ailing_since is not null)
                for no key update skip locked
            ), noted as (
                update nodes n
                set ailing_since = case when trouble is not null then coalesce(ailing_since, now()) end,
                    reported_ailment = ailment
                from found
                where n.id = found.id
                  and ((trouble is null) <> (ailing_since is null) or told is distinct from ailment)
            ), changed as (select * from found where told is distinct from ailment)
            insert into events (kind, exact_kind, message, node_id, instance_id, attempt)
            select 'node.offline', 'node.ailing', format('Node %s takes no work: %s', name, trouble),
                   id, null::uuid, null::int
            from changed where ailment is not null
            union all
            select 'node.online', 'node.recovered', format('Node %s takes work again', name), id, null, null
            from changed where ailment is null
            union all
            select 'instance.unhealthy', 'instance.alert',
                   format('The coordinators cannot call its node, %s. It goes on running and can be stopped, '
                          'but its log and its home folder are not being saved', name),
                   changed.id, instance_id, number
            from changed join attempts on node_id = changed.id
            where ailment = 'fault' and is_run and container <> 'removed' and state = 'running'";
        self.reserved.execute(sql, &[&Interval(delay)]).await.map(drop)
    }
}
