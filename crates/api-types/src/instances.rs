use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use cfleet_ctrader_cli::{
    AccountNumber, CommissionType, DataMode, Job, Moment, ParameterName, Parameters, Period, Summary, Symbol,
};
use cfleet_sweep::MemberNumber;
use cfleet_types::{
    Activity, Blob, EnvName, FileName, HumanDuration, Image, InstanceId, Kind, Label, Name, Text, keyword,
    sql_as,
};
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{AccountId, CbotId, Event, SweepId};

keyword! {
    State {
        Queued = "queued",
        Starting = "starting",
        Running = "running",
        Stopping = "stopping",
        Completed = "completed",
        Stopped = "stopped",
        Failed = "failed",
    }
}

impl State {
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
        /// Confirmed dead, with its log and reports stored.
        Dead = "dead",
        Removed = "removed",
    }
}

impl ContainerState {
    pub fn may_be_alive(self) -> bool {
        matches!(self, Self::Pending | Self::Alive | Self::Missing)
    }
}

/// Counts an instance's attempts from 1.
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
    /// The first pause, which doubles with each crash in a row. The default is 5s.
    pub delay: Option<HumanDuration>,
    /// A cBot that stays unhealthy is stopped, and that counts as a crash. At the limit it is left running.
    #[serde(default)]
    pub when_unhealthy: bool,
}

/// A plain container, with `image`, or a cBot, with `cbot` and `account`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewInstance {
    pub kind: Kind,
    pub name: Option<Name>,
    /// Backtests only: how many times to queue again after a lost node, an interruption or a timeout of cTrader's.
    pub retries: Option<u16>,
    /// Runs only.
    pub on_node_loss: Option<OnNodeLoss>,
    /// Runs only.
    pub restart: Option<RestartPolicy>,
    /// Backtests only: it fails once it has run this long.
    pub time_limit: Option<HumanDuration>,
    /// From -100 to 100, and 0 by default. Of one user's queued work, the highest goes first.
    pub priority: Option<i32>,
    /// Its node must have all of these.
    pub labels: Option<Vec<Label>>,
    /// Replaces the node's default memory limit, and is reserved there.
    pub memory_mib: Option<u32>,
    /// Pulls the image even if the node has it.
    pub pull: Option<bool>,

    pub image: Option<Image>,
    pub args: Option<Vec<Text>>,
    pub env: Option<BTreeMap<EnvName, Text>>,
    /// They appear in `/mnt/work`.
    pub files: Option<BTreeMap<FileName, Blob>>,

    /// A cBot's id, or its name for the latest version.
    pub cbot: Option<Name>,
    /// An account's number, name or id.
    #[serde(default, deserialize_with = "crate::optional_text_or_number")]
    pub account: Option<Name>,
    /// The console image's tag.
    pub tag: Option<Name>,
    pub symbol: Option<Symbol>,
    pub period: Option<Period>,
    pub parameters: Option<Parameters>,
    /// A `.cbotset` file, which `symbol`, `period` and `parameters` override.
    pub cbotset: Option<Blob>,
    /// A saved set, which all of those override.
    pub parameter_set: Option<Name>,
    /// The parameters whose values are masked in the log.
    pub secret_parameters: Option<BTreeSet<ParameterName>>,
    pub full_access: Option<bool>,

    pub from: Option<Moment>,
    pub to: Option<Moment>,
    /// The default is `m1`, or `ticks` for a period that needs them.
    pub data_mode: Option<DataMode>,
    /// The default is 10000.
    pub balance: Option<Decimal>,
    pub commission: Option<Decimal>,
    pub commission_type: Option<CommissionType>,
    /// In pips.
    pub spread: Option<Decimal>,

    /// Leaves out the check of the parameters against the cBot's metadata.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<bool>,
    /// Runs only: takes the name of an ended run whose container is not confirmed dead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force: Option<bool>,
}

impl NewInstance {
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
            unchecked: None,
            force: None,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub id: InstanceId,
    pub name: Option<Name>,
    pub kind: Kind,
    pub state: State,
    pub image: Image,
    /// Absent for a plain container.
    pub cbot: Option<CbotDetails>,
    /// Of the latest attempt, as is `exitCode`. Absent while queued.
    pub node: Option<Name>,
    pub exit_code: Option<i32>,
    pub failure_reason: Option<String>,
    /// What an unfinished instance is waiting for.
    pub wait_reason: Option<String>,
    pub retries: u16,
    pub on_node_loss: OnNodeLoss,
    pub restart: Option<RestartPolicy>,
    pub time_limit: Option<HumanDuration>,
    pub priority: i32,
    pub labels: Vec<Label>,
    pub sweep_id: Option<SweepId>,
    pub member: Option<MemberNumber>,
    /// What a running cBot is doing. It is `unknown` for any container that its node cannot vouch for.
    #[serde(default, deserialize_with = "cfleet_types::tolerant::optional")]
    pub activity: Option<Activity>,
    /// Of loading or backtesting.
    pub progress_percent: Option<i32>,
    /// A run that has not been trading for `health.unhealthy_after`, or whose state has been unknown for a while.
    pub is_unhealthy: bool,
    /// The exceptions in the cBot's event handlers during the latest attempt.
    pub handler_crashes: Option<HandlerCrashes>,
    /// What is doubtful about the instance, without keeping it from running.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The result of a completed cBot backtest.
    pub summary: Option<Summary>,
    /// Why that backtest did not reach the end of its dates.
    pub ended_early: Option<String>,
    pub created_at: DateTime<Utc>,
    pub ended_at: Option<DateTime<Utc>>,
    pub attempts: Vec<Attempt>,
    /// The timeline, oldest first.
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = InstanceHandlerCrashes)]
pub struct HandlerCrashes {
    pub count: i32,
    /// What the console said of the latest one.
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

/// Parameters are left out, since they may hold secrets.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CbotDetails {
    pub id: CbotId,
    pub name: Name,
    pub account_id: AccountId,
    pub account: AccountNumber,
    pub symbol: Symbol,
    pub period: Period,
    pub backtest: Option<cfleet_ctrader_cli::BacktestOptions>,
}

impl CbotDetails {
    pub fn new(cbot: &crate::Cbot, account: &crate::Account, job: &Job) -> Self {
        Self {
            id: cbot.id,
            name: cbot.name.clone(),
            account_id: account.id,
            account: account.number,
            symbol: job.symbol.clone(),
            period: job.period.clone(),
            backtest: job.backtest.clone(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub number: AttemptNumber,
    pub node: Name,
    pub state: State,
    pub exit_code: Option<i32>,
    /// Why it ended, unless it completed.
    pub reason: Option<String>,
    pub container: ContainerState,
    pub container_name: String,
    pub placed_at: DateTime<Utc>,
    pub started_at: Option<DateTime<Utc>>,
    pub ended_at: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct InstanceFilter {
    pub state: Option<State>,
    pub kind: Option<Kind>,
    /// The node of the latest attempt.
    pub node: Option<Name>,
    /// An instance's name, or the start of its id. The members of sweeps are listed only by 8 or more
    /// characters of an id, or with `node`.
    pub search: Option<Name>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// The longest time to wait, up to 5m.
    pub wait: Option<HumanDuration>,
    /// Answer once the state is another. Without it, `wait` waits for the instance to end.
    pub while_state: Option<State>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OutputQuery {
    /// The default is the latest.
    pub attempt: Option<AttemptNumber>,
    /// Logs only: wait for output until the instance ends or, with `attempt`, until that does.
    pub follow: Option<bool>,
}
