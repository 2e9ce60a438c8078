-- Sums up closing deals by account, window, owner and symbol. The first window is number 0.
select jsonb_build_object(
    'account', account, 'window', number, 'attribution', {ATTRIBUTION}, 'symbol', symbol,
    'profit', profit::text, 'costs', costs::text, 'trades', trades, 'wins', wins)
from (
    select account, width_bucket(at, starts) - 1 as number, evidence, owner, run_id, profile_id, symbol,
        sum(profit) as profit, sum(profit - gross) as costs,
        count(*) as trades, count(*) filter (where profit > 0) as wins
    from (
        select *, starts[1] as since
        from jsonb_to_recordset(@windows) as wanted (account uuid, starts timestamptz[], up_to bigint)
    ) wanted, {CLOSING_DEALS}
    where coalesce(balance_version <= up_to, true)
    group by account, number, evidence, owner, run_id, profile_id, symbol
) p
