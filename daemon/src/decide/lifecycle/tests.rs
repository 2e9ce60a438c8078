//! Tests of the lifecycle, which give an instance inputs and look at the state that it ends in.

use cfleet_api_types::{OnNodeLoss, RestartPolicy, RevisionNumber};
use cfleet_protocol::{ExitCause, Fault};
use cfleet_types::{AttemptId, InstanceId, between};

use super::*;
use crate::decide::exit_outcome::{Evidence, judge};
use crate::decide::snapshot::{Policy, Trial};

const PLAIN: Policy = Policy { retries: 0, on_node_loss: OnNodeLoss::Fail, restart: None, time_limit: None };
const FAILOVER: Policy = Policy { on_node_loss: OnNodeLoss::Failover, ..PLAIN };
const LOST: LifecycleInput = LifecycleInput::Lost(Loss::NodeUnreachable { since: DateTime::UNIX_EPOCH });

/// Returns a new instance whose first attempt has just been placed.
fn placed(kind: Kind, policy: Policy) -> Snapshot {
    let instance = InstanceSnapshot {
        id: InstanceId::random(),
        row_version: uuid::Uuid::nil(),
        revision: RevisionNumber::FIRST,
        trial: None,
        schedule: None,
        window: None,
        is_archived: false,
        kind,
        policy,
        state: State::Queued,
        is_member: false,
        stop_reason: None,
        planned_stop: None,
        failure_counts: FailureCounts::default(),
        not_before: None,
        failure_reason: None,
        summary: None,
        ended_early: None,
        is_forced: false,
        unconfirmed_on: None,
    };
    place(Snapshot { now: DateTime::UNIX_EPOCH, is_held: false, instance, attempt: None })
}

/// Gives the instance a new attempt, as the scheduler would.
fn place(mut snapshot: Snapshot) -> Snapshot {
    snapshot.instance.state = State::Starting;
    snapshot.attempt = Some(AttemptSnapshot {
        id: AttemptId::random(),
        number: AttemptNumber(1),
        revision: snapshot.instance.revision,
        node: "n1".parse().unwrap(),
        is_fenced: snapshot.instance.policy.on_node_loss == OnNodeLoss::Failover,
        is_unhealthy: false,
        is_unknown: false,
        state: State::Starting,
        container: ContainerState::Pending,
        exit_code: None,
        reason: None,
        note: None,
        started_at: None,
        ended_at: None,
    });
    snapshot
}

/// Applies the inputs in order, and passes over any that is refused or changes nothing.
fn after(snapshot: Snapshot, inputs: &[LifecycleInput]) -> Snapshot {
    inputs.iter().fold(snapshot, |before, input| match decide(&before, input) {
        Ok(Some(change)) => Snapshot { instance: change.instance, attempt: change.attempt, ..before },
        _ => before,
    })
}

fn exit(code: i32, cause: ExitCause) -> LifecycleInput {
    exit_with(code, cause, Evidence::Plain { log: "" })
}

fn exit_with(code: i32, cause: ExitCause, evidence: Evidence) -> LifecycleInput {
    let exit = Exit::new(Some(code), cause);
    LifecycleInput::Exited(exit.clone(), judge(&exit, evidence))
}

/// Returns the second revision, which needs a restart. The tests' clock stands at midnight on a Thursday.
fn revised(times: Option<&str>) -> LifecycleInput {
    LifecycleInput::Revised(Box::new(NewRevision {
        number: RevisionNumber(2),
        description: String::new(),
        schedule: times
            .map(|times| cfleet_types::Schedule { times: times.parse().unwrap(), zone: Default::default() }),
        needs_restart: true,
        is_on_trial: true,
    }))
}

/// Lets each attempt end in the same way, and returns the pauses between them in seconds.
fn pauses(mut snapshot: Snapshot, end: &LifecycleInput, attempts: usize) -> Vec<u64> {
    let next_pause = || {
        snapshot = after(place(snapshot.clone()), std::slice::from_ref(end));
        Some(between(snapshot.now, snapshot.instance.not_before?).as_secs())
    };
    std::iter::from_fn(next_pause).take(attempts).collect()
}

#[test]
fn an_interruption_is_no_crash_and_is_restarted_with_a_back_off() {
    let restart = Some(RestartPolicy { limit: 1, delay: None, when_unhealthy: false });
    for (policy, cause) in [
        (Policy { restart, ..PLAIN }, ExitCause::Interrupted),
        (FAILOVER, ExitCause::Interrupted),
        (FAILOVER, ExitCause::Fenced),
    ] {
        assert_eq!(pauses(placed(Kind::Run, policy), &exit(0, cause), 8), [1, 2, 4, 8, 16, 32, 60, 60]);
    }
    let ended = after(placed(Kind::Run, PLAIN), &[exit(0, ExitCause::Interrupted)]);
    assert_eq!(ended.instance.state, State::Failed);
}

#[test]
fn a_stop_on_a_lost_node_stops_a_later_attempt_unless_a_person_has_started_that() {
    let stop = [LifecycleInput::StoppedOnLostNode(AttemptNumber(1))];
    let failed_over = place(after(placed(Kind::Run, FAILOVER), &[LOST]));
    assert_eq!(after(failed_over, &stop).instance.state, State::Stopping);
    let forced = place(after(placed(Kind::Run, PLAIN), &[LOST, LifecycleInput::StartAsked { force: true }]));
    assert_eq!(after(forced, &stop).instance.state, State::Starting);
}

#[test]
fn a_finished_backtest_stays_finished_when_the_reclaimer_comes_late() {
    let ended =
        after(placed(Kind::Backtest, Policy { retries: 3, ..PLAIN }), &[exit(0, ExitCause::Own), LOST]);
    assert_eq!(ended.instance.state, State::Completed);
}

#[test]
fn a_bot_that_dies_of_the_stop_signal_counts_as_stopped() {
    let ended = after(
        placed(Kind::Run, PLAIN),
        &[LifecycleInput::Running, LifecycleInput::StopAsked, exit(143, ExitCause::Halted)],
    );
    assert_eq!(ended.instance.state, State::Stopped);
    assert!(ended.attempt.unwrap().reason.unwrap().contains("may remain open"));
}

#[test]
fn a_stop_overrules_a_drain() {
    let moving = after(placed(Kind::Run, PLAIN), &[LifecycleInput::Running, LifecycleInput::DrainAsked]);
    assert_eq!(after(moving.clone(), &[exit(0, ExitCause::Halted)]).instance.state, State::Queued);
    assert_eq!(
        after(moving, &[LifecycleInput::StopAsked, exit(0, ExitCause::Halted)]).instance.state,
        State::Stopped
    );
}

#[test]
fn restarts_back_off_and_end_at_the_limit() {
    let policy =
        Policy { restart: Some(RestartPolicy { limit: 3, delay: None, when_unhealthy: false }), ..PLAIN };
    assert_eq!(pauses(placed(Kind::Run, policy), &exit(1, ExitCause::Own), 9), [5, 10, 20]);
    for code in [81, 0] {
        let end = exit_with(code, ExitCause::Own, Evidence::CbotRun { log: "" });
        assert_eq!(after(placed(Kind::Run, policy), &[end]).instance.state, State::Failed);
    }
}

#[test]
fn no_order_of_inputs_queues_a_run_that_may_be_alive_or_ends_one_in_silence() {
    let refusal = Refusal::new(Fault::Node, "no");
    let inputs = [
        LifecycleInput::StopAsked,
        LifecycleInput::DrainAsked,
        LifecycleInput::Running,
        LifecycleInput::Missing,
        LifecycleInput::Removed,
        LifecycleInput::Waiting("pulling".into()),
        LifecycleInput::Refused(refusal.clone()),
        LifecycleInput::Undelivered(refusal),
        LifecycleInput::Lost(Loss::ContainerMissing),
        LOST,
        exit(0, ExitCause::Own),
        exit(1, ExitCause::Own),
        exit(143, ExitCause::Halted),
        exit(137, ExitCause::Fenced),
        exit(0, ExitCause::Interrupted),
        exit(0, ExitCause::StoppedOnNode),
        LifecycleInput::Lost(Loss::ContainerUnconfirmed),
        revised(None),
        LifecycleInput::ScheduleDue,
        LifecycleInput::TrialEnded(RevisionNumber(2)),
    ];
    let restarting =
        Policy { restart: Some(RestartPolicy { limit: 2, delay: None, when_unhealthy: false }), ..PLAIN };
    let mut random = fastrand::Rng::with_seed(1);
    let mut requeued = 0;
    for _ in 0..5000 {
        let mut snapshot = placed(Kind::Run, random.choice([PLAIN, FAILOVER, restarting]).unwrap());
        let mut is_stop_asked = false;
        for _ in 0..8 {
            let input = random.choice(&inputs).unwrap();
            is_stop_asked |= matches!(input, LifecycleInput::StopAsked);
            let Some(change) = decide(&snapshot, input).unwrap() else {
                continue;
            };
            let attempt = change.attempt.as_ref().unwrap();
            let was = snapshot.instance.state;
            assert!(!was.has_ended() || change.instance.state == was, "{change:?}");
            assert!(change.instance.state == was || !change.entries.is_empty(), "{change:?}");
            let is_down = change.instance.state == State::Queued || change.instance.state.has_ended();
            if is_down && change.instance.state != was && attempt.started_at.is_some() && !is_stop_asked {
                let notifying =
                    [EventKind::InstanceFailed, EventKind::InstanceReclaimed, EventKind::InstanceUnhealthy];
                let notifies = |entry: &Entry| notifying.contains(&entry.kind.in_first_release());
                // A rollout reports a revision that fails its trial.
                let is_planned = snapshot.instance.planned_stop == Some(PlannedStop::Update)
                    || change.instance.trial == Some(Trial::Failed);
                assert!(
                    change.entries.iter().any(notifies)
                        || is_planned
                        || matches!(input, LifecycleInput::Refused(_)),
                    "{change:?}"
                );
            }
            snapshot =
                Snapshot { instance: change.instance.clone(), attempt: change.attempt.clone(), ..snapshot };
            if snapshot.instance.state == State::Queued {
                let is_fenced_off = attempt.is_fenced && change.loss.is_some();
                assert!(!attempt.container.may_be_alive() || is_fenced_off, "{change:?}");
                snapshot = place(snapshot);
                requeued += 1;
            }
        }
    }
    assert!(requeued > 1000);
}

#[test]
fn a_backtest_that_is_cut_short_completes_only_with_a_report_from_before() {
    let overdue = [LifecycleInput::Running, LifecycleInput::Overdue("It stalled".into())];
    let stopping = after(placed(Kind::Backtest, PLAIN), &overdue);
    let failed = after(stopping.clone(), &[exit(143, ExitCause::Halted)]).instance;
    assert_eq!(failed.state, State::Failed);
    assert_eq!(failed.failure_reason.as_deref(), Some("It stalled"));
    assert_eq!(after(stopping.clone(), &[exit(0, ExitCause::Halted)]).instance.state, State::Failed);

    let report =
        Ok(cfleet_ctrader_cli::Summary::read(&br#"{"main": {"netProfit": 1}}"#[..], "").unwrap().0.into());
    let reported = exit_with(137, ExitCause::Halted, Evidence::CbotBacktest { log: "", report });
    assert_eq!(after(stopping.clone(), std::slice::from_ref(&reported)).instance.state, State::Failed);
    let hung = [LifecycleInput::Running, LifecycleInput::Overdue(HUNG_AFTER_REPORT.into()), reported.clone()];
    assert_eq!(after(placed(Kind::Backtest, PLAIN), &hung).instance.state, State::Completed);
    assert_eq!(after(stopping, &[LifecycleInput::StopAsked, reported]).instance.state, State::Stopped);
}

#[test]
fn an_unhealthy_run_restarts_only_once_it_is_dead_and_never_against_a_stop() {
    let restart = Some(RestartPolicy { limit: 1, delay: None, when_unhealthy: true });
    let unhealthy = [LifecycleInput::Running, LifecycleInput::Unhealthy("No login".into())];
    assert_eq!(after(placed(Kind::Run, PLAIN), &unhealthy).instance.state, State::Running);

    let held = Snapshot { is_held: true, ..placed(Kind::Run, Policy { restart, ..PLAIN }) };
    assert_eq!(after(held, &unhealthy).instance.state, State::Running);
    let stopping = after(placed(Kind::Run, Policy { restart, ..PLAIN }), &unhealthy);
    assert_eq!(stopping.instance.state, State::Stopping);
    assert_eq!(after(stopping.clone(), &[LOST]).instance.state, State::Failed);
    assert_eq!(
        after(stopping.clone(), &[LifecycleInput::StopAsked, exit(0, ExitCause::Halted)]).instance.state,
        State::Stopped
    );
    let queued = after(stopping, &[exit(0, ExitCause::Halted)]);
    assert_eq!(queued.instance.state, State::Queued);
    assert_eq!(after(place(queued), &unhealthy).instance.state, State::Running);
}

#[test]
fn no_revision_or_schedule_revives_a_run_that_has_been_stopped() {
    let halted = exit(0, ExitCause::Halted);
    let open = revised(Some("Wed 22:00-Thu 02:00"));
    let running = after(placed(Kind::Run, FAILOVER), &[LifecycleInput::Running]);
    assert_eq!(after(running.clone(), &[open.clone(), halted.clone()]).instance.state, State::Queued);
    for inputs in [
        [LifecycleInput::StopAsked, open.clone(), halted.clone()],
        [open.clone(), LifecycleInput::StopAsked, halted.clone()],
        [LifecycleInput::StopAsked, halted.clone(), open.clone()],
        [revised(Some("Fri 08:00-09:00")), halted.clone(), LifecycleInput::StopAsked],
        // The bot, or a person on its node, has stopped it just before the update could.
        [open.clone(), exit(0, ExitCause::Own), LifecycleInput::Removed],
        [open.clone(), exit(0, ExitCause::StoppedOnNode), LifecycleInput::Removed],
    ] {
        let instance = after(after(running.clone(), &inputs), &[LifecycleInput::ScheduleDue]).instance;
        assert!(instance.state.has_ended(), "{inputs:?} leave it {}", instance.state);
        assert_eq!(instance.revision, RevisionNumber(2));
    }
}

/// Returns a run that has been running since the tests' midnight, in a window that ends an hour later.
fn scheduled(policy: Policy, hours_later: i64) -> Snapshot {
    let mut run = after(placed(Kind::Run, policy), &[LifecycleInput::Running]);
    let times = "Thu 00:00-01:00, Thu 03:00-05:00".parse().unwrap();
    run.instance.schedule = Some(cfleet_types::Schedule { times, zone: Default::default() });
    let run = after(run, &[LifecycleInput::ScheduleDue]);
    Snapshot { now: run.now + chrono::TimeDelta::hours(hours_later), ..run }
}

#[test]
fn a_crash_that_is_seen_only_after_its_window_has_closed_still_fails_the_run() {
    let ended = after(scheduled(PLAIN, 1), &[LifecycleInput::ScheduleDue, exit(1, ExitCause::Own)]);
    assert_eq!(ended.instance.state, State::Failed);
}

#[test]
fn a_run_that_went_on_outside_its_schedule_is_reported_even_if_the_next_window_is_open() {
    for (hours_later, state, alerts) in
        [(1, State::Stopping, 0), (2, State::Stopping, 1), (4, State::Running, 1)]
    {
        let change = decide(&scheduled(PLAIN, hours_later), &LifecycleInput::ScheduleDue).unwrap().unwrap();
        let count = change.entries.iter().filter(|entry| entry.kind == EventKind::InstanceAlert).count();
        assert_eq!((change.instance.state, count), (state, alerts), "{hours_later} hours later");
    }
}

#[test]
fn a_revision_that_failed_its_trial_and_is_not_rolled_back_fails_its_run() {
    let restart = Some(RestartPolicy { limit: 3, delay: None, when_unhealthy: false });
    let switched =
        after(placed(Kind::Run, Policy { restart, ..PLAIN }), &[revised(None), exit(0, ExitCause::Halted)]);
    let parked = after(place(switched), &[exit(1, ExitCause::Own)]);
    assert_eq!((parked.instance.state, parked.instance.trial), (State::Queued, Some(Trial::Failed)));
    assert_eq!(after(parked, &[LifecycleInput::TrialEnded(RevisionNumber(2))]).instance.state, State::Failed);
}

#[test]
fn an_evicted_backtest_needs_no_retry_whether_it_stops_or_its_node_vanishes() {
    let unread = exit_with(0, ExitCause::Own, Evidence::unread(Kind::Backtest, true));
    for end in [exit(0, ExitCause::Halted), exit(143, ExitCause::Interrupted), unread, LOST] {
        let inputs = [LifecycleInput::Running, LifecycleInput::Evicted, end];
        let InstanceSnapshot { state, failure_counts, .. } =
            after(placed(Kind::Backtest, PLAIN), &inputs).instance;
        assert_eq!((state, failure_counts.losses), (State::Queued, 0));
    }
}
