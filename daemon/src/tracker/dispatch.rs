//! Sends an attempt's start. This happens once, on the replica that placed it.

use std::collections::BTreeMap;

use cfleet_api_types::{CbotId, ContainerState, State};
use cfleet_ctrader_cli::{ALGO, metadata_arguments};
use cfleet_protocol::{Blame, ConsoleOptions, INSTANCE_LABEL, NAME_LABEL, Refusal, Start, StartExtras};
use cfleet_types::{AttemptId, Blob, Capability, Fingerprint, Invalid};
use reqwest::StatusCode;

use super::step::Next;
use super::{Result, Task, Tracker};
use crate::agents::{self, Agent};
use crate::decide::lifecycle::LifecycleInput;
use crate::decide::spec::Work;
use crate::store::{self, StartSpec, Tracked};

/// Why a start was not sent.
enum Unsent {
    Refused(Refusal),
    Store(store::Error),
}

impl From<Invalid> for Unsent {
    fn from(invalid: Invalid) -> Self {
        Self::Refused(Refusal::new(Blame::Instance, invalid.0))
    }
}

impl From<agents::Error> for Unsent {
    fn from(error: agents::Error) -> Self {
        Self::Refused(Refusal::new(Blame::Node, format!("The node did not take the cBot: {error}")))
    }
}

impl From<store::Error> for Unsent {
    fn from(error: store::Error) -> Self {
        Self::Store(error)
    }
}

fn deleted() -> Invalid {
    Invalid("Its cBot or its account has been deleted".into())
}

impl Tracker {
    pub(super) async fn dispatch(&self, id: AttemptId, task: &Task) -> Result<Next> {
        let Some((attempt, endpoint, order)) = self.store.order(id).await? else { return Ok(Next::Done) };
        task.record_instance(attempt.instance_id);
        let agent = self.agents.at(endpoint);
        let called_off =
            || LifecycleInput::Undelivered(Refusal::new(Blame::Nobody, "The start was called off"));
        if (attempt.state, attempt.container) != (State::Starting, ContainerState::Pending) {
            return self.record_start(&attempt, called_off()).await;
        }
        let cbot_bytes = match order.cbot() {
            Some(cbot) if !keeps_files(&attempt) => {
                self.store.algo_outline(cbot).await?.map_or(0, |(bytes, _)| bytes)
            }
            _ => 0,
        };
        let (is_large, supplied) =
            (order.spec.is_none(), Box::pin(self.supply(&attempt, &agent, &order)).await);
        let memory = self.memory.reserve(order.bytes + cbot_bytes).await;
        let happening = match Box::pin(async { self.compose(&attempt, order, supplied?).await }).await {
            Err(Unsent::Store(error)) => return Err(error.into()),
            Err(Unsent::Refused(refusal)) => LifecycleInput::Undelivered(refusal),
            // Sending the cBot, or waiting for memory, may have taken long.
            Ok(_) if (attempt.is_cbot || is_large) && !self.is_still_wanted(id).await? => called_off(),
            Ok(start) => match agent.start(start).await {
                // A cfleet agent may answer before it is done; any other, once the container runs.
                Ok(_) if attempt.agent_id.is_none() => LifecycleInput::Running,
                Ok(Some(status)) if status.running => LifecycleInput::Running,
                Ok(_) => return Ok(Next::Again),
                Err(error) => {
                    if matches!(error, agents::Error::NotSent(_)) {
                        self.store
                            .record_fault(attempt.node_id, &format!("Calling the node fails: {error}"))
                            .await?;
                    }
                    meaning_of(error, &attempt)?
                }
            },
        };
        drop(memory);
        self.record_start(&attempt, happening).await
    }

    async fn record_start(&self, attempt: &Tracked, happening: LifecycleInput) -> Result<Next> {
        match happening {
            LifecycleInput::Running if self.store.mark_running(attempt).await? => {
                let needs_no_look = self.hears_exit_of(attempt) && !attempt.is_reviewed();
                return Ok(if needs_no_look { Next::Done } else { Next::Again });
            }
            LifecycleInput::Undelivered(refusal) => {
                Box::pin(self.record_refusal(attempt, refusal, LifecycleInput::Undelivered)).await?
            }
            LifecycleInput::Refused(refusal) => {
                Box::pin(self.record_refusal(attempt, refusal, LifecycleInput::Refused)).await?
            }
            other => drop(Box::pin(self.store.record(attempt.instance_id, Some(attempt.id), &other)).await?),
        }
        Ok(Next::Again)
    }

    async fn is_still_wanted(&self, id: AttemptId) -> Result<bool> {
        Ok(self.store.attempt(id).await?.is_some_and(|(attempt, _)| attempt.state == State::Starting))
    }

    async fn compose(
        &self,
        attempt: &Tracked,
        order: StartSpec,
        kept_cbot: Option<Fingerprint>,
    ) -> std::result::Result<Start, Unsent> {
        let home = self.home_for(attempt, &order).await?;
        let StartSpec { user_id, name, image, cbot_id, account_id, spec, .. } = order;
        let spec = match spec {
            Some(spec) => spec,
            None => self
                .store
                .spec(attempt.instance_id)
                .await?
                .ok_or_else(|| Invalid("Its files have been deleted".into()))?,
        };
        let console = spec.secrets().map(|secrets| ConsoleOptions { secrets });
        let (args, mut files, cbot, data_scope) = match spec.work {
            Work::Plain { args, files } => (args, files, None, None),
            Work::Inspection(cbot) => (metadata_arguments()?, BTreeMap::new(), Some(cbot), None),
            Work::Cbot(job) => {
                let (cbot, account) = cbot_id.zip(account_id).ok_or_else(deleted)?;
                let login = self.store.login(account).await?.ok_or_else(deleted)?;
                (job.arguments(&login)?, job.files(&login)?, Some(cbot), Some(account.to_string().parse()?))
            }
        };
        let mut kept_files = BTreeMap::new();
        match (cbot, kept_cbot) {
            (_, Some(digest)) => kept_files.extend([(ALGO.parse()?, digest)]),
            (Some(cbot), None) => files.extend([(ALGO.parse()?, Blob::new(self.algo(cbot).await?)?)]),
            (None, None) => {}
        }

        let labels = [
            (INSTANCE_LABEL, attempt.instance_id.to_string()),
            ("cfleet.attempt", attempt.number.to_string()),
        ];
        let labels = labels.into_iter().chain(name.map(|name| (NAME_LABEL, name.to_string())));
        let cfleet = attempt.agent_id.map(|agent_id| StartExtras {
            agent_id,
            labels: labels.map(|(key, value)| (key.to_owned(), value)).collect(),
            env: spec.env,
            memory_mib: spec.memory_mib,
            pull: spec.pull,
            fenced: attempt.is_fenced,
            kept_files,
            console,
            home,
        });
        Ok(Start { attempt: attempt.id, user_id, kind: attempt.kind, image, args, files, data_scope, cfleet })
    }

    /// Sends the cBot to a node that keeps files, unless it has it. Of starts that come at once, only the first does.
    async fn supply(
        &self,
        attempt: &Tracked,
        agent: &Agent,
        order: &StartSpec,
    ) -> std::result::Result<Option<Fingerprint>, Unsent> {
        let Some(cbot) = order.cbot().filter(|_| keeps_files(attempt)) else { return Ok(None) };
        let (bytes, digest) = self.store.algo_outline(cbot).await?.ok_or_else(deleted)?;
        if agent.has_file(digest).await? {
            return Ok(Some(digest));
        }
        let _turn = self.uploads.take((attempt.node_id, digest)).await;
        if !agent.has_file(digest).await? {
            let _memory = self.memory.reserve(bytes).await;
            agent.keep_file(digest, self.algo(cbot).await?).await?;
        }
        Ok(Some(digest))
    }

    async fn algo(&self, cbot: CbotId) -> std::result::Result<Vec<u8>, Unsent> {
        Ok(self.store.algo(cbot).await?.ok_or_else(deleted)?)
    }
}

impl StartSpec {
    fn cbot(&self) -> Option<CbotId> {
        match self.spec.as_ref().map(|spec| &spec.work) {
            Some(Work::Inspection(cbot)) => Some(*cbot),
            _ => self.cbot_id,
        }
    }
}

fn keeps_files(attempt: &Tracked) -> bool {
    attempt.agent_id.is_some() && attempt.capabilities.contains(&Capability::Files)
}

/// Gives the error back if it leaves open whether the container was started.
fn meaning_of(error: agents::Error, attempt: &Tracked) -> agents::Result<LifecycleInput> {
    let refusal = |blame| Refusal::new(blame, format!("The node did not take the start: {error}"));
    match &error {
        agents::Error::NotSent(_) => Ok(LifecycleInput::Undelivered(refusal(Blame::Node))),
        agents::Error::Rejected { status, is_problem, .. } => match *status {
            StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN | StatusCode::PAYLOAD_TOO_LARGE => {
                Ok(LifecycleInput::Undelivered(refusal(Blame::Instance)))
            }
            StatusCode::UNAUTHORIZED | StatusCode::NOT_FOUND | StatusCode::UPGRADE_REQUIRED => {
                Ok(LifecycleInput::Undelivered(refusal(Blame::Node)))
            }
            StatusCode::CONFLICT if attempt.agent_id.is_some() => {
                Ok(LifecycleInput::Undelivered(refusal(Blame::Node)))
            }
            StatusCode::BAD_GATEWAY if *is_problem && attempt.agent_id.is_none() => {
                Ok(LifecycleInput::Refused(refusal(Blame::Instance)))
            }
            _ => Err(error),
        },
        agents::Error::Unanswered(_) => Err(error),
    }
}
