-- Records that a node has answered a probe.
with old as materialized (
    select id, origin, unreachable_since from nodes
    where id = @node and deleted_at is null and intake <> {Intake::Revoked}
    for no key update
),

-- Only its heartbeats make a discovered node reachable. The answer shows no more than that calls get through again.
discovered as (
    update nodes set fault = null from old where nodes.id = old.id and old.origin <> {Origin::Manual}
),

-- For a manual node, the answer takes the place of a heartbeat.
manual as (
    update nodes
    set fault = null, last_seen_at = now(), unreachable_since = null,
        agent_id = @agent_id, agent_version = @agent_version,
        -- Only heartbeats earn leases, so a manual node cannot run a fenced attempt.
        capabilities = array_remove(@capabilities, {Capability::Fence}),
        image_prefixes = @image_prefixes, problem = @problem, labels = @labels, memory_mib = @memory_mib,
        added_capabilities = @added_capabilities
    from old
    where nodes.id = old.id and old.origin = {Origin::Manual}
    returning nodes.id, name, old.unreachable_since
)

insert into events (kind, message, node_id)
select {EventKind::NodeOnline}, 'Node ' || name || ' came online', id from manual where unreachable_since is not null
