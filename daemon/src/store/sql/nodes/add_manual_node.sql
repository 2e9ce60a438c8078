-- Adds a node that an admin has entered. It does nothing if the id or the name is taken, so it is safe to run twice.
with added as (
    -- The fault keeps work away until a probe has reached the node.
    insert into nodes (id, name, origin, base_url, mode, max_instances, sealed_secret, certificate, fault)
    values (
        @id, @name, {Origin::Manual}, @base_url, @mode, @max_instances, @sealed_secret, @certificate,
        'It has not answered yet'
    )
    on conflict do nothing
    returning id, name
),

-- A deleted node with the same name may have left containers. The new node takes over their attempts, so that the
-- containers get stopped.
inherited as (
    update attempts set node_id = added.id
    from added, nodes former
    where former.id = node_id and former.deleted_at is not null and former.name = added.name
      and container <> {ContainerState::Removed}
)

insert into events (kind, message, node_id)
select {EventKind::NodeRegistered}, 'Node ' || name || ' was added', id from added
