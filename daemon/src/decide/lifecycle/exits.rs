//! What follows when an attempt is over: the instance ends, or another attempt is queued.

use std::time::Duration;

use cfleet_api_types::{ContainerState, EventKind, OnNodeLoss, State};
use cfleet_protocol::{Exit, ExitCause, Fault, Refusal};
use cfleet_types::{Backoff, HumanDuration, Kind, between};

use super::{Change, Loss};
use crate::decide::exit_outcome::{ExitOutcome, Failure, FailureKind};
use crate::decide::snapshot::{AttemptSnapshot, InstanceSnapshot, PlannedStop};

const DEFAULT_RESTART_DELAY: Duration = Duration::from_secs(5);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(3600);
/// A crash after an attempt has run this long is not "in a row" with the crash before.
const HEALTHY_RUN: Duration = Duration::from_secs(600);

/// The pauses before an automatic restart that follows no crash.
const REQUEUE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
/// After an attempt that ran this long, [`REQUEUE_BACKOFF`] starts again from its shortest pause.
const BACK_OFF_RESET: Duration = Duration::from_secs(30);

/// The warning in every message about the end of a run, since stopping a bot closes none of its positions.
pub(super) const OPEN_POSITIONS: &str = "any positions that it opened may remain open";

impl Change {
    /// Handles the exit of a container whose attempt has not been given up. The first arm that fits decides.
    pub(super) fn exited(&mut self, attempt: &mut AttemptSnapshot, exit: &Exit, outcome: &ExitOutcome) {
        let is_run = self.instance.kind == Kind::Run;
        let was_halted = exit.cause == ExitCause::Halted;
        match outcome {
            // A backtest that cfleet halted may leave a report of only a part of its dates, which must not count.
            ExitOutcome::Finished(result)
                if !is_run && (!was_halted || self.is_stopping_because_it_hung()) =>
            {
                self.instance.summary = result.as_ref().map(|result| *result.summary.clone());
                self.instance.ended_early = result.as_ref().and_then(|result| result.ended_early.clone());
                let message = match &self.instance.ended_early {
                    Some(cause) => format!("Completed, but ended early: {cause}"),
                    None => "Completed".to_owned(),
                };
                self.end(attempt, State::Completed, message);
            }
            _ if self.instance.is_stop_asked() && is_run => {
                self.end(attempt, State::Stopped, format!("Stopped on request; {OPEN_POSITIONS}"));
            }
            _ if self.instance.is_stop_asked() => self.end(attempt, State::Stopped, "Stopped on request"),
            ExitOutcome::Finished(_) if is_run => {
                self.log_own_stop();
                self.end(attempt, State::Completed, "Completed");
            }
            _ if exit.cause == ExitCause::StoppedOnNode => {
                let reason = format!("Stopped on {} with `cfleet-agent stop`", attempt.node);
                self.log(
                    EventKind::InstanceEnded,
                    format!("A person on its node has stopped it; {OPEN_POSITIONS}"),
                );
                self.end(attempt, State::Stopped, reason);
            }
            ExitOutcome::Failed(failure) => self.failed(attempt, failure),
            ExitOutcome::Finished(_) | ExitOutcome::Stopped => self.stopped_from_outside(attempt, exit),
        }
    }

    /// Handles a container that was stopped without a person's request: by plan, by a health check or its fence, or by
    /// an interruption on its node.
    fn stopped_from_outside(&mut self, attempt: &mut AttemptSnapshot, exit: &Exit) {
        let InstanceSnapshot { kind, policy, planned_stop, .. } = self.instance;
        let interrupted = format!(
            "Interrupted: a reboot, a restart of Docker or a Docker command stopped the container on {}",
            attempt.node
        );
        if let Some(plan) = planned_stop {
            self.stopped_by_plan(attempt, plan);
        } else if let Some(reason) = self.instance.stop_reason.clone() {
            self.crashed(attempt, &reason);
        } else if exit.cause == ExitCause::Fenced {
            let reason = "Fenced: its lease ended while its node was out of touch with the coordinators";
            self.restart(attempt, State::Stopped, reason, "resuming as a new attempt");
        } else if kind == Kind::Backtest {
            self.retry(attempt, &interrupted);
        } else if policy.on_node_loss == OnNodeLoss::Failover || policy.restart.is_some() {
            self.restart(attempt, State::Stopped, &interrupted, "starting again");
        } else {
            let advice = "a run with --failover or --restart starts again by itself";
            self.end(attempt, State::Failed, format!("{interrupted}; {advice}"));
        }
    }

    /// Handles a failure by its kind. A sweep's member with a wrong login is queued again, because its sweep pauses
    /// until a person has corrected that.
    fn failed(&mut self, attempt: &mut AttemptSnapshot, Failure { reason, kind }: &Failure) {
        match kind {
            FailureKind::Login if self.instance.is_member => {
                self.requeue(attempt, State::Failed, reason, "it runs again when its sweep is resumed");
            }
            FailureKind::Login if self.fail_trial(attempt, reason) => {}
            // The revision that has crashed is being replaced, perhaps for that very reason.
            FailureKind::Crash if self.instance.planned_stop == Some(PlannedStop::Update) => {
                self.log(EventKind::InstanceAlert, format!("It crashed just before its update: {reason}"));
                self.stopped_by_plan(attempt, PlannedStop::Update);
            }
            // An evicted backtest may seem to have failed only because its node could not give the report.
            FailureKind::Crash | FailureKind::Transient
                if self.instance.kind == Kind::Backtest
                    && self.instance.planned_stop == Some(PlannedStop::Drain) =>
            {
                self.stopped_by_plan(attempt, PlannedStop::Drain);
            }
            FailureKind::Login | FailureKind::Unexplained => self.end(attempt, State::Failed, reason),
            FailureKind::Transient => self.retry(attempt, reason),
            FailureKind::Crash => self.crashed(attempt, reason),
        }
    }

    /// Restarts a run if its policy has a restart left, and otherwise fails the instance.
    fn crashed(&mut self, attempt: &mut AttemptSnapshot, reason: &str) {
        if self.fail_trial(attempt, reason) {
            return;
        }
        let Some(policy) = self.instance.policy.restart else {
            return self.end(attempt, State::Failed, reason);
        };
        let earlier = self.crashes_in_a_row(attempt);
        if earlier >= policy.limit {
            let reason = format!("{reason}; the restart limit of {} is reached", policy.limit);
            return self.end(attempt, State::Failed, reason);
        }
        let first = policy.delay.map_or(DEFAULT_RESTART_DELAY, |delay| delay.0);
        self.instance.failure_counts.crashes = earlier + 1;
        let next = format!("restart {} of {}", earlier + 1, policy.limit);
        let pause = Backoff::new(first, LONGEST_RESTART_DELAY).pause(earlier.into());
        self.requeue_after(pause, attempt, State::Failed, reason, &next);
    }

    /// Returns the number of crashes in a row before this attempt.
    pub(super) fn crashes_in_a_row(&self, attempt: &AttemptSnapshot) -> u16 {
        if self.has_run_for(attempt, HEALTHY_RUN) { 0 } else { self.instance.failure_counts.crashes }
    }

    fn has_run_for(&self, attempt: &AttemptSnapshot, time: Duration) -> bool {
        attempt.started_at.is_some_and(|start| between(start, self.now) >= time)
    }

    /// Queues a backtest again if it has a retry left.
    fn retry(&mut self, attempt: &mut AttemptSnapshot, reason: &str) {
        let used = self.instance.failure_counts.losses;
        let retries = self.instance.policy.retries;
        if used >= retries {
            return self.end(attempt, State::Failed, reason);
        }
        self.instance.failure_counts.losses += 1;
        self.restart(attempt, State::Failed, reason, &format!("retry {} of {retries}", used + 1));
    }

    /// Queues the instance again after something that was no crash.
    fn restart(&mut self, attempt: &mut AttemptSnapshot, state: State, reason: &str, next: &str) {
        let earlier =
            if self.has_run_for(attempt, BACK_OFF_RESET) { 0 } else { self.instance.failure_counts.restarts };
        self.instance.failure_counts.crashes = self.crashes_in_a_row(attempt);
        self.instance.failure_counts.restarts = earlier.saturating_add(1);
        self.requeue_after(REQUEUE_BACKOFF.pause(earlier.into()), attempt, state, reason, next);
    }

    fn requeue_after(
        &mut self,
        pause: Duration,
        attempt: &mut AttemptSnapshot,
        state: State,
        reason: &str,
        next: &str,
    ) {
        self.requeue(attempt, state, reason, &format!("{next} in {}", HumanDuration(pause)));
        self.instance.not_before = Some(self.now + pause);
        if self.instance.kind == Kind::Run {
            self.mark_requeue_as(EventKind::InstanceRestarting);
        }
    }

    /// Handles an attempt that its node never ran. The instance fails only once it is certain to be at fault. A node
    /// that is at fault has been set aside by now, so the instance is queued again without a pause.
    pub(super) fn refused(
        &mut self,
        attempt: &mut AttemptSnapshot,
        container: ContainerState,
        refusal: &Refusal,
    ) {
        attempt.container = container;
        if attempt.state.has_ended() {
            self.log(
                EventKind::InstanceNote,
                format!("{} confirmed that the container never ran", attempt.node),
            );
        } else if self.instance.is_stop_asked() {
            self.end(attempt, State::Stopped, "Stopped on request before it started");
        } else if let Some(plan) = self.instance.planned_stop {
            self.stopped_by_plan(attempt, plan);
        } else if refusal.blame == Fault::Instance {
            if !self.fail_trial(attempt, &refusal.reason) {
                self.end(attempt, State::Failed, &refusal.reason);
            }
        } else {
            self.requeue(attempt, State::Failed, &refusal.reason, "it never started, so it is queued again");
            if refusal.blame == Fault::Nobody {
                let earlier = self.instance.failure_counts.refusals;
                self.instance.failure_counts.refusals = earlier.saturating_add(1);
                // After the first such refusal the instance is placed again at once, and only later ones pause.
                let pause = earlier.checked_sub(1).map(|failures| REQUEUE_BACKOFF.pause(failures.into()));
                self.instance.not_before = pause.map(|pause| self.now + pause);
            }
        }
    }

    /// Gives up an attempt whose container is not known to be dead. Only a backtest or a fenced run is queued again.
    pub(super) fn lost(&mut self, attempt: &mut AttemptSnapshot, loss: Loss) {
        self.loss = Some(loss);
        if self.instance.kind == Kind::Backtest && self.instance.planned_stop == Some(PlannedStop::Drain) {
            return self.stopped_by_plan(attempt, PlannedStop::Drain);
        }
        let reason = match loss {
            Loss::NodeUnreachable { .. } => "Node unreachable - instance reclaimed",
            Loss::NodeDeleted => "Node deleted - instance reclaimed",
            Loss::NodeRevoked => "Node revoked - instance reclaimed",
            Loss::ContainerMissing => {
                "The node does not report the container, and cannot confirm that it is dead"
            }
            Loss::ContainerUnconfirmed => {
                "The node cannot say whether the container runs - instance reclaimed"
            }
        };
        let fails_over = attempt.is_fenced && self.instance.policy.on_node_loss == OnNodeLoss::Failover;
        let is_stop_asked = self.instance.is_stop_asked();
        if fails_over && is_stop_asked {
            self.end(attempt, State::Stopped, "Stopped by the end of its lease");
        } else if fails_over {
            self.restart(attempt, State::Failed, reason, "its lease has ended, so it fails over");
        } else if self.instance.kind == Kind::Backtest && !is_stop_asked {
            self.retry(attempt, reason);
        } else {
            self.end(attempt, State::Failed, reason);
        }
        self.mark_requeue_as(EventKind::InstanceReclaimed);
    }

    /// Gives the event that queued the instance again a kind that its user is notified of.
    pub(super) fn mark_requeue_as(&mut self, kind: EventKind) {
        if self.instance.state == State::Queued
            && let Some(entry) = self.entries.last_mut()
        {
            entry.kind = kind;
        }
    }

    /// Records what became of a container after its attempt was given up.
    pub(super) fn exited_late(&mut self, attempt: &AttemptSnapshot, exit: &Exit, outcome: &ExitOutcome) {
        let node = &attempt.node;
        let now = self.now;
        let given_up = attempt.ended_at.unwrap_or(now);
        let ran_on = |until| HumanDuration::rounded(between(given_up, until));
        let message = match (exit.cause, exit.finished_at) {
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
            (_, Some(end)) => format!(
                "The container on {node} had run on for {} after it was reclaimed, then exited",
                ran_on(end.min(now))
            ),
            (_, None) => {
                format!("The container on {node} is dead; it had run on for at most {}", ran_on(now))
            }
        };
        self.log(EventKind::InstanceNote, message);

        let InstanceSnapshot { kind, state, failure_counts, .. } = self.instance;
        let has_a_person_started_it_since = failure_counts.since_attempt >= attempt.number.0;
        if kind != Kind::Run || state.has_ended() || has_a_person_started_it_since {
            return;
        }
        // A bot that quit by itself must not trade again. If its next attempt has started, only its user can decide.
        match outcome {
            ExitOutcome::Finished(_) if state == State::Queued => {
                self.log_own_stop();
                self.enter(State::Completed, "Completed");
            }
            ExitOutcome::Failed(Failure { kind: FailureKind::Unexplained, reason })
                if state == State::Queued =>
            {
                self.enter(State::Failed, reason)
            }
            ExitOutcome::Finished(_)
            | ExitOutcome::Failed(Failure { kind: FailureKind::Unexplained, .. }) => {
                let message = format!(
                    "The bot had quit by itself on {node} while that was out of touch, and has been started again \
                     since; stop it if it should not be trading"
                );
                self.log(EventKind::InstanceAlert, message);
            }
            ExitOutcome::Stopped | ExitOutcome::Failed(_) => {}
        }
    }

    fn log_own_stop(&mut self) {
        let message = format!("The bot stopped itself, and is not started again; {OPEN_POSITIONS}");
        self.log(EventKind::InstanceEnded, message);
    }
}
