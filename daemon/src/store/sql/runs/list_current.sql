-- Lists the unfinished runs that have no name, and of the runs of each name the one that was live last.
select distinct on (coalesce(lower(name), id::text)) id, name, is_archived,
       ended_at is null
           or exists (select from attempts where instance_id = i.id and {MAY_BE_ALIVE} and not is_fenced) as may_trade
from instances i
where user_id = @user and kind = {Kind::Run} and (name is not null or ended_at is null)
order by coalesce(lower(name), id::text), ended_at desc nulls first
