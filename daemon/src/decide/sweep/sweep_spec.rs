//! A sweep as it is stored: one backtest, and the plan by which its members differ from that.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::hash::Hash;

use cfleet_api_types::{CbotDetails, MemberRun, NewInstance, NewSweep, ParameterSet};
use cfleet_ctrader_cli::{DataMode, Job, Metadata, ParameterName, Parameters};
use cfleet_sweep::{Axis, Dates, Filter, MemberNumber, Metric, Plan, Values, WalkForward, Window};
use cfleet_types::{Invalid, Kind, Name};
use serde::{Deserialize, Serialize};

use crate::decide::placement::Requirements;
use crate::decide::snapshot::Policy;
use crate::decide::spec::{Spec, Submission, Work};

const DEFAULT_RETRIES: u16 = 2;
const MOST_MARKETS: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SweepSpec {
    pub plan: Plan,
    pub dates: Dates,
    pub walk_forward: Option<WalkForward>,
    pub rank: Metric,
    pub filter: Filter,
    pub demand: Requirements,
    pub priority: i32,
    pub policy: Policy,
    pub cbot: CbotDetails,
    tag: Option<Name>,
    job: Job,
    /// Its `work` stands in for each member's.
    spec: Spec,
    /// What cTrader is given in place of an enum's names.
    enum_numbers: BTreeMap<ParameterName, BTreeMap<String, i64>>,
}

/// The sweep's backtest as one that could be submitted by itself.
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
        // With a period from a file or a saved set, the check of the backtest chooses.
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
    /// `backtest` is what [`complete_backtest`] has become.
    pub fn new(request: &NewSweep, backtest: Submission) -> Result<Self, Invalid> {
        let Submission { demand, priority, policy, cbot, mut spec, .. } = backtest;
        let work =
            std::mem::replace(&mut spec.work, Work::Plain { args: Vec::new(), files: BTreeMap::new() });
        let (Some(cbot), Work::Cbot(job @ Job { backtest: Some(options), .. })) = (cbot, &work) else {
            return Err(Invalid("backtest: must be of a cBot".into()));
        };
        let dates = Dates { from: options.from, to: options.to };
        let axes =
            request.vary.iter().map(|(name, values)| Axis { name: name.clone(), values: values.clone() });
        let plan = Plan {
            windows: request
                .walk_forward
                .map_or(Ok(vec![Window { training: dates, test: None }]), |walk| walk.windows(dates))?,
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
            if values.telling().iter().any(|value| value.contains('\0')) {
                return Err(Invalid(format!("vary: a value of {name} has a NUL character")));
            }
        }
        Ok(Self {
            plan,
            dates,
            walk_forward: request.walk_forward,
            rank: request.rank.unwrap_or(Metric::NetProfit),
            filter: request.filter.clone().unwrap_or_default(),
            demand,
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
    pub fn conform(&mut self, metadata: &Metadata, typed: &Parameters) -> Result<Vec<String>, Invalid> {
        for Axis { name, values } in &mut self.plan.axes {
            self.job.parameters.remove(name);
            let declared = metadata.find(name)?;
            *name = declared.name.clone();
            for value in values.telling() {
                declared.check_value(&value, false)?;
                if let Some(number) = declared.number_of(&value) {
                    self.enum_numbers.entry(name.clone()).or_default().insert(value, number);
                }
            }
            if let Values::List(list) = values {
                distinct(name.as_str(), list.iter().map(|value| declared.meaning(value)))?;
            }
        }
        let fixed = metadata.conform(&self.job.parameters, typed, &self.spec.secret_parameters);
        fixed.check()?;
        self.job.parameters = fixed.parameters;
        Ok(fixed.warnings)
    }

    pub fn job(&self, member: MemberNumber) -> Option<Job> {
        let (point, mut job) = (self.plan.point(member)?, self.job.clone());
        (job.symbol, job.period) = (point.symbol.clone(), point.period.clone());
        let options = job.backtest.as_mut()?;
        (options.from, options.to) = (point.dates.from, point.dates.to);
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

    /// Unlike [`Self::job`], this costs nothing for the parameters that do not vary.
    pub fn details(&self, member: MemberNumber) -> Option<CbotDetails> {
        let (point, mut details) = (self.plan.point(member)?, self.cbot.clone());
        (details.symbol, details.period) = (point.symbol.clone(), point.period.clone());
        let options = details.backtest.as_mut()?;
        (options.from, options.to) = (point.dates.from, point.dates.to);
        Some(details)
    }

    pub fn parameter_set(&self, member: MemberNumber) -> Option<ParameterSet> {
        let Job { symbol, period, parameters, .. } = self.job(member)?;
        let secret_parameters = self.spec.secret_parameters.clone();
        Some(ParameterSet { symbol: Some(symbol), period: Some(period), parameters, secret_parameters })
    }

    /// With the very version of the cBot that was tested.
    pub fn run(&self, member: MemberNumber, run: MemberRun) -> Option<NewInstance> {
        let (set, MemberRun { account, name, on_node_loss, restart, labels }) =
            (self.parameter_set(member)?, run);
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
            // The sweep has checked them, or was told not to.
            unchecked: Some(true),
            ..NewInstance::of_kind(Kind::Run)
        })
    }
}

fn listed<T: Clone + Display>(field: &str, given: &[T], otherwise: &T) -> Result<Vec<T>, Invalid> {
    if given.len() > MOST_MARKETS {
        return Err(Invalid(format!("{field}: the limit is {MOST_MARKETS}")));
    }
    distinct(field, given.iter().map(|item| item.to_string().to_uppercase()))?;
    Ok(if given.is_empty() { vec![otherwise.clone()] } else { given.into() })
}

fn distinct<T: Clone + Display + Eq + Hash>(
    field: &str,
    mut all: impl Iterator<Item = T>,
) -> Result<(), Invalid> {
    let mut seen = HashSet::new();
    all.find(|item| !seen.insert(item.clone()))
        .map_or(Ok(()), |repeat| Err(Invalid(format!("{field}: {repeat} is given twice"))))
}
