-- Ends a pass over a pool. Nothing is written if the claim has passed to another replica, or on a second try.
with released as (
    update pools set state = @state, claim = null, due_at = now() + @interval
    where name = @name and claim = @claim
    returning name
),

recorded as (
    insert into pool_changes (pool, size, reason)
    select name, (change->>0)::int, change->>1
    from released, jsonb_array_elements(@changes) with ordinality as changes (change, place)
    order by place
)

insert into events (kind, exact_kind, message)
select {EventKind::NodeOffline}, {EventKind::NodePoolAlert}, format('Pool %s: %s', name, alert)
from released, unnest(@alerts) alert
