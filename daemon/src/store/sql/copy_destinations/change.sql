-- Changes a destination's rules, resets its guards, or deletes it. The caller has the lock on the profile's row.
with changed as (
    update copy_profiles
    set revision = revision + 1,
        -- A host of release 0.1.0 names no revision in its writes, and its supervisor never has `locked_on_server`.
        -- A deletion frees the path for other profiles, so a new generation shuts such a host out.
        generation = generation + (@deletes and not exists (
            select from copy_supervisors where id = holder and locked_on_server is not null))::int
    where id = @profile
    returning id
)
update copy_destinations d
-- Release 0.1.0 cannot read `closeBeyondStop` even as null, so that field is stored only if it has a value.
set rules = jsonb_strip_nulls(jsonb_build_object('closeBeyondStop', (rules || @rules_patch)->'closeBeyondStop'))
            || (rules || @rules_patch) - 'closeBeyondStop',
    watch = case when @resets_guards then '{}' else watch end,
    -- The new epoch keeps the host from writing back the guard state that it had before the reset.
    watch_epoch = watch_epoch + @resets_guards::int,
    -- The row of a deleted destination stays for the sake of its journal.
    deleted_at = case when @deletes then now() end
from changed
where profile_id = changed.id and d.id = @id and deleted_at is null
