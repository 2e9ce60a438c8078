-- Stores the next piece of a running container's log, and deletes the pieces that lie beyond the limit before its end.
with dropped as (
    delete from log_pieces
    -- The condition on `start_offset` follows from the other, and lets Postgres use the primary key.
    where attempt_id = @attempt and start_offset < @end - @limit and end_offset <= @end - @limit
)
insert into log_pieces
-- Once the container has ended, the whole log replaces the pieces, so a late piece is not wanted.
select id, @start, @end, @content from attempts where id = @attempt and container = {ContainerState::Alive}
on conflict do nothing
