-- Replaces the backtests that a run is compared with.
with new as (
    select * from jsonb_to_recordset(@backtests)
        as t (id uuid, revision integer, "startsAt" timestamptz, "endsAt" timestamptz)
), dropped as (
    delete from drift_backtests where run_id = @run and id not in (select id from new)
)
insert into drift_backtests select id, @run, revision, "startsAt", "endsAt" from new
on conflict do nothing
