-- Tracks since when each profile has had no living host. It raises one event once that has lasted for the tolerance,
-- and another when the profile has a host again.
with judged as materialized (
    select id, holder_name, lease_expires_at, is_reported_unattended as was_reported, is_unattended, is_due
    from copy_profiles,
         lateral (
             -- A profile with a hosting problem was reported when its lease was given up.
             select {IS_WANTED} and hosting_problem is null
                    and not exists (select from replicas where id = holder and seen_at > now() - @tolerance)
                    as is_unattended
         ) host,
         lateral (select coalesce(unattended_since < now() - @tolerance, false) as is_due) wait
    -- Only the rows that have to change are locked.
    where is_unattended <> (unattended_since is not null) or is_due and not is_reported_unattended
    -- Every replica runs this. The lock lets only one of them report each change.
    for no key update of copy_profiles skip locked
), changed as (
    update copy_profiles p
    set unattended_since = case when is_unattended then coalesce(unattended_since, now()) end,
        is_reported_unattended = is_unattended and is_due
    from judged
    where p.id = judged.id
    returning p.user_id, p.name, p.state, p.source_id, judged.*
)
insert into events (kind, exact_kind, message, user_id, profile_id)
select
    {EventKind::CopyWarning},
    case when is_unattended then {EventKind::CopyUnhosted} else {EventKind::CopyRecovered} end,
    case when not is_unattended then format('Profile %s has a host again, and catches up', name)
         else format('Profile %s is not copying from account %s to %s. %s', name, source, followers,
             case when holder_name is null
                  then 'It has no host, which is a replica with `copy.enabled` and room'
                  else format('Its host, %s, has gone quiet. Another replica takes over at once '
                              || 'if that has died, and otherwise at %s UTC', holder_name,
                              to_char(lease_expires_at at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS'))
             end)
    end,
    user_id,
    id
from changed,
     lateral (select number as source from broker_accounts where id = source_id) origin,
     lateral (
         select coalesce(string_agg(number::text, ', ' order by number), 'no account') as followers
         from copy_destinations join broker_accounts a on a.id = account_id
         where profile_id = changed.id and deleted_at is null
     ) copies
-- A recovery is reported only after an alarm, and not for a profile that was merely stopped.
where case when is_unattended then is_due else was_reported and holder_name is not null end
