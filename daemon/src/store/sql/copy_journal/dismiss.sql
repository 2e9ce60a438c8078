-- Records that a person has given up waiting for an order that is in doubt.
with changed as (
    -- The new revision makes the host look at the profile again.
    update copy_profiles set revision = revision + 1 where id = @profile returning id
)
update copy_journal j
set dismissed_at = coalesce(dismissed_at, now())
from changed, copy_destinations d
where j.id = @entry and d.id = destination_id and profile_id = changed.id and status = {JournalStatus::InDoubt}
