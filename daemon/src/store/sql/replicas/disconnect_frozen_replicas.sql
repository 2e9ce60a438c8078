-- Ends the connections of replicas that have frozen in the middle of a statement, and yields the replicas' names.

-- Postgres is waiting for these clients in a statement that began some seconds ago.
with frozen as materialized (
    select pid, application_name from pg_stat_activity
    where datname = current_database() and usename = current_user and state = 'active'
      and wait_event in ('ClientWrite', 'ClientRead') and query_start < now() - interval '3 seconds'
      -- Other programs, such as a backup, are left alone.
      and (application_name like 'cfleetd %' or application_name = current_setting('application_name'))
),

-- Only a connection that keeps another waiting is ended. Being materialized, this is worked out before any is.
blocking as materialized (
    select * from frozen
    where exists (
        select from pg_stat_activity waiter
        where wait_event_type = 'Lock' and frozen.pid = any(pg_blocking_pids(waiter.pid)))
)

select application_name from blocking where pg_terminate_backend(pid)
