-- Adds members of a sweep to the queue, each with its first event.
with sweep as (
    update sweeps
    -- The column `fed` counts candidates only. The tests of a walk-forward sweep have the numbers after them.
    set fed = least(candidates, greatest(fed, @highest_member)), revision = gen_random_uuid()
    -- Nothing is added if a user or another replica has changed the sweep since it was read.
    where id = @sweep and revision = @revision
    returning id, user_id
), proposed as (
    insert into proposals (sweep_id, member, search, coordinates)
    select sweep.id, (member->>'number')::int, (member->'proposal'->>0)::int, member->'proposal'->1
    from sweep, jsonb_array_elements(@members) member
    where member->'proposal' <> 'null'
    on conflict (sweep_id, member) do nothing
), added as (
    insert into instances (
        id, user_id, sweep_id,
        member, cbot, market_data,
        kind, image, needs, labels, memory_mib, priority, policy, lane)
    select gen_random_uuid(), user_id, sweep.id,
           (member->>'number')::int, member->'cbot', decode(member->>'market_data', 'hex'),
           @kind, @image, @needs, @labels, @memory_mib, @priority, @policy, @lane
    from sweep, jsonb_array_elements(@members) with ordinality as members (member, place)
    -- The order of insertion is the order in the queue.
    order by place
    -- No member ever becomes two instances.
    on conflict (sweep_id, member) where sweep_id is not null do nothing
    returning id, member
)
insert into events (kind, message, instance_id)
select {EventKind::InstanceQueued}, format('Queued as member %s of its sweep', member), id
from added
