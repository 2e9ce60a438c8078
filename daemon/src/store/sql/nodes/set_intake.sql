-- Opens, cordons, drains or revokes a node. The caller has the placement lock.
with changed as (
    update nodes
    set intake = @intake, is_evicting = false,
        -- A revoked node's heartbeats are refused, so it is unreachable from now on.
        unreachable_since = coalesce(unreachable_since, case when @intake = {Intake::Revoked} then now() end)
    where id = @id and deleted_at is null
      -- A repeated request writes no second event, and revocation is final.
      and intake not in (@intake, {Intake::Revoked})
    returning id, name
)
insert into events (kind, message, node_id)
select @event_kind, format('Node %s is %s', name, @intake), id from changed
