//! Asking cTrader which parameters a cBot has. That takes a container, once for each version.

use std::time::Duration;

use cfleet_api_types::{ApiVersion, Cbot, Inspection, Scope, State, WaitQuery};
use cfleet_ctrader_cli::{Metadata, Parameters, explain_exit};
use cfleet_types::{HumanDuration, Image, InstanceId, Name};

use super::{Caller, Error, Result, Service};
use crate::decide::spec::{Submission, Work};
use crate::decide::waiting::ITS_TURN;

/// How long a submission waits for cTrader to describe a cBot that is new.
const SUBMISSION_WAIT: Duration = Duration::from_secs(30);

impl Service {
    /// Waits up to `max_wait`. A failure is told once, and the next call asks anew.
    pub async fn inspect_cbot(
        &self,
        caller: &Caller,
        called: &str,
        tag: Option<&Name>,
        max_wait: HumanDuration,
    ) -> Result<Inspection> {
        let cbot = self.cbot(caller, called).await?;
        let submission = Submission::inspecting(caller.id(), &cbot, self.console_image(tag)?);
        self.inspect(caller, &cbot, submission, max_wait).await
    }

    /// Checks a run's or a backtest's parameters against its cBot's. What keeps the check from being made is a warning.
    ///
    /// A client of API version 1 cannot ask to go without the check. So it is never refused or made to wait.
    pub(super) async fn check_parameters(
        &self,
        caller: &Caller,
        submission: &mut Submission,
        typed: &Parameters,
    ) -> Result<()> {
        let (Some(details), Work::Cbot(job)) = (&submission.cbot, &mut submission.spec.work) else {
            return Ok(());
        };
        if job.parameters.is_empty() {
            return Ok(());
        }
        let is_strict = caller.version > ApiVersion::FIRST;
        let metadata = match self.store.metadata(details.id).await? {
            Some(metadata) => metadata,
            None if !is_strict => return Ok(()),
            None => {
                let cbot = self.cbot(caller, &details.id.to_string()).await?;
                match self.try_to_inspect(caller, &cbot, submission.demand.image.clone()).await? {
                    Ok(metadata) => metadata,
                    Err(obstacle) => {
                        submission.warnings.push(format!("The parameters were not checked. {obstacle}"));
                        return Ok(());
                    }
                }
            }
        };
        let mut found = metadata.conform(&job.parameters, typed, &submission.spec.secret_parameters);
        if is_strict {
            found.check().map_err(|flaw| {
                Error::Invalid(format!("{flaw}. To start it all the same, use --unchecked"))
            })?;
            job.parameters = found.parameters;
        }
        found.warnings.append(&mut found.errors);
        submission.warnings.extend(found.warnings);
        Ok(())
    }

    /// The inner error says why cTrader cannot be asked now.
    async fn try_to_inspect(
        &self,
        caller: &Caller,
        cbot: &Cbot,
        image: Image,
    ) -> Result<std::result::Result<Metadata, String>> {
        let submission = Submission { is_internal: true, ..Submission::inspecting(caller.id(), cbot, image) };
        let obstacle = self.context.wait_reasons.explainer(caller.id()).await?.explain(&submission.demand);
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
        let is_new = self.store.standing(caller.id(), id).await?.is_none();
        // An internal inspection is part of a submission, which has been permitted and audited already.
        if !is_internal && (is_new || !caller.may(Scope::Backtest)) {
            self.permit(caller, Scope::Backtest, format!("Read the parameters of {}", cbot.name)).await?;
        }
        if is_new {
            self.store.submit(id, submission).await?;
        }
        let instance = match is_internal {
            true => self.instance_after_one_try(caller, id, max_wait).await?,
            false => {
                self.instance_after(caller, id, WaitQuery { wait: Some(max_wait), while_state: None }).await?
            }
        };
        if !instance.state.has_ended() {
            return Ok(Inspection { metadata: None, wait_reason: instance.wait_reason });
        }

        let log = self.stored_log(id, self.standing(caller, id).await?.1).await?;
        let log = String::from_utf8_lossy(&log);
        let outcome = match instance.state {
            State::Completed => Metadata::read(&log).map_err(|flaw| flaw.0),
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
        let (deadline, mut changes) =
            (tokio::time::Instant::now() + max_wait.0, self.store.signals.instance(id));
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
