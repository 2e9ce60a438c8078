-- Ends a sweep that has no work left, and stores its final counts.
with ended as (
    update sweeps s
    set state = case when state = {SweepState::Running} then {SweepState::Completed} else state end,
        ended_at = now(),
        tally = (select counted from ({COUNT_MEMBERS}) members),
        revision = gen_random_uuid()
    -- A sweep that has changed since it was read may have new work.
    where id = @sweep and revision = @revision and ended_at is null
    returning *
), changed as (
    -- A cancelled sweep got its event when it was cancelled.
    select * from ended where state = {SweepState::Completed}
)
{RECORD_CHANGE}
