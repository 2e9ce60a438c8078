-- Marks the sweeps in which a member has got past its login. Until then members run one at a time, so that a wrong
-- password is not tried by many at once.
update sweeps s
set has_logged_in = true
where ended_at is null and state = {SweepState::Running} and not has_logged_in
  and exists (
      select from instances i join attempts a on a.instance_id = i.id
      -- Only an attempt since the sweep was last resumed counts.
      where i.sweep_id = s.id and a.placed_at >= s.resumed_at
        and (
            -- The member is at work.
            i.state = {State::Running}
                and a.activity in ({Activity::Loading}, {Activity::Backtesting}, {Activity::Reported})
            -- Or its container has exited, and not while it was failing to log in.
            or i.state in ({State::Completed}, {State::Failed}) and i.ended_at >= s.resumed_at
                and a.exit_code is not null and a.activity is distinct from {Activity::FailingLogin}))
