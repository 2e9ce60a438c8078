-- Counts the members of the sweep `s` that have become instances. Other statements use this as a subquery.
select
    jsonb_build_object(
        'total', count(*),
        'completed', count(*) filter (where i.state = {State::Completed}),
        -- A member that has failed and is to be retried counts as waiting.
        'waiting', count(*) filter (
            where i.state = {State::Queued} or i.state = {State::Failed} and i.ended_at < s.retry_before),
        'running', count(*) filter (where i.state in ({State::Starting}, {State::Running}, {State::Stopping})),
        'failed', count(*) filter (
            where i.state = {State::Failed} and i.ended_at >= coalesce(s.retry_before, '-infinity')),
        'stopped', count(*) filter (where i.state = {State::Stopped}),
        'endedEarly', count(i.ended_early)
    ) as counted,
    count(*) filter (where i.ended_at > s.resumed_at) as ended_since_resumed
from instances i
-- A sweep that has ended keeps its final counts in `tally`, so its members need not be read.
where i.sweep_id = s.id and s.tally is null
