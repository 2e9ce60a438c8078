-- Reads the next pieces of a running container's log, up to a number of pieces and of bytes.
select start_offset, end_offset, content as gzipped
from (
    select *, sum(length(content)) over (order by start_offset) - length(content) as bytes_before
    from log_pieces
    where attempt_id = @attempt and start_offset > @after_start
    order by start_offset limit @max_pieces
) pieces
-- Only the bytes before a piece count, so the first piece is read however large it is.
where bytes_before < @max_bytes
order by start_offset
