//! Every change of an instance's state, except its placement and an undisturbed start, which are written in bulk.
//!
//! An instance is queued again by itself only when its container is certain to be dead, or when it
//! is a backtest whose user asked for retries.

#[cfg(test)]
mod tests;

use std::time::Duration;

use cfleet_api::{ContainerState, EventKind, OnNodeLoss, State};
use cfleet_protocol::{Blame, Exit, ExitCause, Refusal};
use cfleet_types::{Kind, Name, Span};
use chrono::{DateTime, Utc};
use serde::Serialize;

use super::snapshot::{AttemptSnapshot, InstanceSnapshot, Setbacks, Snapshot, between};
use super::verdict::{Failure, Verdict};

/// How many starts in a row may come to nothing before the instance fails.
const MAX_REFUSALS: u16 = 10;
const DEFAULT_RESTART_DELAY: Duration = Duration::from_secs(5);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(3600);
/// A crash after this long is not "in a row" with the one before.
const HEALTHY_RUN: Duration = Duration::from_secs(600);
/// A backtest that is cut short for any other reason may leave a report of only part of its dates.
pub const HUNG: &str = "The backtest hung after writing its report";

#[derive(Debug, Clone)]
pub enum Happening {
    StopAsked,
    StartAsked {
        force: bool,
    },
    /// Its sweep is retrying the members that failed before then.
    RetryAsked {
        before: DateTime<Utc>,
    },
    DrainAsked,
    /// What the attempt is held up by.
    Waiting(String),
    Running,
    /// A backtest is to be given no more time.
    Overdue(String),
    Unhealthy(String),
    Recovered,
    /// Its log and reports are stored.
    Exited(Exit, Verdict),
    /// The node will never run this attempt.
    Refused(Refusal),
    /// The node has not got this attempt, and never will.
    Undelivered(Refusal),
    /// The node does not report the container, and cannot vouch that it is dead.
    Missing,
    Lost(Loss),
    Removed,
}

/// Why an attempt is given up without knowing that its container is dead.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Loss {
    NodeUnreachable { since: DateTime<Utc> },
    NodeDeleted,
    NodeRevoked,
    ContainerMissing,
}

#[derive(Debug, Clone)]
pub struct Change {
    now: DateTime<Utc>,
    is_held: bool,
    pub instance: InstanceSnapshot,
    pub attempt: Option<AttemptSnapshot>,
    pub entries: Vec<Entry>,
    /// The change holds only if, when it is written, the attempt has no lease and the loss stands.
    pub loss: Option<Loss>,
}

/// A line for the timeline.
#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    pub kind: EventKind,
    pub message: String,
}

/// Why a person's request cannot be granted as things stand.
#[derive(Debug, PartialEq)]
pub struct Objection(pub String);

/// `None` when the happening is no news.
pub fn decide(before: &Snapshot, happening: &Happening) -> Result<Option<Change>, Objection> {
    let Snapshot { now, is_held, instance, attempt } = before.clone();
    let mut change = Change { now, is_held, instance, attempt: None, entries: Vec::new(), loss: None };
    change.attempt = match (happening, attempt) {
        (Happening::StartAsked { .. }, _) if change.instance.is_member => {
            return Err(Objection("The instance is a member of a sweep; retry the sweep's failures".into()));
        }
        (Happening::RetryAsked { before }, Some(attempt))
            if change.instance.state == State::Failed && attempt.ended_at < Some(*before) =>
        {
            change.start_again(true).map(|()| Some(attempt))?
        }
        (Happening::StartAsked { force }, attempt) => change.start_again(*force).map(|()| attempt)?,
        (Happening::StopAsked, attempt) if change.instance.state == State::Queued => {
            change.enter(State::Stopped, "Stopped on request while queued");
            attempt
        }
        (_, Some(mut attempt)) => {
            change.follow(&mut attempt, happening);
            Some(attempt)
        }
        (_, None) => None,
    };
    Ok((change.instance != before.instance || change.attempt != before.attempt).then_some(change))
}

impl Change {
    fn start_again(&mut self, force: bool) -> Result<(), Objection> {
        let message = match (self.instance.state, &self.instance.lingers_on) {
            (state, _) if !state.has_ended() => {
                return Err(Objection(format!(
                    "The instance is {state}; only one that has ended can start again"
                )));
            }
            (_, Some(node)) if !force => {
                return Err(Objection(format!(
                    "The earlier container on {node} is not confirmed dead and may still be running; \
                     wait for the node to return, or make sure that it is off and force the start"
                )));
            }
            (_, Some(node)) => {
                format!("Started again by force; the container on {node} is not confirmed dead")
            }
            (_, None) => "Started again on request".to_owned(),
        };
        self.instance.setbacks = Setbacks::default();
        self.instance.summary = None;
        self.enter(State::Queued, message);
        Ok(())
    }

    fn follow(&mut self, attempt: &mut AttemptSnapshot, happening: &Happening) {
        let is_wanted = matches!(attempt.state, State::Starting | State::Running);
        let is_running = attempt.state == State::Running;
        let may_be_alive = attempt.container.may_be_alive();
        match happening {
            Happening::StopAsked if !attempt.state.has_ended() && !self.is_stop_asked() => {
                (self.instance.is_moving, self.instance.cut_short) = (false, None);
                self.advance(attempt, State::Stopping, "Stop requested");
            }
            Happening::DrainAsked if is_wanted && self.instance.kind == Kind::Run => {
                self.instance.is_moving = true;
                let message = format!("Stopping in order to leave {}, which is draining", attempt.node);
                self.advance(attempt, State::Stopping, message);
            }
            Happening::Waiting(note) if !attempt.state.has_ended() => {
                attempt.note = Some(note.clone());
            }
            Happening::Running if may_be_alive => self.seen_alive(attempt),
            Happening::Overdue(reason) if is_running => self.cut_short(attempt, reason),
            Happening::Unhealthy(reason) if is_running && !attempt.is_unhealthy => {
                attempt.is_unhealthy = true;
                self.entries.push(Entry { kind: EventKind::InstanceUnhealthy, message: reason.clone() });
                let restart = self.instance.policy.restart.filter(|_| !self.is_held);
                if restart.is_some_and(|policy| {
                    policy.when_unhealthy && self.crashes_in_a_row(attempt) < policy.limit
                }) {
                    self.cut_short(attempt, reason);
                }
            }
            Happening::Recovered if is_running && attempt.is_unhealthy => {
                attempt.is_unhealthy = false;
                self.entries.push(Entry {
                    kind: EventKind::InstanceHealthy,
                    message: "The cBot is trading again".into(),
                });
            }
            Happening::Exited(exit, verdict) if may_be_alive => {
                if attempt.state == State::Starting {
                    self.seen_alive(attempt);
                }
                (attempt.container, attempt.exit_code) = (ContainerState::Dead, exit.code);
                match attempt.ended_at {
                    None => self.exited(attempt, exit, verdict),
                    Some(given_up) => self.note(epitaph(&attempt.node, given_up, exit, self.now)),
                }
            }
            Happening::Refused(refusal) if may_be_alive => {
                self.refused(attempt, ContainerState::Dead, refusal)
            }
            Happening::Undelivered(refusal) if attempt.container == ContainerState::Pending => {
                self.refused(attempt, ContainerState::Removed, refusal);
            }
            Happening::Missing if may_be_alive => {
                attempt.container = ContainerState::Missing;
                attempt.note = Some(format!("{} does not report the container", attempt.node));
            }
            Happening::Lost(Loss::ContainerMissing) if attempt.container != ContainerState::Missing => {}
            Happening::Lost(loss) if !attempt.state.has_ended() => self.lost(attempt, *loss),
            Happening::Removed if attempt.container == ContainerState::Dead => {
                attempt.container = ContainerState::Removed;
            }
            _ => {}
        }
    }

    fn seen_alive(&mut self, attempt: &mut AttemptSnapshot) {
        (attempt.container, attempt.note) = (ContainerState::Alive, None);
        attempt.started_at.get_or_insert(self.now);
        if attempt.state == State::Starting {
            self.instance.setbacks.refusals = 0;
            self.advance(attempt, State::Running, format!("Running on {}", attempt.node));
        }
    }

    fn exited(&mut self, attempt: &mut AttemptSnapshot, exit: &Exit, verdict: &Verdict) {
        let is_run = self.instance.kind == Kind::Run;
        let by_itself = exit.cause == ExitCause::Own;
        let cut_short = self.instance.cut_short.clone().map(|reason| Failure { reason, is_permanent: false });
        match verdict {
            Ok(summary)
                if by_itself && !(is_run && self.is_stop_asked())
                    || summary.is_some() && self.instance.cut_short.as_deref() == Some(HUNG) =>
            {
                self.instance.summary = summary.clone();
                self.end(attempt, State::Completed, "Completed");
            }
            _ if self.is_stop_asked() => {
                let warning = if is_run { "; any positions that it opened may remain open" } else { "" };
                self.end(attempt, State::Stopped, format!("Stopped on request{warning}"));
            }
            _ if exit.cause == ExitCause::Fenced => {
                let reason = "Fenced: its lease ended while its node was out of touch with the coordinators";
                self.requeue(attempt, State::Stopped, reason, "resuming as a new attempt");
            }
            _ if self.instance.is_moving && !by_itself => self.moved(attempt),
            _ if let Some(failure) = cut_short.filter(|_| !by_itself) => self.crashed(attempt, &failure),
            Ok(_) => self.end(attempt, State::Failed, "The container was stopped on its node"),
            Err(failure) if failure.is_permanent && self.instance.is_member => {
                self.requeue(
                    attempt,
                    State::Failed,
                    &failure.reason,
                    "it runs again when its sweep is resumed",
                );
            }
            Err(failure) => self.crashed(attempt, failure),
        }
    }

    fn crashed(&mut self, attempt: &mut AttemptSnapshot, failure: &Failure) {
        let Some(policy) = self.instance.policy.restart.filter(|_| !failure.is_permanent) else {
            return self.end(attempt, State::Failed, &failure.reason);
        };
        let earlier = self.crashes_in_a_row(attempt);
        if earlier >= policy.limit {
            let reason = format!("{}; the restart limit of {} is reached", failure.reason, policy.limit);
            return self.end(attempt, State::Failed, reason);
        }
        let first = policy.delay.map_or(DEFAULT_RESTART_DELAY, |delay| delay.0);
        let delay =
            first.saturating_mul(2u32.saturating_pow(earlier.into())).min(LONGEST_RESTART_DELAY.max(first));
        self.instance.setbacks.crashes = earlier + 1;
        let next = format!("restart {} of {} in {}", earlier + 1, policy.limit, Span(delay));
        self.requeue(attempt, State::Failed, &failure.reason, &next);
        self.instance.not_before = Some(self.now + delay);
    }

    /// Before this attempt's.
    fn crashes_in_a_row(&self, attempt: &AttemptSnapshot) -> u16 {
        let has_lasted = attempt.started_at.is_some_and(|start| between(start, self.now) >= HEALTHY_RUN);
        if has_lasted { 0 } else { self.instance.setbacks.crashes }
    }

    fn cut_short(&mut self, attempt: &mut AttemptSnapshot, reason: &str) {
        self.instance.cut_short = Some(reason.to_owned());
        self.advance(attempt, State::Stopping, format!("{reason}; stopping it"));
    }

    fn refused(&mut self, attempt: &mut AttemptSnapshot, container: ContainerState, refusal: &Refusal) {
        attempt.container = container;
        if attempt.state.has_ended() {
            self.note(format!("{} confirmed that the container never ran", attempt.node));
        } else if self.is_stop_asked() {
            self.end(attempt, State::Stopped, "Stopped on request before it started");
        } else if self.instance.is_moving {
            self.moved(attempt);
        } else if refusal.blame == Blame::Instance || self.instance.setbacks.refusals >= MAX_REFUSALS {
            self.end(attempt, State::Failed, &refusal.reason);
        } else {
            self.instance.setbacks.refusals += 1;
            self.requeue(attempt, State::Failed, &refusal.reason, "it never started, so it is queued again");
        }
    }

    fn lost(&mut self, attempt: &mut AttemptSnapshot, loss: Loss) {
        self.loss = Some(loss);
        let reason = match loss {
            Loss::NodeUnreachable { .. } => "Node unreachable - instance reclaimed",
            Loss::NodeDeleted => "Node deleted - instance reclaimed",
            Loss::NodeRevoked => "Node revoked - instance reclaimed",
            Loss::ContainerMissing => {
                "The node does not report the container, and cannot confirm that it is dead"
            }
        };
        let InstanceSnapshot { policy, setbacks, .. } = self.instance;
        let fails_over = attempt.is_fenced && policy.on_node_loss == OnNodeLoss::Failover;
        match (self.is_stop_asked(), fails_over) {
            (true, true) => self.end(attempt, State::Stopped, "Stopped by the end of its lease"),
            (false, true) => {
                self.requeue(attempt, State::Failed, reason, "its lease has ended, so it fails over")
            }
            (false, false) if self.instance.kind == Kind::Backtest && setbacks.losses < policy.retries => {
                self.instance.setbacks.losses += 1;
                let next = format!("retry {} of {}", setbacks.losses + 1, policy.retries);
                self.requeue(attempt, State::Failed, reason, &next);
            }
            (_, false) => self.end(attempt, State::Failed, reason),
        }
        if let Some(entry) = self.entries.last_mut().filter(|entry| entry.kind == EventKind::InstanceQueued) {
            entry.kind = EventKind::InstanceReclaimed;
        }
    }

    fn is_stop_asked(&self) -> bool {
        self.instance.state == State::Stopping
            && !self.instance.is_moving
            && self.instance.cut_short.is_none()
    }

    fn moved(&mut self, attempt: &mut AttemptSnapshot) {
        let reason = format!("Stopped to drain {}", attempt.node);
        self.requeue(attempt, State::Stopped, &reason, "starting elsewhere");
    }

    /// Ends the attempt and the instance alike.
    fn end(&mut self, attempt: &mut AttemptSnapshot, state: State, reason: impl Into<String>) {
        let reason = reason.into();
        self.close(attempt, state, &reason);
        self.enter(state, reason);
    }

    /// Ends the attempt, and has another follow.
    fn requeue(&mut self, attempt: &mut AttemptSnapshot, state: State, reason: &str, next: &str) {
        self.close(attempt, state, reason);
        self.enter(State::Queued, format!("{reason}; {next}"));
    }

    fn close(&mut self, attempt: &mut AttemptSnapshot, state: State, reason: &str) {
        (attempt.state, attempt.ended_at, attempt.note) = (state, Some(self.now), None);
        attempt.reason = (state != State::Completed).then(|| reason.to_owned());
        (self.instance.is_moving, self.instance.cut_short) = (false, None);
    }

    fn advance(&mut self, attempt: &mut AttemptSnapshot, state: State, message: impl Into<String>) {
        attempt.state = state;
        self.enter(state, message);
    }

    fn enter(&mut self, state: State, message: impl Into<String>) {
        let message = message.into();
        (self.instance.state, self.instance.not_before) = (state, None);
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

    fn note(&mut self, message: String) {
        self.entries.push(Entry { kind: EventKind::InstanceNote, message });
    }
}

/// What became of a container after its attempt was given up.
fn epitaph(node: &Name, given_up: DateTime<Utc>, exit: &Exit, now: DateTime<Utc>) -> String {
    let ran_on = |until| Span::rounded(between(given_up, until));
    match (exit.cause, exit.finished_at) {
        (ExitCause::Fenced, _) => {
            format!("The container on {node} had fenced itself before it was reclaimed")
        }
        (ExitCause::Halted, _) => {
            format!(
                "Stopped the container on {node}; it had run on for {} after it was reclaimed",
                ran_on(now)
            )
        }
        (_, Some(end)) if end <= given_up => {
            format!("The container on {node} had exited before it was reclaimed")
        }
        (_, Some(end)) => {
            format!(
                "The container on {node} had run on for {} after it was reclaimed, then exited",
                ran_on(end.min(now))
            )
        }
        (_, None) => format!("The container on {node} is dead; it had run on for at most {}", ran_on(now)),
    }
}
