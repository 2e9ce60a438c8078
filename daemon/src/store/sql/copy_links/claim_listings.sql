-- Claims incomplete links by putting off their next listing, so that other replicas leave them alone.
with due as materialized (
    select id from broker_links
    -- If no user is given, the first comparison is null, and the time decides.
    where list_at is not null and coalesce(user_id = @user, list_at <= now())
    order by list_at
    limit 8
    for no key update skip locked
)
update broker_links l
set list_at = now() + @claim
from due
where l.id = due.id
returning l.*
