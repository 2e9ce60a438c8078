-- Adds a node that has sent its first heartbeat. It does nothing if the name is taken, so it is safe to run twice.
-- It yields false if the agent has come with a stored join token that is no longer valid.
with token as materialized (
    select * from join_tokens where id = @token and {IS_VALID_TOKEN} for no key update
),

added as (
    insert into nodes (
        id, name, origin, base_url, mode, max_instances,
        sealed_secret, secret_fingerprint, certificate,
        agent_id, session_id, agent_version, capabilities, image_prefixes,
        problem, labels, memory_mib, added_capabilities, pool, fixed_labels, last_seen_at
    )
    select @id, @name, {Origin::Discovered}, @base_url, coalesce(token.mode, @mode), @max_instances,
           @sealed_secret, @secret_fingerprint, @certificate,
           @agent_id, @session_id, @agent_version, @capabilities, @image_prefixes,
           @problem, coalesce(token.labels, @labels), @memory_mib, @added_capabilities, token.pool, token.labels, now()
    from (select) once left join token on true
    where @token is null or token.id is not null
    on conflict do nothing
    returning id, name
),

used as (
    update join_tokens set uses = uses + 1 where id = @token and exists (select from added)
),

-- A deleted node with the same name or the same agent may have left containers. The new node takes over their
-- attempts, so that the containers get stopped.
inherited as (
    update attempts a set node_id = added.id
    from added, nodes former
    where former.id = node_id and former.deleted_at is not null and container <> {ContainerState::Removed}
      and (former.name = added.name and @token is null or a.agent_id = @agent_id)
),

logged as (
    insert into events (kind, message, node_id)
    select {EventKind::NodeRegistered}, 'Node ' || name || ' registered', id from added
)

select @token is null or exists (select from token)
