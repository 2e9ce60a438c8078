//! A sweep as it is stored: one backtest, and the plan by which its members differ from that.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::hash::Hash;

use cfleet_api_types::{CbotDetails, MemberRun, NewInstance, NewSweep, ParameterSet};
use cfleet_ctrader_cli::{DataMode, Job, Metadata, ParameterName, Parameters};
use cfleet_sweep::{Axis, Dates, Filter, MemberNumber, Metric, Plan, Values, WalkForward, Window};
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
        let windows = match request.walk_forward {
            Some(walk) => walk.windows(dates)?,
            None => vec![Window { training: dates, test: None }],
        };
        let plan = Plan {
            windows,
            symbols: listed("symbols", &request.symbols, &job.symbol)?,
            periods: listed("periods", &request.periods, &job.period)?,
            axes: axes.collect(),
            sample: request.sample,
        };
        plan.check()?;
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

    pub fn needs_trade_scope(&self) -> bool {
        Spec { work: Work::Cbot(self.job.clone()), ..self.spec.clone() }.needs_trade_scope()
    }

    /// Checks every name and value, spells the names as the cBot does, and returns the warnings.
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
            for value in values.representative() {
                declared.check_value(&value)?;
                if let Some(number) = declared.number_of(&value) {
                    self.enum_numbers.entry(name.clone()).or_default().insert(value, number);
                }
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
        let set = self.parameter_set(member)?;
        let MemberRun { account, name, on_node_loss, restart, labels } = run;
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
            // The sweep has checked the parameters, or was asked not to.
            unchecked: Some(true),
            ..NewInstance::of_kind(Kind::Run)
        })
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
