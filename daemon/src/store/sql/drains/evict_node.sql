-- Drains a node whose machine is about to go. The caller has the placement lock.
with changed as (
    update nodes set intake = {Intake::Draining}, is_evicting = true
    -- A repeated request writes no second event.
    where id = @id and deleted_at is null and intake <> {Intake::Revoked}
      and not (is_evicting and intake = {Intake::Draining})
    returning id, name
)
insert into events (kind, message, node_id)
select {EventKind::NodeDraining}, format('Node %s is draining, since %s', name, @cause), id from changed
