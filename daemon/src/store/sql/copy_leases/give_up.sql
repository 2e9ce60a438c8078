-- Releases the lease on a profile that the supervisor cannot host, records why, and notifies the profile's user.
with owned as materialized (
    -- Only the lease's owner can give it up. The row is read first because the update overwrites the old problem.
    select id, hosting_problem from leases
    where id = @profile and holder = @supervisor
    for no key update
), released as (
    update leases p
    set {END_LEASE}, hosting_problem = @problem
    from owned
    where p.id = owned.id
    returning p.id, owned.hosting_problem is null as is_new_problem
)
insert into events (kind, exact_kind, message, user_id, profile_id)
select {EventKind::CopyWarning}, {EventKind::CopyUnhosted},
       format('Profile %s is not copying. %s', name, @problem), user_id, id
-- A watched account is reported once its guards or its flattening have gone without a host for a while.
from released r join copy_profiles using (id)
-- Replicas keep trying in turn, so only the first failure in a row is reported, and at most one in ten minutes.
where is_new_problem and not exists (
    select from events
    where instance_id is null and node_id is null and profile_id = r.id and exact_kind = {EventKind::CopyUnhosted}
      and at > now() - interval '10 minutes')
