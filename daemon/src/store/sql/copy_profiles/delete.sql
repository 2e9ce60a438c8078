-- Deletes a profile with its destinations and their journal, if that is safe, and says whether the profile is gone.
with deleted as (
    delete from copy_profiles
    where id = @id
      and state = {ProfileMode::Stopped}
      -- A host may send orders until its lease has ended.
      and coalesce(lease_expires_at < now(), true)
      -- The journal is the only record of an order whose outcome is unknown.
      and not exists (
          select from copy_journal join copy_destinations d on d.id = destination_id
          where profile_id = @id and deleted_at is null and not is_retired
            and status in ({JournalStatus::Sending}, {JournalStatus::InDoubt}) and dismissed_at is null)
      -- Deleting the profile must not be a way around a settings lock.
      and not exists (
          select from copy_destinations
          where profile_id = @id and deleted_at is null and settings_locked_until > now())
    returning id
)
-- The second test gives a retry the same answer as the try whose reply was lost.
select exists (select from deleted) or not exists (select from copy_profiles where id = @id)
