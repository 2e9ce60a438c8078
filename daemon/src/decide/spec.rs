//! What an instance is to run, checked when it is submitted.

use std::collections::{BTreeMap, BTreeSet};

use cfleet_api_types::{CbotId, MASK, NewInstance, OnNodeLoss, ParameterSet};
use cfleet_ctrader_cli::{BacktestOptions, DataMode, Job, ParameterName, Parameters};
use cfleet_types::{
    Blob, Capability, EnvName, FileName, Image, Invalid, Kind, Label, MIB, Name, Schedule, Secret, Text,
    did_you_mean,
};
use serde::{Deserialize, Serialize};

use super::snapshot::Policy;

const MAX_RETRIES: u16 = 100;
const MAX_LABELS: usize = 32;
pub(super) const PRIORITIES: std::ops::RangeInclusive<i32> = -100..=100;

const MAX_FILES: usize = 256;
const MAX_FILE_BYTES: usize = 64 * MIB;
/// The limit on arguments and environment together. It is well within what the kernel lets a new process have.
const MAX_COMMAND_BYTES: usize = MIB / 2;
const MAX_COMMAND_ITEMS: usize = 4096;
const MEMORY_MIB: std::ops::RangeInclusive<u32> = 16..=4 * 1024 * 1024;

/// What an instance's container is to run. It is stored encrypted, since it may contain secrets. A cBot's file and
/// password are not part of it, and are read anew for each attempt.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    pub work: Work,
    pub env: BTreeMap<EnvName, Text>,
    pub memory_mib: Option<u32>,
    pub pull: bool,
    #[serde(default)]
    pub secret_parameters: BTreeSet<ParameterName>,
}

impl Spec {
    /// Whether an API token needs the scope `trade` even to backtest this. A cBot that has full access, or variables
    /// for its runtime, is taken to be able to trade.
    pub fn needs_trade_scope(&self) -> bool {
        matches!(&self.work, Work::Cbot(job) if job.full_access || !self.env.is_empty())
    }

    pub fn file_bytes(&self) -> usize {
        let Work::Plain { files, .. } = &self.work else { return 0 };
        files.values().map(|file| file.len()).sum()
    }

    /// Returns the cBot's parameters as anyone may see them, or `None` unless the work is a cBot.
    pub fn masked_parameters(&self) -> Option<Parameters> {
        let Work::Cbot(job) = &self.work else { return None };
        let mut parameters = job.parameters.clone();
        parameters.extend(self.secret_parameters.iter().map(|name| (name.clone(), MASK.to_owned())));
        Some(parameters)
    }

    /// Returns the values of the secret parameters, which the agent masks in the log. It returns `None` unless the
    /// work is a cBot.
    pub fn secrets(&self) -> Option<Vec<Secret>> {
        let Work::Cbot(job) = &self.work else { return None };
        let found = self.secret_parameters.iter().filter_map(|name| job.parameters.find(name));
        Some(found.map(|(_, value)| value.into()).collect())
    }
}

/// The three things that a container can be started for.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    /// Any image runs with these arguments and files.
    Plain { args: Vec<Text>, files: BTreeMap<FileName, Blob> },
    /// The cTrader CLI runs or backtests a cBot.
    Cbot(Job),
    /// The cTrader CLI prints this cBot's metadata.
    Inspection(CbotId),
}

/// Where the image comes from.
#[derive(Debug)]
pub enum Source {
    /// The request names the image of a plain container.
    Image(Image),
    /// The request names a stored cBot and account, which the caller looks up. The image is the cTrader CLI's.
    Library { cbot: Name, account: Name, tag: Option<Name> },
}

/// A request that has passed the checks which need no database, with its defaults filled in.
#[derive(Debug)]
pub struct Checked {
    pub source: Source,
    pub spec: Spec,
    pub policy: Policy,
    pub needs: Vec<Capability>,
    pub labels: Vec<Label>,
    pub priority: i32,
    pub schedule: Option<Schedule>,
}

/// Fills in from a parameter set what the request leaves open.
pub fn apply_defaults(request: &mut NewInstance, mut set: ParameterSet) {
    set.parameters.extend(request.parameters.take().unwrap_or_default());
    request.parameters = Some(set.parameters);
    request.secret_parameters.get_or_insert_default().extend(set.secret_parameters);
    request.symbol = request.symbol.take().or(set.symbol);
    request.period = request.period.take().or(set.period);
}

/// Returns the names of the secrets as the parameters spell them. It refuses a name that has no value, since a
/// misspelt one would leave its secret unmasked.
pub fn secrets_among(
    parameters: &Parameters,
    secrets: &BTreeSet<ParameterName>,
) -> Result<BTreeSet<ParameterName>, Invalid> {
    let find = |name| {
        parameters.find(name).map(|(known, _)| known.clone()).ok_or_else(|| {
            let hint = did_you_mean(name.as_str(), parameters.iter().map(|(known, _)| known.as_str()));
            Invalid(format!("secretParameters: {name} is given no value{hint}"))
        })
    };
    secrets.iter().map(find).collect()
}

/// Checks that a request's fields fit together and keep within their limits, and sorts them into what is stored.
pub fn check(request: &NewInstance) -> Result<Checked, Invalid> {
    check_fields(request)?;
    check_limits(request)?;
    let request = request.clone();
    let policy = Policy {
        retries: request.retries.unwrap_or(0),
        on_node_loss: request.on_node_loss.unwrap_or(OnNodeLoss::Fail),
        restart: request.restart,
        time_limit: request.time_limit,
    };
    let secret_parameters = secrets_among(
        &request.parameters.clone().unwrap_or_default(),
        &request.secret_parameters.clone().unwrap_or_default(),
    )?;
    let (source, work) = match request.cbot.clone() {
        Some(cbot) => {
            let account = required(request.account.clone(), "account", "a cBot")?;
            (Source::Library { cbot, account, tag: request.tag.clone() }, Work::Cbot(job(&request)?))
        }
        None => (
            Source::Image(required(request.image, "image", "an instance without a `cbot`")?),
            Work::Plain { args: request.args.unwrap_or_default(), files: request.files.unwrap_or_default() },
        ),
    };
    let spec = Spec {
        work,
        env: request.env.unwrap_or_default(),
        memory_mib: request.memory_mib,
        pull: request.pull == Some(true),
        secret_parameters,
    };
    let needs = needed_capabilities(&spec, policy);
    // The labels are sorted and made distinct, so that equal requirements compare as equal.
    let labels = BTreeSet::from_iter(request.labels.unwrap_or_default()).into_iter().collect();
    let schedule =
        request.schedule.map(|times| Schedule { times, zone: request.time_zone.unwrap_or_default() });
    Ok(Checked { source, spec, policy, needs, labels, priority: request.priority.unwrap_or(0), schedule })
}

pub(super) fn needed_capabilities(spec: &Spec, policy: Policy) -> Vec<Capability> {
    let mut needs = Vec::new();
    if !spec.env.is_empty() {
        needs.push(Capability::Env);
    }
    if spec.memory_mib.is_some() {
        needs.push(Capability::Limits);
    }
    if spec.pull {
        needs.push(Capability::Pull);
    }
    if !spec.secret_parameters.is_empty() || policy.restart.is_some_and(|restart| restart.when_unhealthy) {
        needs.push(Capability::Console);
    }
    if policy.on_node_loss == OnNodeLoss::Failover {
        needs.push(Capability::Fence);
    }
    if let Work::Cbot(Job { backtest: Some(BacktestOptions { monte_carlo: Some(_), .. }), .. }) = spec.work {
        needs.push(Capability::MonteCarlo);
    }
    needs
}

fn job(request: &NewInstance) -> Result<Job, Invalid> {
    let backtest = match request.kind {
        Kind::Run => None,
        Kind::Backtest => Some(BacktestOptions {
            from: required(request.from, "from", "a cBot backtest")?,
            to: required(request.to, "to", "a cBot backtest")?,
            data_mode: DataMode::choose(request.data_mode, &request.period)?,
            balance: request.balance.unwrap_or(BacktestOptions::DEFAULT_BALANCE),
            commission: request.commission,
            commission_type: request.commission_type,
            spread: request.spread,
            commission_auto: request.commission_auto == Some(true),
            precise_conversion: request.precise_conversion == Some(true),
            redownload_data: request.redownload_data == Some(true),
            equity_x_axis: request.equity_x_axis,
            monte_carlo: request.monte_carlo,
        }),
    };
    if let Some(options) = &backtest {
        options.check()?;
    }
    Ok(Job {
        symbol: required(request.symbol.clone(), "symbol", "a cBot")?,
        period: required(request.period.clone(), "period", "a cBot")?,
        parameters: request.parameters.clone().unwrap_or_default(),
        full_access: request.full_access == Some(true),
        backtest,
    })
}

fn required<T>(value: Option<T>, field: &str, by: &str) -> Result<T, Invalid> {
    value.ok_or_else(|| Invalid(format!("{field}: is missing, and {by} needs it")))
}

/// Refuses a field that would have no effect, since its sender expects one.
fn check_fields(request: &NewInstance) -> Result<(), Invalid> {
    let only_for = |applies: bool, what: &str, fields: &[(&str, bool)]| {
        let first_set = fields.iter().find(|(_, is_set)| *is_set);
        match first_set {
            Some((field, _)) if !applies => {
                Err(Invalid(format!("{field}: is only for {what}; leave it out")))
            }
            _ => Ok(()),
        }
    };
    let is_run = request.kind == Kind::Run;
    let is_cbot = request.cbot.is_some();
    only_for(
        !is_run,
        "backtests",
        &[
            ("retries", request.retries.is_some_and(|retries| retries > 0)),
            ("timeLimit", request.time_limit.is_some()),
        ],
    )?;
    let fails_over = request.on_node_loss == Some(OnNodeLoss::Failover);
    only_for(
        is_run,
        "runs",
        &[
            ("onNodeLoss", fails_over),
            ("restart", request.restart.is_some()),
            ("force", request.force == Some(true)),
            ("schedule", request.schedule.is_some()),
            ("group", request.group.is_some()),
        ],
    )?;
    only_for(is_run && is_cbot, "runs of a `cbot`", &[("tradeLabel", request.trade_label.is_some())])?;
    only_for(
        request.schedule.is_some(),
        "runs with a `schedule`",
        &[("timeZone", request.time_zone.is_some())],
    )?;
    only_for(
        !is_cbot,
        "plain containers, without a `cbot`",
        &[
            ("image", request.image.is_some()),
            ("args", request.args.is_some()),
            ("files", request.files.is_some()),
        ],
    )?;
    only_for(
        is_cbot,
        "instances with a `cbot`",
        &[
            ("account", request.account.is_some()),
            ("tag", request.tag.is_some()),
            ("symbol", request.symbol.is_some()),
            ("period", request.period.is_some()),
            ("parameters", request.parameters.is_some()),
            ("cbotset", request.cbotset.is_some()),
            ("parameterSet", request.parameter_set.is_some()),
            ("secretParameters", request.secret_parameters.is_some()),
            ("restart.whenUnhealthy", request.restart.is_some_and(|restart| restart.when_unhealthy)),
            ("fullAccess", request.full_access.is_some()),
            ("unchecked", request.unchecked == Some(true)),
        ],
    )?;
    only_for(
        is_cbot && !is_run,
        "backtests with a `cbot`",
        &[
            ("from", request.from.is_some()),
            ("to", request.to.is_some()),
            ("dataMode", request.data_mode.is_some()),
            ("balance", request.balance.is_some()),
            ("commission", request.commission.is_some()),
            ("commissionType", request.commission_type.is_some()),
            ("spread", request.spread.is_some()),
            ("commissionAuto", request.commission_auto == Some(true)),
            ("preciseConversion", request.precise_conversion == Some(true)),
            ("redownloadData", request.redownload_data == Some(true)),
            ("equityXAxis", request.equity_x_axis.is_some()),
            ("monteCarlo", request.monte_carlo.is_some()),
        ],
    )
}

/// Refuses a request with a value that is out of range, or with too many or too large files, arguments or parameters.
pub fn check_limits(request: &NewInstance) -> Result<(), Invalid> {
    let at_most = |field: &str, amount: usize, limit: usize, unit: &str| {
        if amount > limit {
            return Err(Invalid(format!("{field}: the limit is {limit} {unit}")));
        }
        Ok(())
    };
    let files = request.files.iter().flatten().map(|(_, content)| content.len());
    let args = request.args.iter().flatten().map(|arg| arg.as_str().len());
    let env = request.env.iter().flatten().map(|(name, value)| name.as_str().len() + value.as_str().len());
    let command = args.chain(env);
    let parameters =
        request.parameters.iter().flat_map(|parameters| parameters.iter()).map(|(_, value)| value.len());
    at_most("retries", request.retries.unwrap_or(0).into(), MAX_RETRIES.into(), "retries")?;
    at_most("files", files.clone().count(), MAX_FILES, "files")?;
    at_most("files", files.sum::<usize>().div_ceil(MIB), MAX_FILE_BYTES / MIB, "MiB in all")?;
    at_most("args and env", command.clone().count(), MAX_COMMAND_ITEMS, "items in all")?;
    at_most("args and env", command.sum(), MAX_COMMAND_BYTES, "bytes in all")?;
    at_most("parameters", parameters.sum(), MIB, "bytes in all")?;
    at_most("labels", request.labels.iter().flatten().count(), MAX_LABELS, "labels")?;
    if request.priority.is_some_and(|priority| !PRIORITIES.contains(&priority)) {
        return Err(Invalid(format!(
            "priority: must be from {} to {}",
            PRIORITIES.start(),
            PRIORITIES.end()
        )));
    }
    if request.time_limit.is_some_and(|limit| limit.0.as_secs() == 0) {
        return Err(Invalid("timeLimit: must be 1s or more".into()));
    }
    if request.memory_mib.is_some_and(|limit| !MEMORY_MIB.contains(&limit)) {
        return Err(Invalid(format!(
            "memoryMib: must be from {} to {}",
            MEMORY_MIB.start(),
            MEMORY_MIB.end()
        )));
    }
    Ok(())
}
