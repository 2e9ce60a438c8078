-- Records that the broker has listed a link's accounts, and schedules another listing if some could not be read.
update broker_links
set list_at = case when @is_incomplete then {NEXT_LISTING} end,
    incomplete_since = case when @is_incomplete then coalesce(incomplete_since, now()) end,
    -- The problem of a failed listing is over, but that of a failed refresh is not.
    problem = case when failures > 0 then problem end
where id = @link
