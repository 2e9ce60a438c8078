-- Sums up the cluster in one row. The keys of the JSON objects are the API's field names.
with {LANES},

-- These are the counts of unfinished instances, without the queued members of sweeps that are not running.
unpaused as (
    select * from unfinished
    where state <> {State::Queued}
       or not exists (select from sweeps where id = sweep_id and state <> {SweepState::Running})
),

-- These runs are queued only because they are outside their schedules.
off_schedule as (
    select id from instances
    where {IS_SCHEDULED} and window_starts_at > now() and coalesce(state = {State::Queued}, false)
),
-- This is the earliest submission among the instances that are waiting. Such a run can be the first of its lane.
first as (
    select id from (
        select id, seq from lanes
        where not exists (select from sweeps where id = sweep_id and state <> {SweepState::Running})
        union all
        select queued.* from lanes, lateral (
            select id, seq from instances where state = {State::Queued} and lane = lanes.lane offset 0
        ) queued
        where lanes.id in (select id from off_schedule)
    ) waiting
    where id not in (select id from off_schedule)
    order by seq limit 1
)

select held_since,
       (select coalesce(jsonb_agg(details), '[]') from ({REPLICAS}) replicas) as replicas,

       (select jsonb_build_object(
            -- The candidates of a running sweep count as queued before they have become instances.
            'queued', coalesce(sum(count) filter (where state = {State::Queued}), 0)
                      - (select count(*) from off_schedule) + (
                select coalesce(sum(candidates - fed), 0) from sweeps
                where ended_at is null and state = {SweepState::Running}),
            'starting', coalesce(sum(count) filter (where state = {State::Starting}), 0),
            'running', coalesce(sum(count) filter (where state = {State::Running}), 0),
            'stopping', coalesce(sum(count) filter (where state = {State::Stopping}), 0),
            'longestWaitSeconds', coalesce((
                select extract(epoch from now() - greatest(
                    max(at), (select window_starts_at from instances where id = (select id from first))))::bigint
                from events
                where instance_id = (select id from first)), 0),
            -- Each of the two counts has a small index of its own.
            'unhealthy', (select count(*) from attempts where ended_at is null and is_unhealthy)
                         + (select count(*) from attempts where ended_at is null and is_unknown and not is_unhealthy),
            'leased', (select count(*) from attempts where ended_at is null and is_fenced and lease_expires_at > now()))
        from unpaused) as instances,

       (select jsonb_build_object(
            'active', count(*),
            'unhosted', count(*) filter (where coalesce(lease_expires_at < now(), true)),
            'ailing', count(*) filter (where lease_expires_at > now() and (
                report->>'source_problem' is not null or report @? '$.destinations.*.problem ? (@ != null)')),
            'ordersInDoubt', (
                select count(*) from copy_journal
                where not is_retired and status = {JournalStatus::InDoubt} and dismissed_at is null))
        from copy_profiles
        where state <> {ProfileMode::Stopped}) as profiles
from cluster
