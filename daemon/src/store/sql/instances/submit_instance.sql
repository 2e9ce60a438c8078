-- Queues an instance, with its spec and its first events.
--
-- The unique index `instances_one_run_of_a_name` and the trigger `named` make this fail if another run of the same
-- name is unfinished, or may still be trading.
with added as (
    insert into instances (
        id, user_id, name, kind, image, needs, labels, memory_mib,
        priority, lane, market_data, policy, cbot,
        cbot_id,
        account_id, is_forced, is_internal, author_id, group_name, schedule, window_starts_at, window_ends_at
    )
    values (
        @id, @user_id, @name, @kind, @image, @needs, @labels, @memory_mib,
        @priority, @lane, @market_data, @policy, @cbot,
        -- A cBot or an account that has just been deleted becomes null, as it would have a moment later, and does not
        -- break the foreign key. The locks keep them from being deleted until the commit.
        (select id from cbots where id = @cbot_id for key share),
        (select id from accounts where id = @account_id for key share),
        @is_forced, @is_internal, @author_id, @group, @schedule,
        -- An empty window keeps a scheduled run from being placed until its real window has been worked out.
        case when @schedule is not null then now() end, case when @schedule is not null then now() end
    )
    -- A second try finds the row of the first, and then nothing below is written again either.
    on conflict (id) do nothing
    returning id
),

specified as (
    insert into instance_specs select id, @sealed_spec from added
)

insert into events (kind, exact_kind, message, instance_id)
select {EventKind::InstanceQueued}, null, 'Submitted', id from added
union all
select {EventKind::InstanceNote}, {EventKind::InstanceWarning}, unnest(@warnings), id from added
