-- Starts an attempt for each planned instance. The four arrays have one element for each placement.
-- The caller has the placement lock, so the slots that the plan counted on are still free.
with placed as (
    update instances i
    set state = {State::Starting}, revision = gen_random_uuid(), latest_attempt = latest_attempt + 1, not_before = null
    from unnest(@instances, @row_versions, @nodes, @attempts) as plan (id, revision, node_id, attempt_id)
    -- A stop does not take the placement lock. An instance that has changed since it was read is left as it is.
    where i.id = plan.id and i.revision = plan.revision
    returning i.id, user_id, sweep_id, market_data, latest_attempt, needs, kind, memory_mib, run_revision,
              node_id, attempt_id
),

-- The attempt takes its slot: a trigger adds it to the node's row of `loads`.
attempted as (
    insert into attempts (
        id, instance_id, number, node_id, agent_id,
        is_fenced, is_run, reserved_mib, run_revision, placed_at, check_at
    )
    select attempt_id, placed.id, latest_attempt, node_id, n.agent_id,
           {Capability::Fence} = any(needs), kind = {Kind::Run}, placed.memory_mib, run_revision,
           -- The replica that places an attempt owns its first claim.
           clock_timestamp(), clock_timestamp() + @claim_duration
    from placed join nodes n on n.id = node_id
),

-- The shares that have had a turn go to the back of the line.
turned as (
    insert into turns
    select user_id, coalesce(sweep_id, @no_sweep), clock_timestamp() from placed group by user_id, sweep_id
    on conflict (user_id, share) do update set at = excluded.at
),

-- A backtest leaves its market data in its node's cache.
warmed as (
    insert into warm_caches
    select distinct market_data, node_id from placed where market_data is not null
    on conflict (market_data, node_id) do update set used_at = now()
)

insert into events (kind, message, instance_id, attempt, node_id)
select {EventKind::InstanceStarting}, 'Placed on ' || n.name, placed.id, latest_attempt, node_id
from placed join nodes n on n.id = node_id
