-- A step of a journal write. It raises an event for each order that is newly in doubt, and for each refused close.
failures as (
    insert into events (kind, message, user_id, profile_id)
    select
        case when doubted_at = now() then {EventKind::CopyInDoubt} else {EventKind::CopyCloseRefused} end,
        format(
            'Profile %s: journal entry %s, to %s %s on account %s, %s',
            permitted.name, written.id, entry->>'action', entry->>'symbol', a.number,
            case when doubted_at = now()
                 then format('is in doubt. %s. Check at the broker, and then run `cfleet copy resolve %s %s`',
                             entry->>'reason', permitted.name, written.id)
                 else 'was refused: ' || (entry->>'reason')
            end),
        permitted.user_id,
        permitted.id
    from permitted, written
    join copy_destinations d on d.id = destination_id
    join broker_accounts a on a.id = account_id
    -- A time equals `now()` only if this transaction set it, so a repeat of the write raises no second event.
    where doubted_at = now()
       or written.at = now()
          and entry @> jsonb_build_object('action', {JournalAction::Close}, 'status', {JournalStatus::Rejected})
)
