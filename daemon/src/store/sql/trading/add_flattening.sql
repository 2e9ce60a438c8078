-- Stores a flattening. If one of the same account and run is unfinished, that one is asked for anew.
insert into flattenings as f (id, account_id, run_id, run_name, reason, is_by_guard, spares_from)
values (@id, @account, @run_id, @run_name, @reason, @is_by_guard, @spares_from)
on conflict (account_id, coalesce(run_id, account_id)) where ended_at is null do update
set asked_at = now(),
    is_reported_delayed = false,
    -- A run is spared only if both would spare it.
    spares_from = case when f.spares_from is not null then excluded.spares_from end
returning id, id = @id
