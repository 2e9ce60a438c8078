//! One look at a container, and what follows from it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cfleet_api::{ContainerState, State};
use cfleet_protocol::{Blame, Exit, ExitCause, HaltQuery, Phase, Pulse};
use cfleet_service::replies::one_line;
use cfleet_types::{Activity, Kind};
use tokio::time::sleep;

use super::{Result, Task, Tracker};
use crate::agents::{self, Agent};
use crate::decide::health::{Patient, Review, review};
use crate::decide::lifecycle::{Happening, Loss};
use crate::decide::sighting::Sighting;
use crate::decide::snapshot::between;
use crate::store::{Outcome, Tracked};

const POLL: Duration = Duration::from_secs(1);
/// How often to look for the container of an ended attempt that its node does not report.
const VIGIL: Duration = Duration::from_secs(15);
/// Under protocol 1 alone, a start may spend ten minutes pulling with nothing to show for it.
const LONGEST_UNSEEN_PULL: Duration = Duration::from_secs(15 * 60);
/// Under protocol 1 alone, a container that is about to start looks like one that has exited.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub enum Next {
    Again,
    After(Duration),
    /// Nothing is left to do until there is news, or the attempt's claim is due.
    Done,
}

pub struct Step<'a> {
    pub tracker: &'a Tracker,
    pub agent: Agent,
    pub attempt: Tracked,
    pub task: &'a Task,
}

impl Step<'_> {
    pub async fn take(&self) -> Result<Next> {
        match self.attempt.container {
            _ if !self.attempt.is_reachable => Ok(Next::Done),
            ContainerState::Removed => Ok(Next::Done),
            ContainerState::Dead => {
                self.tracker.store.await_standby().await?;
                self.agent.remove(&self.attempt.container_name()).await?;
                self.record(Happening::Removed).await.map(|_| Next::Done)
            }
            ContainerState::Pending | ContainerState::Alive | ContainerState::Missing => self.look().await,
        }
    }

    /// Puts a lasting failure where users look, and keeps new work off a node that does not answer.
    pub async fn say_why(&self, error: &agents::Error) -> Result<()> {
        let reason = format!("Calling the node fails: {error}");
        if error.status().is_none() {
            self.tracker.store.note_fault(self.attempt.node_id, &reason).await?;
        }
        self.record(Happening::Waiting(reason)).await.map(drop)
    }

    async fn look(&self) -> Result<Next> {
        let (mut sighting, can_halt, pulse) = self.sight().await?;
        if !can_halt
            && self.attempt.container == ContainerState::Pending
            && matches!(sighting, Sighting::Exited(_))
        {
            sleep(SETTLING_TIME).await;
            (sighting, ..) = self.sight().await?;
        }
        let is_wanted = matches!(self.attempt.state, State::Starting | State::Running);
        match sighting {
            // The start may be lost or only late. Once halted, it is refused for certain.
            Sighting::Unheard => {
                self.agent.halt(&self.attempt.container_name(), HaltQuery { if_unknown: true }).await?;
                self.wait_while(Phase::Unknown).await
            }
            Sighting::Preparing(_) if !is_wanted => self.halt(Phase::Preparing).await,
            Sighting::Preparing(note) => {
                self.record(Happening::Waiting(one_line(&note))).await?;
                self.wait_while(Phase::Preparing).await
            }
            Sighting::Running => match (self.record(Happening::Running).await?, is_wanted, can_halt) {
                (Outcome::Applied, _, _) => Ok(Next::Again),
                (_, false, true) => self.halt(Phase::Running).await,
                (_, false, false) => self.stop_outright().await,
                _ if self.review(pulse).await? == Outcome::Applied => Ok(Next::Again),
                _ if self.tracker.hears_exit_of(&self.attempt) => Ok(Next::Done),
                (_, true, true) => self.wait_while(Phase::Running).await,
                (_, true, false) => Ok(Next::After(POLL)),
            },
            Sighting::Exited(exit) => {
                let collection = Box::pin(self.collect(&exit));
                // A run may be due to start again, so it waits for no turn.
                let verdict = match self.attempt.kind {
                    Kind::Run => collection.await?,
                    Kind::Backtest => {
                        self.tracker.collections.in_turn(self.attempt.node_id, collection).await?
                    }
                };
                // Before the slot is free, so that no further member tries the same login.
                if let Err(failure) = &verdict
                    && failure.is_permanent
                    && self.attempt.is_member
                {
                    self.tracker.store.pause_sweep_of(self.attempt.id, &failure.reason).await?;
                }
                self.record(Happening::Exited(exit, verdict)).await.map(|_| Next::Again)
            }
            Sighting::Refused(mut refusal) => {
                refusal.reason = one_line(&refusal.reason);
                if refusal.blame == Blame::Node {
                    self.tracker.store.note_fault(self.attempt.node_id, &refusal.reason).await?;
                }
                self.record(Happening::Refused(refusal)).await.map(|_| Next::Again)
            }
            // Only the reply to the stop was lost.
            Sighting::Absent if self.task.has_sent_stop.load(Relaxed) => self.stop_outright().await,
            Sighting::Absent => self.absent().await,
        }
    }

    /// Also says whether the agent has cfleet's additions, and gives a cBot's pulse.
    async fn sight(&self) -> Result<(Sighting, bool, Option<Pulse>)> {
        let status = self.agent.status(&self.attempt.container_name(), None).await?;
        let (can_halt, pulse) =
            (status.cfleet.is_some(), status.cfleet.as_ref().and_then(|extras| extras.pulse));
        Ok((Sighting::of(status, self.attempt.agent_id, self.attempt.container), can_halt, pulse))
    }

    async fn review(&self, pulse: Option<Pulse>) -> Result<Outcome> {
        let Tracked { id, kind, time_limit, is_unhealthy, started_at, now, .. } = self.attempt;
        if !self.attempt.is_reviewed() {
            return Ok(Outcome::Unchanged);
        }
        let patient = Patient {
            kind,
            running_for: between(started_at.unwrap_or(now), now),
            time_limit,
            is_unhealthy,
            pulse,
        };
        let review = review(&patient, self.tracker.settings.patience);
        if matches!(review, Review::Found(_))
            && self.attempt.is_member
            && pulse.is_some_and(|pulse| pulse.activity == Activity::FailingLogin)
        {
            self.tracker
                .store
                .pause_sweep_of(id, "cTrader keeps failing to log in; check the account")
                .await?;
        }
        let (outcome, next_in) = match review {
            Review::Fine => (Outcome::Unchanged, None),
            Review::DueIn(time) => (Outcome::Unchanged, Some(time)),
            Review::Found(happening) => (self.record(happening).await?, Some(Duration::ZERO)),
        };
        self.tracker.store.note_review(id, pulse, next_in).await?;
        Ok(outcome)
    }

    async fn halt(&self, seen: Phase) -> Result<Next> {
        self.agent.halt(&self.attempt.container_name(), HaltQuery { if_unknown: false }).await?;
        self.wait_while(seen).await
    }

    async fn wait_while(&self, phase: Phase) -> Result<Next> {
        let container = self.attempt.container_name();
        tokio::select! {
            status = self.agent.status(&container, Some(phase)) => {
                let is_unchanged = status?.cfleet.is_none_or(|extras| extras.progress.phase() == phase);
                Ok(if is_unchanged { Next::After(POLL / 10) } else { Next::Again })
            }
            () = self.task.news.notified() => Ok(Next::Again),
        }
    }

    /// Protocol 1's stop also removes the log, so that is stored first.
    async fn stop_outright(&self) -> Result<Next> {
        if let Err(error) = self.store_log_so_far().await {
            tracing::warn!(attempt = %self.attempt.id, "stopping without its log: {error}");
        }
        self.task.has_sent_stop.store(true, Relaxed);
        self.agent.remove(&self.attempt.container_name()).await?;
        let exit = Exit { code: None, cause: ExitCause::Halted, finished_at: None };
        self.record(Happening::Exited(exit, Ok(None))).await?;
        self.record(Happening::Removed).await.map(|_| Next::Done)
    }

    async fn absent(&self) -> Result<Next> {
        let Tracked { id, state, container, agent_id, .. } = self.attempt;
        let age = between(self.attempt.container_since, self.attempt.now);
        // Under protocol 1 alone, a passing Docker error also reads as "does not exist".
        let may_turn_up = agent_id.is_none();
        match container {
            ContainerState::Pending if may_turn_up && age < LONGEST_UNSEEN_PULL => {
                let note = "The node has yet to report the container; it may be pulling the image";
                self.record(Happening::Waiting(note.into())).await?;
            }
            ContainerState::Missing if state.has_ended() => {
                self.tracker.store.defer(&[id], VIGIL).await?;
                return Ok(Next::Done);
            }
            ContainerState::Missing if may_turn_up && age < self.tracker.settings.timers.patience() => {}
            ContainerState::Missing => drop(self.record(Happening::Lost(Loss::ContainerMissing)).await?),
            _ => return self.record(Happening::Missing).await.map(|_| Next::Again),
        }
        Ok(Next::After(POLL))
    }

    async fn record(&self, happening: Happening) -> Result<Outcome> {
        Ok(self.tracker.store.record(self.attempt.instance_id, Some(self.attempt.id), &happening).await?)
    }
}
