-- A step of a journal write. It raises an event for each of the engine's alerts, which names the accounts concerned.
alerts as (
    insert into events (kind, exact_kind, message, user_id, profile_id, write_id)
    select
        {EventKind::CopyWarning},
        alert->>'kind',
        format('Profile %s, account%s %s: %s',
               permitted.name, case when named.count > 1 then 's' end, named.numbers, alert->>'message'),
        permitted.user_id,
        permitted.id,
        @write_id
    from permitted,
         jsonb_array_elements(@alerts) alert,
         lateral (
             select count(*), string_agg(coalesce(number::text, id::text), ', ' order by number) as numbers
             from broker_accounts
             where id = permitted.source_id and (alert->'hasSource')::boolean
                or id in (
                    select account_id from copy_destinations
                    where profile_id = permitted.id and alert->'destinations' ? id::text)
         ) named
    -- A repeat of the write raises no second event.
    where not exists (select from events where write_id = @write_id)
)
