-- Adds a destination, and moves to it the unfinished trades of deleted destinations on the same path.
with changed as (
    update copy_profiles set revision = revision + 1 where id = @profile returning id, source_id
), added as (
    insert into copy_destinations (id, profile_id, account_id, rules, watch)
    select @id, id, @account, @rules, {INHERITED_GUARD_STATE} from changed
    -- A retry finds the row that its earlier try added, and then moves nothing.
    on conflict do nothing
    returning id
)
-- The journal's key is unique only within a destination. Without these entries, the new one could order them again.
update copy_journal
set destination_id = added.id, entry = entry || jsonb_build_object('destination', added.id)
from added, changed, copy_destinations d join copy_profiles p on p.id = profile_id
where destination_id = d.id and not is_retired and account_id = @account and p.source_id = changed.source_id
