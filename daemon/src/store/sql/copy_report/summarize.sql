-- Sums up a destination's recent orders as the JSON of a `DestinationReport`.
with orders as materialized (
    select id, status, entry from copy_journal
    where destination_id = @id and at > now() - @period
      -- These actions trade no volume.
      and entry->>'action' not in ({JournalAction::Protect}, {JournalAction::Amend}, {JournalAction::Cancel})
), fills as (
    select
        entry->>'symbol' as symbol,
        -- The latency is in milliseconds, by the brokers' clocks.
        round(extract(epoch from (entry->>'filledAt')::timestamptz - (entry->>'sourceAt')::timestamptz)::numeric * 1000)
            as latency,
        -- The slippage is in pips. It is above zero where the copy got a worse price than the source.
        round(((entry->>'price')::numeric - (entry->>'sourcePrice')::numeric) / (entry->>'pip')::numeric, 2)
            * case entry->>'side' when {Side::Buy} then 1 else -1 end as slippage
    from orders
    where status = {JournalStatus::Copied}
), by_symbol as (
    select
        symbol,
        count(*),
        jsonb_build_object(
            'p50', trim_scale(percentile_disc(0.5) within group (order by latency))::text,
            'p90', trim_scale(percentile_disc(0.9) within group (order by latency))::text,
            'p99', trim_scale(percentile_disc(0.99) within group (order by latency))::text,
            'max', trim_scale(percentile_disc(1) within group (order by latency))::text
        ) as "latencyMs",
        jsonb_build_object(
            'p50', trim_scale(percentile_disc(0.5) within group (order by slippage))::text,
            'p90', trim_scale(percentile_disc(0.9) within group (order by slippage))::text,
            'p99', trim_scale(percentile_disc(0.99) within group (order by slippage))::text,
            'max', trim_scale(percentile_disc(1) within group (order by slippage))::text
        ) as "slippagePips"
    from fills
    -- A fill counts only if both of its figures are known.
    where latency + slippage is not null
    -- The rollup adds a row without a symbol, which covers all symbols.
    group by rollup (symbol)
    having count(*) > 0
), by_cause as (
    select entry->>'cause' as cause, count(*), max(id) as latest
    from orders
    where status = {JournalStatus::Skipped} and entry->>'cause' is not null
    group by 1
)
select jsonb_build_object(
    'copied', count(*) filter (where status = {JournalStatus::Copied}),
    'rejected', count(*) filter (where status = {JournalStatus::Rejected}),
    'shadow', count(*) filter (where status = {JournalStatus::Shadow}),
    'fills', (select coalesce(jsonb_agg(by_symbol order by symbol nulls first), '[]') from by_symbol),
    'skips', (
        select coalesce(jsonb_agg(
            jsonb_build_object('cause', cause, 'count', count, 'latestReason', entry->'reason')
            order by count desc, cause), '[]')
        from by_cause join copy_journal on id = latest))
from orders
