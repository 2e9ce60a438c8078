//! Sends an attempt's start. This happens once, on the replica that placed it.

use std::collections::BTreeMap;

use cfleet_api_types::{CbotId, ContainerState, State};
use cfleet_ctrader_cli::{ALGO, metadata_arguments};
use cfleet_protocol::{CtraderOptions, Fault, INSTANCE_LABEL, NAME_LABEL, Refusal, Start, StartExtras};
use cfleet_types::{AttemptId, Blob, Capability, FileName, Fingerprint, Invalid, NodeId, Text};
use reqwest::StatusCode;

use super::step::Next;
use super::{Result, Task, Tracker};
use crate::agents::{self, Agent};
use crate::decide::lifecycle::LifecycleInput;
use crate::decide::spec::Work;
use crate::store::{self, StartSpec, TrackedAttempt};

/// Why a start was not sent.
enum StartNotSent {
    Refused(Refusal),
    Store(store::Error),
}

impl From<Invalid> for StartNotSent {
    fn from(invalid: Invalid) -> Self {
        Self::Refused(Refusal::new(Fault::Instance, invalid.0))
    }
}

impl From<agents::Error> for StartNotSent {
    fn from(error: agents::Error) -> Self {
        Self::Refused(Refusal::new(Fault::Node, format!("The node did not take the cBot: {error}")))
    }
}

impl From<store::Error> for StartNotSent {
    fn from(error: store::Error) -> Self {
        Self::Store(error)
    }
}

/// The parts of a start that depend on the kind of work.
struct Command {
    args: Vec<Text>,
    files: BTreeMap<FileName, Blob>,
    /// The cBot whose `.algo` file the container needs besides `files`.
    cbot: Option<CbotId>,
    /// The name of the market-data cache that the container uses, which is its account's id.
    data_scope: Option<Text>,
}

fn deleted() -> Invalid {
    Invalid("Its cBot or its account has been deleted".into())
}

impl Tracker {
    /// Sends the start to the attempt's node, and records the answer. An error leaves open whether the container was
    /// started.
    pub(super) async fn dispatch(&self, id: AttemptId, task: &Task) -> Result<Next> {
        let Some((attempt, endpoint, start_spec)) = self.store.start_spec(id).await? else {
            return Ok(Next::Done);
        };
        task.record_instance(attempt.instance_id);
        let agent = self.agents.at(endpoint);
        let cancelled =
            || LifecycleInput::Undelivered(Refusal::new(Fault::Nobody, "The start was called off"));
        if (attempt.state, attempt.container) != (State::Starting, ContainerState::Pending) {
            return self.record_start(&attempt, cancelled()).await;
        }
        let cbot_bytes = match start_spec.cbot() {
            Some(cbot) if !keeps_files(&attempt) => {
                self.store.algo_size_and_digest(cbot).await?.map_or(0, |(bytes, _)| bytes)
            }
            _ => 0,
        };
        // The store leaves out a large spec, which is read only once there is memory for it.
        let is_large = start_spec.spec.is_none();
        let uploaded = Box::pin(self.upload_cbot(&attempt, &agent, &start_spec)).await;
        let memory = self.memory.reserve(start_spec.bytes + cbot_bytes).await;
        let input = match Box::pin(async { self.build_start(&attempt, start_spec, uploaded?).await }).await {
            Err(StartNotSent::Store(error)) => return Err(error.into()),
            Err(StartNotSent::Refused(refusal)) => LifecycleInput::Undelivered(refusal),
            // Sending the cBot, or waiting for memory, may have taken long.
            Ok(_) if (attempt.is_cbot || is_large) && !self.is_still_wanted(id).await? => cancelled(),
            Ok(start) => match agent.start(start).await {
                // A legacy agent answers only once the container runs. A cfleet agent may answer before that.
                Ok(_) if attempt.agent_id.is_none() => LifecycleInput::Running,
                Ok(Some(status)) if status.running => LifecycleInput::Running,
                Ok(_) => return Ok(Next::Again),
                Err(error) => {
                    if matches!(error, agents::Error::NotSent(_)) {
                        self.store
                            .record_fault(attempt.node_id, &format!("Calling the node fails: {error}"))
                            .await?;
                    }
                    classify_start_error(error, &attempt)?
                }
            },
        };
        drop(memory);
        self.record_start(&attempt, input).await
    }

    async fn record_start(&self, attempt: &TrackedAttempt, input: LifecycleInput) -> Result<Next> {
        match input {
            LifecycleInput::Running if self.store.mark_running(attempt).await? => {
                let needs_no_look = self.heartbeat_reports_exit(attempt) && !attempt.is_reviewed();
                return Ok(if needs_no_look { Next::Done } else { Next::Again });
            }
            LifecycleInput::Undelivered(refusal) => {
                Box::pin(self.record_refusal(attempt, refusal, LifecycleInput::Undelivered)).await?
            }
            LifecycleInput::Refused(refusal) => {
                Box::pin(self.record_refusal(attempt, refusal, LifecycleInput::Refused)).await?
            }
            other => {
                Box::pin(self.store.record(attempt.instance_id, Some(attempt.id), &other)).await?;
            }
        }
        Ok(Next::Again)
    }

    async fn is_still_wanted(&self, id: AttemptId) -> Result<bool> {
        Ok(self.store.attempt(id).await?.is_some_and(|(attempt, _)| attempt.state == State::Starting))
    }

    /// Builds the request for the agent. `kept_cbot` is the digest of the cBot's file, if the node has that in its
    /// cache.
    async fn build_start(
        &self,
        attempt: &TrackedAttempt,
        start_spec: StartSpec,
        kept_cbot: Option<Fingerprint>,
    ) -> std::result::Result<Start, StartNotSent> {
        let home = self.home_for(attempt, &start_spec).await?;
        let StartSpec { user_id, name, image, cbot_id, account_id, spec, .. } = start_spec;
        let spec = match spec {
            Some(spec) => spec,
            None => self
                .store
                .spec(attempt.instance_id)
                .await?
                .ok_or_else(|| Invalid("Its files have been deleted".into()))?,
        };
        let console = spec.secrets().map(|secrets| CtraderOptions { secrets });
        let Command { args, mut files, cbot, data_scope } = match spec.work {
            Work::Plain { args, files } => Command { args, files, cbot: None, data_scope: None },
            Work::Inspection(cbot) => Command {
                args: metadata_arguments()?,
                files: BTreeMap::new(),
                cbot: Some(cbot),
                data_scope: None,
            },
            Work::Cbot(job) => {
                let (cbot, account) = cbot_id.zip(account_id).ok_or_else(deleted)?;
                let login = self.store.login(account).await?.ok_or_else(deleted)?;
                Command {
                    args: job.arguments(&login)?,
                    files: job.files(&login)?,
                    cbot: Some(cbot),
                    data_scope: Some(account.to_string().parse()?),
                }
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

    /// Uploads the cBot to a node that caches files, unless the node has it, and returns its digest. Of several
    /// starts that come at once, only the first uploads.
    async fn upload_cbot(
        &self,
        attempt: &TrackedAttempt,
        agent: &Agent,
        start_spec: &StartSpec,
    ) -> std::result::Result<Option<Fingerprint>, StartNotSent> {
        if !keeps_files(attempt) {
            return Ok(None);
        }
        let Some(cbot) = start_spec.cbot() else { return Ok(None) };
        self.ensure_uploaded(attempt.node_id, agent, cbot).await.map(Some)
    }

    /// Puts a cBot into a node's cache ahead of a start. The inner error says why that has not worked.
    pub async fn preload_cbot(
        &self,
        node: NodeId,
        agent: &Agent,
        cbot: CbotId,
    ) -> store::Result<std::result::Result<(), Refusal>> {
        match self.ensure_uploaded(node, agent, cbot).await {
            Ok(_) => Ok(Ok(())),
            Err(StartNotSent::Refused(refusal)) => Ok(Err(refusal)),
            Err(StartNotSent::Store(error)) => Err(error),
        }
    }

    async fn ensure_uploaded(
        &self,
        node: NodeId,
        agent: &Agent,
        cbot: CbotId,
    ) -> std::result::Result<Fingerprint, StartNotSent> {
        let (bytes, digest) = self.store.algo_size_and_digest(cbot).await?.ok_or_else(deleted)?;
        if agent.has_file(digest).await? {
            return Ok(digest);
        }
        let _upload_permit = self.uploads.take((node, digest)).await;
        if !agent.has_file(digest).await? {
            let _memory = self.memory.reserve(bytes).await;
            agent.keep_file(digest, self.algo(cbot).await?).await?;
        }
        Ok(digest)
    }

    async fn algo(&self, cbot: CbotId) -> std::result::Result<Vec<u8>, StartNotSent> {
        Ok(self.store.algo(cbot).await?.ok_or_else(deleted)?)
    }
}

impl StartSpec {
    /// Returns the cBot whose file the container needs.
    fn cbot(&self) -> Option<CbotId> {
        match self.spec.as_ref().map(|spec| &spec.work) {
            Some(Work::Inspection(cbot)) => Some(*cbot),
            _ => self.cbot_id,
        }
    }
}

/// Returns whether the attempt's agent caches files by their digest.
fn keeps_files(attempt: &TrackedAttempt) -> bool {
    attempt.agent_id.is_some() && attempt.capabilities.contains(&Capability::Files)
}

/// Says what a failed start means for the attempt. It gives the error back if that leaves open whether the container
/// was started.
fn classify_start_error(error: agents::Error, attempt: &TrackedAttempt) -> agents::Result<LifecycleInput> {
    let refusal = |blame| Refusal::new(blame, format!("The node did not take the start: {error}"));
    match &error {
        agents::Error::NotSent(_) => Ok(LifecycleInput::Undelivered(refusal(Fault::Node))),
        agents::Error::Rejected { status, is_problem, .. } => match *status {
            StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN | StatusCode::PAYLOAD_TOO_LARGE => {
                Ok(LifecycleInput::Undelivered(refusal(Fault::Instance)))
            }
            StatusCode::UNAUTHORIZED | StatusCode::NOT_FOUND | StatusCode::UPGRADE_REQUIRED => {
                Ok(LifecycleInput::Undelivered(refusal(Fault::Node)))
            }
            StatusCode::CONFLICT if attempt.agent_id.is_some() => {
                Ok(LifecycleInput::Undelivered(refusal(Fault::Node)))
            }
            StatusCode::BAD_GATEWAY if *is_problem && attempt.agent_id.is_none() => {
                Ok(LifecycleInput::Refused(refusal(Fault::Instance)))
            }
            _ => Err(error),
        },
        agents::Error::Unanswered(_) => Err(error),
    }
}
