-- Writes a change that the lifecycle has decided on: the instance, its attempt if it has one, and their events.
-- Either all of it is written or none of it, and the one row of the result says which.
--
-- A "loss" is a change that gives an attempt up without knowing that its container is dead. A failover run then starts
-- elsewhere, so a loss at the wrong moment would make one bot trade twice. The statement keeps three invariants:
--
--   1. A loss is never written while the attempt has a lease, since its container may run until the lease ends.
--   2. A loss that rests on a node's silence is never written once that node has been heard from again.
--   3. A change is written only on top of the row version that it was decided on.
--
-- It locks the node, the attempt and the instance, in that order. A heartbeat locks the first two in the same order
-- (see registration/record_heartbeat.sql), so the two statements cannot deadlock, and one of them goes first. If that
-- is the heartbeat, the conditions below are checked against what it wrote, and the loss is not written. If it is the
-- loss, the heartbeat finds the attempt ended and grants it no lease.

-- Invariant 2. This has a row only if the node is still in the very silence that the loss was decided on. A heartbeat
-- clears `unreachable_since`, and a later silence sets another time. The lock waits for a heartbeat that is under way,
-- and keeps the next one out until this statement has committed.
with lost_node as materialized (
    select from nodes
    where id = (select node_id from attempts where id = @attempt_id)
      and unreachable_since = @unreachable_since
    for share
),

-- This has a row only if the attempt may be changed. Every change locks its attempt here, before its instance.
permitted as materialized (
    select from attempts
    where id = @attempt_id
      -- Invariant 2. The parameter is null unless the change is a loss that rests on the node's silence.
      and (@unreachable_since is null or exists (select from lost_node))
      -- Invariant 1. An attempt that never had a lease has none to wait for. If the lock has to wait for a heartbeat,
      -- Postgres checks this again on the extended lease, and unlike now(), clock_timestamp() is then still the time.
      and not (@is_loss and coalesce(lease_expires_at > clock_timestamp(), false))
    for no key update
),

-- This update decides. The two writes after it happen only if it has changed the row.
instance as (
    update instances
    set revision = @new_version,
        state = @instance_state,
        is_moving = @planned_stop is not null,
        planned_stop = @planned_stop, run_revision = @revision, trial = @trial, is_archived = @is_archived,
        schedule = @schedule, window_starts_at = @window_starts_at, window_ends_at = @window_ends_at,
        setbacks = @failure_counts,
        not_before = @not_before,
        failure_reason = @failure_reason,
        summary = @summary,
        cut_short = @stop_reason,
        ended_early = @ended_early,
        is_forced = @is_forced,
        -- An instance keeps the time at which it ended until it is started again.
        ended_at = case when @has_instance_ended then coalesce(ended_at, now()) end
    where id = @instance_id
      -- Invariant 3. Whatever changes the state of the instance or of an attempt also sets a new row version.
      and revision = @read_version
      -- Invariants 1 and 2. An instance that has never been placed has no attempt to check.
      and (@attempt_id is null or exists (select from permitted))
    returning id
),

attempt as (
    update attempts
    set state = @attempt_state,
        container = @container,
        exit_code = @exit_code,
        reason = @reason,
        note = @note,
        started_at = @started_at,
        ended_at = @attempt_ended_at,
        is_unhealthy = @is_unhealthy,
        is_unknown = @is_unknown,
        container_since = case when container = @container then container_since else now() end
    where id = @attempt_id
      and exists (select from instance)
    returning number, node_id
),

-- Each entry is [[kind, exact kind], message]. The events get their ids in the order of the entries.
logged as (
    insert into events (kind, exact_kind, message, instance_id, attempt, node_id, revision)
    select entry->0->>0, entry->0->>1, entry->>1, instance.id, number, node_id, @new_version
    from instance
    left join attempt on true,
         jsonb_array_elements(@entries) with ordinality as entries (entry, place)
    order by place
)

-- If the reply to the commit is lost, the statement runs again and invariant 3 stops it. The events of the first try
-- carry the new row version, which shows that the change has been written all the same.
select exists (select from instance)
    or exists (select from events where instance_id = @instance_id and revision = @new_version)
