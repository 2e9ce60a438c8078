-- Selects the nodes that have not been deleted, with their loads. A statement can append `and ...` to narrow them down.
select id, name, base_url, mode, max_instances, origin, intake, last_seen_at, agent_version,
       capabilities || added_capabilities as capabilities,
       image_prefixes, is_rotating_secret, stray_containers,
       unreachable_since is null as is_reachable,
       -- Placement avoids a node that has any of these three.
       coalesce(problem, fault, set_aside.reason) as problem,
       labels, memory_mib, pool,
       -- A run that has nowhere to go explains a drain's wait better than one that is about to move.
       case when intake = {Intake::Draining} then (
           select move_note from attempts
           where node_id = nodes.id and container <> {ContainerState::Removed} and state = {State::Running}
             and move_note is not null
           order by move_to nulls first limit 1
       ) end as drain_wait_reason,
       coalesce(slots, 0) as active_instances,
       -- The sums are capped so that they fit an integer.
       least(coalesce(reserved_mib, 0), 2e9::int)::int as reserved_mib,
       least(coalesce(reserved_by_runs_mib, 0), 2e9::int)::int as reserved_by_runs_mib
from nodes
left join loads on loads.node_id = id
-- The empty lane stands for all work.
left join {SET_ASIDE} set_aside on set_aside.node_id = id and lane = ''
where deleted_at is null
