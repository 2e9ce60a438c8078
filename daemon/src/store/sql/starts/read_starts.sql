-- Reads what is needed to start each of the attempts.
select {TRACKED_COLUMNS},
       i.user_id, i.name, image, sweep_id, member,
       (select length(sealed_spec) from instance_specs where id = i.id) as spec_bytes,
       -- This is null if no copy of the home folder is stored, and 0 if the copy is empty.
       (select coalesce(length(sealed_archive), 0) from homes where id = i.id) as home_bytes,
       {HAS_FIRST_RELEASE} as has_replica_of_first_release,
       -- A member of a sweep has the sweep's cBot and account.
       coalesce(i.cbot_id, w.cbot_id) as cbot_id,
       coalesce(i.account_id, w.account_id) as account_id,
       -- Large specs are left out, so that the memory which a batch takes is bounded.
       (select sealed_spec from instance_specs where id = i.id and length(sealed_spec) <= @max_spec_bytes)
from {TRACKED_TABLES}
left join sweeps w on w.id = sweep_id
where a.id = any(@attempts)
