-- Finds the runs that have been waiting to start for too long, and whose users have not been notified of this wait.
select i.id, i.user_id, queued.id as since_event
from instances i, lateral (
    -- The wait began when the run was first queued after it last ran or ended, so a failed start does not reset it.
    select id, at from events
    where instance_id = i.id
      and kind in ({EventKind::InstanceQueued}, {EventKind::InstanceReclaimed})
      and id > (
          select coalesce(max(id), 0) from events
          where instance_id = i.id
            and kind in ({EventKind::InstanceRunning}, {EventKind::InstanceCompleted},
                         {EventKind::InstanceStopped}, {EventKind::InstanceFailed}))
    order by id
    limit 1
) queued
where ended_at is null and state in ({State::Queued}, {State::Starting}) and i.kind = {Kind::Run}
  and queued.at < now() - @longest_wait
  -- A run is not reported while it is in a pause that it was given.
  and coalesce(not_before < now(), true)
  and not exists (
      select from events where instance_id = i.id and id > queued.id and exact_kind = {EventKind::InstanceWaiting})
limit 100
