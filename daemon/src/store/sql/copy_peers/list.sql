-- Lists the other supervisors, with what decides how soon one that is not connected counts as dead.
select
    peer.id,
    exists ({REPLICA_LOCKS} and objid = hashtext(peer.id::text)::oid) as is_connected,
    -- A restart or a failover of Postgres ends every lock, so the lack of one then says less.
    peer.locked_on_server <> pg_postmaster_start_time() as has_server_changed,
    coalesce(peer.name = own.name and peer.seen_at < own.started_at, false) as is_predecessor
from copy_supervisors peer
left join copy_supervisors own on own.id = @supervisor
-- A supervisor that last renewed without its lock loses its profiles only when their leases expire.
where peer.id <> @supervisor and peer.locked_on_server is not null
