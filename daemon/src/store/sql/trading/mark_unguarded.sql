-- Marks the accounts whose guards have become blind or can see again, and returns each with its problem, if any.
update watched_accounts w set is_reported_unguarded = not is_reported_unguarded
where id = any(array(
    select id from watched_accounts
    where has_limits and is_reported_unguarded <> (judged_at < now() - @tolerance)
    -- Every replica runs this. The lock lets only one of them report each change.
    for no key update skip locked))
returning id, case when is_reported_unguarded then
    coalesce({WHY_UNHOSTED}, guard_problem, format('Its host, %s, does not report', holder_name))
end
