//! Creating, watching and controlling sweeps.

mod export;
mod results;
mod verdict;

use std::time::Duration;

use cfleet_api_types::{NewSweep, Page, PageQuery, Scope, Sweep, SweepId, SweepSize, SweepState, Versioned};
use cfleet_sweep::Guided;
use cfleet_types::{HumanDuration, Name, between};

pub use self::export::ExportFormat;

use super::{Caller, Error, IdempotencyKey, Result, Service, page_cursor};
use crate::decide::access::Need;
use crate::decide::sweep::{SweepSpec, complete_backtest, eta_seconds, with_unqueued_members};
use crate::store::{StoredSweep, SweepCommand};

/// How long a request waits for cTrader to describe a cBot that is new.
const INSPECTION_TIMEOUT: Duration = Duration::from_secs(60);

impl Service {
    /// Checks a sweep and returns its size, without starting it.
    pub async fn check_sweep(&self, caller: &Caller, request: &NewSweep) -> Result<SweepSize> {
        let (SweepSpec { plan, .. }, warnings) = self.build_spec(caller, request).await?;
        Ok(SweepSize { members: plan.members(), grid: plan.grid(), windows: plan.windows.len(), warnings })
    }

    pub async fn add_sweep(
        &self,
        caller: &Caller,
        request: NewSweep,
        key: Option<IdempotencyKey>,
    ) -> Result<Sweep> {
        let (sweep_spec, _) = self.build_spec(caller, &request).await?;
        let id = SweepId(self.id_for(caller, key.as_ref(), &request).await?);
        self.permit(
            caller,
            scope_to_start(&sweep_spec),
            format!("Start the sweep {id}: {}", sweep_spec.cbot.name),
        )
        .await?;
        self.check_quota(caller, 0).await?;
        if sweep_spec.is_new_to_first_release() {
            self.check_upgraded("An option of this sweep").await?;
        }
        let name = request.name.as_ref().or(request.backtest.name.as_ref());
        self.store.add_sweep(id, caller.id(), name, request.max_parallel.map(i32::from), &sweep_spec).await?;
        self.sweep(caller, id).await
    }

    pub async fn sweeps(
        &self,
        caller: &Caller,
        search: Option<&Name>,
        page: &PageQuery,
    ) -> Result<Page<Sweep>> {
        let Page { items, next } = self.store.sweeps(caller.id(), search, page_cursor(page)?).await?;
        Ok(Page { items: self.described(caller, items).await?, next })
    }

    pub async fn sweep(&self, caller: &Caller, id: SweepId) -> Result<Sweep> {
        let found = self.store.sweep(caller.id(), id).await?;
        self.described(caller, Vec::from_iter(found)).await?.pop().ok_or_else(|| Error::no_such("sweep", id))
    }

    /// Pauses, resumes, retries or cancels a sweep.
    pub async fn control_sweep(&self, caller: &Caller, id: SweepId, command: SweepCommand) -> Result<Sweep> {
        let Sweep { state, members, .. } = self.sweep(caller, id).await?;
        let verb = match command {
            SweepCommand::Pause => "Pause",
            SweepCommand::Resume => "Resume",
            SweepCommand::RetryFailures => "Retry",
            SweepCommand::Cancel => "Cancel",
        };
        let need = match command {
            SweepCommand::Resume | SweepCommand::RetryFailures => {
                scope_to_start(&self.sweep_spec(caller, id).await?).into()
            }
            SweepCommand::Pause | SweepCommand::Cancel => Need::Stop(Scope::Backtest),
        };
        self.permit(caller, need, format!("{verb} the sweep {id}")).await?;
        match (command, state) {
            (SweepCommand::Cancel, SweepState::Cancelled) => {}
            (_, SweepState::Cancelled)
            | (SweepCommand::Pause | SweepCommand::Resume | SweepCommand::Cancel, SweepState::Completed) => {
                return Err(Error::Conflict(format!("The sweep is {state}")));
            }
            (SweepCommand::RetryFailures, _) if members.failed == 0 => {
                return Err(Error::Conflict("No member of the sweep has failed".into()));
            }
            _ => self.store.control_sweep(id, command).await?,
        }
        self.sweep(caller, id).await
    }

    /// Raises a guided sweep's budget to this total.
    pub async fn extend_sweep(&self, caller: &Caller, id: SweepId, budget: u32) -> Result<Sweep> {
        let sweep_spec = self.sweep_spec(caller, id).await?;
        self.permit(caller, scope_to_start(&sweep_spec), format!("Extend the sweep {id} to {budget}"))
            .await?;
        let Sweep { state, guided, .. } = self.sweep(caller, id).await?;
        let refusal = match guided {
            None => "Only a guided sweep can be extended".into(),
            Some(_) if state == SweepState::Cancelled => "The sweep is cancelled".into(),
            Some(present) if budget < present.budget => {
                format!("The sweep has a budget of {} already; give the new total", present.budget)
            }
            Some(present)
                if budget > present.budget && u64::from(present.budget) >= sweep_spec.plan.grid() =>
            {
                "The sweep's budget covers its whole grid already".into()
            }
            Some(_) => {
                self.check_quota(caller, 0).await?;
                self.store.extend_sweep(id, sweep_spec.plan.candidates_for(budget)?).await?;
                return self.sweep(caller, id).await;
            }
        };
        Err(Error::Conflict(refusal))
    }

    /// Checks a request, and returns its spec and its warnings. Whatever can be refused without the cBot's metadata
    /// is refused before that is waited for.
    async fn build_spec(&self, caller: &Caller, request: &NewSweep) -> Result<(SweepSpec, Vec<String>)> {
        let mut warnings = Vec::new();
        let mut sweep_spec =
            SweepSpec::new(request, self.prepare(caller, complete_backtest(request)?).await?)?;
        if !request.unchecked && request.backtest.unchecked != Some(true) {
            let cbot = sweep_spec.cbot.id.to_string();
            let tag = request.backtest.tag.as_ref();
            let inspection = self.inspect_cbot(caller, &cbot, tag, HumanDuration(INSPECTION_TIMEOUT)).await?;
            let waiting = || {
                let reason = inspection.wait_reason.as_deref().unwrap_or("It is running");
                Error::Conflict(format!(
                    "cTrader has yet to describe the cBot's parameters, so try again. {reason}"
                ))
            };
            let typed = request.backtest.parameters.clone().unwrap_or_default();
            warnings =
                sweep_spec.validate_parameters(inspection.metadata.as_ref().ok_or_else(waiting)?, &typed)?;
        }
        sweep_spec.filter.check(&sweep_spec.plan)?;
        Ok((sweep_spec, warnings))
    }

    /// Returns the sweep's spec. It fails for another user's sweep, so it also serves as the check of the caller's
    /// right to it.
    async fn sweep_spec(&self, caller: &Caller, id: SweepId) -> Result<SweepSpec> {
        self.store.sweep_spec(Some(caller.id()), id).await?.ok_or_else(|| Error::no_such("sweep", id))
    }

    /// Turns stored sweeps into what users see, with their counts, their estimated end and why they wait.
    async fn described(&self, caller: &Caller, sweeps: Vec<StoredSweep>) -> Result<Vec<Sweep>> {
        let is_idle = |sweep: &StoredSweep| sweep.state == SweepState::Running && sweep.counts.running == 0;
        let explainer = if sweeps.iter().any(is_idle) {
            Some(self.context.wait_reasons.explainer(caller.id()).await?)
        } else {
            None
        };
        let describe = |sweep: StoredSweep| {
            let is_running = sweep.state == SweepState::Running;
            let members = with_unqueued_members(sweep.counts, sweep.sweep_spec.plan.members(), sweep.state);
            let wait_reason = match &explainer {
                _ if !is_running || members.waiting == 0 => None,
                Some(explainer) if is_idle(&sweep) => Some(explainer.explain(&sweep.sweep_spec.requirements)),
                _ => (!sweep.has_logged_in).then(|| "Trying the login with one member first".to_owned()),
            };
            let eta_seconds = if is_running {
                eta_seconds(members, sweep.ended_since_resumed, between(sweep.resumed_at, sweep.now))
            } else {
                None
            };
            let SweepSpec { plan, dates, walk_forward, holdout, keep_reports, rank, filter, cbot, .. } =
                sweep.sweep_spec;
            let budget = plan.candidates().div_ceil(plan.windows.len() as u32);
            Sweep {
                guided: plan.guided.map(|guided| Guided { budget, ..guided }),
                exact_rank: None,
                exact_filter: None,
                has_converged: sweep.has_converged,
                holdout,
                keep_reports,
                id: sweep.id,
                name: sweep.name,
                state: sweep.state,
                pause_reason: sweep.pause_reason,
                wait_reason,
                members,
                eta_seconds,
                cbot: cbot.name,
                account: cbot.account,
                symbols: plan.symbols,
                periods: plan.periods,
                from: dates.from,
                to: dates.to,
                vary: plan.axes.into_iter().map(|axis| (axis.name, axis.values)).collect(),
                sample: plan.sample,
                walk_forward,
                rank,
                filter,
                created_at: sweep.created_at,
                ended_at: sweep.ended_at,
            }
        };
        Ok(Vec::from_iter(sweeps.into_iter().map(describe)).in_version(caller.version))
    }
}

fn scope_to_start(sweep_spec: &SweepSpec) -> Scope {
    if sweep_spec.needs_trade_scope() { Scope::Trade } else { Scope::Backtest }
}
