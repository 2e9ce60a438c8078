-- Finds the runs that have been waiting to start for too long, and whose users have not been notified of this wait.
select i.id, i.user_id,
       greatest(queued.id, (select max(id) from events where instance_id = i.id and at < window_starts_at))
           as since_event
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
  -- A scheduled run waits only from the start of its window.
  and greatest(queued.at, window_starts_at) < now() - @longest_wait and coalesce(window_ends_at > now(), true)
  -- A run is not reported while it is in a pause that it was given.
  and coalesce(not_before < now(), true)
  and not exists (
      select from events where instance_id = i.id and id > queued.id and exact_kind = {EventKind::InstanceWaiting}
        and at >= coalesce(window_starts_at, at))
limit 100
