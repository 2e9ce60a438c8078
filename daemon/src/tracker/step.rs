//! One step of tracking an attempt: asking the node about its container, and acting on the answer.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cfleet_api_types::ContainerState;
use cfleet_protocol::{ActivityReport, Exit, ExitCause, HaltQuery, Phase, StatusExtras};
use cfleet_types::{Activity, Kind, between, one_line};
use reqwest::StatusCode;
use tokio::time::{sleep, timeout};

use super::{Error, Result, Task, Tracker};
use crate::agents::{self, Agent};
use crate::decide::exit_outcome::ExitOutcome;
use crate::decide::health::{HealthInput, HealthResult, review};
use crate::decide::lifecycle::{LifecycleInput, Loss};
use crate::decide::observation::Observation;
use crate::store::{Outcome, TrackedAttempt};

const POLL: Duration = Duration::from_secs(1);
/// How often to look for the container of an ended attempt that its node does not report.
const ORPHAN_POLL: Duration = Duration::from_secs(15);
/// On a legacy agent, a start may spend ten minutes pulling its image with no container to show for it.
const LONGEST_UNSEEN_PULL: Duration = Duration::from_secs(15 * 60);
/// On a legacy agent, a container that is about to start looks like one that has exited. So it is asked about again
/// after this time.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// A node that takes longer to give a status counts as uncallable until a probe reaches it.
const STATUS_TIMEOUT: Duration = Duration::from_secs(4);

/// When the attempt's task should take its next step.
pub enum Next {
    Again,
    After(Duration),
    /// Nothing is left to do until the task is woken, or the attempt's claim is due.
    Done,
}

/// When a copy of a home folder is taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Save {
    /// The container is still running.
    Periodic,
    /// The container has exited, so the folder will not change again.
    Final,
}

/// An attempt as it was just read from Postgres, with what is needed to act on it.
pub struct Step<'a> {
    pub tracker: &'a Tracker,
    pub agent: Agent,
    pub attempt: TrackedAttempt,
    pub task: &'a Task,
}

impl Step<'_> {
    /// Does what the attempt needs next.
    pub async fn take(&self) -> Result<Next> {
        match self.attempt.container {
            _ if !self.attempt.is_reachable => Ok(Next::Done),
            ContainerState::Removed => Ok(Next::Done),
            ContainerState::Dead => {
                if self.attempt.is_uncollected {
                    Box::pin(self.collect_late()).await?;
                }
                // Once the container is removed, only Postgres has its result, so a standby must have it first.
                self.tracker.store.await_standby().await?;
                self.agent.remove(&self.attempt.container_name()).await?;
                self.record(LifecycleInput::Removed).await?;
                Ok(Next::Done)
            }
            ContainerState::Pending | ContainerState::Alive | ContainerState::Missing => self.look().await,
        }
    }

    /// Collects the output of a container whose end a heartbeat reported. A person may have stopped the run for good
    /// on the node since then.
    async fn collect_late(&self) -> Result<()> {
        let (observation, extras) = self.observe().await?;
        if let Observation::Exited(exit) = observation {
            self.tracker.stop_later_attempt_after(&self.attempt, &exit).await?;
        }
        self.collect(extras.and_then(|extras| extras.log_end)).await?;
        Ok(())
    }

    /// Records a repeated failure where users look, and keeps new work off a node that does not answer.
    pub async fn report_failure(&self, error: &agents::Error) -> Result<()> {
        let reason = format!("Calling the node fails: {error}");
        // A log that breaks off says nothing of the node's other work, and a probe would only clear the fault again.
        if error.status().is_none() && self.task.failed_collections.load(Relaxed) == 0 {
            self.tracker.store.record_fault(self.attempt.node_id, &reason).await?;
        }
        self.record(LifecycleInput::Waiting(reason)).await?;
        Ok(())
    }

    /// Asks about a container that may be alive, and acts on its state.
    async fn look(&self) -> Result<Next> {
        let (mut observation, extras) = self.observe().await?;
        let is_legacy_agent = extras.is_none();
        if is_legacy_agent
            && self.attempt.container == ContainerState::Pending
            && matches!(observation, Observation::Exited(_))
        {
            sleep(SETTLING_TIME).await;
            let (settled, _) = self.observe().await?;
            observation = settled;
        }

        match observation {
            // The start may be lost or only late. After a halt, the agent is certain to refuse it.
            Observation::Unheard => {
                self.agent.halt(&self.attempt.container_name(), HaltQuery { if_unknown: true }).await?;
                self.wait_while(Phase::Unknown).await
            }
            Observation::Preparing(_) if !self.attempt.is_wanted() => self.halt(Phase::Preparing).await,
            Observation::Preparing(note) => {
                self.record(LifecycleInput::Waiting(one_line(&note))).await?;
                self.wait_while(Phase::Preparing).await
            }
            Observation::Running => self.handle_running(extras).await,
            Observation::Exited(exit) => {
                let log_end = extras.and_then(|extras| extras.log_end);
                let collection = Box::pin(async { self.judge(&exit, self.collect(log_end).await?).await });
                // A run may be due to start again, so it waits for no turn.
                let outcome = match self.attempt.kind {
                    Kind::Run => collection.await?,
                    Kind::Backtest => {
                        self.tracker.collections.run_limited(self.attempt.node_id, collection).await?
                    }
                };
                self.tracker.record_exit(&self.attempt, exit, outcome).await?;
                Ok(Next::Again)
            }
            Observation::Refused(refusal) => {
                self.tracker.record_refusal(&self.attempt, refusal, LifecycleInput::Refused).await?;
                Ok(Next::Again)
            }
            // Only the reply to the stop was lost.
            Observation::Absent if self.task.has_sent_stop.load(Relaxed) => self.stop_and_remove().await,
            Observation::Absent => self.handle_absent().await,
        }
    }

    /// Does the first thing that a running container needs. `extras` is absent for a legacy agent.
    async fn handle_running(&self, extras: Option<StatusExtras>) -> Result<Next> {
        let is_legacy_agent = extras.is_none();
        if self.record(LifecycleInput::Running).await? == Outcome::Applied {
            return Ok(Next::Again);
        }
        if !self.attempt.is_wanted() {
            return if is_legacy_agent {
                self.stop_and_remove().await
            } else {
                self.halt(Phase::Running).await
            };
        }
        if self.review(extras.as_ref().and_then(|extras| extras.pulse.clone())).await? == Outcome::Applied {
            return Ok(Next::Again);
        }
        if self.attempt.kind == Kind::Run && self.attempt.save_at <= self.attempt.now {
            Box::pin(self.save(extras.and_then(|extras| extras.log_end))).await?;
            return Ok(Next::Again);
        }
        if self.tracker.heartbeat_reports_exit(&self.attempt) {
            Ok(Next::Done)
        } else if is_legacy_agent {
            Ok(Next::After(POLL))
        } else {
            self.wait_while(Phase::Running).await
        }
    }

    /// Asks the node about the container, and records whether the node could answer. It also returns what a cfleet
    /// agent adds to its answer.
    async fn observe(&self) -> Result<(Observation, Option<StatusExtras>)> {
        let store = &self.tracker.store;
        let container = self.attempt.container_name();
        let mut call = pin!(self.agent.status(&container, None));
        let status = match timeout(STATUS_TIMEOUT, &mut call).await {
            Ok(status) => status,
            Err(_) => {
                store
                    .record_fault(self.attempt.node_id, "Calling the node fails: there is no answer")
                    .await?;
                call.await
            }
        };
        // A proxy's error, or a refusal of the token, leaves the coordinators as blind as no answer does.
        if let Err(error) = &status
            && self.tracker.heartbeat_reports_exit(&self.attempt)
            && !matches!(
                error,
                agents::Error::Rejected { status: StatusCode::SERVICE_UNAVAILABLE, is_problem: true, .. }
            )
        {
            store.record_fault(self.attempt.node_id, &format!("Calling the node fails: {error}")).await?;
        }
        let unconfirmed = match &status {
            Ok(status) => status.cfleet.as_ref().and_then(|extras| extras.unconfirmed.clone()),
            Err(error) => error.status().map(|_| error.to_string()).or(self.attempt.unconfirmed.clone()),
        };
        if !self.tracker.heartbeat_reports_exit(&self.attempt) && unconfirmed != self.attempt.unconfirmed {
            store.record_unconfirmed(self.attempt.id, unconfirmed.as_deref()).await?;
        }
        let status = status?;
        let extras = status.cfleet.clone();
        Ok((Observation::of(status, self.attempt.agent_id, self.attempt.container), extras))
    }

    /// Saves a run's home folder and what is new in its log. A failure is tried again only at the next save, so that
    /// it delays nothing else that the run needs.
    async fn save(&self, log_end: Option<u64>) -> Result<()> {
        let Tracker { store, settings, .. } = self.tracker;
        store.schedule_save(self.attempt.id, settings.timers.save_interval()).await?;
        let (home, log) = tokio::join!(self.store_home(Save::Periodic), self.store_new_log_piece(log_end));
        match log {
            Ok(true) if self.attempt.is_cbot => {
                store.record_log_read(self.attempt.id, self.attempt.now).await?
            }
            Ok(_) => {}
            Err(error) => tracing::warn!("cannot save its log so far: {error}"),
        }
        match home {
            Err(Error::Agent(error)) if self.attempt.unconfirmed.is_none() => {
                tracing::warn!("cannot save its home folder: {error}");
                let overdue = settings.timers.save_interval() * 2 + settings.alert_delay();
                if store.is_home_older_than(self.attempt.id, overdue).await? {
                    self.alert("Its home folder cannot be saved, so a restart may lose what it has stored")
                        .await?;
                }
                Ok(())
            }
            Err(Error::Agent(_)) => Ok(()),
            other => other,
        }
    }

    /// Checks the health and the time limit of a running container, and schedules the next review.
    async fn review(&self, pulse: Option<ActivityReport>) -> Result<Outcome> {
        let TrackedAttempt { id, kind, time_limit, is_unhealthy, started_at, now, .. } = self.attempt;
        if !self.attempt.is_reviewed() {
            return Ok(Outcome::Unchanged);
        }
        let activity = pulse.as_ref().map(ActivityReport::activity);
        if let Some(pulse) = pulse.clone() {
            self.tracker.store.record_activity(self.attempt.node_id, &[(id, pulse)].into()).await?;
        }
        let health = HealthInput {
            kind,
            running_for: between(started_at.unwrap_or(now), now),
            time_limit,
            is_unhealthy,
            pulse,
        };
        let review = review(&health, self.tracker.settings.health);
        if matches!(review, HealthResult::Found(_))
            && self.attempt.is_member
            && activity == Some(Activity::FailingLogin)
        {
            self.tracker
                .store
                .pause_sweep_of(id, "cTrader keeps failing to log in; check the account")
                .await?;
        }
        let (outcome, next_in) = match review {
            HealthResult::Fine => (Outcome::Unchanged, None),
            HealthResult::DueIn(time) => (Outcome::Unchanged, Some(time)),
            HealthResult::Found(input) => (self.record(*input).await?, Some(Duration::ZERO)),
        };
        self.tracker.store.record_review(id, activity, next_in).await?;
        Ok(outcome)
    }

    async fn halt(&self, seen: Phase) -> Result<Next> {
        self.agent.halt(&self.attempt.container_name(), HaltQuery { if_unknown: false }).await?;
        self.wait_while(seen).await
    }

    /// Waits until the container leaves `phase`, the agent's long poll ends, or the task is woken.
    async fn wait_while(&self, phase: Phase) -> Result<Next> {
        let container = self.attempt.container_name();
        tokio::select! {
            status = self.agent.status(&container, Some(phase)) => {
                let is_unchanged = status?.cfleet.is_none_or(|extras| extras.progress.phase() == phase);
                Ok(if is_unchanged { Next::After(POLL / 10) } else { Next::Again })
            }
            () = self.task.wake.notified() => Ok(Next::Again),
        }
    }

    /// Stops a container on a legacy agent. That also removes the log, so the log is stored first.
    async fn stop_and_remove(&self) -> Result<Next> {
        if let Err(error) = self.store_log_so_far().await {
            tracing::warn!("stopping without its log: {error}");
        }
        self.task.has_sent_stop.store(true, Relaxed);
        self.agent.remove(&self.attempt.container_name()).await?;
        self.record(LifecycleInput::Exited(Exit::new(None, ExitCause::Halted), ExitOutcome::Stopped)).await?;
        self.record(LifecycleInput::Removed).await?;
        Ok(Next::Done)
    }

    /// Handles a container that its node does not have.
    async fn handle_absent(&self) -> Result<Next> {
        let TrackedAttempt { id, state, container, agent_id, .. } = self.attempt;
        let age = between(self.attempt.container_since, self.attempt.now);
        // A legacy agent also answers "does not exist" after a transient Docker error.
        let may_turn_up = agent_id.is_none();
        match container {
            ContainerState::Pending if may_turn_up && age < LONGEST_UNSEEN_PULL => {
                let note = "The node has yet to report the container; it may be pulling the image";
                self.record(LifecycleInput::Waiting(note.into())).await?;
            }
            ContainerState::Missing if state.has_ended() => {
                self.tracker.store.extend_claims(&[id], ORPHAN_POLL).await?;
                return Ok(Next::Done);
            }
            ContainerState::Missing if may_turn_up && age < self.tracker.settings.timers.reclaim_after() => {}
            ContainerState::Missing => {
                self.record(LifecycleInput::Lost(Loss::ContainerMissing)).await?;
            }
            _ => {
                self.record(LifecycleInput::Missing).await?;
                return Ok(Next::Again);
            }
        }
        Ok(Next::After(POLL))
    }

    async fn record(&self, input: LifecycleInput) -> Result<Outcome> {
        Ok(self.tracker.store.record(self.attempt.instance_id, Some(self.attempt.id), &input).await?)
    }
}
