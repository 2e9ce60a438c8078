-- Locks a destination's settings for a time.
with profile as materialized (
    -- This waits for a change that is under way, so none gets through after the settings are locked.
    select id from copy_profiles where id = @profile for share
)
update copy_destinations d
-- A lock can be made longer, but never shorter.
set settings_locked_until = greatest(settings_locked_until, now() + @duration)
from profile
where profile_id = profile.id and d.id = @id
