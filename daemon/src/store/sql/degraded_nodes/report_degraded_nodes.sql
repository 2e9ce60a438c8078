-- Writes an event when a reachable node has been degraded for the delay, and another when it has recovered.
--
-- A `problem` is what the agent says is wrong, and a `fault` is a call to it that failed. The column `reported_ailment`
-- records which of the two was reported last, so each change is reported once, whichever replica runs this.
with found as materialized (
    select id, name, reported_ailment as reported, coalesce(fault, problem) as trouble,
           case when ailing_since <= now() - @delay then
               case when fault is not null then 'fault' when problem is not null then 'problem' end
           end as cause
    from nodes
    -- An unreachable node has been reported as offline instead.
    where deleted_at is null and unreachable_since is null
      and (problem is not null or fault is not null or ailing_since is not null)
    for no key update skip locked
),

recorded as (
    update nodes n
    set ailing_since = case when trouble is not null then coalesce(ailing_since, now()) end,
        reported_ailment = cause
    from found
    where n.id = found.id
      and ((trouble is null) <> (ailing_since is null) or reported is distinct from cause)
),

changed as (
    select * from found where reported is distinct from cause
)

insert into events (kind, exact_kind, message, node_id, instance_id, attempt)
select {EventKind::NodeOffline}, {EventKind::NodeAiling}, format('Node %s takes no work: %s', name, trouble),
       id, null::uuid, null::int
from changed where cause is not null
union all
select {EventKind::NodeOnline}, {EventKind::NodeRecovered}, format('Node %s takes work again', name),
       id, null, null
from changed where cause is null
union all
-- The users of the runs on a node that cannot be called are notified too.
select {EventKind::InstanceUnhealthy}, {EventKind::InstanceAlert},
       format('The coordinators cannot call its node, %s. It goes on running and can be stopped, '
              'but its log and its home folder are not being saved', name),
       changed.id, instance_id, number
from changed join attempts on node_id = changed.id
where cause = 'fault' and is_run and container <> {ContainerState::Removed} and state = {State::Running}
