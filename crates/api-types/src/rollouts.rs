//! Rollouts, by which the coordinators change runs a few at a time.

use cfleet_types::{Fingerprint, HumanDuration, InstanceId, Name, id, keyword};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{RevisionCause, RevisionNumber, RunOptions};

id! {
    /// The id of a [`Rollout`].
    RolloutId
}

/// How fast a rollout goes, and how it judges a run that it has restarted.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RolloutOptions {
    /// How many runs are changed at once. The default is 1.
    pub max_parallel: Option<u16>,
    /// How long a restarted cBot must have been trading before the rollout goes on. A plain container must have been
    /// running this long. The default is 10s.
    pub min_healthy: Option<HumanDuration>,
    /// How long a cBot may take from the start of its container until it trades. The default is 1m, or the setting
    /// `health.unhealthy_after` if that is shorter.
    pub healthy_deadline: Option<HumanDuration>,
    /// Whether each cBot is restarted only once it has no open position. Its account must be watched.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub when_flat: bool,
}

/// A request to change runs in place, by new options or by a rollback.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewRollout {
    /// The ids of up to 1,000 runs, in the order in which they are to be changed.
    pub instances: Vec<InstanceId>,
    /// The options to change. All others stay as each run has them.
    pub set: Option<RunOptions>,
    /// The options to take away, spelled as in a difference, such as `schedule` or `parameters.Fast`.
    #[serde(default)]
    pub unset: Vec<Name>,
    /// Goes back to an earlier revision, in place of `set` and `unset`.
    pub rollback: Option<Rollback>,
    /// Whether to leave out the check of the parameters against those that the cBot declares.
    #[serde(default)]
    pub unchecked: bool,
    /// How fast the rollout goes, and how it judges each run.
    #[serde(default)]
    pub options: RolloutOptions,
    /// The `fingerprint` of the plan that was shown. If the plan is no longer the same, the answer is 409.
    pub based_on: Option<Fingerprint>,
}

/// Which revision to go back to.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    /// The revision's number. Without it, each run goes back to what it had before its present options.
    pub revision: Option<RevisionNumber>,
}

keyword! {
    /// How far a rollout has come.
    RolloutState {
        /// It is changing its runs.
        Running = "running",
        /// It begins with no further run, and still watches those that it has restarted.
        Paused = "paused",
        /// A run did not work, and the rollout is undoing its changes.
        RollingBack = "rollingBack",
        /// All its runs have the change.
        Completed = "completed",
        /// A run did not work, and the rollout has undone all that it could.
        RolledBack = "rolledBack",
        /// A person ended it. Each run keeps the revision that it had then.
        Cancelled = "cancelled",
    }
}

impl RolloutState {
    /// Whether the state is final.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::RolledBack | Self::Cancelled)
    }

    /// Completes the sentence "The rollout is …".
    pub fn in_words(self) -> &'static str {
        match self {
            Self::RollingBack => "rolling back",
            Self::RolledBack => "rolled back",
            other => other.as_str(),
        }
    }
}

keyword! {
    /// How far a rollout has come with one run.
    StepState {
        /// It is not the run's turn yet.
        Waiting = "waiting",
        /// A node is getting the image and the cBot, while the run goes on as it was.
        Preparing = "preparing",
        /// The run has been restarted, and has yet to trade for long enough.
        Verifying = "verifying",
        /// The run has its new revision.
        Done = "done",
        /// The rollout ended before it changed the run.
        Skipped = "skipped",
        /// The step did not work.
        Failed = "failed",
    }
}

/// A change to one or more runs, which the coordinators carry out by themselves.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// The rollout's id.
    pub id: RolloutId,
    /// It is `running`, `paused` or `rollingBack`, until it is `completed`, `rolledBack` or `cancelled`.
    pub state: RolloutState,
    /// Whether it is an `update`, a `rollback`, or the `apply` of a desk file.
    pub cause: RevisionCause,
    /// The e-mail address of the user who began it.
    pub author: Name,
    /// Why it is rolling back, or has done so.
    pub failure_reason: Option<String>,
    /// One step for each run that it changes, in their order.
    pub steps: Vec<RolloutStep>,
    /// When it began.
    pub created_at: DateTime<Utc>,
    /// When it ended. This is absent while it is unfinished.
    pub ended_at: Option<DateTime<Utc>>,
}

impl Rollout {
    /// Returns how many of its steps are over.
    pub fn finished_steps(&self) -> usize {
        let is_over = |step: &&RolloutStep| {
            matches!(step.state, StepState::Done | StepState::Skipped | StepState::Failed)
        };
        self.steps.iter().filter(is_over).count()
    }
}

/// What a rollout does to one run.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStep {
    /// The run's id.
    pub instance_id: InstanceId,
    /// The run's name, or the start of its id if it has none.
    pub name: String,
    /// It is `waiting`, `preparing` or `verifying`, until it is `done`, `skipped` or `failed`.
    pub state: StepState,
    /// Whether `state` is now about undoing the change.
    pub is_rollback: bool,
    /// The latest revision that the rollout has given the run, if any.
    pub revision: Option<RevisionNumber>,
    /// What the step is waiting for, or how it ended.
    pub note: Option<String>,
}

impl RolloutStep {
    /// Describes the state in a word or two.
    pub fn state_in_words(&self) -> &'static str {
        match self.state {
            StepState::Done if self.is_rollback => "rolled back",
            StepState::Failed if self.is_rollback => "rollback failed",
            StepState::Waiting | StepState::Preparing | StepState::Verifying if self.is_rollback => {
                "rolling back"
            }
            state => state.as_str(),
        }
    }
}
