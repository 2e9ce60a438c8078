-- Adds a sweep, and records that it is running.
with changed as (
    insert into sweeps (id, user_id, name, max_parallel, candidates, is_guided, sealed_blueprint, cbot_id, account_id)
    values (
        @id, @user, @name, @max_parallel, @candidates, @is_guided, @sealed_spec,
        -- These locks make a deletion of the cBot or the account wait, and then see that the sweep uses it.
        (select id from cbots where id = @cbot for key share),
        (select id from accounts where id = @account for key share)
    )
    -- A retry finds the row that its earlier try added, and records no second event.
    on conflict (id) do nothing
    returning *
)
{RECORD_CHANGE}
