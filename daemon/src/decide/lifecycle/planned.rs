//! The stops and starts that cfleet makes by plan: for a drain, a new revision or a schedule.
//!
//! Each of them stops the container and then queues the run again, so the next container starts only once the last one
//! is dead. None of them touches a run that has ended or that a person is stopping.

use std::time::Duration;

use cfleet_api_types::{EventKind, RevisionNumber, State};
use cfleet_types::{HumanDuration, Kind, Schedule, between};

use super::Change;
use super::exits::OPEN_POSITIONS;
use crate::decide::snapshot::{AttemptSnapshot, FailureCounts, PlannedStop, Trial};

/// A stop that comes later than this after the end of its window is reported.
const LATE_STOP: Duration = Duration::from_secs(60);

/// What the lifecycle needs to know of a run's new revision.
#[derive(Debug, Clone)]
pub struct NewRevision {
    pub number: RevisionNumber,
    /// The line for the timeline.
    pub description: String,
    pub schedule: Option<Schedule>,
    pub needs_restart: bool,
    /// Whether its rollout would undo it if it failed.
    pub is_on_trial: bool,
}

impl Change {
    /// Whether the run is meant to be running now, as far as people and its schedule are concerned.
    pub fn is_meant_to_run(&self) -> bool {
        !self.instance.is_stopped()
            && self.instance.window.as_ref().is_none_or(|window| window.contains(&self.now))
    }

    pub(super) fn revise(&mut self, attempt: Option<&mut AttemptSnapshot>, revision: &NewRevision) {
        let mut attempt = attempt.filter(|attempt| !attempt.state.has_ended());
        self.instance.revision = revision.number;
        self.instance.schedule = revision.schedule.clone();
        self.instance.window = None;
        self.instance.trial = None;
        self.log(EventKind::InstanceRevised, &revision.description);
        self.follow_schedule(attempt.as_deref_mut());
        if self.instance.is_stopped() || !revision.needs_restart {
            return;
        }

        // The crashes so far were those of another revision.
        let since_attempt = self.instance.failure_counts.since_attempt;
        self.instance.failure_counts = FailureCounts { since_attempt, ..FailureCounts::default() };
        self.instance.not_before = None;
        if !self.is_meant_to_run() {
            return;
        }
        self.instance.trial = revision.is_on_trial.then_some(Trial::Running);
        if let Some(attempt) = attempt {
            self.stop_by_plan(
                attempt,
                PlannedStop::Update,
                format!("Stopping for revision {}", revision.number),
            );
        }
    }

    /// A run whose new revision has crashed, and will not be undone, fails whatever its policy.
    pub(super) fn end_trial(&mut self, attempt: Option<&AttemptSnapshot>) {
        if self.instance.trial.take() == Some(Trial::Failed) {
            let reason = attempt.and_then(|attempt| attempt.reason.as_deref());
            self.enter(State::Failed, reason.unwrap_or("Its new revision failed"));
        }
    }

    /// Stores the schedule's current or next window, and stops the container if that is not the current one.
    ///
    /// It goes only by the time now, so edges that passed during an outage are neither missed nor made up for.
    pub(super) fn follow_schedule(&mut self, attempt: Option<&mut AttemptSnapshot>) {
        if self.instance.state.has_ended() {
            return;
        }
        let window = self.instance.schedule.as_ref().map(|schedule| schedule.current_or_next(self.now));
        let former = std::mem::replace(&mut self.instance.window, window);
        let attempt = attempt.filter(|attempt| attempt.is_wanted());
        let Some(attempt) = attempt else { return };
        // The run was out of its schedule until now, or until a later window began.
        let opened_at = self.instance.window.as_ref().map_or(self.now, |window| window.start.min(self.now));
        let delay = former.map_or(Duration::ZERO, |former| between(former.end, opened_at));
        if delay > LATE_STOP {
            let delay = HumanDuration::rounded(delay);
            let message =
                format!("It ran on for {delay} after its schedule closed, since no coordinator was working");
            self.log(EventKind::InstanceAlert, message);
        }
        if !self.is_meant_to_run() {
            self.stop_by_plan(attempt, PlannedStop::Schedule, "Stopping, since its schedule has closed");
        }
    }

    pub(super) fn stop_by_plan(
        &mut self,
        attempt: &mut AttemptSnapshot,
        plan: PlannedStop,
        message: impl Into<String>,
    ) {
        self.instance.planned_stop = Some(plan);
        self.instance.stop_reason = None;
        self.advance(attempt, State::Stopping, message);
    }

    /// Queues a run again once the container that was stopped by plan is dead.
    pub(super) fn stopped_by_plan(&mut self, attempt: &mut AttemptSnapshot, plan: PlannedStop) {
        self.instance.failure_counts.crashes = self.crashes_in_a_row(attempt);
        match plan {
            PlannedStop::Drain => {
                let reason = format!("Stopped to drain {}", attempt.node);
                self.requeue(attempt, State::Stopped, &reason, "starting elsewhere");
                if self.instance.kind == Kind::Run {
                    self.mark_requeue_as(EventKind::InstanceRestarting);
                }
            }
            PlannedStop::Update => {
                let next = format!("revision {} is next", self.instance.revision);
                self.requeue(attempt, State::Stopped, "Stopped for a new revision", &next);
            }
            PlannedStop::Schedule => {
                self.requeue(attempt, State::Stopped, "Stopped by its schedule", OPEN_POSITIONS)
            }
        }
    }

    /// Keeps a run whose revision is on trial in the queue after a crash, and returns whether it has done so.
    pub(super) fn fail_trial(&mut self, attempt: &mut AttemptSnapshot, reason: &str) -> bool {
        let is_on_trial = self.instance.trial.is_some() && attempt.revision == self.instance.revision;
        if is_on_trial {
            self.requeue(attempt, State::Failed, reason, "waiting for its rollout to roll it back");
            self.instance.trial = Some(Trial::Failed);
        }
        is_on_trial
    }
}
