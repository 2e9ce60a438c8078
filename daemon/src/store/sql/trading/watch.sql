-- Watches an account, or replaces the settings of its watch.
insert into watched_accounts as w (id, state, guards, has_limits, summarized_until)
values (@account, {ProfileMode::Running}, @guards, @has_limits, case when @daily_summary then now() end)
on conflict (id) do update
set state = excluded.state, guards = excluded.guards, has_limits = excluded.has_limits, revision = w.revision + 1,
    summarized_until = case when @daily_summary then coalesce(w.summarized_until, now()) end,
    -- Guards that are new have not been blind so far.
    judged_at = case when w.has_limits then w.judged_at else now() end
