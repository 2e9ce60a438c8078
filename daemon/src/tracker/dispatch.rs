//! Sends an attempt's start. This happens once, on the replica that placed it.

use std::collections::BTreeMap;

use cfleet_api::{CbotId, ContainerState, State};
use cfleet_ctrader::{ALGO, metadata_arguments};
use cfleet_protocol::{Blame, ConsoleOptions, Refusal, Start, StartExtras};
use cfleet_types::{AttemptId, Blob, Capability, Fingerprint, Invalid};
use reqwest::StatusCode;

use super::step::Next;
use super::{Result, Tracker};
use crate::agents::{self, Agent};
use crate::decide::lifecycle::Happening;
use crate::decide::spec::Work;
use crate::store::{self, Order, Tracked};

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
    pub(super) async fn dispatch(&self, id: AttemptId) -> Result<Next> {
        let Some((attempt, endpoint, order)) = self.store.order(id).await? else { return Ok(Next::Done) };
        let agent = self.agents.at(endpoint);
        let called_off = || Happening::Undelivered(Refusal::new(Blame::Nobody, "The start was called off"));
        let happening = match (attempt.state, attempt.container) {
            (State::Starting, ContainerState::Pending) => {
                match Box::pin(self.compose(&attempt, order, &agent)).await {
                    Err(Unsent::Store(error)) => return Err(error.into()),
                    Err(Unsent::Refused(refusal)) => Happening::Undelivered(refusal),
                    // Sending the cBot may have taken long.
                    Ok(_) if attempt.is_cbot && !self.is_still_wanted(id).await? => called_off(),
                    Ok(start) => match agent.start(&start).await {
                        // A cfleet agent may answer before it is done; any other, once the container runs.
                        Ok(_) if start.cfleet.is_none() => Happening::Running,
                        Ok(Some(status)) if status.running => Happening::Running,
                        Ok(_) => return Ok(Next::Again),
                        Err(error) => meaning_of(error, &attempt)?,
                    },
                }
            }
            _ => called_off(),
        };
        if matches!(happening, Happening::Running) && self.store.mark_running(&attempt).await? {
            let needs_no_look = self.hears_exit_of(&attempt) && !attempt.is_reviewed();
            return Ok(if needs_no_look { Next::Done } else { Next::Again });
        }
        if let Happening::Undelivered(Refusal { blame: Blame::Node, reason }) = &happening {
            self.store.note_fault(attempt.node_id, reason).await?;
        }
        Box::pin(self.store.record(attempt.instance_id, Some(id), &happening)).await?;
        Ok(Next::Again)
    }

    async fn is_still_wanted(&self, id: AttemptId) -> Result<bool> {
        Ok(self.store.attempt(id).await?.is_some_and(|(attempt, _)| attempt.state == State::Starting))
    }

    async fn compose(
        &self,
        attempt: &Tracked,
        order: Order,
        agent: &Agent,
    ) -> std::result::Result<Start, Unsent> {
        let Order { user_id, number, image, cbot_id, account_id, spec } = order;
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
        match (cbot, attempt.agent_id.is_some() && attempt.capabilities.contains(&Capability::Files)) {
            (Some(cbot), true) => {
                kept_files.extend([(ALGO.parse()?, self.supply(attempt, agent, cbot).await?)])
            }
            (Some(cbot), false) => files.extend([(ALGO.parse()?, self.algo(cbot).await?)]),
            (None, _) => {}
        }
        let labels =
            [("cfleet.instance", attempt.instance_id.to_string()), ("cfleet.attempt", number.to_string())];
        let cfleet = attempt.agent_id.map(|agent_id| StartExtras {
            agent_id,
            labels: labels.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            env: spec.env,
            memory_mib: spec.memory_mib,
            pull: spec.pull,
            fenced: attempt.is_fenced,
            kept_files,
            console,
        });
        Ok(Start { attempt: attempt.id, user_id, kind: attempt.kind, image, args, files, data_scope, cfleet })
    }

    /// Sends the cBot unless the node has it. Of starts that come at once, only the first sends it.
    async fn supply(
        &self,
        attempt: &Tracked,
        agent: &Agent,
        cbot: CbotId,
    ) -> std::result::Result<Fingerprint, Unsent> {
        let digest = self.store.algo_digest(cbot).await?.ok_or_else(deleted)?;
        if agent.has_file(digest).await? {
            return Ok(digest);
        }
        let _turn = self.uploads.take((attempt.node_id, digest)).await;
        if !agent.has_file(digest).await? {
            agent.keep_file(digest, &self.algo(cbot).await?).await?;
        }
        Ok(digest)
    }

    async fn algo(&self, cbot: CbotId) -> std::result::Result<Blob, Unsent> {
        Ok(Blob::new(self.store.algo(cbot).await?.ok_or_else(deleted)?)?)
    }
}

/// Gives the error back if it leaves open whether the container was started.
fn meaning_of(error: agents::Error, attempt: &Tracked) -> agents::Result<Happening> {
    let refusal = |blame| Refusal::new(blame, format!("The node did not take the start: {error}"));
    match &error {
        agents::Error::NotSent(_) => Ok(Happening::Undelivered(refusal(Blame::Node))),
        agents::Error::Rejected { status, is_problem, .. } => match *status {
            StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN | StatusCode::PAYLOAD_TOO_LARGE => {
                Ok(Happening::Undelivered(refusal(Blame::Instance)))
            }
            StatusCode::UNAUTHORIZED | StatusCode::NOT_FOUND | StatusCode::UPGRADE_REQUIRED => {
                Ok(Happening::Undelivered(refusal(Blame::Node)))
            }
            StatusCode::CONFLICT if attempt.agent_id.is_some() => {
                Ok(Happening::Undelivered(refusal(Blame::Node)))
            }
            StatusCode::BAD_GATEWAY if *is_problem && attempt.agent_id.is_none() => {
                Ok(Happening::Refused(refusal(Blame::Instance)))
            }
            _ => Err(error),
        },
        agents::Error::Unanswered(_) => Err(error),
    }
}
