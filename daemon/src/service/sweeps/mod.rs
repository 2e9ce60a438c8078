//! Making, watching and steering sweeps.

mod export;
mod results;

use std::time::Duration;

use cfleet_api_types::{NewSweep, Page, PageQuery, Scope, Sweep, SweepId, SweepSize, SweepState};
use cfleet_types::{Name, Span};

pub use self::export::ExportFormat;

use super::{Caller, Error, IdempotencyKey, Result, Service, window};
use crate::decide::snapshot::between;
use crate::decide::sweep::{Blueprint, complete_backtest, eta_seconds, whole_tally};
use crate::store::{Steering, StoredSweep};

/// How long a request waits for cTrader to describe a cBot that is new.
const INSPECTION_PATIENCE: Duration = Duration::from_secs(60);

impl Service {
    /// A dry run.
    pub async fn check_sweep(&self, caller: &Caller, request: &NewSweep) -> Result<SweepSize> {
        let (Blueprint { plan, .. }, warnings) = self.draw_up(caller, request).await?;
        Ok(SweepSize { members: plan.members(), grid: plan.grid(), windows: plan.windows.len(), warnings })
    }

    pub async fn add_sweep(
        &self,
        caller: &Caller,
        request: NewSweep,
        key: Option<IdempotencyKey>,
    ) -> Result<Sweep> {
        let (blueprint, _) = self.draw_up(caller, &request).await?;
        let id = SweepId(self.id_for(caller, key.as_ref(), &request).await?);
        self.permit(
            caller,
            scope_to_start(&blueprint),
            format!("Start the sweep {id}: {}", blueprint.cbot.name),
        )
        .await?;
        self.check_quota(caller, 0).await?;
        let name = request.name.as_ref().or(request.backtest.name.as_ref());
        self.store.add_sweep(id, caller.id(), name, request.max_parallel.map(i32::from), &blueprint).await?;
        self.sweep(caller, id).await
    }

    pub async fn sweeps(
        &self,
        caller: &Caller,
        search: Option<&Name>,
        page: &PageQuery,
    ) -> Result<Page<Sweep>> {
        let Page { items, next } = self.store.sweeps(caller.id(), search, window(page)?).await?;
        Ok(Page { items: self.described(caller, items).await?, next })
    }

    pub async fn sweep(&self, caller: &Caller, id: SweepId) -> Result<Sweep> {
        let found = self.store.sweep(caller.id(), id).await?;
        self.described(caller, Vec::from_iter(found)).await?.pop().ok_or_else(|| Error::no_such("sweep", id))
    }

    pub async fn steer_sweep(&self, caller: &Caller, id: SweepId, steering: Steering) -> Result<Sweep> {
        let Sweep { state, members, .. } = self.sweep(caller, id).await?;
        let verb = match steering {
            Steering::Pause => "Pause",
            Steering::Resume => "Resume",
            Steering::RetryFailures => "Retry",
            Steering::Cancel => "Cancel",
        };
        let scope = match steering {
            Steering::Resume | Steering::RetryFailures => scope_to_start(&self.blueprint(caller, id).await?),
            Steering::Pause | Steering::Cancel => Scope::Backtest,
        };
        self.permit(caller, scope, format!("{verb} the sweep {id}")).await?;
        match (steering, state) {
            (Steering::Cancel, SweepState::Cancelled) => {}
            (_, SweepState::Cancelled)
            | (Steering::Pause | Steering::Resume | Steering::Cancel, SweepState::Completed) => {
                return Err(Error::Conflict(format!("The sweep is {state}")));
            }
            (Steering::RetryFailures, _) if members.failed == 0 => {
                return Err(Error::Conflict("No member of the sweep has failed".into()));
            }
            _ => self.store.steer_sweep(id, steering).await?,
        }
        self.sweep(caller, id).await
    }

    /// Also returns the warnings. Whatever can be refused without the metadata is refused before that is waited for.
    async fn draw_up(&self, caller: &Caller, request: &NewSweep) -> Result<(Blueprint, Vec<String>)> {
        let mut warnings = Vec::new();
        let mut blueprint =
            Blueprint::new(request, self.prepare(caller, complete_backtest(request)?).await?)?;
        if !request.unchecked && request.backtest.unchecked != Some(true) {
            let (cbot, tag) = (blueprint.cbot.id.to_string(), request.backtest.tag.as_ref());
            let inspection = self.inspect_cbot(caller, &cbot, tag, Span(INSPECTION_PATIENCE)).await?;
            let waiting = || {
                let reason = inspection.wait_reason.as_deref().unwrap_or("It is running");
                Error::Conflict(format!(
                    "cTrader has yet to describe the cBot's parameters, so try again. {reason}"
                ))
            };
            let typed = request.backtest.parameters.clone().unwrap_or_default();
            warnings = blueprint.conform(inspection.metadata.as_ref().ok_or_else(waiting)?, &typed)?;
        }
        Ok((blueprint, warnings))
    }

    /// Also how the caller's right to the sweep is checked.
    async fn blueprint(&self, caller: &Caller, id: SweepId) -> Result<Blueprint> {
        self.store.blueprint(Some(caller.id()), id).await?.ok_or_else(|| Error::no_such("sweep", id))
    }

    async fn described(&self, caller: &Caller, sweeps: Vec<StoredSweep>) -> Result<Vec<Sweep>> {
        let is_idle = |sweep: &StoredSweep| sweep.state == SweepState::Running && sweep.tally.running == 0;
        let outlook = if sweeps.iter().any(is_idle) { Some(self.outlook(caller.id()).await?) } else { None };
        let describe = |sweep: StoredSweep| {
            let is_running = sweep.state == SweepState::Running;
            let members = whole_tally(sweep.tally, sweep.blueprint.plan.members(), sweep.state);
            let wait_reason = match &outlook {
                _ if !is_running || members.waiting == 0 => None,
                Some(outlook) if is_idle(&sweep) => Some(outlook.explain(&sweep.blueprint.demand)),
                _ => (!sweep.has_logged_in).then(|| "Trying the login with one member first".to_owned()),
            };
            let Blueprint { plan, dates, walk_forward, rank, filter, cbot, .. } = sweep.blueprint;
            Sweep {
                id: sweep.id,
                name: sweep.name,
                state: sweep.state,
                pause_reason: sweep.pause_reason,
                wait_reason,
                members,
                eta_seconds: eta_seconds(
                    members,
                    sweep.ended_since_resumed,
                    between(sweep.resumed_at, sweep.now),
                )
                .filter(|_| is_running),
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
        Ok(sweeps.into_iter().map(describe).collect())
    }
}

fn scope_to_start(blueprint: &Blueprint) -> Scope {
    if blueprint.needs_trade_scope() { Scope::Trade } else { Scope::Backtest }
}
