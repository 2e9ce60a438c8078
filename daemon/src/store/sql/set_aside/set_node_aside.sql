-- Keeps the work of an attempt's lane, or all work, away from a node that has refused the attempt.
with failed as (
    select n.id as node_id,
           case when @affects_all_work then '' else lane end as lane,
           session_id, n.name,
           -- The node can be one that a run was about to move to. Its refusal then counts as new.
           case when a.node_id = n.id then placed_at else now() end as placed_at
    from attempts a join instances i on i.id = a.instance_id, nodes n
    where a.id = @attempt and n.id = @node
),

set_aside as (
    insert into set_aside_nodes as old
    select node_id, lane, session_id, @reason, @is_proven, 1, now(), now() + @pauses[1] from failed
    on conflict (node_id, lane) do update
    set session_id = excluded.session_id, reason = @reason, is_proven = old.is_proven or @is_proven,
        failures = old.failures + 1, set_at = now(),
        -- Each failure takes the next pause, and the last pause repeats.
        until = now() + @pauses[least(old.failures + 1, cardinality(@pauses))]
    -- Starts that were placed together fail together, and count as one failure.
    where old.set_at < (select placed_at from failed)
    returning is_proven
)

-- The admins are notified once, when the fault is first known to be the node's. The subquery sees the row as it was
-- before this statement.
insert into events (kind, exact_kind, message, node_id)
select {EventKind::NodeOffline}, {EventKind::NodeAiling}, format('Node %s is set aside: %s', name, @reason), node_id
from failed f, set_aside
where is_proven
  and not exists (select from set_aside_nodes where node_id = f.node_id and lane = f.lane and is_proven)
