//! Watching, stopping and starting instances.

use std::time::Duration;

use cfleet_api::{AttemptNumber, Instance, InstanceFilter, Page, PageQuery, State, WaitQuery};
use cfleet_ctrader::Performance;
use cfleet_protocol::ReportFormat;
use cfleet_service::blocking;
use cfleet_types::{InstanceId, Span};
use flate2::read::GzDecoder;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::{Caller, Error, Result, Service, window};
use crate::decide::lifecycle::{Happening, Objection};
use crate::store::{Outcome, Output, OutputName};

const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// How long a change can go unseen when every notification is lost.
pub(super) const INSTANCE_POLL: Duration = Duration::from_secs(1);

impl Service {
    pub async fn instances(
        &self,
        caller: &Caller,
        filter: &InstanceFilter,
        page: &PageQuery,
    ) -> Result<Page<Instance>> {
        let Page { items, next } = self.store.instances(caller.id(), filter, window(page)?).await?;
        Ok(Page { items: self.explained(caller, items).await?, next })
    }

    pub(super) async fn instance(&self, caller: &Caller, id: InstanceId) -> Result<Instance> {
        let found = self.store.instance(caller.id(), id).await?;
        self.explained(caller, Vec::from_iter(found))
            .await?
            .pop()
            .ok_or_else(|| Error::no_such("instance", id))
    }

    pub async fn instance_after(
        &self,
        caller: &Caller,
        id: InstanceId,
        query: WaitQuery,
    ) -> Result<Instance> {
        let patience = query.wait.map_or(Duration::ZERO, |wait| wait.0);
        if patience > LONGEST_WAIT {
            return Err(Error::Invalid(format!("wait: the limit is {}", Span(LONGEST_WAIT))));
        }
        let (deadline, mut changes) = (Instant::now() + patience, self.store.signals.instance(id));
        while Instant::now() < deadline && !self.shutdown.is_cancelled() {
            let (state, _) = self.standing(caller, id).await?;
            if query.while_state.map_or(state.has_ended(), |awaited| state != awaited) {
                break;
            }
            changes.wait(INSTANCE_POLL.min(deadline - Instant::now())).await;
        }
        self.instance(caller, id).await
    }

    pub async fn stop(&self, caller: &Caller, id: InstanceId) -> Result<Instance> {
        self.ask(caller, id, "Stop", Happening::StopAsked).await?;
        let (_, latest) = self.standing(caller, id).await?;
        if let Some((attempt, _)) = self.store.numbered_attempt(id, latest).await? {
            self.tracker.check(attempt.id);
        }
        self.instance(caller, id).await
    }

    pub async fn start_again(&self, caller: &Caller, id: InstanceId, force: bool) -> Result<Instance> {
        self.ask(
            caller,
            id,
            if force { "Force a start of" } else { "Start again" },
            Happening::StartAsked { force },
        )
        .await?;
        self.instance(caller, id).await
    }

    pub async fn report(
        &self,
        caller: &Caller,
        id: InstanceId,
        attempt: Option<AttemptNumber>,
        format: ReportFormat,
    ) -> Result<Output> {
        let (state, latest) = self.standing(caller, id).await?;
        self.store.output(id, attempt.unwrap_or(latest), OutputName::Report(format)).await?.ok_or_else(|| {
            Error::NotFound(match state.has_ended() || attempt.is_some() {
                true => format!("The attempt left no {format}, or that is past `storage.output_retention`"),
                false => format!("There is no {format} yet: the instance is {state}"),
            })
        })
    }

    /// The equity curve and the trades of a cBot backtest's report.
    pub async fn performance(&self, caller: &Caller, id: InstanceId) -> Result<Performance> {
        // A report can be huge, so one is in memory at a time.
        static TURNS: Semaphore = Semaphore::const_new(1);
        let turn = TURNS.acquire().await;
        let report = self.report(caller, id, None, ReportFormat::Json).await?;
        let (read, _) =
            blocking(move || (Performance::read(GzDecoder::new(&report.gzipped[..])), turn)).await;
        read.map_err(|flaw| Error::Conflict(format!("The report {flaw}")))
    }

    /// Also how the caller's right to the instance is checked.
    pub(super) async fn standing(&self, caller: &Caller, id: InstanceId) -> Result<(State, AttemptNumber)> {
        self.store.standing(caller.id(), id).await?.ok_or_else(|| Error::no_such("instance", id))
    }

    async fn ask(&self, caller: &Caller, id: InstanceId, verb: &str, request: Happening) -> Result<()> {
        let kind =
            self.store.instance_kind(caller.id(), id).await?.ok_or_else(|| Error::no_such("instance", id))?;
        self.permit(caller, kind, format!("{verb} the {kind} {id}")).await?;
        match self.store.record(id, None, &request).await? {
            Outcome::Refused(Objection(reason)) => Err(Error::Conflict(reason)),
            Outcome::Applied | Outcome::Unchanged | Outcome::NotYet => Ok(()),
        }
    }
}
