-- Holds or resumes the cluster. The caller has the placement lock.
with changed as (
    update cluster set held_since = case when @is_held then now() end
    -- A repeated request keeps the time of the first, and writes no second event.
    where (held_since is not null) <> @is_held
    returning id
), announced as (
    -- The host of an account stays through a hold, and has to learn of it.
    update watched_accounts set revision = revision + 1 from changed
)
insert into events (kind, message)
select case when @is_held then {EventKind::ClusterHeld} else {EventKind::ClusterResumed} end,
       case when @is_held then 'Placement is held' else 'Placement was resumed' end
from changed
