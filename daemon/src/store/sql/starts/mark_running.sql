-- Marks the attempts whose start has succeeded as running, and yields the ids of those that it marked.
--
-- This repeats in bulk what the lifecycle makes of `LifecycleInput::Running` for an attempt to which nothing else has
-- happened, so the two must be changed together. The caller takes every other attempt through the lifecycle.
with untouched as materialized (
    select id from attempts
    -- `coalesce` keeps Postgres from reading a whole partial index; docs/schema.md explains that.
    where id = any(@attempts) and coalesce(state = {State::Starting} and container = {ContainerState::Pending}, false)
    -- It waits for no attempt's lock, so it cannot deadlock with a heartbeat, which also locks many attempts.
    for no key update skip locked
),

attempt as (
    update attempts
    set state = {State::Running}, container = {ContainerState::Alive}, container_since = now(), started_at = now(),
        note = null
    where id = any(array(select id from untouched))
    returning id, instance_id, number, node_id
),

-- The new row version voids any change that has been decided on the earlier state.
instance as (
    update instances
    set state = {State::Running}, revision = gen_random_uuid(), setbacks = setbacks - 'refusals'
    where id = any(array(select instance_id from attempt))
),

logged as (
    insert into events (kind, message, instance_id, attempt, node_id)
    select {EventKind::InstanceRunning}, 'Running on ' || (select name from nodes where id = node_id),
           instance_id, number, node_id
    from attempt
)

select id from attempt
