-- Reports the profiles that have had no living host for longer than a running replica would take to say so. It marks
-- them as report_unattended.sql does, which then reports their recovery.
with marked as (
    update copy_profiles p
    set is_reported_unattended = true,
        unattended_since = coalesce((select seen_at from replicas where id = holder), free_since)
    where {IS_WANTED} and hosting_problem is null and not is_reported_unattended
      and coalesce((select seen_at from replicas where id = holder), free_since) < now() - @delay
    returning id, user_id, name, unattended_since
)
insert into events (kind, exact_kind, message, user_id, profile_id)
select {EventKind::CopyWarning}, {EventKind::CopyUnhosted},
       format('Profile %s has had no host since %s UTC. A trade that has opened and closed since then is not copied',
              name, to_char(unattended_since at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS')),
       user_id, id
from marked
