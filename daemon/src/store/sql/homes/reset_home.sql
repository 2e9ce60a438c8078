-- Empties the home folder of a run that has ended. It inserts one event if it did so.

-- The lock keeps the run from being started again until the commit.
with ended as materialized (
    select id, latest_attempt from instances where id = @id and ended_at is not null
    for share
),

-- The empty copy is final, so a container that is collected late does not undo this.
emptied as (
    insert into homes select id, latest_attempt, true, now() from ended
    on conflict (id) do update
    set attempt = excluded.attempt, is_final = true, as_of = now(), digest = null, sealed_archive = null
)

insert into events (kind, message, instance_id)
select {EventKind::InstanceNote}, 'Its home folder was emptied on request', id from ended
