-- Finds the runs that are meant to trade although their account is being flattened or is locked out.
with causes as (
    select account_id, run_id, is_by_guard, spares_from from due_flattenings
    union all
    -- A start is refused during a lock-out. This catches one that was checked just before that began.
    select id, null, true, locked_until from watched_accounts
    where locked_until > now() and (select held_since is null from cluster)
)
select i.id, bool_and(is_by_guard)
from causes c
join account_links l using (account_id)
join instances i on i.account_id = login_id and kind = {Kind::Run} and ended_at is null
where coalesce(c.run_id = i.id, true)
  -- A run that is stopping for good needs nothing more.
  and not (state = {State::Stopping} and not is_moving and cut_short is null)
  -- A run is spared only until its window opens. One whose window has just ended is judged once it has its next one.
  and not coalesce(
      spares_from is not null and (window_starts_at >= greatest(spares_from, now()) or window_ends_at <= now()), false)
group by i.id
