//! Watching, stopping and starting instances.

use std::time::Duration;

use cfleet_api_types::{
    AttemptNumber, Instance, InstanceFilter, Page, PageQuery, Scope, State, Versioned, WaitQuery,
};
use cfleet_ctrader_cli::Performance;
use cfleet_protocol::ReportFormat;
use cfleet_runtime::blocking;
use cfleet_types::{HumanDuration, InstanceId, Kind};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::io::SyncIoBridge;

use super::{Caller, Error, Result, Service, window};
use crate::decide::access::Need;
use crate::decide::lifecycle::{InvalidTransition, LifecycleInput};
use crate::store::{Outcome, OutputName, OutputReader};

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
        Ok(Page {
            items: self.context.wait_reasons.explained(caller.id(), items).await?.in_version(caller.version),
            next,
        })
    }

    pub(super) async fn instance(&self, caller: &Caller, id: InstanceId) -> Result<Instance> {
        let found = self.store.instance(caller.id(), id).await?;
        self.context
            .wait_reasons
            .explained(caller.id(), Vec::from_iter(found))
            .await?
            .in_version(caller.version)
            .pop()
            .ok_or_else(|| Error::no_such("instance", id))
    }

    pub async fn instance_after(
        &self,
        caller: &Caller,
        id: InstanceId,
        query: WaitQuery,
    ) -> Result<Instance> {
        let max_wait = query.wait.map_or(Duration::ZERO, |wait| wait.0);
        if max_wait > LONGEST_WAIT {
            return Err(Error::Invalid(format!("wait: the limit is {}", HumanDuration(LONGEST_WAIT))));
        }
        let (deadline, mut changes) = (Instant::now() + max_wait, self.store.signals.instance(id));
        while Instant::now() < deadline && !self.context.shutdown.is_cancelled() {
            let (state, _) = self.standing(caller, id).await?;
            if query.while_state.map_or(state.has_ended(), |awaited| state != awaited) {
                break;
            }
            changes.wait(INSTANCE_POLL.min(deadline - Instant::now())).await;
        }
        self.instance(caller, id).await
    }

    pub async fn stop(&self, caller: &Caller, id: InstanceId) -> Result<Instance> {
        let (kind, _) = self.kind_of(caller, id).await?;
        self.permit(caller, kind, format!("Stop the {kind} {id}")).await?;
        let is_own = caller.id() == caller.user.id;
        self.ask(id, if is_own { LifecycleInput::StopAsked } else { LifecycleInput::StopAskedByAdmin })
            .await?;
        let (_, latest) = self.standing(caller, id).await?;
        if let Some((attempt, _)) = self.store.numbered_attempt(id, latest).await? {
            self.context.tracker.check(attempt.id);
        }
        self.instance(caller, id).await
    }

    pub async fn start_again(&self, caller: &Caller, id: InstanceId, force: bool) -> Result<Instance> {
        let (kind, is_cbot) = self.kind_of(caller, id).await?;
        let spec = if is_cbot { self.store.spec(id).await? } else { None };
        let need = if spec.is_some_and(|spec| spec.needs_trade_scope()) {
            Need::from(Scope::Trade)
        } else {
            kind.into()
        };
        let verb = if force { "Force a start of" } else { "Start again" };
        self.permit(caller, need, format!("{verb} the {kind} {id}")).await?;
        if !is_cbot && !self.store.has_spec(id).await? {
            return Err(Error::Conflict(
                "Its files were deleted by `cfleet storage clear`; submit it anew".into(),
            ));
        }
        self.ask(id, LifecycleInput::StartAsked { force }).await?;
        if let (Kind::Run, Some(cbot)) = (kind, self.instance(caller, id).await?.cbot) {
            self.store.warn(id, &self.warnings_of_twins(caller, id, &cbot).await?).await?;
        }
        self.instance(caller, id).await
    }

    pub async fn report(
        &self,
        caller: &Caller,
        id: InstanceId,
        attempt: Option<AttemptNumber>,
        format: ReportFormat,
    ) -> Result<OutputReader> {
        let (state, latest) = self.standing(caller, id).await?;
        self.store.open_output(id, attempt.unwrap_or(latest), OutputName::Report(format)).await?.ok_or_else(
            || {
                Error::NotFound(match state.has_ended() || attempt.is_some() {
                    true => {
                        format!("The attempt left no {format}, or that is past `storage.output_retention`")
                    }
                    false => format!("There is no {format} yet: the instance is {state}"),
                })
            },
        )
    }

    /// The equity curve and the trades of a cBot backtest's report.
    pub async fn performance(&self, caller: &Caller, id: InstanceId) -> Result<Performance> {
        // A report can be huge, so one is in memory at a time.
        static TURNS: Semaphore = Semaphore::const_new(1);
        let turn = TURNS.acquire().await;
        let report = SyncIoBridge::new(self.report(caller, id, None, ReportFormat::Json).await?.content);
        let (read, _) = blocking(move || (Performance::read(report), turn)).await;
        read.map_err(|flaw| Error::Conflict(format!("The report {flaw}")))
    }

    /// Also how the caller's right to the instance is checked.
    pub(super) async fn standing(&self, caller: &Caller, id: InstanceId) -> Result<(State, AttemptNumber)> {
        self.store.standing(caller.id(), id).await?.ok_or_else(|| Error::no_such("instance", id))
    }

    /// Its kind, and whether it is of a cBot.
    pub(super) async fn kind_of(&self, caller: &Caller, id: InstanceId) -> Result<(Kind, bool)> {
        self.store.instance_kind(caller.id(), id).await?.ok_or_else(|| Error::no_such("instance", id))
    }

    async fn ask(&self, id: InstanceId, request: LifecycleInput) -> Result<()> {
        match self.store.record(id, None, &request).await? {
            Outcome::Refused(InvalidTransition(reason)) => Err(Error::Conflict(reason)),
            Outcome::Applied | Outcome::Unchanged | Outcome::NotYet => Ok(()),
        }
    }
}
