-- Sets a node aside for all work, provided that it has no containers. The caller has the placement lock, so no work
-- arrives between the check and the insert. A count of zero failures marks the row as a cleaning's.
insert into set_aside_nodes
select id, '', session_id, 'It is being cleaned', false, 0, now(), now() + @duration
from nodes
where id = @node
  and not exists (select from attempts where node_id = @node and container <> {ContainerState::Removed})
-- A node that is set aside for a failure already keeps that reason.
on conflict (node_id, lane) do update set until = greatest(set_aside_nodes.until, excluded.until)
