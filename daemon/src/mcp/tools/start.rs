//! The tools that start a backtest, a sweep or a run.
//!
//! Their arguments have the names of the API's fields. Every field of [`NewInstance`] must be an argument, unless
//! the tests beside this file list it with a reason.

use std::collections::{BTreeMap, BTreeSet};

use cfleet_api_types::{NewInstance, NewSweep, OnNodeLoss, RestartPolicy, SearchMethod, SweepId, WaitQuery};
use cfleet_ctrader_cli::{
    CommissionType, DataMode, EquityAxis, Moment, MonteCarlo, ParameterName, Parameters, Period, Symbol,
};
use cfleet_sweep::{CalendarLength, Filter, Metric, Sample, Values, WalkForward};
use cfleet_types::{Blob, HumanDuration, Kind, Label, Name, WeeklyTimes, Zone};
use rust_decimal::Decimal;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::TIMEOUT;
use crate::service::{Caller, IdempotencyKey, Result, Service};

/// Backtests a cBot, and waits up to 45 seconds for its summary. If it has not ended by then, `inspect` it.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Backtest {
    /// A name for the backtest.
    name: Option<Name>,
    /// The name of an uploaded cBot.
    cbot: Name,
    /// The number or name of a stored account.
    #[serde(deserialize_with = "cfleet_api_types::text_or_number")]
    account: Name,
    /// The symbol to trade, such as EURUSD.
    symbol: Option<Symbol>,
    /// The chart's period, such as m5 or h1.
    period: Option<Period>,
    /// The values of the cBot's parameters. The others keep the cBot's defaults.
    parameters: Option<Parameters>,
    /// A `.cbotset` file in base64, which `symbol`, `period` and `parameters` override.
    cbotset: Option<Blob>,
    /// The name of a saved set, which can stand in for `symbol`, `period` and `parameters`.
    parameter_set: Option<Name>,
    /// The parameters whose values are masked in the log.
    secret_parameters: Option<BTreeSet<ParameterName>>,
    /// Skips the check of the parameters against those that the cBot declares.
    unchecked: Option<bool>,
    /// A priority from -100 to 100. Of the user's queued work, the highest starts first. The default is 0.
    priority: Option<i32>,
    /// The labels that its node must have.
    labels: Option<Vec<Label>>,
    /// The memory limit in MiB, which is reserved on its node. The default is the node's own limit.
    memory_mib: Option<u32>,
    /// The version of the cTrader CLI, as the tag of its image. The default is the cluster's.
    tag: Option<Name>,
    /// Downloads the image again even if the node has it.
    pull: Option<bool>,
    /// Passes `--full-access` to the cTrader CLI. It needs the scope `trade`.
    full_access: Option<bool>,
    /// The first day or minute to test, in UTC.
    from: Moment,
    /// The end of the test, in UTC. A date without a time includes that whole day.
    to: Moment,
    /// The prices to test on. The default is `m1`, or `ticks` for a period that needs them.
    data_mode: Option<DataMode>,
    /// The starting balance. The default is 10000.
    balance: Option<Decimal>,
    /// The commission, in the unit of `commissionType`.
    commission: Option<Decimal>,
    /// The unit of `commission`. The default is `UsdPerMillionUsdVolume`.
    commission_type: Option<CommissionType>,
    /// The spread, in pips.
    spread: Option<Decimal>,
    /// Charges the symbol's own commission, in place of `commission`.
    commission_auto: Option<bool>,
    /// Converts profits at historical exchange rates.
    precise_conversion: Option<bool>,
    /// Downloads the market data even if the node has it. A sweep cannot.
    redownload_data: Option<bool>,
    /// What the equity chart of cTrader's report runs along.
    equity_x_axis: Option<EquityAxis>,
    monte_carlo: Option<MonteCarlo>,
    /// A text of your choice. Repeating the call with the same key and arguments starts nothing new.
    idempotency_key: Option<IdempotencyKey>,
    /// How many times to try again after a lost node or a timeout in cTrader. The default is 0, or 2 in a sweep.
    retries: Option<u16>,
    /// The backtest fails once it has run this long, such as `30m`.
    time_limit: Option<HumanDuration>,
}

impl Backtest {
    fn request(self) -> NewInstance {
        NewInstance {
            name: self.name,
            cbot: Some(self.cbot),
            account: Some(self.account),
            symbol: self.symbol,
            period: self.period,
            parameters: self.parameters,
            cbotset: self.cbotset,
            parameter_set: self.parameter_set,
            secret_parameters: self.secret_parameters,
            unchecked: self.unchecked,
            priority: self.priority,
            labels: self.labels,
            memory_mib: self.memory_mib,
            tag: self.tag,
            pull: self.pull,
            full_access: self.full_access,
            from: Some(self.from),
            to: Some(self.to),
            data_mode: self.data_mode,
            balance: self.balance,
            commission: self.commission,
            commission_type: self.commission_type,
            spread: self.spread,
            commission_auto: self.commission_auto,
            precise_conversion: self.precise_conversion,
            redownload_data: self.redownload_data,
            equity_x_axis: self.equity_x_axis,
            monte_carlo: self.monte_carlo,
            retries: self.retries,
            time_limit: self.time_limit,
            ..NewInstance::of_kind(Kind::Backtest)
        }
    }

    pub async fn call(self, service: &Service, caller: &Caller) -> Result<Value> {
        let key = self.idempotency_key.clone();
        let id = service.submit(caller, self.request(), key).await?.id;
        let query = WaitQuery { wait: Some(TIMEOUT), while_state: None };
        Ok(json!(service.instance_after(caller, id, query).await?))
    }
}

/// Starts a sweep: one backtest for each point of a grid of parameters or, with the search `guided`, for the most
/// promising points. Follow it with `rank`, and judge it with `verdict`.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Sweep {
    /// A name for the sweep.
    name: Option<Name>,
    /// What all members have in common.
    backtest: Backtest,
    /// The values to try for each parameter, such as `{"Fast": "5..50:5", "Mode": ["a", "b"]}`.
    #[serde(default)]
    vary: BTreeMap<ParameterName, Values>,
    /// The symbols to test, in place of the backtest's one.
    #[serde(default)]
    symbols: Vec<Symbol>,
    /// The periods to test, in place of the backtest's one.
    #[serde(default)]
    periods: Vec<Period>,
    sample: Option<Sample>,
    /// With `guided`, each member is chosen by the results so far, and the grid may have any size.
    search: Option<SearchMethod>,
    /// How many members a guided search tries.
    budget: Option<u32>,
    /// The seed of a guided search.
    seed: Option<u32>,
    /// A guided search stops once this many members in a row have brought no new best.
    patience: Option<u32>,
    /// Keeps this much of the end of the dates from the search, and tests the best member on it.
    holdout: Option<CalendarLength>,
    /// Keeps cTrader's reports only for this many of the best members, and for failures.
    keep_reports: Option<u32>,
    /// A text of your choice. Repeating the call with the same key and arguments starts nothing new.
    idempotency_key: Option<IdempotencyKey>,
    walk_forward: Option<WalkForward>,
    /// The metric to rank by. The default is `net-profit`.
    rank: Option<Metric>,
    filter: Option<Filter>,
    /// The largest number of members to run at once.
    max_parallel: Option<u16>,
    /// Skips the check of the parameters against those that the cBot declares.
    #[serde(default)]
    unchecked: bool,
    /// Only checks the sweep, and counts its members.
    #[serde(default)]
    dry_run: bool,
}

impl Sweep {
    pub async fn call(self, service: &Service, caller: &Caller) -> Result<Value> {
        let key = self.idempotency_key.or(self.backtest.idempotency_key.clone());
        let request = NewSweep {
            search: self.search,
            budget: self.budget,
            seed: self.seed,
            patience: self.patience,
            holdout: self.holdout,
            keep_reports: self.keep_reports,
            name: self.name,
            backtest: self.backtest.request(),
            symbols: self.symbols,
            periods: self.periods,
            vary: self.vary,
            sample: self.sample,
            walk_forward: self.walk_forward,
            rank: self.rank,
            filter: self.filter,
            max_parallel: self.max_parallel,
            unchecked: self.unchecked,
        };
        if self.dry_run {
            return Ok(json!(service.check_sweep(caller, &request).await?));
        }
        Ok(json!(service.add_sweep(caller, request, key).await?))
    }
}

/// Gives a guided sweep more budget, and has it go on.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExtendSweep {
    sweep: SweepId,
    /// The new budget, which includes what has been spent.
    budget: u32,
}

impl ExtendSweep {
    pub async fn call(self, service: &Service, caller: &Caller) -> Result<Value> {
        Ok(json!(service.extend_sweep(caller, self.sweep, self.budget).await?))
    }
}

/// Starts a cBot TRADING on an account, with real money if that is a live one. It runs until it is stopped.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Run {
    /// A name for the run. No two unfinished runs share one, so repeating this call cannot double a bot.
    name: Name,
    /// The name of an uploaded cBot.
    cbot: Name,
    /// The number or name of a stored account.
    #[serde(deserialize_with = "cfleet_api_types::text_or_number")]
    account: Name,
    /// The symbol to trade, such as EURUSD.
    symbol: Option<Symbol>,
    /// The chart's period, such as m5 or h1.
    period: Option<Period>,
    /// The values of the cBot's parameters. The others keep the cBot's defaults.
    parameters: Option<Parameters>,
    /// A `.cbotset` file in base64, which `symbol`, `period` and `parameters` override.
    cbotset: Option<Blob>,
    /// The name of a saved set, which can stand in for `symbol`, `period` and `parameters`.
    parameter_set: Option<Name>,
    /// The parameters whose values are masked in the log.
    secret_parameters: Option<BTreeSet<ParameterName>>,
    /// Skips the check of the parameters against those that the cBot declares.
    unchecked: Option<bool>,
    /// A priority from -100 to 100. Of the user's queued work, the highest starts first. The default is 0.
    priority: Option<i32>,
    /// The labels that its node must have.
    labels: Option<Vec<Label>>,
    /// The memory limit in MiB, which is reserved on its node. The default is the node's own limit.
    memory_mib: Option<u32>,
    /// The version of the cTrader CLI, as the tag of its image. The default is the cluster's.
    tag: Option<Name>,
    /// Downloads the image again even if the node has it.
    pull: Option<bool>,
    /// Passes `--full-access` to the cTrader CLI. It needs the scope `trade`.
    full_access: Option<bool>,
    /// What becomes of the run if its node is lost. The default is `fail`.
    on_node_loss: Option<OnNodeLoss>,
    /// Starts the run again after a crash or a reboot. Without it, a crash fails the run.
    restart: Option<RestartPolicy>,
    /// The times of the week at which it is to run, such as `Sun 22:05-Fri 20:55`. By default it runs at all times.
    schedule: Option<WeeklyTimes>,
    /// The time zone of `schedule`, such as Europe/London. The default is UTC.
    time_zone: Option<Zone>,
    /// A group, by which the user can select the run together with others.
    group: Option<Name>,
    /// The label that the cBot gives its orders. Positions that have it are attributed to the run.
    trade_label: Option<Name>,
    /// A text of your choice. Repeating the call with the same key and arguments starts nothing new.
    idempotency_key: Option<IdempotencyKey>,
}

impl Run {
    fn request(self) -> NewInstance {
        NewInstance {
            name: Some(self.name),
            cbot: Some(self.cbot),
            account: Some(self.account),
            symbol: self.symbol,
            period: self.period,
            parameters: self.parameters,
            cbotset: self.cbotset,
            parameter_set: self.parameter_set,
            secret_parameters: self.secret_parameters,
            unchecked: self.unchecked,
            priority: self.priority,
            labels: self.labels,
            memory_mib: self.memory_mib,
            tag: self.tag,
            pull: self.pull,
            full_access: self.full_access,
            on_node_loss: self.on_node_loss,
            restart: self.restart,
            schedule: self.schedule,
            time_zone: self.time_zone,
            group: self.group,
            trade_label: self.trade_label,
            ..NewInstance::of_kind(Kind::Run)
        }
    }

    pub async fn call(self, service: &Service, caller: &Caller) -> Result<Value> {
        let key = self.idempotency_key.clone();
        Ok(json!(service.submit(caller, self.request(), key).await?))
    }
}
