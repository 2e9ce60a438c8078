-- Reads all of a profile's journal entries. Other statements use this as a subquery.
select
    j.id, j.id as seq, destination_id, is_retired, deleted_at,
    (select number from broker_accounts where id = account_id) as account,
    -- Only the host writes an entry, so a person's dismissal is stored apart from it, and merged in here.
    case when status = {JournalStatus::InDoubt} and dismissed_at is not null
         then entry || jsonb_build_object('status', {JournalStatus::Dismissed})
         else entry
    end as entry
from copy_journal j join copy_destinations d on d.id = destination_id
where profile_id = @profile
