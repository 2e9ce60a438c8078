-- Counts the nodes by whether they take work, and their slots. Each node counts once, under the first case that fits.
with sorted as (
    select *,
           case
               when intake = {Intake::Revoked} then 'closed'
               -- A pool's nodes come and go, and the pool itself reports what goes wrong with them.
               when pool is not null and (not is_reachable or problem is not null) then 'closed'
               when not is_reachable then 'unreachable'
               when problem is not null then 'degraded'
               when intake = {Intake::Open} then 'ready'
               else 'closed'
           end as sort
    from ({NODES}) nodes
)
select count(*) filter (where sort = 'ready') as ready,
       count(*) filter (where sort = 'closed') as closed,
       count(*) filter (where sort = 'degraded') as ailing,
       count(*) filter (where sort = 'unreachable') as unreachable,
       coalesce(sum(active_instances), 0) as used_slots,
       coalesce(sum(greatest(max_instances - active_instances, 0)) filter (where sort = 'ready'), 0) as free_slots
from sorted
