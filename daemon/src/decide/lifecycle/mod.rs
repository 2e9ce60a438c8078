//! Every change of an instance's state, except its placement and an undisturbed start, which are written in bulk.
//!
//! An instance is queued again by itself only when its container is certain to be dead, or when it
//! is a backtest whose user asked for retries.

mod exits;
mod planned;
#[cfg(test)]
mod tests;

use cfleet_api_types::{AttemptNumber, ContainerState, EventKind, RevisionNumber, State};
use cfleet_protocol::{Exit, Refusal};
use cfleet_types::Kind;
use chrono::{DateTime, Utc};

use self::exits::OPEN_POSITIONS;
pub use self::planned::NewRevision;
use super::exit_outcome::ExitOutcome;
use super::snapshot::{AttemptSnapshot, FailureCounts, InstanceSnapshot, PlannedStop, Snapshot};

/// The one reason for stopping a backtest after which its report still counts. It is stored and later compared, so
/// its text must never change.
pub const HUNG_AFTER_REPORT: &str = "The backtest hung after writing its report";

/// Something that has happened to an instance, or has been asked of it. An input that does not fit the instance's
/// state is ignored, so any may be given twice.
#[derive(Debug, Clone)]
pub enum LifecycleInput {
    /// The instance's user, or its sweep, asks for it to stop.
    StopAsked,
    /// Someone stops the work of another user. The text names them, and begins a sentence.
    StopAskedBy(String),
    /// A person has stopped this attempt on its node, and the coordinators had given it up by then.
    StoppedOnLostNode(AttemptNumber),
    /// A person starts an ended instance again. With `force`, they accept that its earlier container may still be
    /// alive.
    StartAsked { force: bool },
    /// The instance's sweep is retrying the members that failed before this time.
    RetryAsked { before: DateTime<Utc> },
    /// A person puts an ended run away or, with `false`, takes it out again.
    ArchiveAsked(bool),
    /// A rollout gives the run a new revision.
    Revised(Box<NewRevision>),
    /// The rollout that gave the run this revision no longer watches it.
    TrialEnded(RevisionNumber),
    /// The window that is stored for the run's schedule may have ended.
    ScheduleDue,
    /// The run's node is draining, and another node keeps a slot for it.
    DrainAsked,
    /// The backtest's node is about to go, so it is to start again elsewhere. That uses up no retry.
    Evicted,
    /// The attempt is waiting for what the text says, such as the pull of its image.
    Waiting(String),
    /// The node reports that the container is running.
    Running,
    /// A backtest, or a cTrader CLI whose cBot has ended, is to be given no more time, for this reason.
    Overdue(String),
    /// A run has not been trading for too long, as the text describes.
    Unhealthy(String),
    /// An unhealthy run is trading again.
    Recovered,
    /// For a while the node has been unable to say whether the container runs, for this reason.
    Unknown(String),
    /// The node can see the container again.
    KnownAgain,
    /// The container has exited, and its log and reports are stored.
    Exited(Exit, ExitOutcome),
    /// The node will never run this attempt.
    Refused(Refusal),
    /// The node has not got this attempt, and never will.
    Undelivered(Refusal),
    /// The node does not report the container, and cannot vouch that it is dead.
    Missing,
    /// The attempt is to be given up, though its container is not known to be dead.
    Lost(Loss),
    /// The dead container has been removed from its node.
    Removed,
}

/// Why an attempt is given up without knowing that its container is dead.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Loss {
    /// The node has been unreachable for too long.
    NodeUnreachable { since: DateTime<Utc> },
    /// An admin has deleted the node.
    NodeDeleted,
    /// An admin has revoked the node.
    NodeRevoked,
    /// The node does not report the container, and cannot vouch that it is dead.
    ContainerMissing,
    /// The node reports in, but cannot see its containers.
    ContainerUnconfirmed,
}

/// What the store is to write: the new state of an instance and its attempt, and the lines for its timeline.
#[derive(Debug, Clone)]
pub struct Change {
    now: DateTime<Utc>,
    is_held: bool,
    pub instance: InstanceSnapshot,
    pub attempt: Option<AttemptSnapshot>,
    pub entries: Vec<Entry>,
    /// Why the attempt is given up, if it is. The store then writes the change only if the attempt has no lease and
    /// the loss is still true.
    pub loss: Option<Loss>,
}

/// A line for the timeline.
#[derive(Debug, Clone)]
pub struct Entry {
    pub kind: EventKind,
    pub message: String,
}

/// Why a person's request cannot be granted as things stand.
#[derive(Debug, PartialEq)]
pub struct InvalidTransition(pub String);

/// Works out what an input changes. It returns `None` if the instance and its attempt stay as they are.
pub fn decide(before: &Snapshot, input: &LifecycleInput) -> Result<Option<Change>, InvalidTransition> {
    let Snapshot { now, is_held, instance, attempt } = before.clone();
    let mut change = Change { now, is_held, instance, attempt: None, entries: Vec::new(), loss: None };
    change.attempt = match (input, attempt) {
        (LifecycleInput::StopAsked, attempt) => change.stop(attempt, None),
        (LifecycleInput::StopAskedBy(who), attempt) => {
            change.stop(attempt, Some(&format!("{who} has stopped it")))
        }
        (LifecycleInput::StoppedOnLostNode(number), attempt)
            if change.instance.failure_counts.since_attempt < number.0 =>
        {
            change.stop(attempt, Some("A person has stopped it on the node that it had left"))
        }
        (LifecycleInput::StartAsked { .. }, _) if change.instance.is_member => {
            return Err(InvalidTransition(
                "The instance is a member of a sweep; retry the sweep's failures".into(),
            ));
        }
        (LifecycleInput::RetryAsked { before }, Some(attempt))
            if change.instance.state == State::Failed && attempt.ended_at < Some(*before) =>
        {
            // A member is a backtest, so an earlier container that is still alive can do no harm.
            let force = true;
            change.start_again(force, attempt.number)?;
            Some(attempt)
        }
        (LifecycleInput::StartAsked { force }, attempt) => {
            let latest = attempt.as_ref().map_or(AttemptNumber(0), |attempt| attempt.number);
            change.start_again(*force, latest)?;
            attempt
        }
        (LifecycleInput::ArchiveAsked(is_archived), attempt) => {
            change.archive(*is_archived)?;
            attempt
        }
        (LifecycleInput::Revised(revision), mut attempt) => {
            change.revise(attempt.as_mut(), revision);
            attempt
        }
        (LifecycleInput::TrialEnded(revision), attempt) if *revision == change.instance.revision => {
            change.end_trial(attempt.as_ref());
            attempt
        }
        (LifecycleInput::ScheduleDue, mut attempt) => {
            change.follow_schedule(attempt.as_mut());
            attempt
        }
        (_, Some(mut attempt)) => {
            change.follow(&mut attempt, input);
            Some(attempt)
        }
        (_, None) => None,
    };
    let has_changed = change.instance != before.instance || change.attempt != before.attempt;
    Ok(has_changed.then_some(change))
}

impl Change {
    /// Stops the instance, at once if it is queued. `alert` is the notification for a stop that the instance's user
    /// did not ask for.
    fn stop(&mut self, mut attempt: Option<AttemptSnapshot>, alert: Option<&str>) -> Option<AttemptSnapshot> {
        if self.instance.is_stopped() {
            return attempt;
        }
        if self.instance.kind == Kind::Run
            && let Some(alert) = alert
        {
            self.log(EventKind::InstanceEnded, format!("{alert}; {OPEN_POSITIONS}"));
        }
        // A person's stop overrules a planned stop or a restart, so that nothing is queued afterwards.
        self.instance.planned_stop = None;
        self.instance.trial = None;
        self.instance.stop_reason = None;
        match attempt.as_mut().filter(|attempt| !attempt.state.has_ended()) {
            Some(attempt) => self.advance(attempt, State::Stopping, "Stop requested"),
            None => self.enter(State::Stopped, "Stopped on request while queued"),
        }
        attempt
    }

    /// Queues an ended instance again, with its failure counts reset. `latest` is the number of its last attempt.
    fn start_again(&mut self, force: bool, latest: AttemptNumber) -> Result<(), InvalidTransition> {
        let message = match (self.instance.state, &self.instance.unconfirmed_on) {
            (state, _) if !state.has_ended() => {
                return Err(InvalidTransition(format!(
                    "The instance is {state}; only one that has ended can start again"
                )));
            }
            _ if self.instance.is_archived => {
                return Err(InvalidTransition(
                    "The run is archived; take it out with `cfleet unarchive` first".into(),
                ));
            }
            (_, Some(node)) if !force => {
                return Err(InvalidTransition(format!(
                    "The earlier container on {node} is not confirmed dead and may still be running; \
                     wait for the node to return, or make sure that it is off and force the start"
                )));
            }
            (_, Some(node)) => {
                format!("Started again by force; the container on {node} is not confirmed dead")
            }
            (_, None) => "Started again on request".to_owned(),
        };
        self.instance.failure_counts = FailureCounts { since_attempt: latest.0, ..FailureCounts::default() };
        self.instance.summary = None;
        self.instance.ended_early = None;
        self.instance.is_forced = force;
        self.enter(State::Queued, message);
        self.follow_schedule(None);
        Ok(())
    }

    /// Puts a run away or takes it out again. Lists hide an archived run, so it must be certain not to be trading.
    fn archive(&mut self, is_archived: bool) -> Result<(), InvalidTransition> {
        let InstanceSnapshot { kind, state, .. } = self.instance;
        if self.instance.is_archived == is_archived {
            return Ok(());
        } else if kind != Kind::Run {
            return Err(InvalidTransition("Only a run can be archived".into()));
        } else if is_archived && !state.has_ended() {
            return Err(InvalidTransition(format!("The run is {state}; stop it first")));
        } else if is_archived && let Some(node) = &self.instance.unconfirmed_on {
            return Err(InvalidTransition(format!("Its container on {node} is not confirmed dead")));
        }
        self.instance.is_archived = is_archived;
        self.log(EventKind::InstanceNote, if is_archived { "Archived" } else { "Taken out of the archive" });
        Ok(())
    }

    /// Applies an input that is about one attempt.
    fn follow(&mut self, attempt: &mut AttemptSnapshot, input: &LifecycleInput) {
        let is_wanted = attempt.is_wanted();
        let is_running = attempt.state == State::Running;
        let may_be_alive = attempt.container.may_be_alive();
        match input {
            LifecycleInput::DrainAsked if is_wanted && self.instance.kind == Kind::Run => {
                let message = format!("Stopping in order to leave {}, which is draining", attempt.node);
                self.stop_by_plan(attempt, PlannedStop::Drain, message);
            }
            LifecycleInput::Evicted if is_wanted && self.instance.kind == Kind::Backtest => {
                let message = format!("Stopping, since the machine of {} is about to go", attempt.node);
                self.stop_by_plan(attempt, PlannedStop::Drain, message);
            }
            LifecycleInput::Waiting(note) if !attempt.state.has_ended() => {
                attempt.note = Some(note.clone());
            }
            LifecycleInput::Running if may_be_alive => self.seen_alive(attempt),
            LifecycleInput::Overdue(reason) if is_running => self.stop_for(attempt, reason),
            LifecycleInput::Unhealthy(reason) if is_running && !attempt.is_unhealthy => {
                attempt.is_unhealthy = true;
                self.log(EventKind::InstanceUnhealthy, reason);
                let wants_restart = self.instance.policy.restart.is_some_and(|policy| {
                    policy.when_unhealthy && self.crashes_in_a_row(attempt) < policy.limit
                });
                // While the cluster is held, a run that is stopped could not start again.
                if wants_restart && !self.is_held {
                    self.stop_for(attempt, reason);
                }
            }
            LifecycleInput::Recovered if is_running && attempt.is_unhealthy => {
                attempt.is_unhealthy = false;
                self.log(EventKind::InstanceHealthy, "The cBot is trading again");
            }
            LifecycleInput::Unknown(reason) if !attempt.state.has_ended() && !attempt.is_unknown => {
                attempt.is_unknown = true;
                let message =
                    format!("It may not be trading, since {} cannot see it: {reason}", attempt.node);
                self.log(EventKind::InstanceUnknown, message);
            }
            LifecycleInput::KnownAgain if attempt.is_unknown => {
                attempt.is_unknown = false;
                if is_running && !attempt.is_unhealthy {
                    self.log(EventKind::InstanceHealthy, format!("{} sees it running again", attempt.node));
                }
            }
            LifecycleInput::Exited(exit, outcome) if may_be_alive => {
                if attempt.state == State::Starting {
                    self.seen_alive(attempt);
                }
                attempt.container = ContainerState::Dead;
                attempt.exit_code = exit.code;
                match attempt.ended_at {
                    None => self.exited(attempt, exit, outcome),
                    Some(_) => self.exited_late(attempt, exit, outcome),
                }
            }
            LifecycleInput::Refused(refusal) if may_be_alive => {
                self.refused(attempt, ContainerState::Dead, refusal)
            }
            LifecycleInput::Undelivered(refusal) if attempt.container == ContainerState::Pending => {
                self.refused(attempt, ContainerState::Removed, refusal);
            }
            LifecycleInput::Missing if may_be_alive => {
                attempt.container = ContainerState::Missing;
                attempt.note = Some(format!("{} does not report the container", attempt.node));
            }
            LifecycleInput::Lost(Loss::ContainerMissing) if attempt.container != ContainerState::Missing => {}
            LifecycleInput::Lost(loss) if !attempt.state.has_ended() => self.lost(attempt, *loss),
            LifecycleInput::Removed if attempt.container == ContainerState::Dead => {
                attempt.container = ContainerState::Removed;
            }
            _ => {}
        }
    }

    fn seen_alive(&mut self, attempt: &mut AttemptSnapshot) {
        attempt.container = ContainerState::Alive;
        attempt.note = None;
        attempt.started_at.get_or_insert(self.now);
        if attempt.state == State::Starting {
            self.instance.failure_counts.refusals = 0;
            self.advance(attempt, State::Running, format!("Running on {}", attempt.node));
        }
    }

    /// Stops an attempt for a reason of the coordinator's. Unless it has finished, that counts as a crash.
    fn stop_for(&mut self, attempt: &mut AttemptSnapshot, reason: &str) {
        self.instance.stop_reason = Some(reason.to_owned());
        self.advance(attempt, State::Stopping, format!("{reason}; stopping it"));
    }

    /// Whether the coordinator is stopping a backtest that wrote its whole report and then failed to exit.
    ///
    /// The reason for a stop is stored only as the sentence that users see, and the replica that handles the exit may
    /// be of another release than the one that asked for the stop. So the sentence itself is the marker.
    fn is_stopping_because_it_hung(&self) -> bool {
        self.instance.stop_reason.as_deref() == Some(HUNG_AFTER_REPORT)
    }

    /// Ends the attempt and the instance alike.
    fn end(&mut self, attempt: &mut AttemptSnapshot, state: State, reason: impl Into<String>) {
        let reason = reason.into();
        self.close(attempt, state, &reason);
        self.enter(state, reason);
    }

    /// Ends the attempt in `state`, and queues the instance again. `next` says on the timeline what follows.
    fn requeue(&mut self, attempt: &mut AttemptSnapshot, state: State, reason: &str, next: &str) {
        self.close(attempt, state, reason);
        self.enter(State::Queued, format!("{reason}; {next}"));
    }

    /// Ends the attempt, and leaves the instance's next state to the caller.
    fn close(&mut self, attempt: &mut AttemptSnapshot, state: State, reason: &str) {
        attempt.state = state;
        attempt.ended_at = Some(self.now);
        attempt.note = None;
        attempt.reason = (state != State::Completed).then(|| reason.to_owned());
        self.instance.planned_stop = None;
        self.instance.stop_reason = None;
    }

    /// Moves the attempt and the instance to the same unfinished state.
    fn advance(&mut self, attempt: &mut AttemptSnapshot, state: State, message: impl Into<String>) {
        attempt.state = state;
        self.enter(state, message);
    }

    /// Sets the instance's state, and adds the event for that to its timeline.
    fn enter(&mut self, state: State, message: impl Into<String>) {
        let message = message.into();
        self.instance.state = state;
        self.instance.not_before = None;
        self.instance.trial = self.instance.trial.filter(|_| !state.has_ended());
        self.instance.failure_reason = (state == State::Failed).then(|| message.clone());
        let kind = match state {
            State::Queued => EventKind::InstanceQueued,
            State::Starting => EventKind::InstanceStarting,
            State::Running => EventKind::InstanceRunning,
            State::Stopping => EventKind::InstanceStopping,
            State::Completed => EventKind::InstanceCompleted,
            State::Stopped => EventKind::InstanceStopped,
            State::Failed => EventKind::InstanceFailed,
        };
        self.entries.push(Entry { kind, message });
    }

    /// Adds an event to the timeline, without a change of state.
    fn log(&mut self, kind: EventKind, message: impl Into<String>) {
        self.entries.push(Entry { kind, message: message.into() });
    }
}
