-- Sums up the bytes that a user stores. Logs, reports and home folders count with their compressed size.
with own as materialized (
    select id from instances where user_id = @user
), own_attempts as materialized (
    select a.id from attempts a join own on own.id = instance_id
)
select
    @quota_bytes as quota_bytes,
    (select coalesce(sum(size_bytes), 0) from cbots where user_id = @user)
        + (select coalesce(sum(length(sealed_set)), 0) from parameter_sets where user_id = @user)
        as library_bytes,
    (select coalesce(sum(length(sealed_spec)), 0) from instance_specs join own using (id))
        + (select coalesce(sum(length(sealed_definition)), 0) from revisions join own on own.id = instance_id)
       + (select coalesce(sum(length(sealed_blueprint)), 0) from sweeps where user_id = @user)
        as input_bytes,
    (select coalesce(sum(length(content)), 0) from outputs join own_attempts on id = attempt_id)
        + (select coalesce(sum(length(content)), 0) from log_pieces join own_attempts on id = attempt_id)
        + (select coalesce(sum(length(daily) + length(trades)), 0) from returns join own_attempts on id = attempt_id)
        as output_bytes,
    (select coalesce(sum(length(sealed_archive)), 0) from homes join own using (id)) as home_bytes
