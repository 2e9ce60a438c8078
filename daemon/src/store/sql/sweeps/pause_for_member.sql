-- Pauses a sweep because one of its members has met a problem that the others would meet too.
with changed as (
    update sweeps s
    set state = {SweepState::Paused}, pause_reason = @reason, revision = gen_random_uuid()
    from attempts a join instances i on i.id = a.instance_id
    where a.id = @attempt and s.id = i.sweep_id
      -- An attempt from before the user resumed the sweep says nothing of whether they have mended the problem.
      and a.placed_at >= s.resumed_at
      and s.state in ({SweepState::Running}, {SweepState::Paused})
      -- Only the first reason is kept and reported.
      and s.pause_reason is null
    returning s.*
)
{RECORD_CHANGE}
