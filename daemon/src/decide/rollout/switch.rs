//! The moment at which a step gives its run a revision.

use cfleet_api_types::{RevisionCause, RevisionNumber, StepState};
use cfleet_types::{AttemptId, NodeId};

use super::RolloutSnapshot;
use crate::decide::definition::Definition;
use crate::decide::lifecycle::{self, Change, LifecycleInput, NewRevision};
use crate::decide::snapshot::{PlannedStop, Snapshot};

/// What was done for a run before its switch.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Prepared {
    /// This node has the image and the cBot, so this attempt may be stopped.
    Node { node: NodeId, replaces: AttemptId },
    /// No container needs to be stopped for the revision.
    Nothing,
    /// The run is queued, and no node could take it. It will not start soon, so it is not verified.
    NoRoom,
}

/// All that one transaction writes in order to give a run its revision.
pub struct Switch {
    pub run: Change,
    /// The rollout, with the step moved on.
    pub rollout: RolloutSnapshot,
    pub cause: RevisionCause,
    pub restores: Option<RevisionNumber>,
}

impl RolloutSnapshot {
    /// Decides the switch of the step at `index`. It returns `None` if the run has changed since it was `prepared`, in
    /// a way that calls for preparing it again.
    pub fn switch(
        &self,
        index: usize,
        run: &Snapshot,
        target: &Definition,
        prepared: Prepared,
    ) -> Option<Switch> {
        let mut rollout = self.clone();
        let step = &mut rollout.steps[index];
        let number = run.instance.revision.next();
        let (cause, restores) = if step.is_rollback {
            (RevisionCause::AutomaticRollback, Some(step.old_revision))
        } else {
            (self.cause, step.restores)
        };
        let revision = NewRevision {
            number,
            description: format!("Revision {number}: {}, by {}", cause.in_words(restores), self.author),
            schedule: target.schedule.clone(),
            needs_restart: step.needs_restart,
            is_on_trial: !step.is_rollback && prepared != Prepared::NoRoom,
        };
        let change = lifecycle::decide(run, &LifecycleInput::Revised(Box::new(revision))).ok()??;

        let wanted = run.attempt.as_ref().filter(|attempt| attempt.is_wanted());
        let stopped = wanted.filter(|_| change.instance.planned_stop == Some(PlannedStop::Update));
        let is_prepared =
            |attempt| matches!(prepared, Prepared::Node { replaces, .. } if replaces == attempt);
        if run.is_held || stopped.is_some_and(|attempt| !is_prepared(attempt.id)) {
            return None;
        }

        let outcome = if change.instance.is_stopped() {
            Some("The revision is stored, and the run stays stopped")
        } else if !change.is_meant_to_run() {
            Some("The revision is stored for the next window of its schedule")
        } else if !step.needs_restart {
            Some("It took the revision without a restart")
        } else if prepared == Prepared::NoRoom {
            Some("The revision is stored, and the run waits for a node")
        } else {
            None
        };
        if step.is_rollback && prepared == Prepared::NoRoom {
            let alert =
                "It has its earlier revision again, but no node has room for it, so it is not trading";
            rollout.alerts.push((step.instance_id, alert.into()));
        }
        step.new_revision = Some(number);
        let state = if outcome.is_some() { StepState::Done } else { StepState::Verifying };
        step.enter(state, outcome.map(str::to_owned), run.now);
        rollout.advance();
        Some(Switch { run: change, rollout, cause, restores })
    }
}
