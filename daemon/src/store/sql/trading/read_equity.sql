-- Reads an account's equity history. Of each stretch of it, that is the lowest, the highest and the last sample.
with recent as materialized (
    select at, balance, equity from equity_samples where account_id = @account and at > now() - @last
), ranked as (
    select *, least(
        row_number() over (stretch order by equity, at),
        row_number() over (stretch order by equity desc, at),
        row_number() over (stretch order by at desc)) as place
    from recent, (select min(at) as first, greatest((now() - min(at)) / @stretches, '1s') as length from recent) span
    window stretch as (partition by date_bin(length, at, first))
)
select jsonb_build_object('at', at, 'balance', balance::text, 'equity', equity::text)
from ranked where place = 1
order by at
