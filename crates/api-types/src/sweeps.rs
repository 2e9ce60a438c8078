//! Sweeps, which backtest one cBot with many sets of parameters and rank the results.

use std::collections::BTreeMap;

use cfleet_ctrader_cli::{AccountNumber, Moment, ParameterName, Parameters, Period, Summary, Symbol};
use cfleet_sweep::{
    CalendarLength, Dates, Filter, Guided, MemberNumber, Metric, Sample, Values, Verdict, WalkForward,
};
use cfleet_types::{InstanceId, Label, Name, id, keyword};
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{NewInstance, OnNodeLoss, RestartPolicy, ReturnPoint, State};

id! {
    /// The id of a [`Sweep`].
    SweepId
}

keyword! {
    /// How far a sweep has come.
    SweepState {
        /// Its members are started as slots become free.
        Running = "running",
        /// Members that have started carry on, and no others start.
        Paused = "paused",
        /// Every member has ended, though some may have failed.
        Completed = "completed",
        /// A person has stopped it for good. The results so far are kept.
        Cancelled = "cancelled",
    }
}

keyword! {
    /// How a sweep chooses its members.
    SearchMethod {
        /// It tries every point of the grid, or a sample of them.
        Grid = "grid",
        /// It chooses each member by the results so far.
        Guided = "guided",
    }
}

/// A request to start a sweep. Each combination of a symbol, a period and parameter values is one backtest, which is
/// called a member.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewSweep {
    /// A name to find the sweep by.
    pub name: Option<Name>,
    /// What the members have in common: a cBot backtest, whose `retries` default to 2.
    pub backtest: NewInstance,
    /// The symbols to try, in place of the backtest's one `symbol`.
    #[serde(default)]
    pub symbols: Vec<Symbol>,
    /// The periods to try, in place of the backtest's one `period`.
    #[serde(default)]
    pub periods: Vec<Period>,
    /// The values to try for each parameter, for at most 32 parameters. All their combinations make up the grid.
    #[serde(default)]
    pub vary: BTreeMap<ParameterName, Values>,
    /// Tries only a sample of the grid. Without it, every point is tried.
    pub sample: Option<Sample>,
    /// With `guided`, each member is chosen by the results so far. The default is `grid`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<SearchMethod>,
    /// How many members a guided search tries in each window. The symbols and periods share them equally.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<u32>,
    /// The seed of a guided search's random choices. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u32>,
    /// A guided search stops once this many members in a row have brought no new best.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patience: Option<u32>,
    /// Keeps this much of the end of the dates from all members, and then tests the best of each market on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holdout: Option<CalendarLength>,
    /// Keeps cTrader's reports only for this many of the best members, for tests, and for members that fail or end
    /// early. Figures, logs and daily returns are kept for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_reports: Option<u32>,
    /// Cuts the dates into windows, and tests the best member of each on the dates that follow. Without it, every
    /// member covers all the dates.
    pub walk_forward: Option<WalkForward>,
    /// The metric that members are ranked by, and that a walk-forward sweep chooses by. The default is `net-profit`.
    pub rank: Option<Metric>,
    /// The conditions that a member must meet to be ranked or chosen.
    pub filter: Option<Filter>,
    /// The most members to run at once. Without it, only free slots and your own limit count.
    pub max_parallel: Option<u16>,
    /// Whether to leave out the check of the parameters against those that the cBot declares.
    #[serde(default)]
    pub unchecked: bool,
}

/// A request to give a guided sweep more budget.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SweepExtension {
    /// The new budget, which includes what has been spent. So repeating the request does no harm.
    pub budget: u32,
}

/// A sweep's verdict, with the members that it names.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SweepVerdict {
    /// The verdict itself.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// The member whose number is `leader`.
    pub leader_member: Option<Member>,
    /// The member whose number is `plateau`.
    pub plateau_member: Option<Member>,
}

/// How large a sweep would be, as a dry run finds.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SweepSize {
    /// How many backtests it would run.
    pub members: u32,
    /// How many combinations of symbols, periods and values there are, before any sample is taken.
    pub grid: u64,
    /// How many walk-forward windows it has. It is 1 for a sweep that does not walk forward.
    pub windows: usize,
    /// What is doubtful about its parameters.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// Many backtests of one cBot, which are called its members and differ in parameters, symbol, period or dates.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sweep {
    /// The sweep's id.
    pub id: SweepId,
    /// The name that it was submitted with, if any.
    pub name: Option<Name>,
    /// How far it has come. A `paused` sweep lets its running members finish. It is `completed` once every member has
    /// ended, even if some have failed.
    pub state: SweepState,
    /// Why it paused by itself, such as a wrong password. It is absent otherwise.
    pub pause_reason: Option<String>,
    /// What a running sweep is waiting for, if anything.
    pub wait_reason: Option<String>,
    /// How many of its members are in each state.
    pub members: MemberCounts,
    /// An estimate of the seconds that are left, at the pace since it was last started. It is absent unless the sweep
    /// is running and a member has ended since then.
    pub eta_seconds: Option<u64>,
    /// The name of the cBot.
    pub cbot: Name,
    /// The number of the account that the members log in to.
    pub account: AccountNumber,
    /// The symbols that it tries.
    pub symbols: Vec<Symbol>,
    /// The periods that it tries.
    pub periods: Vec<Period>,
    /// The start of its dates, in UTC.
    pub from: Moment,
    /// The end of its dates, in UTC. A date without a time includes its whole day.
    pub to: Moment,
    /// The values that it tries for each parameter.
    pub vary: BTreeMap<ParameterName, Values>,
    /// The sample that it takes of the grid. It is absent if every point is tried.
    pub sample: Option<Sample>,
    /// The settings of its guided search, with the budget as it stands. They are absent for a grid or a sample.
    pub guided: Option<Guided>,
    /// Whether its guided search has given up the rest of its budget, because it no longer improved.
    #[serde(default)]
    pub has_converged: bool,
    /// How much of the end of its dates is kept from the search, if any.
    pub holdout: Option<CalendarLength>,
    /// How many of its best members keep their reports. It is absent if all do.
    pub keep_reports: Option<u32>,
    /// The lengths of its trainings and tests. It is absent unless the sweep walks forward.
    pub walk_forward: Option<WalkForward>,
    /// The metric that its members are ranked by, unless a request names another.
    pub rank: Metric,
    /// The conditions that a member must meet to be ranked. It is empty if there are none.
    pub filter: Filter,
    /// The true `rank`, in a reply of API version 1 that has another in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact_rank: Option<Metric>,
    /// The true `filter`, in a reply of API version 1 that lacks some of its conditions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact_filter: Option<Filter>,
    /// When the sweep was submitted.
    pub created_at: DateTime<Utc>,
    /// When the last member of a completed or cancelled sweep ended. It is absent until then.
    pub ended_at: Option<DateTime<Utc>>,
}

impl Sweep {
    /// Describes its guided search, if it has one.
    pub fn search_in_words(&self) -> Option<String> {
        let Guided { budget, seed, .. } = self.guided?;
        Some(match self.has_converged {
            true => format!("Guided, and stopped after {budget} members because it no longer improved"),
            false => format!("Guided, with a budget of {budget} and the seed {seed}"),
        })
    }
}

/// Which sweeps to list.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SweepFilter {
    /// A sweep's name, or the start of its id.
    pub search: Option<Name>,
}

/// How many of a sweep's members are in each state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Tally)]
pub struct MemberCounts {
    /// The number of all members, whether they have started or not.
    pub total: u32,
    /// The members that have yet to be given a node.
    pub waiting: u32,
    /// The members that are on a node.
    pub running: u32,
    /// The members that have a result.
    pub completed: u32,
    /// The completed members that did not reach the end of their dates. They are not ranked.
    #[serde(default, rename = "endedEarly")]
    pub ended_early: u32,
    /// The members that have failed. A retry of the sweep runs them again.
    pub failed: u32,
    /// The members that were stopped, with those that a cancelled sweep never started.
    pub stopped: u32,
}

impl MemberCounts {
    /// Returns how many members have completed or failed, which is what a progress bar shows.
    pub fn done(self) -> u32 {
        self.completed + self.failed
    }
}

/// One backtest of a sweep.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// Its number in the sweep. Unlike its place in the ranking, this never changes.
    pub number: MemberNumber,
    /// The instance that runs it, which has its log and its report.
    pub instance_id: InstanceId,
    /// The state of that instance.
    pub state: State,
    /// The symbol that it is tested on.
    pub symbol: Symbol,
    /// The period of its chart.
    pub period: Period,
    /// The start of its dates, in UTC.
    pub from: Moment,
    /// The end of its dates, in UTC. A date without a time includes its whole day.
    pub to: Moment,
    /// Its values of the parameters that vary. The fixed ones are left out.
    pub parameters: Parameters,
    /// Its result. It is absent unless the member has completed.
    pub summary: Option<Summary>,
    /// Why it did not reach the end of its dates, such as a stop-out. It is absent otherwise.
    pub ended_early: Option<String>,
    /// Why it failed. It is absent in any other state.
    pub failure_reason: Option<String>,
    /// What is doubtful about its result, such as crashes in its event handlers. Exports leave these out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// How to rank a sweep's members.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RankingQuery {
    /// The metric to rank by, in place of the sweep's own.
    pub rank: Option<Metric>,
    /// The conditions that a member must meet, in place of the sweep's own. An empty filter lets all pass.
    pub filter: Option<Filter>,
}

/// Which columns a ranking's CSV file has.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct CsvQuery {
    /// Whether it ends with `sharpe`, `sortino`, `return-over-drawdown` and `fitness`. The default is true, except in
    /// API version 1.
    pub ratios: Option<bool>,
}

/// Which members of a sweep to list. A member must match all that is given.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct MemberFilter {
    /// Lists only the members in this state.
    pub state: Option<State>,
    /// Lists only the members that did, or did not, end before the end of their dates.
    pub ended_early: Option<bool>,
}

/// How the parameters that did best in each training fared on the dates that followed.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WalkForwardResult {
    /// One result for each window, symbol and period.
    pub folds: Vec<FoldResult>,
    /// The tests' net profit a day, as a percentage of their trainings'. Far below 100 is the mark of overfitting. It
    /// is absent unless the trainings made a profit.
    pub efficiency_percent: Option<Decimal>,
    /// The return of the tests, one after the other, with the capital shared equally among the markets.
    #[serde(default)]
    pub curve: Vec<ReturnPoint>,
    /// The same for each symbol and period by itself.
    #[serde(default)]
    pub markets: Vec<MarketResult>,
}

/// How the tests of one symbol and period fared in a walk forward.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MarketResult {
    /// The symbol.
    pub symbol: Symbol,
    /// The period.
    pub period: Period,
    /// Its tests' net profit a day, as a percentage of their trainings'. It is absent unless those made a profit.
    pub efficiency_percent: Option<Decimal>,
    /// The return of its tests, one after the other.
    pub curve: Vec<ReturnPoint>,
}

/// The training and the test of one window, for one symbol and period.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FoldResult {
    /// The symbol that its members are tested on.
    pub symbol: Symbol,
    /// The period of their chart.
    pub period: Period,
    /// The dates on which the members compete.
    pub training_dates: Dates,
    /// The dates that follow, on which the winner is tested.
    pub test_dates: Dates,
    /// The best member so far that passes the filter. It is absent if there is none.
    pub training: Option<Member>,
    /// The member that tests those parameters on `testDates`. It is absent until all trainings have ended, and if
    /// there is no winner.
    pub test: Option<Member>,
}

/// A request to start a member's cBot trading, with the member's symbol, period and parameters.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MemberRun {
    /// The number, name or id of the account to trade on.
    #[serde(deserialize_with = "crate::text_or_number")]
    pub account: Name,
    /// A name to find the run by.
    pub name: Option<Name>,
    /// Whether the run fails (`fail`, the default) or moves to another node (`failover`) if its node is lost.
    pub on_node_loss: Option<OnNodeLoss>,
    /// How the run is started again after a crash or an interruption. Without it, a crash ends the run.
    pub restart: Option<RestartPolicy>,
    /// Values that replace the member's, such as those of the lots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Parameters>,
    /// Whether to leave out the check of those values against what the cBot declares.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<bool>,
    /// The labels that a node must all have to be given the run.
    pub labels: Option<Vec<Label>>,
}
