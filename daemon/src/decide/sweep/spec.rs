//! A sweep as it is stored: one backtest, and the plan by which its members differ from that.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::hash::Hash;

use cfleet_api_types::{CbotDetails, MemberRun, NewInstance, NewSweep, ParameterSet, SearchMethod};
use cfleet_ctrader_cli::{DataMode, Job, Metadata, ParameterName, Parameters};
use cfleet_sweep::{
    Axis, CalendarLength, Dates, Filter, Guided, MemberNumber, Metric, Plan, Values, WalkForward, Window,
};
use cfleet_types::{Invalid, Kind, Name};
use serde::{Deserialize, Serialize};

use crate::decide::definition::Definition;
use crate::decide::placement::Requirements;
use crate::decide::snapshot::Policy;
use crate::decide::spec::{Spec, Work};

const DEFAULT_RETRIES: u16 = 2;
/// The most symbols, and also the most periods, that a sweep may list.
const MAX_MARKETS: usize = 1000;

/// All that is needed to work out any member of a sweep. It is stored as encrypted JSON, so the names in that JSON
/// must not change.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SweepSpec {
    pub plan: Plan,
    /// The dates of the whole sweep, which the plan may have cut into windows.
    pub dates: Dates,
    pub walk_forward: Option<WalkForward>,
    pub holdout: Option<CalendarLength>,
    /// How many of the best members keep their reports. Without it, all do.
    pub keep_reports: Option<u32>,
    pub rank: Metric,
    pub filter: Filter,
    #[serde(rename = "demand")]
    pub requirements: Requirements,
    pub priority: i32,
    pub policy: Policy,
    pub cbot: CbotDetails,
    /// The tag of the cTrader CLI's image that was asked for, so that a member can be run with the same one.
    tag: Option<Name>,
    /// The backtest that all members start from.
    job: Job,
    /// What the members' containers have in common. Its `work` is a placeholder, which each member replaces.
    spec: Spec,
    /// For each enum parameter that varies, the numbers that cTrader is given in place of its names.
    enum_numbers: BTreeMap<ParameterName, BTreeMap<String, i64>>,
}

/// Returns the sweep's backtest as one that could be submitted by itself, so that it can go through the same checks.
pub fn complete_backtest(request: &NewSweep) -> Result<NewInstance, Invalid> {
    let backtest = request.backtest.clone();
    if backtest.kind != Kind::Backtest || backtest.cbot.is_none() {
        return Err(Invalid("backtest: must be of the kind `backtest`, with a `cbot`".into()));
    }
    if request.max_parallel == Some(0) {
        return Err(Invalid("maxParallel: must be 1 or more".into()));
    }
    if backtest.redownload_data == Some(true) {
        return Err(Invalid(
            "redownloadData: every member would download it again; use a single backtest".into(),
        ));
    }
    let periods = if request.periods.is_empty() { backtest.period.as_slice() } else { &request.periods };
    Ok(NewInstance {
        // If the period comes from a file or a saved set, the mode is chosen when the backtest is checked.
        data_mode: match periods {
            [] => backtest.data_mode,
            periods => Some(DataMode::choose(backtest.data_mode, periods)?),
        },
        symbol: request.symbols.first().cloned().or(backtest.symbol),
        period: request.periods.first().cloned().or(backtest.period),
        retries: backtest.retries.or(Some(DEFAULT_RETRIES)),
        ..backtest
    })
}

impl SweepSpec {
    /// Builds the plan and checks it. `backtest` is the result of [`complete_backtest`] after it has been checked.
    pub fn new(request: &NewSweep, backtest: Definition) -> Result<Self, Invalid> {
        let Definition { requirements, priority, policy, cbot, mut spec, .. } = backtest;
        let work =
            std::mem::replace(&mut spec.work, Work::Plain { args: Vec::new(), files: BTreeMap::new() });
        let (Some(cbot), Work::Cbot(job @ Job { backtest: Some(options), .. })) = (cbot, &work) else {
            return Err(Invalid("backtest: must be of a cBot".into()));
        };
        let dates = Dates { from: options.from, to: options.to };
        let axes =
            request.vary.iter().map(|(name, values)| Axis { name: name.clone(), values: values.clone() });
        let windows = match (request.walk_forward, request.holdout) {
            (Some(_), Some(_)) => {
                return Err(Invalid("holdout: a walk forward tests on unseen dates already".into()));
            }
            (Some(walk), None) => walk.windows(dates)?,
            (None, Some(holdout)) => vec![Window::holding_out(dates, holdout)?],
            (None, None) => vec![Window { training: dates, test: None }],
        };
        let plan = Plan {
            windows,
            symbols: listed("symbols", &request.symbols, &job.symbol)?,
            periods: listed("periods", &request.periods, &job.period)?,
            axes: axes.collect(),
            sample: request.sample,
            guided: guided(request)?,
            present_candidates: None,
            proposals: BTreeMap::new(),
        };
        plan.check()?;
        if plan.guided.is_some() && request.filter.as_ref().is_some_and(Filter::is_about_markets) {
            let advice =
                "filter: each symbol and period gets a share of the budget, so list only those that you want";
            return Err(Invalid(advice.into()));
        }
        let lower = |name: &ParameterName| name.as_str().to_lowercase();
        distinct("vary", request.vary.keys().map(lower))?;
        for Axis { name, values } in &plan.axes {
            if spec.secret_parameters.iter().any(|secret| lower(secret) == lower(name)) {
                return Err(Invalid(format!("vary: {name} is secret, and the ranking would show it")));
            }
            if values.representative().iter().any(|value| value.contains('\0')) {
                return Err(Invalid(format!("vary: a value of {name} has a NUL character")));
            }
        }
        Ok(Self {
            plan,
            dates,
            walk_forward: request.walk_forward,
            holdout: request.holdout,
            keep_reports: request.keep_reports,
            rank: request.rank.unwrap_or(Metric::NetProfit),
            filter: request.filter.clone().unwrap_or_default(),
            requirements,
            priority,
            policy,
            cbot,
            tag: request.backtest.tag.clone(),
            job: job.clone(),
            spec,
            enum_numbers: BTreeMap::new(),
        })
    }

    /// Whether a replica of release 0.1.0 would fail to read this, or would run it wrongly.
    pub fn is_new_to_first_release(&self) -> bool {
        self.plan.guided.is_some()
            || self.keep_reports.is_some()
            || !self.rank.is_in_first_release()
            || self.filter.in_first_release() != self.filter
            || self.job.backtest.as_ref().is_some_and(|options| !options.newer_flags().is_empty())
    }

    pub fn needs_trade_scope(&self) -> bool {
        Spec { work: Work::Cbot(self.job.clone()), ..self.spec.clone() }.needs_trade_scope()
    }

    /// Checks every name and value, spells the names of parameters and of enums' values as the cBot does, and
    /// returns the warnings.
    ///
    /// `typed` are the fixed parameters that did not come from a file or a saved set.
    pub fn validate_parameters(
        &mut self,
        metadata: &Metadata,
        typed: &Parameters,
    ) -> Result<Vec<String>, Invalid> {
        for Axis { name, values } in &mut self.plan.axes {
            self.job.parameters.remove(name);
            let declared = metadata.find(name)?;
            *name = declared.name.clone();
            values.representative().iter().try_for_each(|value| declared.check_value(value))?;
            // A range with more values than the enum has contains one that the enum lacks.
            if !declared.choices.is_empty() {
                let mut names = Vec::new();
                for value in
                    (0..values.count().min(declared.choices.len() as u64 + 1)).map(|index| values.get(index))
                {
                    declared.check_value(&value)?;
                    names.push(declared.name_of(&value).unwrap_or(&value).to_owned());
                }
                *values = Values::List(names);
                self.enum_numbers.insert(name.clone(), declared.choices.clone());
            }
            if let Values::List(list) = values {
                distinct(name.as_str(), list.iter().map(|value| declared.meaning(value)))?;
            }
        }
        let fixed = metadata.validate_parameters(&self.job.parameters, typed, &self.spec.secret_parameters);
        fixed.check()?;
        self.job.parameters = fixed.parameters;
        Ok(fixed.warnings)
    }

    /// Returns a member's job, or `None` if the sweep has no such member.
    pub fn job(&self, member: MemberNumber) -> Option<Job> {
        let point = self.plan.point(member)?;
        let mut job = self.job.clone();
        job.symbol = point.symbol.clone();
        job.period = point.period.clone();
        let options = job.backtest.as_mut()?;
        options.from = point.dates.from;
        options.to = point.dates.to;
        job.parameters.extend(point.values.into_iter().map(|(name, value)| (name.clone(), value)));
        for (name, numbers) in &self.enum_numbers {
            if let Some(number) = job.parameters.find(name).and_then(|(_, value)| numbers.get(value)) {
                job.parameters.set(name.clone(), number.to_string());
            }
        }
        Some(job)
    }

    pub fn spec(&self, member: MemberNumber) -> Option<Spec> {
        Some(Spec { work: Work::Cbot(self.job(member)?), ..self.spec.clone() })
    }

    /// Returns what is shown of a member. Unlike [`Self::job`], this does not copy the parameters that do not vary.
    pub fn details(&self, member: MemberNumber) -> Option<CbotDetails> {
        let point = self.plan.point(member)?;
        let mut details = self.cbot.clone();
        details.symbol = point.symbol.clone();
        details.period = point.period.clone();
        let options = details.backtest.as_mut()?;
        options.from = point.dates.from;
        options.to = point.dates.to;
        Some(details)
    }

    pub fn parameter_set(&self, member: MemberNumber) -> Option<ParameterSet> {
        let Job { symbol, period, parameters, .. } = self.job(member)?;
        let secret_parameters = self.spec.secret_parameters.clone();
        Some(ParameterSet { symbol: Some(symbol), period: Some(period), parameters, secret_parameters })
    }

    /// Returns the request that starts a member trading, with the very version of the cBot that was tested.
    pub fn run(&self, member: MemberNumber, run: MemberRun) -> Option<NewInstance> {
        let mut set = self.parameter_set(member)?;
        let MemberRun { account, name, on_node_loss, restart, labels, parameters, unchecked } = run;
        let changes = parameters.unwrap_or_default();
        // The sweep has checked its own parameters, or was asked not to.
        let unchecked = Some(changes.is_empty() || unchecked == Some(true));
        set.parameters.extend(changes);
        Some(NewInstance {
            name,
            on_node_loss,
            restart,
            labels,
            account: Some(account),
            cbot: self.cbot.id.to_string().parse().ok(),
            tag: self.tag.clone(),
            symbol: set.symbol,
            period: set.period,
            parameters: Some(set.parameters),
            secret_parameters: Some(set.secret_parameters),
            full_access: Some(self.job.full_access),
            env: Some(self.spec.env.clone()),
            memory_mib: self.spec.memory_mib,
            unchecked,
            ..NewInstance::of_kind(Kind::Run)
        })
    }
}

/// Returns the settings of the guided search, if the request asks for one.
fn guided(NewSweep { search, budget, seed, patience, .. }: &NewSweep) -> Result<Option<Guided>, Invalid> {
    match (search, budget) {
        (Some(SearchMethod::Guided), &Some(budget)) => {
            Ok(Some(Guided { budget, seed: seed.unwrap_or(0), patience: *patience }))
        }
        (Some(SearchMethod::Guided), None) => {
            Err(Invalid("budget: is missing, and a guided search needs it".into()))
        }
        _ if budget.or(*seed).or(*patience).is_some() => {
            Err(Invalid("search: `budget`, `seed` and `patience` are only for the search `guided`".into()))
        }
        _ => Ok(None),
    }
}

/// Returns the symbols or periods that were given, or else the backtest's own one.
fn listed<T: Clone + Display>(field: &str, given: &[T], otherwise: &T) -> Result<Vec<T>, Invalid> {
    if given.len() > MAX_MARKETS {
        return Err(Invalid(format!("{field}: the limit is {MAX_MARKETS}")));
    }
    distinct(field, given.iter().map(|item| item.to_string().to_uppercase()))?;
    Ok(if given.is_empty() { vec![otherwise.clone()] } else { given.into() })
}

/// Refuses a list in which an item is repeated.
fn distinct<T: Clone + Display + Eq + Hash>(
    field: &str,
    mut all: impl Iterator<Item = T>,
) -> Result<(), Invalid> {
    let mut seen = HashSet::new();
    match all.find(|item| !seen.insert(item.clone())) {
        Some(repeat) => Err(Invalid(format!("{field}: {repeat} is given twice"))),
        None => Ok(()),
    }
}
