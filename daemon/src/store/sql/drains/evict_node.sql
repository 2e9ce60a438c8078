-- Drains a node whose machine is about to go. The caller has the placement lock.
with changed as (
    update nodes set intake = {Intake::Draining}, is_evicting = true
    -- A repeated request writes no second event.
    where id = @id and deleted_at is null and intake <> {Intake::Revoked}
      and not (is_evicting and intake = {Intake::Draining})
    returning id, name
),

-- A run may have nowhere to go in the little time that is left, so its user is told.
warned as (
    insert into events (kind, exact_kind, message, instance_id)
    select {EventKind::InstanceUnhealthy}, {EventKind::InstanceAlert},
           format('Its node %s is about to go, since %s. It moves if another node can take it', name, @cause),
           instance_id
    from changed join attempts on node_id = changed.id
    where is_run and ended_at is null and container <> {ContainerState::Removed}
)
insert into events (kind, message, node_id)
select {EventKind::NodeDraining}, format('Node %s is draining, since %s', name, @cause), id from changed
