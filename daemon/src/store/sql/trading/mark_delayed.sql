-- Marks the flattenings that have taken too long and have not been reported, and returns them.
update flattenings f set is_reported_delayed = true
from broker_accounts a join watched_accounts w using (id)
where a.id = f.account_id and f.id = any(array(
    select id from flattenings
    where ended_at is null and not is_reported_delayed and asked_at < now() - @tolerance
    -- Every replica runs this. The lock lets only one of them report each flattening.
    for no key update skip locked))
returning {FLATTENING}
