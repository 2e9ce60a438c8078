-- Updates the details of the listed accounts that belong to the link.
update broker_accounts a
set (broker, currency, unfit, can_trade) = (new.broker, new.currency, new.unfit, "canTrade")
from {LISTED}
where l.id = @link and a.link_id = @link and {IS_SAME_ACCOUNT}
  -- An empty currency means that the account could not be read, which must not overwrite what is known of it.
  and (new.currency <> '' or a.currency = '')
