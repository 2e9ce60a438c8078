-- Names up to five other runs of the user that may be trading with the same cBot, account, symbol and period.
select coalesce(name, left(id::text, 8))
from instances i
where user_id = @user and account_id = @account and kind = {Kind::Run}
  and lower(cbot->>'name') = lower(@cbot_name)
  and lower(cbot->>'symbol') = lower(@symbol)
  and cbot->>'period' = @period
  and id <> all(@except)
  -- A run that has ended may still be trading if it was given up without a fence.
  and (ended_at is null or exists (select from attempts where instance_id = i.id and {MAY_BE_ALIVE} and not is_fenced))
order by seq limit 5
