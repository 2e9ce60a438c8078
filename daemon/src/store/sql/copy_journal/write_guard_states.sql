-- Two steps of a journal write. They store the state of the destinations' guards, and raise the guards' alarms.
guard_states as (
    update copy_destinations d
    set watch = change->'watch', watch_revision = revision
    from permitted,
         jsonb_array_elements(@guard_changes) change,
         -- Each host counts its changes anew, so the generation comes first in the comparison.
         lateral (select array[@generation, (change->'revision')::bigint]) own (revision)
    where d.id = (change->>'destination')::uuid
      -- State from before a person reset the guards must not undo that reset.
      and watch_epoch = (change->'epoch')::int
      -- A change that is late or repeated does nothing, and so raises no alarm either.
      and watch_revision < revision
    returning account_id, change->'alarms' as alarms
), guard_alarms as (
    insert into events (kind, message, user_id, profile_id)
    select
        case when alarm->>'lockOut' is not null then {EventKind::CopyLockedOut} else {EventKind::CopyWarning} end,
        format('Profile %s, account %s: %s', permitted.name, a.number, alarm->>'message'),
        permitted.user_id,
        permitted.id
    from permitted,
         guard_states join broker_accounts a on a.id = account_id,
         jsonb_array_elements(guard_states.alarms) alarm
)
