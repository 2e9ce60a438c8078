//! Instances, which are runs and backtests, and their attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use cfleet_ctrader_cli::{
    AccountNumber, CommissionType, DataMode, EquityAxis, Job, Moment, MonteCarlo, ParameterName, Parameters,
    Period, Summary, Symbol,
};
use cfleet_sweep::MemberNumber;
use cfleet_types::{
    Activity, Blob, EnvName, FileName, HumanDuration, Image, InstanceId, Kind, Label, Name, Text,
    WeeklyTimes, Zone, keyword, one_line, sql_as,
};
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AccountId, CbotId, Event, RevisionNumber, RolloutId, SweepId};

keyword! {
    /// How far an instance, or one of its attempts, has come.
    State {
        /// It waits for a node, or pauses before a restart.
        Queued = "queued",
        /// It has been given to a node, and its container has not been seen running yet.
        Starting = "starting",
        /// Its container has been seen running.
        Running = "running",
        /// Its container is being stopped.
        Stopping = "stopping",
        /// It came to its end by its own decision.
        Completed = "completed",
        /// Something outside its container stopped it, usually a person.
        Stopped = "stopped",
        /// It crashed, could not start, or was lost with its node.
        Failed = "failed",
    }
}

impl State {
    /// Whether the state is final. Only a person's request starts an instance again from such a state.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Stopped | Self::Failed)
    }
}

keyword! {
    /// What becomes of a run whose node is lost.
    OnNodeLoss {
        /// It fails and waits for a person.
        Fail = "fail",
        /// It moves, once the old container is certain to be dead.
        Failover = "failover",
    }
}

keyword! {
    /// What is known of an attempt's container.
    ContainerState {
        /// Its start has been decided, but it has not been seen.
        Pending = "pending",
        /// It was running when last seen.
        Alive = "alive",
        /// Its node does not report it, and cannot vouch that it is dead.
        Missing = "missing",
        /// It is confirmed dead, and its log and reports are stored.
        Dead = "dead",
        /// It is no longer on its node, or never was.
        Removed = "removed",
    }
}

impl ContainerState {
    /// Whether the container could be running, and so could be trading.
    pub fn may_be_alive(self) -> bool {
        matches!(self, Self::Pending | Self::Alive | Self::Missing)
    }
}

/// The place of an attempt among those of its instance, counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct AttemptNumber(pub i32);

impl fmt::Display for AttemptNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

sql_as!(AttemptNumber, i32, |number| number.0, |number| Ok(AttemptNumber(number)));

/// Starts a run again after it crashes or is interrupted. Only crashes count against the limit.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RestartPolicy {
    /// How many crashes in a row are followed by a restart.
    pub limit: u16,
    /// The pause before the first restart. It doubles with each crash in a row, up to an hour. The default is 5s.
    pub delay: Option<HumanDuration>,
    /// Whether a cBot that stays unhealthy is stopped, which counts as a crash. At the limit it is left running.
    #[serde(default)]
    pub when_unhealthy: bool,
}

/// A request to start an instance: either a cBot, with `cbot` and `account`, or a plain container, with `image`. A
/// field that would have no effect is refused.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewInstance {
    /// A `run` keeps going until it is stopped. A `backtest` computes a result and exits.
    pub kind: Kind,
    /// A name to find the instance by. A run keeps its name to itself until it has ended and its container is dead.
    pub name: Option<Name>,
    /// How many times a backtest is queued again after a lost node, an interruption or a timeout of cTrader's. The
    /// default is 0, and the limit is 100.
    pub retries: Option<u16>,
    /// What becomes of a run whose node is lost. With `fail`, the default, it waits for a person. With `failover` it
    /// moves to another node, once the old container is certain to be dead.
    pub on_node_loss: Option<OnNodeLoss>,
    /// How a run is started again after a crash or an interruption. Without it, a crash ends the run.
    pub restart: Option<RestartPolicy>,
    /// The time after which a backtest that is still running fails. Without it, there is no limit.
    pub time_limit: Option<HumanDuration>,
    /// Of one user's queued work, the highest priority goes first. It is from -100 to 100, and 0 by default.
    pub priority: Option<i32>,
    /// The labels that a node must all have to be given the instance.
    pub labels: Option<Vec<Label>>,
    /// The container's memory limit in MiB. It replaces the node's default, and is reserved on the node.
    pub memory_mib: Option<u32>,
    /// Whether the node pulls the image even if it has it already. The default is false.
    pub pull: Option<bool>,

    /// The image of a plain container. It is required without `cbot`.
    pub image: Option<Image>,
    /// The command and arguments of a plain container.
    pub args: Option<Vec<Text>>,
    /// The container's environment variables.
    pub env: Option<BTreeMap<EnvName, Text>>,
    /// Files for a plain container, by name. They appear in `/mnt/work`.
    pub files: Option<BTreeMap<FileName, Blob>>,

    /// An uploaded cBot: the id of a version, `name@version`, or the name alone for the pinned or latest version.
    pub cbot: Option<Name>,
    /// The number, name or id of the account that the cBot logs in to. Even a backtest needs one.
    #[serde(default, deserialize_with = "crate::optional_text_or_number")]
    pub account: Option<Name>,
    /// The tag of the cTrader CLI's image, which chooses cTrader's version. The default comes from the server's
    /// settings.
    pub tag: Option<Name>,
    /// The symbol of the cBot's chart. It is required unless `cbotset` or `parameterSet` gives it.
    pub symbol: Option<Symbol>,
    /// The period of the cBot's chart. It is required unless `cbotset` or `parameterSet` gives it.
    pub period: Option<Period>,
    /// The values of the cBot's parameters, by name. A parameter that is given no value keeps its default.
    pub parameters: Option<Parameters>,
    /// A `.cbotset` file, which `symbol`, `period` and `parameters` override.
    pub cbotset: Option<Blob>,
    /// The name of a saved parameter set, which `cbotset`, `symbol`, `period` and `parameters` override.
    pub parameter_set: Option<Name>,
    /// The parameters whose values are masked in the log.
    pub secret_parameters: Option<BTreeSet<ParameterName>>,
    /// Whether cTrader is started with `--full-access`, which a cBot that declares full access needs. The default is
    /// false.
    pub full_access: Option<bool>,

    /// The start of a cBot backtest, in UTC. Such a backtest requires it.
    pub from: Option<Moment>,
    /// The end of a cBot backtest, in UTC. Such a backtest requires it. A date without a time includes its whole day.
    pub to: Option<Moment>,
    /// The prices that a backtest runs on: every tick (`ticks`), one-minute bars (`m1`) or the opening prices of the
    /// chart's bars (`open`). The default is `m1`, or `ticks` for a period that needs them.
    pub data_mode: Option<DataMode>,
    /// A backtest's starting balance, in the account's currency. The default is 10000.
    pub balance: Option<Decimal>,
    /// The commission that a backtest charges, in the unit of `commissionType`. Without it, cTrader's default
    /// applies.
    pub commission: Option<Decimal>,
    /// The unit of `commission`, which it needs. Without it, cTrader's default applies.
    pub commission_type: Option<CommissionType>,
    /// A backtest's spread, in pips. Tick data has its own spread, and cannot be given one.
    pub spread: Option<Decimal>,
    /// Whether a backtest charges the symbol's own commission, in place of `commission`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commission_auto: Option<bool>,
    /// Whether a backtest converts its profits at historical exchange rates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub precise_conversion: Option<bool>,
    /// Whether a backtest downloads its market data even if the node has it. A sweep cannot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redownload_data: Option<bool>,
    /// Whether the equity chart of cTrader's report runs along the `Time` or the `Trades`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub equity_x_axis: Option<EquityAxis>,
    /// A Monte Carlo test for cTrader to make after a backtest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monte_carlo: Option<MonteCarlo>,

    /// Whether to leave out the check of the parameters against those that the cBot declares.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<bool>,
    /// Whether a run takes the name of an ended run whose container is not confirmed dead, and so may still trade.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force: Option<bool>,
    /// The times of the week at which a run is to be running. Outside them it waits in the queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<WeeklyTimes>,
    /// The time zone of `schedule`. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<Zone>,
    /// A group of your own choosing, by which you can select the run together with others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// The label that a live cBot gives its orders. Positions that have it are attributed to the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trade_label: Option<Name>,
}

impl NewInstance {
    /// Returns a request of this kind with no other field set.
    pub fn of_kind(kind: Kind) -> Self {
        Self {
            kind,
            name: None,
            retries: None,
            on_node_loss: None,
            restart: None,
            time_limit: None,
            priority: None,
            labels: None,
            memory_mib: None,
            pull: None,
            image: None,
            args: None,
            env: None,
            files: None,
            cbot: None,
            account: None,
            tag: None,
            symbol: None,
            period: None,
            parameters: None,
            cbotset: None,
            parameter_set: None,
            secret_parameters: None,
            full_access: None,
            from: None,
            to: None,
            data_mode: None,
            balance: None,
            commission: None,
            commission_type: None,
            spread: None,
            commission_auto: None,
            precise_conversion: None,
            redownload_data: None,
            equity_x_axis: None,
            monte_carlo: None,
            unchecked: None,
            force: None,
            schedule: None,
            time_zone: None,
            group: None,
            trade_label: None,
        }
    }
}

/// A run or a backtest. Each try at running it, in one container on one node, is an attempt.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    /// The instance's id, which stays the same over all its attempts.
    pub id: InstanceId,
    /// The name that it was submitted with, if any.
    pub name: Option<Name>,
    /// A `run` keeps going until it is stopped. A `backtest` computes a result and exits.
    pub kind: Kind,
    /// How far it has come. It has ended once it is `completed`, `stopped` or `failed`.
    pub state: State,
    /// The image of its container.
    pub image: Image,
    /// The cBot that it runs, with its account and chart. It is absent for a plain container.
    pub cbot: Option<CbotDetails>,
    /// The name of the latest attempt's node. It is absent while the instance is queued.
    pub node: Option<Name>,
    /// The exit code of the latest attempt's container. It is absent until that has exited, or if it is unknown.
    pub exit_code: Option<i32>,
    /// Why the instance failed. It is absent in any other state.
    pub failure_reason: Option<String>,
    /// What an unfinished instance is waiting for, if anything.
    pub wait_reason: Option<String>,
    /// How many times a backtest may be queued again after a lost node, an interruption or a timeout of cTrader's.
    pub retries: u16,
    /// Whether a run whose node is lost fails (`fail`) or moves to another node (`failover`).
    pub on_node_loss: OnNodeLoss,
    /// How a run is started again after a crash or an interruption. It is absent if none was asked for.
    pub restart: Option<RestartPolicy>,
    /// The time after which a backtest that is still running fails. It is absent if there is no limit.
    pub time_limit: Option<HumanDuration>,
    /// Of one user's queued work, the highest priority goes first.
    pub priority: i32,
    /// The labels that its node must have.
    pub labels: Vec<Label>,
    /// The values that its cBot is given, with `***` for each secret one. Reading or listing instances gives enums by
    /// name. They are absent for a plain container, for a member of a sweep in a list, and if they are larger than
    /// 64 KiB.
    pub parameters: Option<Parameters>,
    /// The number of the run's present revision. It is absent for a backtest.
    pub revision: Option<RevisionNumber>,
    /// The unfinished rollout that the run is a part of, if any.
    pub rollout_id: Option<RolloutId>,
    /// The group that its user has put the run into, if any.
    pub group: Option<Name>,
    /// The times of the week at which the run is to be running. They are absent if it runs at all times.
    pub schedule: Option<WeeklyTimes>,
    /// The time zone of `schedule`.
    pub time_zone: Option<Zone>,
    /// What its schedule does next. It is absent without a schedule, and once the run has ended.
    pub next_change: Option<ScheduledChange>,
    /// Whether the run has been put away, so that no selection includes it and it cannot be started.
    #[serde(default)]
    pub is_archived: bool,
    /// The sweep that it is a member of, if any.
    pub sweep_id: Option<SweepId>,
    /// Its number in that sweep. It is absent unless the instance is a member of one.
    pub member: Option<MemberNumber>,
    /// What a running cBot is doing. It is `unknown` for any container that its node cannot vouch for. Otherwise it
    /// is absent unless the instance is running a cBot, and also under a legacy agent.
    #[serde(default, deserialize_with = "cfleet_types::tolerant::optional")]
    pub activity: Option<Activity>,
    /// How far a backtest has come with loading data or with backtesting, from 0 to 100. It is absent at other times.
    pub progress_percent: Option<i32>,
    /// Whether this is a run that has not been trading for `health.unhealthy_after`, or whose state has been unknown
    /// for a while.
    pub is_unhealthy: bool,
    /// The exceptions in the cBot's event handlers during the latest attempt. It is absent if there were none.
    pub handler_crashes: Option<HandlerCrashes>,
    /// What is doubtful about the instance, without keeping it from running.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The result of a completed cBot backtest. It is absent for any other instance.
    pub summary: Option<Summary>,
    /// Why that backtest did not reach the end of its dates, such as a stop-out. It is absent if it did.
    pub ended_early: Option<String>,
    /// When the instance was submitted.
    pub created_at: DateTime<Utc>,
    /// When the instance ended. It is absent while it is unfinished.
    pub ended_at: Option<DateTime<Utc>>,
    /// Its attempts, oldest first.
    pub attempts: Vec<Attempt>,
    /// Its timeline, oldest first.
    pub events: Vec<Event>,
}

impl Instance {
    /// Returns the instance's name, or the start of its id if it has none.
    pub fn label(&self) -> String {
        self.name.as_ref().map_or_else(|| self.id.to_string().chars().take(8).collect(), Name::to_string)
    }

    /// Describes the next change of its schedule, if it has one.
    pub fn next_change_in_words(&self) -> Option<String> {
        let change = self.next_change?;
        let zone = self.time_zone.unwrap_or_default();
        Some(format!("{}s {} {zone}", change.action, zone.local_time(change.at).format("%a %F %R")))
    }

    /// Lists its parameters, as in "Fast=12, Slow=30". It returns `None` if it has none.
    pub fn parameters_in_words(&self) -> Option<String> {
        let pairs =
            self.parameters.as_ref()?.iter().map(|(name, value)| format!("{name}={}", one_line(value)));
        pairs.reduce(|all, pair| format!("{all}, {pair}"))
    }

    /// Whether this is an unfinished run that waits for the next window of its schedule.
    pub fn is_outside_schedule(&self) -> bool {
        self.next_change.is_some_and(|change| change.action == ScheduledAction::Start)
    }
}

keyword! {
    /// What a schedule does to its run.
    ScheduledAction {
        /// A window begins.
        Start = "start",
        /// A window ends.
        Stop = "stop",
    }
}

/// The next thing that a run's schedule does.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct ScheduledChange {
    /// Whether the run is to `start` or to `stop`.
    pub action: ScheduledAction,
    /// When that is due.
    pub at: DateTime<Utc>,
}

/// Exceptions in a cBot's event handlers, such as `OnTick`. They do not end the cBot.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = InstanceHandlerCrashes)]
pub struct HandlerCrashes {
    /// How many there have been.
    pub count: i32,
    /// What the cTrader CLI printed about the latest one.
    pub latest: String,
}

impl fmt::Display for HandlerCrashes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count {
            1 => write!(f, "1 crash: {}", self.latest),
            count => write!(f, "{count} crashes, the latest: {}", self.latest),
        }
    }
}

/// Which cBot an instance runs, and on what. Its parameters are left out, since they may contain secrets.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CbotDetails {
    /// The id of the cBot's version.
    pub id: CbotId,
    /// The cBot's name.
    pub name: Name,
    /// The id of the account that it logs in to.
    pub account_id: AccountId,
    /// The number of that account.
    pub account: AccountNumber,
    /// The symbol of its chart.
    pub symbol: Symbol,
    /// The period of its chart.
    pub period: Period,
    /// The dates and trading conditions of a backtest. It is absent for a run.
    pub backtest: Option<cfleet_ctrader_cli::BacktestOptions>,
    /// The label that the run declares for its positions, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trade_label: Option<Name>,
}

impl CbotDetails {
    /// Collects what may be shown of a job, which is neither its parameters nor its login.
    pub fn new(cbot: &crate::Cbot, account: &crate::Account, job: &Job) -> Self {
        Self {
            id: cbot.id,
            name: cbot.name.clone(),
            account_id: account.id,
            account: account.number,
            symbol: job.symbol.clone(),
            period: job.period.clone(),
            backtest: job.backtest.clone(),
            trade_label: None,
        }
    }
}

/// One try at running an instance, in one container on one node.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// Its place among the instance's attempts, counted from 1.
    pub number: AttemptNumber,
    /// The revision that its container was started with. It is absent for a backtest.
    pub revision: Option<RevisionNumber>,
    /// The name of its node.
    pub node: Name,
    /// How far it has come. An attempt is never `queued`.
    pub state: State,
    /// The container's exit code. It is absent until the container has exited, or if the code is unknown.
    pub exit_code: Option<i32>,
    /// Why it ended. It is absent until then, and if it completed.
    pub reason: Option<String>,
    /// What is known of the container. It may be running while it is `pending` (not seen yet), `alive`, or `missing`
    /// (not reported by its node), even if the attempt has ended. It is not once it is `dead` or `removed`.
    pub container: ContainerState,
    /// The container's name in Docker on its node.
    pub container_name: String,
    /// When the attempt was given to its node.
    pub placed_at: DateTime<Utc>,
    /// When the container was first seen running. It is absent if it has not been.
    pub started_at: Option<DateTime<Utc>>,
    /// When the attempt ended or was given up. It is absent until then.
    pub ended_at: Option<DateTime<Utc>>,
}
