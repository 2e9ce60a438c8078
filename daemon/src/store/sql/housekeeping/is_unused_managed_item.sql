-- The condition that a managed item has been deleted, or is a run whose name has gone to a later one.
not exists (select from leases where id = managed_items.id)
and not exists (select from copy_destinations where id = managed_items.id and deleted_at is null)
and not exists (
    select from instances i where id = managed_items.id and not exists (
        select from instances later
        where later.user_id = i.user_id and later.kind = {Kind::Run} and lower(later.name) = lower(i.name)
          and i.ended_at < coalesce(later.ended_at, 'infinity')))
