-- Gives a supervisor the leases on free profiles. No two supervisors ever own the same profile's lease.
with own as materialized (
    select count(*) as leases from leases where holder = @supervisor and not {IS_URGENT}
), free as materialized (
    -- From the time `due`, any supervisor may take the profile, whatever its quota.
    select id, coalesce(lease_expires_at, free_since + @head_start) as due, {IS_URGENT} as is_urgent
    from leases
    where {IS_WANTED}
      -- A lease that has not expired is never taken.
      and coalesce(lease_expires_at <= clock_timestamp(), true)
      and id <> all(@except)
    order by is_urgent desc, due, seq
    -- A cap of zero means no limit.
    limit (select case when @cap > 0 then greatest(@cap - leases, 0) + (select count(*) from due_flattenings) end
        from own)
    -- The lock makes Postgres check the conditions above against the row's latest version. A row is skipped while
    -- another claim has it, and also while a journal write does, so the next host reads whatever that write stores.
    for no key update skip locked
), chosen as (
    select id, is_urgent
    from (select *, row_number() over (partition by is_urgent order by due) as place from free) ranked, own
    where is_urgent or (@cap = 0 or leases + place <= @cap) and (leases + place <= @quota or due <= now())
)
update leases p
set holder = @supervisor,
    holder_name = @name,
    lease_expires_at = clock_timestamp() + @lease_ttl,
    -- This invalidates the lease token of every earlier host.
    generation = generation + 1,
    report = null
from chosen
where p.id = chosen.id
returning p.id, is_account, revision, true as is_wanted, is_urgent
