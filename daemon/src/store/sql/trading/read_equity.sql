-- Reads an account's equity history. Of each stretch of it, that is the lowest, the highest and the last sample.
with span as materialized (
    select min(at) as first, greatest(date_part('epoch', now() - min(at)) / @stretches, 1) as seconds
    from equity_samples where account_id = @account and at > now() - @last
), recent as materialized (
    select at, balance, equity, floor(date_part('epoch', at - first) / seconds) as stretch
    from span, equity_samples where account_id = @account and at >= first
), extremes as materialized (
    select stretch, min(equity) as lowest, max(equity) as highest, max(at) as last from recent group by stretch
)
select jsonb_build_object('at', at, 'balance', balance::text, 'equity', equity::text)
from equity_samples
where account_id = @account and at = any(array(
    select min(at) from recent join extremes using (stretch) where equity in (lowest, highest) group by stretch, equity
    union select last from extremes))
order by at
