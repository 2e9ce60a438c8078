-- Records the new state of each sweep as an event. This ends a statement whose step `changed` returns sweeps.
insert into events (kind, message, user_id, sweep_id)
select
    case state
        when {SweepState::Running} then {EventKind::SweepRunning}
        when {SweepState::Paused} then {EventKind::SweepPaused}
        when {SweepState::Completed} then {EventKind::SweepCompleted}
        when {SweepState::Cancelled} then {EventKind::SweepCancelled}
    end,
    format('Sweep %s is %s', coalesce(name, left(id::text, 8)), state) || coalesce(': ' || pause_reason, ''),
    user_id,
    id
from changed
