-- Marks the nodes that have been silent for the heartbeat TTL as unreachable. It yields their names, and the time at
-- which the next node could be due.

-- Only the origins that some replica is listening for at present are judged.
with heard as materialized (
    select origin, since from listening where origin = any(@origins) and heard_at > now() - @max_gap
),

silent as materialized (
    select id from nodes join heard using (origin)
    where unreachable_since is null and greatest(last_seen_at, created_at, since) + @ttl <= now()
    -- A locked node may be sending a heartbeat at this moment, so it is left for the next pass.
    for no key update of nodes skip locked
),

marked as (
    update nodes set unreachable_since = now() from silent where nodes.id = silent.id
    returning nodes.id, name
),

logged as (
    insert into events (kind, message, node_id)
    select {EventKind::NodeOffline}, 'Node ' || name || ' went offline', id from marked
)

select array(select name from marked),
       now(),
       (select min(greatest(last_seen_at, created_at, since)) + @ttl
        from nodes join heard using (origin)
        where unreachable_since is null)
