//! Sends an attempt's start. This happens once, on the replica that placed it.

use std::collections::BTreeMap;

use cfleet_api::{ContainerState, State};
use cfleet_protocol::{Blame, Refusal, Start, StartExtras};
use cfleet_types::{AttemptId, Blob, FileName, Invalid, Text};
use reqwest::StatusCode;

use super::{Result, Tracker};
use crate::agents;
use crate::decide::lifecycle::Happening;
use crate::decide::spec::Work;
use crate::store::{Order, Tracked};

/// A container's arguments and files, and which cache it gets.
type Launch = (Vec<Text>, BTreeMap<FileName, Blob>, Option<Text>);

impl Tracker {
    pub(super) async fn dispatch(&self, id: AttemptId) -> Result<()> {
        let Some((attempt, endpoint)) = self.store.attempt(id).await? else { return Ok(()) };
        let undelivered = |blame, reason: String| Happening::Undelivered(Refusal::new(blame, reason));
        let happening = match (attempt.state, attempt.container) {
            (State::Starting, ContainerState::Pending) => match self.compose(&attempt).await? {
                Err(invalid) => undelivered(Blame::Instance, invalid.0),
                Ok(start) => match self.agents.at(endpoint).start(&start).await {
                    // A cfleet agent answers before it is done; any other, once the container runs.
                    Ok(()) if start.cfleet.is_some() => return Ok(()),
                    Ok(()) => Happening::Running,
                    Err(error) => meaning_of(error, &attempt)?,
                },
            },
            _ => undelivered(Blame::Nobody, "The start was called off".into()),
        };
        if let Happening::Undelivered(Refusal { blame: Blame::Node, reason }) = &happening {
            self.store.note_fault(attempt.node_id, reason).await?;
        }
        self.store.record(attempt.instance_id, Some(id), &happening).await?;
        Ok(())
    }

    async fn compose(&self, attempt: &Tracked) -> Result<std::result::Result<Start, Invalid>> {
        let order = self.store.order(attempt).await?;
        let launch = self.launch(&order).await?;
        let Order { user_id, number, image, spec, .. } = order;
        let labels =
            [("cfleet.instance", attempt.instance_id.to_string()), ("cfleet.attempt", number.to_string())];
        let cfleet = attempt.agent_id.map(|agent_id| StartExtras {
            agent_id,
            labels: labels.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            env: spec.env,
            memory_mib: spec.memory_mib,
            pull: spec.pull,
            fenced: attempt.is_fenced,
        });
        Ok(launch.map(|(args, files, data_scope)| Start {
            attempt: attempt.id,
            user_id,
            kind: attempt.kind,
            image,
            args,
            files,
            data_scope,
            cfleet,
        }))
    }

    async fn launch(&self, order: &Order) -> Result<std::result::Result<Launch, Invalid>> {
        let gone = Err(Invalid("Its cBot or its account has been deleted".into()));
        Ok(match (&order.spec.work, order.cbot_id.zip(order.account_id)) {
            (Work::Plain { args, files }, _) => Ok((args.clone(), files.clone(), None)),
            (Work::Cbot(_), None) => gone,
            (Work::Cbot(job), Some((cbot, account))) => {
                self.store.algo(cbot).await?.zip(self.store.login(account).await?).map_or(
                    gone,
                    |(algo, login)| {
                        let files = job.files(&login, Blob::new(algo)?)?;
                        Ok((job.arguments(&login)?, files, Some(account.to_string().parse()?)))
                    },
                )
            }
        })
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
