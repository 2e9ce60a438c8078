use cfleet_api::{AttemptNumber, RestartPolicy};
use cfleet_types::{AttemptId, InstanceId};

use super::*;
use crate::decide::snapshot::Policy;

const PLAIN: Policy = Policy { retries: 0, on_node_loss: OnNodeLoss::Fail, restart: None, time_limit: None };
const FAILOVER: Policy = Policy { on_node_loss: OnNodeLoss::Failover, ..PLAIN };
const LOST: Happening = Happening::Lost(Loss::NodeUnreachable { since: DateTime::UNIX_EPOCH });

fn placed(kind: Kind, policy: Policy) -> Snapshot {
    let instance = InstanceSnapshot {
        id: InstanceId::random(),
        revision: uuid::Uuid::nil(),
        kind,
        policy,
        state: State::Queued,
        is_member: false,
        cut_short: None,
        is_moving: false,
        setbacks: Setbacks::default(),
        not_before: None,
        failure_reason: None,
        summary: None,
        lingers_on: None,
    };
    place(Snapshot { now: DateTime::UNIX_EPOCH, is_held: false, instance, attempt: None })
}

fn place(mut snapshot: Snapshot) -> Snapshot {
    snapshot.instance.state = State::Starting;
    snapshot.attempt = Some(AttemptSnapshot {
        id: AttemptId::random(),
        number: AttemptNumber(1),
        node: "n1".parse().unwrap(),
        is_fenced: snapshot.instance.policy.on_node_loss == OnNodeLoss::Failover,
        is_unhealthy: false,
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

fn after(snapshot: Snapshot, happenings: &[Happening]) -> Snapshot {
    happenings.iter().fold(snapshot, |before, happening| match decide(&before, happening) {
        Ok(Some(change)) => Snapshot { instance: change.instance, attempt: change.attempt, ..before },
        _ => before,
    })
}

fn exit(code: i32, cause: ExitCause) -> Happening {
    let failure = Failure { reason: format!("code {code}"), is_permanent: code == 81 };
    Happening::Exited(
        Exit { code: Some(code), cause, finished_at: None },
        if code == 0 { Ok(None) } else { Err(failure) },
    )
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
        &[Happening::Running, Happening::StopAsked, exit(143, ExitCause::Halted)],
    );
    assert_eq!(ended.instance.state, State::Stopped);
    assert!(ended.attempt.unwrap().reason.unwrap().contains("may remain open"));
}

#[test]
fn a_stop_overrules_a_drain() {
    let moving = after(placed(Kind::Run, PLAIN), &[Happening::Running, Happening::DrainAsked]);
    assert_eq!(after(moving.clone(), &[exit(0, ExitCause::Halted)]).instance.state, State::Queued);
    assert_eq!(
        after(moving, &[Happening::StopAsked, exit(0, ExitCause::Halted)]).instance.state,
        State::Stopped
    );
}

#[test]
fn restarts_back_off_and_end_at_the_limit() {
    let policy =
        Policy { restart: Some(RestartPolicy { limit: 3, delay: None, when_unhealthy: false }), ..PLAIN };
    let (mut snapshot, mut delays) =
        (after(placed(Kind::Run, policy), &[exit(1, ExitCause::Own)]), Vec::new());
    while let Some(due) = snapshot.instance.not_before {
        delays.push(between(snapshot.now, due).as_secs());
        snapshot = after(place(snapshot), &[exit(1, ExitCause::Own)]);
    }
    assert_eq!((delays, snapshot.instance.state), (vec![5, 10, 20], State::Failed));
    assert_eq!(after(placed(Kind::Run, policy), &[exit(81, ExitCause::Own)]).instance.state, State::Failed);
}

#[test]
fn no_order_of_happenings_queues_a_run_whose_container_may_be_alive() {
    let refusal = Refusal::new(Blame::Node, "no");
    let happenings = [
        Happening::StopAsked,
        Happening::DrainAsked,
        Happening::Running,
        Happening::Missing,
        Happening::Removed,
        Happening::Waiting("pulling".into()),
        Happening::Refused(refusal.clone()),
        Happening::Undelivered(refusal),
        Happening::Lost(Loss::ContainerMissing),
        LOST,
        exit(0, ExitCause::Own),
        exit(1, ExitCause::Own),
        exit(143, ExitCause::Halted),
        exit(137, ExitCause::Fenced),
    ];
    let restarting =
        Policy { restart: Some(RestartPolicy { limit: 2, delay: None, when_unhealthy: false }), ..PLAIN };
    let (mut random, mut requeued) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..5000 {
        let mut snapshot = placed(Kind::Run, random.choice([PLAIN, FAILOVER, restarting]).unwrap());
        for _ in 0..8 {
            let Some(change) = decide(&snapshot, random.choice(&happenings).unwrap()).unwrap() else {
                continue;
            };
            let (attempt, was) = (change.attempt.as_ref().unwrap(), snapshot.instance.state);
            assert!(!was.has_ended() || change.instance.state == was, "{change:?}");
            assert!(change.instance.state == was || !change.entries.is_empty(), "{change:?}");
            snapshot =
                Snapshot { instance: change.instance.clone(), attempt: change.attempt.clone(), ..snapshot };
            if snapshot.instance.state == State::Queued {
                let is_fenced_off = attempt.is_fenced && change.loss.is_some();
                assert!(!attempt.container.may_be_alive() || is_fenced_off, "{change:?}");
                (snapshot, requeued) = (place(snapshot), requeued + 1);
            }
        }
    }
    assert!(requeued > 1000);
}

#[test]
fn a_backtest_that_is_cut_short_completes_only_with_a_report_from_before() {
    let overdue = [Happening::Running, Happening::Overdue("It stalled".into())];
    let stopping = after(placed(Kind::Backtest, PLAIN), &overdue);
    let failed = after(stopping.clone(), &[exit(143, ExitCause::Halted)]).instance;
    assert_eq!((failed.state, failed.failure_reason.as_deref()), (State::Failed, Some("It stalled")));
    assert_eq!(after(stopping.clone(), &[exit(0, ExitCause::Halted)]).instance.state, State::Failed);

    let summary = cfleet_ctrader::Summary::read(&br#"{"main": {"netProfit": 1}}"#[..]).ok();
    let reported =
        Happening::Exited(Exit { code: Some(137), cause: ExitCause::Halted, finished_at: None }, Ok(summary));
    assert_eq!(after(stopping.clone(), std::slice::from_ref(&reported)).instance.state, State::Failed);
    let hung = [Happening::Running, Happening::Overdue(HUNG.into()), reported.clone()];
    assert_eq!(after(placed(Kind::Backtest, PLAIN), &hung).instance.state, State::Completed);
    assert_eq!(after(stopping, &[Happening::StopAsked, reported]).instance.state, State::Stopped);
}

#[test]
fn an_unhealthy_run_restarts_only_once_it_is_dead_and_never_against_a_stop() {
    let restart = Some(RestartPolicy { limit: 1, delay: None, when_unhealthy: true });
    let ailing = [Happening::Running, Happening::Unhealthy("No login".into())];
    assert_eq!(after(placed(Kind::Run, PLAIN), &ailing).instance.state, State::Running);

    let held = Snapshot { is_held: true, ..placed(Kind::Run, Policy { restart, ..PLAIN }) };
    assert_eq!(after(held, &ailing).instance.state, State::Running);
    let stopping = after(placed(Kind::Run, Policy { restart, ..PLAIN }), &ailing);
    assert_eq!(stopping.instance.state, State::Stopping);
    assert_eq!(after(stopping.clone(), &[LOST]).instance.state, State::Failed);
    assert_eq!(
        after(stopping.clone(), &[Happening::StopAsked, exit(0, ExitCause::Halted)]).instance.state,
        State::Stopped
    );
    let queued = after(stopping, &[exit(0, ExitCause::Halted)]);
    assert_eq!(queued.instance.state, State::Queued);
    assert_eq!(after(place(queued), &ailing).instance.state, State::Running);
}
