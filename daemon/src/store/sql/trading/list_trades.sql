-- Reads a page of an account's closing deals.
select d.id as seq, jsonb_build_object(
    'id', d.id, 'positionId', p.id, 'symbol', symbol,
    'side', case d.side when {Side::Buy} then {Side::Sell} else {Side::Buy} end,
    'volume', d.volume::text, 'lots', lots::text, 'pip', pip::text,
    'openedAt', opened_at, 'entryPrice', entry_price::text, 'closedAt', at, 'closePrice', price::text,
    'profit', profit::text, 'attribution', {ATTRIBUTION}) as trade
from account_deals d join account_positions p on (p.account_id, p.id) = (d.account_id, position_id)
where d.account_id = @account and profit is not null and d.id < @before and (@run is null or {IS_OF_RUN})
order by d.id desc
limit @limit
