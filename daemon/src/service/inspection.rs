//! Inspections, which ask the cTrader CLI what parameters a cBot has. That takes a container, once for each version
//! of the cBot.

use std::time::Duration;

use cfleet_api_types::{Cbot, CbotId, Inspection, Scope, State, WaitQuery};
use cfleet_ctrader_cli::{Metadata, Parameters, explain_exit};
use cfleet_types::{HumanDuration, Image, InstanceId, Name};

use super::{Caller, Error, Result, Service};
use crate::decide::definition::{Definition, Submission};
use crate::decide::spec::Work;
use crate::decide::waiting::ITS_TURN;

/// How long a submission waits for cTrader to describe a cBot that is new.
const SUBMISSION_WAIT: Duration = Duration::from_secs(30);

impl Service {
    /// Returns the cBot's parameters, and starts an inspection if they are not known. It waits up to `max_wait` for
    /// that. A failure is reported once, and the next call starts a new inspection.
    pub async fn inspect_cbot(
        &self,
        caller: &Caller,
        called: &str,
        tag: Option<&Name>,
        max_wait: HumanDuration,
    ) -> Result<Inspection> {
        let cbot = self.cbot(caller, called).await?;
        let submission = Submission::inspecting(caller.id(), &cbot, self.ctrader_cli_image(tag)?);
        self.inspect(caller, &cbot, submission, max_wait).await
    }

    /// Returns the cBot's parameters if they are known, and starts no inspection.
    pub async fn known_metadata(&self, caller: &Caller, id: CbotId) -> Result<Option<Metadata>> {
        Ok(self.store.metadata(self.cbot(caller, &id.to_string()).await?.id).await?)
    }

    /// Checks a run's or a backtest's parameters against its cBot's, and returns the warnings. That the check cannot be
    /// made is one of them. `typed` are the parameters that the request itself named, and not a set or a file.
    ///
    /// A client of API version 1 cannot ask to go without the check, so it is never refused or made to wait.
    pub(super) async fn check_parameters(
        &self,
        caller: &Caller,
        definition: &mut Definition,
        typed: &Parameters,
    ) -> Result<Vec<String>> {
        let Some(details) = &definition.cbot else { return Ok(Vec::new()) };
        let Work::Cbot(job) = &mut definition.spec.work else { return Ok(Vec::new()) };
        if job.parameters.is_empty() {
            return Ok(Vec::new());
        }
        let is_strict = !caller.is_of_first_version();
        let metadata = match self.store.metadata(details.id).await? {
            Some(metadata) => metadata,
            None if !is_strict => return Ok(Vec::new()),
            None => {
                let cbot = self.cbot(caller, &details.id.to_string()).await?;
                match self.try_to_inspect(caller, &cbot, definition.requirements.image.clone()).await? {
                    Ok(metadata) => metadata,
                    Err(obstacle) => return Ok(vec![format!("The parameters were not checked. {obstacle}")]),
                }
            }
        };
        let mut found =
            metadata.validate_parameters(&job.parameters, typed, &definition.spec.secret_parameters);
        if is_strict {
            found.check().map_err(|invalid| {
                Error::Invalid(format!("{invalid}. To start it all the same, use --unchecked"))
            })?;
            job.parameters = found.parameters;
        }
        found.warnings.append(&mut found.errors);
        Ok(found.warnings)
    }

    /// Inspects a cBot on behalf of a submission, if a node can do that at once. The inner error says why the
    /// parameters cannot be had now.
    async fn try_to_inspect(
        &self,
        caller: &Caller,
        cbot: &Cbot,
        image: Image,
    ) -> Result<std::result::Result<Metadata, String>> {
        let submission = Submission { is_internal: true, ..Submission::inspecting(caller.id(), cbot, image) };
        let obstacle = self
            .context
            .wait_reasons
            .explainer(caller.id())
            .await?
            .explain(&submission.definition.requirements);
        if obstacle != ITS_TURN {
            return Ok(Err(obstacle));
        }
        match self.inspect(caller, cbot, submission, HumanDuration(SUBMISSION_WAIT)).await {
            Ok(Inspection { metadata, .. }) => {
                Ok(metadata.ok_or("cTrader has yet to describe the cBot".into()))
            }
            Err(Error::Invalid(failure)) => Ok(Err(failure)),
            Err(error) => Err(error),
        }
    }

    /// Starts the cBot's inspection or joins the one under way, and stores the result if it ends within `max_wait`.
    async fn inspect(
        &self,
        caller: &Caller,
        cbot: &Cbot,
        submission: Submission,
        max_wait: HumanDuration,
    ) -> Result<Inspection> {
        let known = |metadata| Inspection { metadata: Some(metadata), wait_reason: None };
        let is_internal = submission.is_internal;
        let id = match self.store.metadata_or_inspection(cbot.id, InstanceId::random()).await? {
            Some(Ok(metadata)) => return Ok(known(metadata)),
            Some(Err(id)) => id,
            None => return Err(Error::no_such("cBot", &cbot.name)),
        };
        // An earlier call may have reserved the id and then been refused, or died, before it created the instance. So
        // only the instance itself shows whether this call starts a container or merely polls.
        let is_new = self.store.instance_state(caller.id(), id).await?.is_none();
        // An internal inspection is part of a submission, which has been permitted and audited already.
        if !is_internal && (is_new || !caller.may(Scope::Backtest)) {
            self.permit(caller, Scope::Backtest, format!("Read the parameters of {}", cbot.name)).await?;
        }
        if is_new {
            self.store.submit(id, submission).await?;
        }
        let instance = if is_internal {
            self.instance_after_one_try(caller, id, max_wait).await?
        } else {
            self.instance_after(caller, id, WaitQuery { wait: Some(max_wait), while_state: None }).await?
        };
        if !instance.state.has_ended() {
            return Ok(Inspection { metadata: None, wait_reason: instance.wait_reason });
        }

        let (_, latest) = self.instance_state(caller, id).await?;
        let log = self.stored_log(id, latest).await?;
        let log = String::from_utf8_lossy(&log);
        let outcome = match instance.state {
            State::Completed => Metadata::read(&log).map_err(|invalid| invalid.0),
            _ => Err(explain_exit(instance.exit_code, &log)
                .or(instance.failure_reason)
                .unwrap_or("It was stopped".into())),
        };
        self.store.settle_inspection(cbot.id, id, outcome.as_ref().ok()).await?;
        outcome.map(known).map_err(|reason| {
            let advice = if is_internal { "" } else { "; a sweep can do without them (--unchecked)" };
            Error::Invalid(format!(
                "The parameters of {} cannot be read{advice}. See `cfleet logs {id}`. {reason}",
                cbot.name
            ))
        })
    }

    /// Waits until the instance has ended, or is queued for want of a node.
    async fn instance_after_one_try(
        &self,
        caller: &Caller,
        id: InstanceId,
        max_wait: HumanDuration,
    ) -> Result<cfleet_api_types::Instance> {
        let deadline = tokio::time::Instant::now() + max_wait.0;
        let mut changes = self.store.signals.instance(id);
        loop {
            let instance = self.instance(caller, id).await?;
            let lacks_node =
                instance.state == State::Queued && instance.wait_reason.as_deref() != Some(ITS_TURN);
            if instance.state.has_ended()
                || lacks_node
                || deadline.elapsed() > Duration::ZERO
                || self.context.shutdown.is_cancelled()
            {
                return Ok(instance);
            }
            changes.wait(super::instances::INSTANCE_POLL).await;
        }
    }
}
