-- Sums up closing deals by account, window, owner and symbol. The first window is number 0.
select jsonb_build_object(
    'account', account, 'window', number, 'attribution', attribution, 'symbol', symbol,
    'profit', sum(profit)::text, 'costs', sum(profit - gross)::text,
    'trades', count(*), 'wins', count(*) filter (where profit > 0))
from jsonb_to_recordset(@windows) as wanted (account uuid, starts timestamptz[], up_to bigint)
join account_deals d on d.account_id = account and at >= starts[1] and profit is not null
    and coalesce(balance_version <= up_to, true)
join account_positions p on (p.account_id, p.id) = (account, position_id),
lateral (select width_bucket(at, starts) - 1 as number, {ATTRIBUTION} as attribution) keys
group by account, number, attribution, symbol
