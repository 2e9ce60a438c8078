-- Reads what a supervisor needs in order to work out its share of the profiles, and when to look again.
select
    now(),
    (
        select coalesce(jsonb_agg(jsonb_build_object(
            'id', id,
            'cap', cap,
            'leases', (select count(*) from leases where holder = s.id and {IS_WANTED}),
            'seen_at', seen_at
        )), '[]')
        from copy_supervisors s
        -- A supervisor that has missed a renewal gets no share.
        where id <> @supervisor and seen_at > now() - @longest_renewal_gap
    ) as others,
    (
        select count(*)::int from leases
        where {IS_WANTED} and coalesce(lease_expires_at <= now(), true)
    ) as free,
    -- This is the next moment at which a claim could get a profile that it cannot get now.
    (
        select min(due) from leases, coalesce(lease_expires_at, free_since + @head_start) due
        where {IS_WANTED} and holder is distinct from @supervisor and due > now()
    ) as due,
    -- A row with the same name that has not been seen since this supervisor started is only its earlier process.
    exists (
        select from copy_supervisors own join copy_supervisors twin using (name)
        where own.id = @supervisor and twin.id <> @supervisor and twin.seen_at > own.started_at
    ) as has_duplicate_name
