-- Lists the unfinished attempts on unreachable nodes, each with the time from which it may be reclaimed. That time
-- only schedules the work: snapshots/write_change.sql checks the lease and the node again, under their locks.
select a.id, instance_id, intake, unreachable_since, deleted_at is not null as is_deleted, now(),
       greatest(
           lease_expires_at,
           case
               -- A node that an admin has deleted or revoked is not coming back, so it gets no grace period.
               when deleted_at is not null or intake = {Intake::Revoked} then now()
               -- After a break in listening, the node has a whole TTL to report in before its grace period begins.
               else greatest(unreachable_since, since + @ttl) + @grace
           end
       ) as due
from nodes n
join attempts a on a.node_id = n.id and container <> {ContainerState::Removed} and ended_at is null
left join listening l on l.origin = n.origin and l.origin = any(@origins) and heard_at > now() - @max_gap
where unreachable_since is not null
  -- Silence proves nothing while no replica is listening.
  and (since is not null or deleted_at is not null or intake = {Intake::Revoked})
