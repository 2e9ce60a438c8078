//! Tests of how a rollout moves through its steps. Those of its switches are among the store's tests.

use super::*;

fn rollout(runs: usize, max_parallel: u16) -> RolloutSnapshot {
    let now = DateTime::UNIX_EPOCH;
    let step = |number| Step {
        id: StepId::random(),
        instance_id: InstanceId::random(),
        name: format!("bot-{number}"),
        state: StepState::Waiting,
        since: now,
        is_rollback: false,
        note: None,
        old_revision: RevisionNumber::FIRST,
        new_revision: None,
        restores: None,
        needs_restart: true,
    };
    let options = RolloutOptions { max_parallel: Some(max_parallel), ..Default::default() };
    RolloutSnapshot {
        id: RolloutId::random(),
        version: 0,
        user_id: UserId::random(),
        author_id: UserId::random(),
        author: "a@example.com".parse().unwrap(),
        cause: RevisionCause::Update,
        state: RolloutState::Running,
        failure_reason: None,
        pace: Pace::new(options, Duration::MAX).unwrap(),
        steps: (0..runs).map(step).collect(),
        created_at: now,
        ended_at: None,
        now,
        attended_since: now,
        is_held: false,
        alerts: Vec::new(),
    }
}

/// Takes a step in progress one stage further, as a switch or a verification would.
fn succeed(rollout: &mut RolloutSnapshot, index: usize) {
    let step = &mut rollout.steps[index];
    if step.state == StepState::Preparing {
        step.new_revision = Some(step.new_revision.unwrap_or(step.old_revision).next());
        step.state = StepState::Verifying;
    } else {
        rollout.record_progress(index, Progress::Done(String::new()));
    }
}

#[test]
fn whatever_fails_or_is_paused_every_run_ends_with_the_change_or_every_run_without_it() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut ends = Vec::new();
    for _ in 0..2000 {
        let mut rollout = rollout(random.usize(1..6), random.u16(1..4));
        rollout.advance();
        while !rollout.state.has_ended() {
            let active = Vec::from_iter(
                (0..rollout.steps.len()).filter(|index| rollout.steps[*index].is_in_progress()),
            );
            assert!(active.len() <= rollout.pace.max_parallel.into(), "{rollout:?}");
            match (random.u8(..20), random.choice(active)) {
                (0, _) => drop(rollout.apply(RolloutCommand::Pause)),
                (1, Some(index)) if !rollout.steps[index].is_rollback => {
                    rollout.record_progress(index, Progress::Failed("It crashed".into()));
                }
                (_, Some(index)) => succeed(&mut rollout, index),
                (_, None) => rollout.apply(RolloutCommand::Resume).unwrap(),
            }
            rollout.advance();
        }
        let has_change = |step: &Step| step.new_revision == Some(RevisionNumber(2));
        let is_completed = rollout.state == RolloutState::Completed;
        assert!(rollout.steps.iter().all(|step| has_change(step) == is_completed), "{rollout:?}");
        assert_eq!(rollout.alerts.len(), usize::from(!is_completed));
        ends.push(rollout.state);
    }
    assert!(ends.contains(&RolloutState::Completed) && ends.contains(&RolloutState::RolledBack));
}

#[test]
fn a_rollback_that_fails_is_reported_and_the_others_go_on() {
    let mut rollout = rollout(2, 1);
    for index in [0, 0, 1] {
        rollout.advance();
        succeed(&mut rollout, index);
    }
    rollout.record_progress(1, Progress::Failed("It crashed".into()));
    rollout.record_progress(1, Progress::Failed("Its node is gone".into()));
    rollout.advance();
    assert!(rollout.alerts[1].1.contains("keeps the revision of the rollout that failed"));
    assert!(rollout.steps[0].is_rollback && rollout.steps[0].is_in_progress());
}
