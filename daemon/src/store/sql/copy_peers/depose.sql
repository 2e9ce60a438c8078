-- Frees the profiles of a supervisor whose replica is no longer connected, before their leases expire.
with deposed as (
    delete from copy_supervisors
    where id = @supervisor
      -- A supervisor that has since renewed without its lock is alive.
      and locked_on_server is not null
      -- This takes the replica's own lock, and has it until the commit. So a replica that connects again either
      -- prevents all this, or sees its outcome when it confirms its generation.
      and (select pg_try_advisory_xact_lock(@lock_class, hashtext(@supervisor::text)))
    returning id, name
)
update leases
-- The new generation makes the lease tokens of the supervisor's hosts stale.
set {END_LEASE}, generation = generation + 1
from deposed
where holder = deposed.id
returning deposed.name
