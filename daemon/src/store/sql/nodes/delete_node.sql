-- Marks a node as deleted, and yields whether it is gone. The row stays, because attempts refer to it.
-- The caller has the placement lock, so no work arrives between the check and the update.
with deleted as (
    update nodes set deleted_at = now(), unreachable_since = coalesce(unreachable_since, now())
    where id = @id and deleted_at is null
      and (@force
           or unreachable_since is not null
           or not exists (select from attempts where node_id = @id and ended_at is null))
    returning id, name
),

logged as (
    insert into events (kind, message, node_id)
    select {EventKind::NodeDeleted}, 'Node ' || name || ' was deleted', id from deleted
)

-- A node that was gone already counts too, so that a second try has the same result as the first.
select exists (select from deleted) or not exists (select from nodes where id = @id and deleted_at is null)
