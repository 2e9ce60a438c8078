//! Asking cTrader which parameters a cBot has. That takes a container, once for each version.

use cfleet_api::{Inspection, Scope, State, WaitQuery};
use cfleet_ctrader::{Metadata, explain_exit};
use cfleet_types::{InstanceId, Name, Span};

use super::{Caller, Error, Result, Service};
use crate::decide::spec::Submission;

impl Service {
    /// Waits up to `patience`. A failure is told once, and the next call asks anew.
    pub async fn inspect_cbot(
        &self,
        caller: &Caller,
        called: &str,
        tag: Option<&Name>,
        patience: Span,
    ) -> Result<Inspection> {
        let known = |metadata| Inspection { metadata: Some(metadata), wait_reason: None };
        let (cbot, image) = (self.cbot(caller, called).await?, self.console_image(tag)?);
        let fresh = InstanceId::random();
        let id = match self.store.metadata_or_inspection(cbot.id, fresh).await? {
            Some(Ok(metadata)) => return Ok(known(metadata)),
            Some(Err(id)) => id,
            None => return Err(Error::no_such("cBot", called)),
        };
        // Asking again while it runs is not recorded again.
        if id == fresh || !caller.may(Scope::Backtest) {
            self.permit(caller, Scope::Backtest, format!("Read the parameters of {}", cbot.name)).await?;
        }
        self.store.submit(id, Submission::inspecting(caller.id(), &cbot, image)).await?;
        let instance =
            self.instance_after(caller, id, WaitQuery { wait: Some(patience), while_state: None }).await?;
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
            Error::Invalid(format!(
                "The parameters of {} cannot be read; a sweep can do without them (--unchecked). See `cfleet logs {id}`. {reason}",
                cbot.name
            ))
        })
    }
}
