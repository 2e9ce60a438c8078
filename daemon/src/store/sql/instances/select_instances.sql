-- Selects a user's instances as the API shows them, with their attempts and events. A statement can append `and ...`
-- to narrow them down.
select i.id, i.seq, i.name, i.kind, i.state, i.image, i.needs, i.labels, i.memory_mib, i.priority, i.policy, i.cbot,
       i.sweep_id, i.member, i.failure_reason, i.summary, i.ended_early, i.created_at, i.ended_at,
       i.group_name, i.is_archived, i.schedule, i.window_starts_at, i.window_ends_at, i.trial, now(),
       case when i.kind = {Kind::Run} then i.run_revision end as revision,
       (select rollout_id from rollout_steps where instance_id = i.id and is_open) as rollout_id,
       -- The parameters are in the spec. A large one is left out, so that the memory which a list takes is bounded.
       (select sealed_spec from instance_specs where id = i.id and i.cbot is not null and length(sealed_spec) <= 65536),

       -- These describe the latest attempt.
       n.name as node, latest.exit_code, latest.handler_crashes, latest.latest_handler_crash,
       coalesce(
           'Its state is unknown: ' || doubt.reason,
           latest.note,
           case when i.state = {State::Running} and n.intake = {Intake::Draining} then latest.move_note end
       ) as note,
       case
           when i.state <> {State::Running} then null
           when doubt.reason is not null then {Activity::Unknown}
           -- An activity that release 0.1.0 does not know is stored as "connecting", and again in `exact_activity`.
           when latest.activity = {Activity::Connecting} then coalesce(latest.exact_activity, {Activity::Connecting})
           else latest.activity
       end as activity,
       case when i.state = {State::Running} then latest.percent end as percent,
       i.state = {State::Running} and (latest.is_unhealthy or latest.is_unknown) is true as is_unhealthy,

       -- These help to explain why a queued instance is waiting.
       i.state = {State::Queued}
           and exists (select from homes where id = i.id and sealed_archive is not null) as has_home,
       (select nodes.name || ': ' || reason
        from {SET_ASIDE} s join nodes on nodes.id = node_id
        where i.state = {State::Queued} and lane = i.lane
        order by set_at desc limit 1) as failed_start,
       (select state from sweeps where id = i.sweep_id) as sweep_state,
       case when i.not_before > now() then i.not_before end as paused_until,

       -- Each element is [id, attempt]. The caller derives the container's name from the id.
       (select coalesce(json_agg(json_build_array(a.id, json_build_object(
            'number', number, 'node', nodes.name, 'state', state, 'exitCode', exit_code, 'reason', reason,
            'container', container, 'containerName', '',
            'placedAt', placed_at, 'startedAt', started_at, 'endedAt', ended_at,
            'revision', case when is_run then a.run_revision end
        )) order by number), '[]')
        from attempts a join nodes on nodes.id = node_id
        where instance_id = i.id) as attempts,

       (select coalesce(json_agg(json_build_object(
            'id', id, 'at', at, 'kind', kind, 'message', message,
            'instanceId', instance_id, 'attempt', attempt, 'nodeId', node_id, 'exactKind', exact_kind
        ) order by id), '[]')
        from events
        where instance_id = i.id) as events
from instances i
-- An instance that is queued again shows nothing of the attempt before.
left join attempts latest
    on latest.instance_id = i.id and latest.number = i.latest_attempt and i.state <> {State::Queued}
left join nodes n on n.id = latest.node_id,
-- This is why nobody knows whether the container runs. It is null while its node can see it.
lateral (
    select case
        when latest.ended_at is not null then null
        when n.unreachable_since is not null then n.name || ' is unreachable'
        else n.name || ' cannot see it: ' || latest.unconfirmed
    end as reason
) doubt
where i.user_id = @user
