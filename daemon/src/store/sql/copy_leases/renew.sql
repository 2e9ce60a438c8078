-- Records that a supervisor is alive, and extends all of its leases.
with seen as (
    insert into copy_supervisors (id, name, cap, overdue_at, locked_on_server)
    values (
        @supervisor, @name, @cap,
        now() + @longest_renewal_gap + '2s',
        -- Others take the end of the replica's advisory lock for its death only while this is set. A supervisor that
        -- renews without that lock is evidently alive, so for it the lack of the lock must mean nothing.
        case when @is_listening and exists ({REPLICA_LOCKS} and objid = hashtext(@supervisor::text)::oid)
             then pg_postmaster_start_time() end
    )
    on conflict (id) do update
    set seen_at = now(), overdue_at = excluded.overdue_at, locked_on_server = excluded.locked_on_server
)
update leases set lease_expires_at = clock_timestamp() + @lease_ttl
-- A lease that another supervisor has claimed is not renewed. One that has expired but is still unclaimed is.
where holder = @supervisor
returning id, is_account, revision, {IS_WANTED} as is_wanted, {IS_URGENT} as is_urgent
