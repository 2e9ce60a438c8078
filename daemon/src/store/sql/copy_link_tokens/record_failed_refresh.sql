-- Counts a failed refresh, schedules the next try, and notifies the user once in each run of failures.
with before as materialized (
    select id, failures from broker_links
    -- The update ends the claim, so a repeat of this statement counts no second failure.
    where id = @link and version = @version and claimed_until > now()
    for no key update
), failed as (
    update broker_links l
    -- A denial counts as enough failures for a notification.
    set failures = greatest(l.failures + 1, case when @is_denied then @failures_to_notify end),
        problem = @problem,
        claimed_until = now(),
        refresh_at = now() + case
            when @is_denied or l.failures >= cardinality(@pause_seconds) then @longest_pause
            else interval '1 second' * (@pause_seconds)[l.failures + 1]
        end
    from before
    where l.id = before.id
    returning l.id, user_id,
              before.failures < @failures_to_notify and l.failures >= @failures_to_notify as has_reached_limit
)
insert into events (kind, message, user_id)
select
    {EventKind::CopyRefreshFailed},
    format('The tokens of account %s cannot be refreshed: %s',
           (select string_agg(number::text, ', ' order by number) from broker_accounts where link_id = failed.id),
           @problem),
    user_id
from failed
where has_reached_limit
