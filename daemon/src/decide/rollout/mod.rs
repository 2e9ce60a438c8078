//! What a rollout does next.
//!
//! Each run is one step, which is prepared, switched to its new revision, and verified. If a step fails, those that
//! have been switched go through the same three stages again, towards the revisions that they had before.

mod prepare;
mod switch;
#[cfg(test)]
mod tests;
mod verify;

use std::time::Duration;

use cfleet_api_types::{
    RevisionCause, RevisionNumber, Rollout, RolloutId, RolloutOptions, RolloutState, RolloutStep, StepState,
};
use cfleet_types::{HumanDuration, InstanceId, Invalid, Name, UserId, between, id};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub use self::prepare::{Obstruction, can_be_placed, choose_node, why_not_flat};
pub use self::switch::{Prepared, Switch};
pub use self::verify::{Observed, Progress, verify};

const DEFAULT_MIN_HEALTHY: Duration = Duration::from_secs(10);
const DEFAULT_HEALTHY_DEADLINE: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// How long a step waits for a node, and then for the old container to stop and the new one to start.
const START_TIMEOUT: Duration = Duration::from_secs(180);
/// How often it is recorded that a step's new container is still running.
const SIGHTING_INTERVAL: Duration = Duration::from_secs(10);

id! {
    /// The id of one run's step in a rollout.
    StepId
}

/// A rollout's options with their defaults filled in. They are stored as JSON.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Pace {
    pub max_parallel: u16,
    pub min_healthy: HumanDuration,
    pub healthy_deadline: HumanDuration,
    #[serde(default)]
    pub when_flat: bool,
}

impl Pace {
    pub fn new(options: RolloutOptions, unhealthy_after: Duration) -> Result<Self, Invalid> {
        let default_deadline = HumanDuration(DEFAULT_HEALTHY_DEADLINE.min(unhealthy_after));
        let pace = Self {
            max_parallel: options.max_parallel.unwrap_or(1),
            min_healthy: options.min_healthy.unwrap_or(HumanDuration(DEFAULT_MIN_HEALTHY)),
            healthy_deadline: options.healthy_deadline.unwrap_or(default_deadline),
            when_flat: options.when_flat,
        };
        if pace.max_parallel == 0 {
            Err(Invalid("maxParallel: must be 1 or more".into()))
        } else if pace.min_healthy.0 > LONGEST_WAIT {
            Err(Invalid("minHealthy: must be at most a day".into()))
        } else if pace.healthy_deadline.0.is_zero() || pace.healthy_deadline.0 > LONGEST_WAIT {
            Err(Invalid("healthyDeadline: must be above zero, and at most a day".into()))
        } else {
            Ok(pace)
        }
    }
}

/// A rollout and its steps, as they stood at one moment. The methods that change it leave the writing to the store.
#[derive(Debug, Clone)]
pub struct RolloutSnapshot {
    pub id: RolloutId,
    /// A change is written only if the rollout still has this version.
    pub version: i64,
    pub user_id: UserId,
    pub author_id: UserId,
    /// The author's e-mail address.
    pub author: Name,
    pub cause: RevisionCause,
    pub state: RolloutState,
    pub failure_reason: Option<String>,
    pub pace: Pace,
    pub steps: Vec<Step>,
    pub created_at: DateTime<Utc>,
    pub ended_at: Option<DateTime<Utc>>,
    /// When the snapshot was read, by Postgres's clock.
    pub now: DateTime<Utc>,
    /// No waiting counts from before this time, when nobody was carrying the rollout out.
    pub attended_since: DateTime<Utc>,
    pub is_held: bool,
    /// The notifications that the changes to this snapshot call for, each with the run that it is about.
    pub alerts: Vec<(InstanceId, String)>,
}

impl From<RolloutSnapshot> for Rollout {
    fn from(snapshot: RolloutSnapshot) -> Self {
        let RolloutSnapshot { id, state, cause, author, failure_reason, created_at, ended_at, .. } = snapshot;
        let step = |Step { instance_id, name, state, is_rollback, new_revision, note, .. }| RolloutStep {
            instance_id,
            name,
            state,
            is_rollback,
            revision: new_revision,
            note,
        };
        let steps = snapshot.steps.into_iter().map(step).collect();
        Self { id, state, cause, author, failure_reason, steps, created_at, ended_at }
    }
}

/// What a rollout does to one run. The store reads and writes it as JSON, by the names of its columns.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub id: StepId,
    pub instance_id: InstanceId,
    /// The run's name, or the start of its id.
    pub name: String,
    pub state: StepState,
    /// When it entered its state or, while it is verified, when its container was last seen running.
    pub since: DateTime<Utc>,
    pub is_rollback: bool,
    pub note: Option<String>,
    pub old_revision: RevisionNumber,
    pub new_revision: Option<RevisionNumber>,
    /// The revision that a person's rollback goes back to.
    pub restores: Option<RevisionNumber>,
    pub needs_restart: bool,
}

impl Step {
    pub fn is_in_progress(&self) -> bool {
        matches!(self.state, StepState::Preparing | StepState::Verifying)
    }

    fn enter(&mut self, state: StepState, note: Option<String>, now: DateTime<Utc>) {
        self.state = state;
        self.note = note;
        self.since = now;
    }
}

/// What a person can ask of a rollout.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RolloutCommand {
    Pause,
    Resume,
    Cancel,
}

impl RolloutSnapshot {
    /// Whether a run may be given a revision now. While the cluster is held, one that is stopped could not start again.
    pub fn may_switch(&self) -> bool {
        matches!(self.state, RolloutState::Running | RolloutState::RollingBack) && !self.is_held
    }

    /// Returns how long the step has been in its state, without the time in which nothing could happen.
    pub fn waited(&self, step: &Step) -> Duration {
        between(step.since.max(self.attended_since), self.now)
    }

    /// Begins as many steps as may be in progress, or ends the rollout if none is left.
    pub fn advance(&mut self) {
        if self.state.has_ended() {
            return;
        }
        let in_progress = self.steps.iter().filter(|step| step.is_in_progress()).count();
        let mut waiting =
            Vec::from_iter(self.steps.iter_mut().filter(|step| step.state == StepState::Waiting));
        let is_rolling_back = self.state == RolloutState::RollingBack;
        if waiting.is_empty() && in_progress == 0 {
            self.state = if is_rolling_back { RolloutState::RolledBack } else { RolloutState::Completed };
        } else if self.state != RolloutState::Paused {
            if is_rolling_back {
                waiting.reverse();
            }
            for step in
                waiting.into_iter().take(usize::from(self.pace.max_parallel).saturating_sub(in_progress))
            {
                step.enter(StepState::Preparing, None, self.now);
            }
        }
    }

    /// Records what has been found out about a step that is in progress.
    pub fn record_progress(&mut self, index: usize, progress: Progress) {
        let step = &mut self.steps[index];
        match progress {
            Progress::Waiting(note) => step.note = Some(note),
            // A drain or a failover late in a long verification gets the whole time to start the run again.
            Progress::Running(note) if between(step.since, self.now) > SIGHTING_INTERVAL => {
                step.enter(step.state, Some(note), self.now);
            }
            Progress::Running(note) => step.note = Some(note),
            Progress::Done(note) => step.enter(StepState::Done, Some(note), self.now),
            Progress::Failed(reason) if step.is_rollback => {
                let what = match step.state {
                    StepState::Verifying => {
                        "It was rolled back, and does not work with its earlier revision either"
                    }
                    _ => "It could not be rolled back, and keeps the revision of the rollout that failed",
                };
                self.alerts.push((step.instance_id, format!("{what}. {reason}")));
                step.enter(StepState::Failed, Some(reason), self.now);
            }
            Progress::Failed(reason) => self.roll_back(index, reason),
        }
    }

    /// Turns the rollout round. A run that has not proved itself goes back at once, and the others at the usual pace.
    fn roll_back(&mut self, failed: usize, reason: String) {
        let changed = self.steps.iter().filter(|step| step.new_revision.is_some()).count();
        let consequence = match changed {
            0 => "The rollout has stopped, and has changed nothing".to_owned(),
            1 => "The rollout has stopped, and rolls back the run that it has changed".to_owned(),
            _ => format!("The rollout has stopped, and rolls back the {changed} runs that it has changed"),
        };
        self.alerts
            .push((self.steps[failed].instance_id, format!("Its update failed. {reason}. {consequence}")));
        self.failure_reason = Some(format!("{}: {reason}", self.steps[failed].name));
        self.state = RolloutState::RollingBack;

        for (index, step) in self.steps.iter_mut().enumerate() {
            step.is_rollback = step.new_revision.is_some();
            match step.state {
                StepState::Verifying => step.enter(StepState::Preparing, None, self.now),
                StepState::Done => step.enter(StepState::Waiting, None, self.now),
                _ if index == failed => step.enter(StepState::Failed, Some(reason.clone()), self.now),
                _ => step.enter(StepState::Skipped, None, self.now),
            }
        }
    }

    /// Applies a person's command, or says why it does not fit. Giving one twice is harmless.
    pub fn apply(&mut self, command: RolloutCommand) -> Result<(), String> {
        use RolloutState::{Cancelled, Paused, RollingBack, Running};
        match (command, self.state) {
            (RolloutCommand::Pause, Running | Paused) => {
                self.state = Paused;
                for step in self.steps.iter_mut().filter(|step| step.state == StepState::Preparing) {
                    step.enter(StepState::Waiting, None, self.now);
                }
            }
            (RolloutCommand::Resume, Running | Paused) => self.state = Running,
            (RolloutCommand::Cancel, Running | Paused | RollingBack | Cancelled) => {
                self.state = Cancelled;
                for step in &mut self.steps {
                    let (state, note) = match step.state {
                        StepState::Verifying => {
                            (StepState::Done, "The rollout was cancelled before it had verified the run")
                        }
                        StepState::Waiting | StepState::Preparing if step.is_rollback => (
                            StepState::Failed,
                            "The rollout was cancelled, so the run keeps its new revision",
                        ),
                        StepState::Waiting | StepState::Preparing => {
                            (StepState::Skipped, "The rollout was cancelled")
                        }
                        StepState::Done | StepState::Skipped | StepState::Failed => continue,
                    };
                    if state == StepState::Failed {
                        self.alerts.push((
                            step.instance_id,
                            "Its rollback was cancelled, so it keeps the revision of the rollout that failed"
                                .into(),
                        ));
                    }
                    step.enter(state, Some(note.into()), self.now);
                }
            }
            (_, state) => return Err(format!("The rollout is {}", state.in_words())),
        }
        Ok(())
    }
}
