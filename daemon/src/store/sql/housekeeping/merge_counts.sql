-- Merges the rows of `tallies` into one for each count that is not zero, and deletes the `loads` of idle nodes.
-- It skips the rows that are locked, and so waits for nobody.
with merged as (
    delete from tallies
    where ctid = any(array(select ctid from tallies for update skip locked))
    returning *
), emptied as (
    delete from loads
    where node_id = any(array(select node_id from loads where slots = 0 for update skip locked))
)
insert into tallies
-- The other writers are process ids, which are positive, so these rows conflict with nobody's.
select -txid_current(), user_id, kind, share, state, sum(count)
from merged
group by user_id, kind, share, state
having sum(count) <> 0
