-- Records that a replica is listening for the nodes of these origins. A node's silence counts only from `since`, so
-- an outage of all replicas, or of Postgres, is never taken for the death of every node.
insert into listening
select unnest(@origins), clock_timestamp(), clock_timestamp()
on conflict (origin) do update
-- After a break in which heartbeats may have been missed, the count starts again.
set since = case when listening.heard_at < clock_timestamp() - @max_gap then clock_timestamp() else listening.since end,
    heard_at = clock_timestamp()
