use std::collections::BTreeMap;

use cfleet_ctrader_cli::{AccountNumber, Moment, ParameterName, Parameters, Period, Summary, Symbol};
use cfleet_sweep::{Dates, Filter, MemberNumber, Metric, Sample, Values, WalkForward};
use cfleet_types::{InstanceId, Label, Name, id, keyword};
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{NewInstance, OnNodeLoss, RestartPolicy, State};

id!(SweepId);

keyword! {
    SweepState {
        Running = "running",
        /// Members that have started carry on, and no others start.
        Paused = "paused",
        /// Every member has ended, though some may have failed.
        Completed = "completed",
        Cancelled = "cancelled",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewSweep {
    pub name: Option<Name>,
    /// What the members have in common: a cBot backtest, whose `retries` default to 2.
    pub backtest: NewInstance,
    /// In place of the backtest's one.
    #[serde(default)]
    pub symbols: Vec<Symbol>,
    /// In place of the backtest's one.
    #[serde(default)]
    pub periods: Vec<Period>,
    #[serde(default)]
    pub vary: BTreeMap<ParameterName, Values>,
    pub sample: Option<Sample>,
    pub walk_forward: Option<WalkForward>,
    /// With `filter`, what a walk-forward sweep chooses by, and the ranking's default. The default is `net-profit`.
    pub rank: Option<Metric>,
    pub filter: Option<Filter>,
    /// The most members to run at once.
    pub max_parallel: Option<u16>,
    /// Leaves out the check of the parameters against the cBot's metadata.
    #[serde(default)]
    pub unchecked: bool,
}

/// What a dry run finds.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SweepSize {
    /// How many backtests it would run.
    pub members: u32,
    /// How many points the whole grid has.
    pub grid: u64,
    pub windows: usize,
    /// What is doubtful about its parameters.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sweep {
    pub id: SweepId,
    pub name: Option<Name>,
    pub state: SweepState,
    /// Why it paused by itself.
    pub pause_reason: Option<String>,
    /// What a running sweep is held up by.
    pub wait_reason: Option<String>,
    pub members: MemberCounts,
    /// At the pace since it was last started.
    pub eta_seconds: Option<u64>,
    pub cbot: Name,
    pub account: AccountNumber,
    pub symbols: Vec<Symbol>,
    pub periods: Vec<Period>,
    pub from: Moment,
    pub to: Moment,
    pub vary: BTreeMap<ParameterName, Values>,
    pub sample: Option<Sample>,
    pub walk_forward: Option<WalkForward>,
    pub rank: Metric,
    pub filter: Filter,
    pub created_at: DateTime<Utc>,
    /// Set once no member of a completed or cancelled sweep is left running.
    pub ended_at: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SweepFilter {
    /// A sweep's name, or the start of its id.
    pub search: Option<Name>,
}

/// A sweep's members by state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Tally)]
pub struct MemberCounts {
    pub total: u32,
    pub waiting: u32,
    pub running: u32,
    pub completed: u32,
    /// Those of the completed that did not reach the end of their dates. They are not ranked.
    #[serde(default, rename = "endedEarly")]
    pub ended_early: u32,
    pub failed: u32,
    /// With those that a cancelled sweep never started.
    pub stopped: u32,
}

impl MemberCounts {
    pub fn done(self) -> u32 {
        self.completed + self.failed
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub number: MemberNumber,
    pub instance_id: InstanceId,
    pub state: State,
    pub symbol: Symbol,
    pub period: Period,
    pub from: Moment,
    pub to: Moment,
    /// Only those that vary.
    pub parameters: Parameters,
    pub summary: Option<Summary>,
    /// Why it did not reach the end of its dates.
    pub ended_early: Option<String>,
    pub failure_reason: Option<String>,
    /// What is doubtful about its result, such as crashes in its event handlers. Exports leave these out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Each replaces the sweep's own.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RankingQuery {
    pub rank: Option<Metric>,
    pub filter: Option<Filter>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct MemberFilter {
    pub state: Option<State>,
    /// Only those that did, or did not, end before the end of their dates.
    pub ended_early: Option<bool>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WalkForwardResult {
    pub folds: Vec<FoldResult>,
    /// The tests' net profit a day, as a share of their trainings'. Absent unless the trainings made a profit.
    pub efficiency_percent: Option<Decimal>,
}

/// One window, for one symbol and period.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FoldResult {
    pub symbol: Symbol,
    pub period: Period,
    pub training_dates: Dates,
    pub test_dates: Dates,
    /// The best so far that passes the filter.
    pub training: Option<Member>,
    /// Its parameters, on the dates that follow.
    pub test: Option<Member>,
}

/// Starts a member's cBot trading, with its symbol, period and parameters.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MemberRun {
    /// An account's number, name or id.
    #[serde(deserialize_with = "crate::text_or_number")]
    pub account: Name,
    pub name: Option<Name>,
    pub on_node_loss: Option<OnNodeLoss>,
    pub restart: Option<RestartPolicy>,
    pub labels: Option<Vec<Label>>,
}
