-- Sums up each bot's closing deals on each account: those of the present day, and those of each step of its trend.
select jsonb_build_object(
    'account', account, 'bot', bot,
    'today', coalesce(sum(today), 0)::text, 'steps', array_agg(profit::text order by step))
from (
    select account, lower(owner) as bot,
        -- The last hour has a step for each minute, so that a new bot has a trend too.
        date_trunc(case when at > now() - interval '1 hour' then 'minute' else 'hour' end, at) as step,
        sum(profit) as profit, sum(profit) filter (where at >= day_start) as today
    from (
        select *, least(day_start, now() - @trend_length) as since
        from (select (pair->>0)::uuid, (pair->>1)::timestamptz from jsonb_array_elements(@days) pair offset 0)
            as wanted (account, day_start)
    ) wanted, {CLOSING_DEALS}
    where run_id is not null and evidence is not null
    group by account, bot, step
) steps
group by account, bot
