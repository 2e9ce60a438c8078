-- Adds a node that has sent its first heartbeat. It does nothing if the name is taken, so it is safe to run twice.
with added as (
    insert into nodes (
        id, name, origin, base_url, mode, max_instances,
        sealed_secret, secret_fingerprint, certificate,
        agent_id, session_id, agent_version, capabilities, image_prefixes,
        problem, labels, memory_mib, added_capabilities, last_seen_at
    )
    values (
        @id, @name, {Origin::Discovered}, @base_url, @mode, @max_instances,
        @sealed_secret, @secret_fingerprint, @certificate,
        @agent_id, @session_id, @agent_version, @capabilities, @image_prefixes,
        @problem, @labels, @memory_mib, @added_capabilities, now()
    )
    on conflict do nothing
    returning id, name
),

-- A deleted node with the same name or the same agent may have left containers. The new node takes over their
-- attempts, so that the containers get stopped.
inherited as (
    update attempts a set node_id = added.id
    from added, nodes former
    where former.id = node_id and former.deleted_at is not null and container <> {ContainerState::Removed}
      and (former.name = added.name or a.agent_id = @agent_id)
)

insert into events (kind, message, node_id)
select {EventKind::NodeRegistered}, 'Node ' || name || ' registered', id from added
