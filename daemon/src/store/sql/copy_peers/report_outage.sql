-- Reports the profiles that have had no living host for longer than a running replica would take to say so. It marks
-- them as report_unattended.sql does, which then reports their recovery.
with hosted as (
    -- A replica that shuts down removes its record before it has released its leases.
    select id, coalesce((select seen_at from replicas where id = holder), lease_expires_at, free_since) as until
    from copy_profiles
    where {IS_WANTED} and hosting_problem is null
), marked as (
    update copy_profiles p
    set is_reported_unattended = true, unattended_since = until
    from hosted
    -- Of two replicas that start at once, the second finds the mark after it has waited for the row.
    where p.id = hosted.id and until < now() - @delay and not is_reported_unattended
    returning p.id, user_id, name, until
)
insert into events (kind, exact_kind, message, user_id, profile_id)
select {EventKind::CopyWarning}, {EventKind::CopyUnhosted},
       format('Profile %s has had no host since %s UTC. A trade that has opened and closed since then is not copied',
              name, to_char(until at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS')),
       user_id, id
from marked
