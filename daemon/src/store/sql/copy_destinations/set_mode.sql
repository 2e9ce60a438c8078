-- Changes the mode of one destination. It records an event unless the destination has that mode already.
with profile as (
    update copy_profiles set revision = revision + 1 where id = @profile returning id, user_id, name
), changed as (
    update copy_destinations d
    set state = @mode,
        -- What the source opened before this start predates it.
        since = case when @mode = {ProfileMode::Running} then now() else since end
    from profile
    where profile_id = profile.id and d.id = @id and d.state <> @mode
    returning account_id
)
insert into events (kind, message, user_id, profile_id)
select {EventKind::CopyChanged}, format('Profile %s: account %s was set to %s', name, number, @mode),
       profile.user_id, profile.id
from profile, changed join broker_accounts a on a.id = account_id
