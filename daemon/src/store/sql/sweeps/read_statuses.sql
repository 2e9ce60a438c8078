-- Reads what is needed to decide the next step of each sweep that has work left.
with members as materialized (
    -- The view `unfinished` has these counts without reading the instances.
    select sweep_id, sum(count) filter (where state = {State::Queued}) as queued, sum(count) as count
    from unfinished
    where sweep_id is not null
    group by sweep_id
)
select
    user_id, id, revision, state, candidates, fed, is_guided, extended_after,
    coalesce(queued, 0)::int as queued,
    coalesce(count, 0)::int as unfinished,
    -- This is null once no member is left to retry.
    (
        select s.retry_before from instances
        where sweep_id = s.id and state = {State::Failed} and ended_at < s.retry_before
        order by ended_at limit 1
    ) as retry_before
from sweeps s left join members on sweep_id = id
-- A retry that crossed a cancellation can leave an unfinished member in a sweep that has ended.
where id = any(array(select id from sweeps where ended_at is null union select sweep_id from members))
