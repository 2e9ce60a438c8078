-- Stores an attempt's log or one of its reports.

-- The whole log replaces the pieces that were saved while the container ran.
with replaced as (
    delete from log_pieces where attempt_id = @attempt and @name = 'log' and end_offset <= @end
)
insert into outputs (attempt_id, name, start_offset, end_offset, content, lacks_returns)
-- A replica of release 0.1.0 may yet judge the attempt or rewrite its result, so the report is then read again later.
values (@attempt, @name, @start, @end, @content, @name = 'report.json' and {HAS_FIRST_RELEASE})
on conflict (attempt_id, name) do update
set start_offset = @start, end_offset = @end, content = @content, stored_at = now()
-- Of two readings of one output, the one that reaches further is kept.
where outputs.end_offset < @end
