//! Rollouts, while replicas race each other and a person.

use std::time::Duration;

use cfleet_api_types::{EventKind, RevisionCause, RevisionNumber, RolloutId, State};
use cfleet_types::{InstanceId, Kind};

use super::scenario::{Placed, Scenario};
use crate::decide::lifecycle::LifecycleInput;
use crate::decide::rollout::{Pace, Prepared, RolloutCommand, RolloutSnapshot};
use crate::store::{CheckedRollout, Error, NewStep};

impl Scenario {
    /// Plans a rollout that gives the run another image.
    async fn update_of(&self, run: InstanceId) -> CheckedRollout {
        let run = self.store.run(self.user, run).await.unwrap().unwrap();
        let mut target = run.definition.clone();
        target.requirements.image = "example/bot:2".parse().unwrap();
        CheckedRollout {
            id: RolloutId::random(),
            user_id: self.user,
            author_id: self.user,
            cause: RevisionCause::Update,
            pace: Pace::new(Default::default(), Duration::MAX).unwrap(),
            steps: vec![NewStep { run, target, restores: None }],
        }
    }

    /// Starts a run and its update, and returns the rollout as a replica has it just before the switch.
    async fn about_to_switch(&self) -> (Placed, CheckedRollout, RolloutSnapshot, Prepared) {
        let node = self.add_node("a", 1).await;
        let run = self.run(self.submission(Kind::Run)).await;
        let update = self.update_of(run.instance).await;
        assert!(self.store.add_rollout(&update).await.unwrap());
        let mut rollout = self.store.attend_rollouts().await.unwrap().remove(0);
        rollout.advance();
        (run, update, rollout, Prepared::Node { node: node.id, replaces: run.attempt })
    }

    async fn switch(&self, rollout: &RolloutSnapshot, update: &CheckedRollout, prepared: Prepared) -> bool {
        let NewStep { run, target, .. } = &update.steps[0];
        self.store.switch_revision(rollout, 0, run, target, prepared).await.unwrap().is_some()
    }
}

#[tokio::test]
async fn of_two_replicas_only_one_switches_a_run_and_nothing_is_placed_while_its_container_lives() {
    let scenario = Scenario::start().await;
    let (run, update, rollout, prepared) = scenario.about_to_switch().await;
    let pause = scenario.pause_writes_to("revisions").await;
    let first = scenario.until_blocked(scenario.switch(&rollout, &update, prepared)).await;
    let second = scenario.until_blocked(scenario.switch(&rollout, &update, prepared)).await;
    pause.commit().await;
    assert_eq!(tokio::join!(first, second), (true, false));
    scenario.add_node("b", 1).await;
    assert_eq!(scenario.place().await, []);
    assert_eq!(scenario.instance(run.instance).await.revision, Some(RevisionNumber(2)));
    assert_eq!(scenario.count_events(EventKind::InstanceRevised).await, 1);
}

#[tokio::test]
async fn a_cancellation_or_a_stop_that_comes_before_the_switch_is_respected() {
    let scenario = Scenario::start().await;
    let (run, update, rollout, prepared) = scenario.about_to_switch().await;
    let mut cancelled = rollout.clone();
    cancelled.apply(RolloutCommand::Cancel).unwrap();
    assert!(scenario.store.save_rollout(&cancelled).await.unwrap());
    assert!(!scenario.switch(&rollout, &update, prepared).await);
    assert_eq!(scenario.instance(run.instance).await.state, State::Running);

    let update = scenario.update_of(run.instance).await;
    assert!(scenario.store.add_rollout(&update).await.unwrap());
    let rollout = scenario.store.attend_rollouts().await.unwrap().remove(0);
    scenario.record(run, LifecycleInput::StopAsked).await;
    assert!(scenario.switch(&rollout, &update, prepared).await);
    assert!(scenario.store.run(scenario.user, run.instance).await.unwrap().unwrap().is_stopped);
}

#[tokio::test]
async fn a_run_is_in_one_rollout_at_a_time_and_a_plan_for_an_older_revision_is_refused() {
    let scenario = Scenario::start().await;
    let (run, update, rollout, prepared) = scenario.about_to_switch().await;
    let stale = scenario.update_of(run.instance).await;
    assert!(matches!(scenario.store.add_rollout(&stale).await, Err(Error::RunInRollout)));
    assert!(scenario.store.add_rollout(&update).await.unwrap(), "a repeat must be harmless");

    assert!(scenario.switch(&rollout, &update, prepared).await);
    let mut rollout = scenario.store.attend_rollouts().await.unwrap().remove(0);
    rollout.apply(RolloutCommand::Cancel).unwrap();
    assert!(scenario.store.save_rollout(&rollout).await.unwrap());
    assert!(!scenario.store.add_rollout(&stale).await.unwrap());
    assert_eq!(scenario.value::<i64>("select count(*) from rollouts").await, 1);
}

#[tokio::test]
async fn a_run_that_waits_to_be_rolled_back_keeps_its_slot() {
    let scenario = Scenario::start().await;
    scenario.add_node("a", 1).await;
    let waiting = scenario.submit(scenario.submission(Kind::Run)).await;
    let parked = scenario.submit(scenario.submission(Kind::Run)).await;
    scenario
        .execute(&format!("update instances set trial = 'failed', latest_attempt = 1 where id = '{parked}'"))
        .await;
    assert_eq!(scenario.place().await, []);
    scenario.execute("update instances set trial = null").await;
    scenario.place().await;
    assert_eq!(scenario.instance(waiting).await.state, State::Queued);
    assert_eq!(scenario.instance(parked).await.state, State::Starting);
}

#[tokio::test]
async fn a_replica_that_knows_no_schedules_cannot_place_a_run_outside_its_window() {
    let scenario = Scenario::start().await;
    let run = scenario.submit(scenario.submission(Kind::Run)).await;
    for (start, state) in [("now() + '1h'", State::Queued), ("now()", State::Starting)] {
        scenario
            .execute(&format!(
                "update instances set window_starts_at = {start}, window_ends_at = now() + '2h'"
            ))
            .await;
        scenario.execute("update instances set state = 'starting'").await;
        assert_eq!(scenario.instance(run).await.state, state);
    }
}
