-- Changes a profile's mode and records an event. It does nothing if the profile has that mode already.
with changed as (
    -- The new revision has the host's journal writes refused until it has read the new mode.
    update copy_profiles set state = @mode, revision = revision + 1, free_since = now()
    where id = @id and state <> @mode
    returning id, user_id, name
), started as (
    -- What the source opened before this start predates it.
    update copy_destinations set since = now()
    from changed
    where profile_id = changed.id and @mode = {ProfileMode::Running}
)
insert into events (kind, message, user_id, profile_id)
select {EventKind::CopyChanged}, format('Profile %s was set to %s', name, @mode), user_id, id
from changed
