-- Reads all that the lifecycle decides on: an instance, and either the given attempt or else its latest one.
-- One statement reads it all, so the row version describes every other column.
select now(),
       (select held_since is not null from cluster) as is_held,

       i.id as instance_id, i.state as instance_state, i.revision as row_version, i.kind, i.policy,
       i.run_revision as instance_revision, i.planned_stop, i.trial, i.is_archived,
       i.schedule, i.window_starts_at, i.window_ends_at,
       i.sweep_id is not null as is_member, i.is_moving, i.cut_short, i.is_forced,
       i.setbacks, i.not_before, i.failure_reason, i.summary, i.ended_early,

       -- This is the node of the latest container that may still be alive. A fenced attempt does not count, because it
       -- is given up only after its lease has ended, and its container is dead by then.
       (select nodes.name from attempts join nodes on nodes.id = node_id
        where instance_id = i.id and {MAY_BE_ALIVE} and not is_fenced
        order by number desc limit 1) as unconfirmed_on,

       -- These are null if the instance has no such attempt.
       a.id, a.number, n.name as node, a.is_fenced, a.is_unhealthy, a.is_unknown,
       a.state, a.container, a.exit_code, a.reason, a.note, a.started_at, a.ended_at, a.run_revision as revision
from instances i
left join attempts a on a.instance_id = i.id and coalesce(a.id = @attempt, a.number = i.latest_attempt)
left join nodes n on n.id = a.node_id
where i.id = @instance
