-- Adds the listed accounts to a link. An account that exists keeps its id, so the profiles that use it go on.
insert into broker_accounts
select new.id, l.id, l.user_id, "isLive", "traderId", number, broker, currency, unfit, "canTrade"
from {LISTED}
where l.id = @link
on conflict (is_live, trader_id) do update
set link_id = @link, number = excluded.number
-- An account only ever moves to a newer link, so a late listing of an older one cannot take it back.
where (select seq from broker_links where id = broker_accounts.link_id)
      < (select seq from broker_links where id = @link)
