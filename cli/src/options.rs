//! The flags that `run`, `backtest` and `sweep` share, and the part of a request that each fills in.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cfleet_api_types::{NewInstance, OnNodeLoss, RestartOptions, RestartPolicy, RunOptions};
use cfleet_ctrader_cli::{
    CbotSet, CommissionType, DataMode, EquityAxis, Moment, MonteCarlo, MonteCarloMethod, ParameterName,
};
use cfleet_types::{
    Blob, EnvName, HumanDuration, Invalid, Kind, Label, Name, Text, WeeklyTimes, Zone, did_you_mean,
};
use rust_decimal::Decimal;

use crate::cbots::{is_algo_file, upload_or_find};
use crate::client::Client;
use crate::files::has_extension;
use crate::names::find_account;

/// The arguments that choose a cBot, its parameters and its account.
#[derive(clap::Args)]
pub struct CbotFlags {
    /// The cBot: an .algo file, which is then uploaded, or an uploaded cBot as NAME or NAME@VERSION
    cbot: Option<String>,
    /// A .cbotset file from cTrader, with the cBot's parameters, symbol and period. A sweep also takes an
    /// .optset file. Parameters that are given nowhere keep the cBot's defaults
    cbotset: Option<PathBuf>,
    /// The number or name of an account from `cfleet account add`. A cBot needs one even for a backtest
    #[arg(long)]
    account: Option<Name>,
    /// Use the parameters that `cfleet params save` saved under this name, in place of a .cbotset file
    #[arg(long, value_name = "NAME", conflicts_with = "cbotset")]
    set: Option<Name>,
    /// Mask the value of this parameter in the log. Separate several names with commas
    #[arg(long = "secret", value_name = "PARAMETER", value_delimiter = ',')]
    secrets: Vec<ParameterName>,
    /// The version of the cTrader CLI to use, as the tag of its image, such as 5.9.11. The default is the
    /// coordinator's setting `console.tag`
    #[arg(long)]
    tag: Option<Name>,
    /// Pass --full-access to the cTrader CLI. On Linux, a cBot can use its files and the network with or
    /// without this
    #[arg(long)]
    full_access: bool,
}

/// The options that only backtests and sweeps have.
#[derive(clap::Args)]
pub struct BacktestFlags {
    /// The first day or minute to test, in UTC, such as 2025-01-01 or '2025-01-01 14:30'. A cBot needs it
    #[arg(long)]
    from: Option<Moment>,
    /// The end of the test, in UTC. A date without a time includes that whole day. A cBot needs it
    #[arg(long)]
    to: Option<Moment>,
    /// The prices to test on: ticks, m1 (one-minute bars) or open (opening prices). The default is m1, or ticks
    /// for tick, Renko and range periods
    #[arg(long)]
    data_mode: Option<DataMode>,
    /// The starting balance in the account's currency, such as 2500.50. The default is 10000
    #[arg(long, allow_negative_numbers = true, value_parser = money)]
    balance: Option<Decimal>,
    /// The commission to charge, in the unit of --commission-type. Without it, cTrader's default applies
    #[arg(long, allow_negative_numbers = true)]
    commission: Option<Decimal>,
    /// The unit of --commission: UsdPerMillionUsdVolume (cTrader's default), UsdPerOneLot,
    /// PercentageOfTradingVolume or QuoteCurrencyPerOneLot
    #[arg(long)]
    commission_type: Option<CommissionType>,
    /// The spread to test with, in pips. Without it, cTrader's default applies
    #[arg(long, allow_negative_numbers = true)]
    spread: Option<Decimal>,
    /// Charge the symbol's own commission, in place of --commission
    #[arg(long)]
    commission_auto: bool,
    /// Convert profits at historical exchange rates
    #[arg(long)]
    precise_conversion: bool,
    /// Download the market data even if the node has it. A sweep cannot
    #[arg(long)]
    redownload_data: bool,
    /// What the equity chart of cTrader's report runs along: Time or Trades
    #[arg(long, value_name = "AXIS")]
    equity_x_axis: Option<EquityAxis>,
    /// Have cTrader make a Monte Carlo test: reshuffle, bootstrap, block, stationary or synthetic. `cfleet report
    /// --monte-carlo` prints its result
    #[arg(long, value_name = "METHOD")]
    mc_method: Option<MonteCarloMethod>,
    /// The number of iterations of the Monte Carlo test
    #[arg(long, value_name = "COUNT", requires = "mc_method")]
    mc_iterations: Option<u32>,
    /// The seed of the Monte Carlo test
    #[arg(long, value_name = "SEED", requires = "mc_method")]
    mc_seed: Option<u32>,
    /// How many times to try again after a lost node, a reboot or a timeout in cTrader. The default is 0, or 2
    /// in a sweep
    #[arg(long)]
    retries: Option<u16>,
    /// Fail a backtest once it has run this long, such as 30m. By default there is no limit
    #[arg(long)]
    time_limit: Option<HumanDuration>,
}

/// The options that say what becomes of a run when something goes wrong.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("restarts").multiple(true)))]
pub struct RunFlags {
    /// Start the run again after a reboot, and move it to another node if its own is lost, once the old
    /// container is certain to be dead. By default, a run fails if its node is lost
    #[arg(long)]
    failover: bool,
    /// Start the run again after a reboot, and after up to this many crashes in a row. By default, a crash
    /// fails the run
    #[arg(long, value_name = "LIMIT", group = "restarts")]
    restart: Option<u16>,
    /// Also restart a cBot that stays unable to trade, such as one that cannot connect. Without --restart, the
    /// limit is 3 times in a row
    #[arg(long, group = "restarts")]
    restart_unhealthy: bool,
    /// The pause before the first restart, which doubles with each crash in a row. The default is 5s
    #[arg(long, requires = "restarts")]
    restart_delay: Option<HumanDuration>,
}

/// The options that say at which times of the week a run is running.
#[derive(clap::Args)]
pub struct ScheduleFlags {
    /// Run only at these times of the week, such as 'Sun 22:05-Fri 20:55' or 'Mon-Fri 08:00-17:00'. For several
    /// windows, repeat the flag or separate them with commas. Positions stay open when a window ends
    #[arg(long, value_name = "TIMES")]
    schedule: Vec<String>,
    /// The time zone of the schedule, such as Europe/London. The default is UTC
    #[arg(long, value_name = "ZONE")]
    pub time_zone: Option<Zone>,
}

impl ScheduleFlags {
    pub fn times(&self) -> Result<Option<WeeklyTimes>> {
        if self.schedule.is_empty() {
            return Ok(None);
        }
        self.schedule.join(",").parse().map(Some).context("--schedule")
    }
}

/// The options that say when, where and how any container runs.
#[derive(clap::Args)]
pub struct ContainerFlags {
    /// A priority from -100 to 100. Of your queued work, the highest starts first. The default is 0
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Use only nodes that have this label. Separate several labels with commas; a node needs them all
    #[arg(long = "label", value_name = "LABEL", value_delimiter = ',')]
    labels: Vec<Label>,
    /// The container's memory limit in MiB, which is reserved on its node. The default is the node's own limit
    #[arg(long)]
    memory_mib: Option<u32>,
    /// Download the image again even if the node already has it
    #[arg(long)]
    pull: bool,
    /// Set an environment variable in the container. Repeat the flag for more
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair::<EnvName, Text>)]
    env: Vec<(EnvName, Text)>,
}

/// A request that is complete but for what only the cluster knows: the ids of its account and its cBot.
pub struct Draft {
    /// The request, whose `account` and `cbot` are still as the user typed them.
    pub request: NewInstance,
    /// The file to upload, if the user gave one in place of a cBot's name.
    pub algo_file: Option<PathBuf>,
}

impl Draft {
    /// Looks up the account, and uploads or looks up the cBot. A plain container has neither.
    pub async fn resolve(self, client: &Client) -> Result<NewInstance> {
        let mut request = self.request;
        if let Some(account) = &request.account {
            request.account = Some(find_account(client, account).await?.id.to_string().parse()?);
        }
        request.cbot = upload_or_find(client, self.algo_file.as_deref(), request.cbot.as_ref()).await?;
        Ok(request)
    }
}

impl CbotFlags {
    /// Refuses a bare word without an account, which is more likely a mistyped subcommand than a cBot.
    pub fn refuse_mistyped(&self, command: clap::Command) -> Result<()> {
        let Some(word) = &self.cbot else { return Ok(()) };
        if self.account.is_some() || word.contains('.') {
            return Ok(());
        }
        let hint = did_you_mean(word, command.get_subcommands().map(clap::Command::get_name));
        bail!(
            "{word} is no subcommand{hint}, and a cBot needs --account; see `cfleet {} --help`",
            command.get_name()
        )
    }

    /// Returns the parameter file, unless the two files were swapped, which [`Self::draft`] reports.
    pub fn parameter_file(&self) -> Option<&Path> {
        let is_swapped = self.cbot.as_ref().is_some_and(|cbot| has_extension(cbot, "cbotset"));
        if is_swapped { None } else { self.cbotset.as_deref() }
    }

    /// Adds these flags to a request. `set` is what the parameter file contains, which the request's own values
    /// override.
    pub fn draft(self, mut request: NewInstance, set: Option<CbotSet>) -> Result<Draft> {
        let (cbot, account) = self.cbot.zip(self.account).context("give an .algo file and --account")?;
        ensure!(!has_extension(&cbot, "cbotset"), "the .algo file comes first, and {cbot} after it");
        let is_file = is_algo_file(&cbot)?;
        ensure!(!is_file || Path::new(&cbot).exists(), "there is no file {cbot}");
        ensure!(
            request.kind == Kind::Run || request.from.is_some() && request.to.is_some(),
            "give --from and --to"
        );

        // The file's values are sent apart from those of --param. A name that the cBot lacks is only a warning in
        // a file, but an error on the command line.
        request.cbotset = set.as_ref().map(|set| Blob::new(set.to_file().into_bytes())).transpose()?;
        let CbotSet { symbol, period, .. } = set.unwrap_or_default();
        request.symbol = request.symbol.take().or(symbol);
        request.period = request.period.take().or(period);
        ensure!(
            request.symbol.is_some() || self.set.is_some(),
            "give --symbol, or a .cbotset that names one"
        );
        ensure!(
            request.period.is_some() || self.set.is_some(),
            "give --period, or a .cbotset that names one"
        );
        request.account = Some(account);
        request.parameter_set = self.set;
        request.secret_parameters = Some(self.secrets.into_iter().collect());
        request.tag = self.tag;
        request.full_access = Some(self.full_access);
        if is_file {
            return Ok(Draft { request, algo_file: Some(cbot.into()) });
        }
        request.cbot = Some(cbot.parse()?);
        Ok(Draft { request, algo_file: None })
    }
}

impl BacktestFlags {
    /// Starts a request for a backtest with these options.
    pub fn request(self) -> NewInstance {
        let monte_carlo = |method| MonteCarlo { method, iterations: self.mc_iterations, seed: self.mc_seed };
        NewInstance {
            from: self.from,
            to: self.to,
            data_mode: self.data_mode,
            balance: self.balance,
            commission: self.commission,
            commission_type: self.commission_type,
            spread: self.spread,
            commission_auto: self.commission_auto.then_some(true),
            precise_conversion: self.precise_conversion.then_some(true),
            redownload_data: self.redownload_data.then_some(true),
            equity_x_axis: self.equity_x_axis,
            monte_carlo: self.mc_method.map(monte_carlo),
            retries: self.retries,
            time_limit: self.time_limit,
            ..NewInstance::of_kind(Kind::Backtest)
        }
    }
}

impl RunFlags {
    /// Starts a request for a run with these options.
    pub fn request(self) -> NewInstance {
        let limit = self.restart.or(self.restart_unhealthy.then_some(RestartOptions::LIMIT_WHEN_UNHEALTHY));
        NewInstance {
            on_node_loss: self.failover.then_some(OnNodeLoss::Failover),
            restart: limit.map(|limit| RestartPolicy {
                limit,
                delay: self.restart_delay,
                when_unhealthy: self.restart_unhealthy,
            }),
            ..NewInstance::of_kind(Kind::Run)
        }
    }
}

impl ContainerFlags {
    /// Adds these options to a request.
    pub fn apply_to(self, request: &mut NewInstance) {
        request.priority = self.priority;
        request.labels = Some(self.labels);
        request.memory_mib = self.memory_mib;
        request.pull = Some(self.pull);
        request.env = Some(self.env.into_iter().collect());
    }

    /// Returns those of these options that were given.
    pub fn given(self) -> RunOptions {
        RunOptions {
            priority: self.priority,
            labels: unless_empty(self.labels),
            memory_mib: self.memory_mib,
            pull: self.pull.then_some(true),
            env: unless_empty(self.env),
            ..RunOptions::default()
        }
    }
}

/// Collects the values of a repeated flag, or returns `None` if it was not given.
pub fn unless_empty<T, C: FromIterator<T>>(values: Vec<T>) -> Option<C> {
    (!values.is_empty()).then(|| values.into_iter().collect())
}

/// Parses an amount. It refuses `10.000` and `10,000`, which are ten thousand in some countries and ten in
/// others.
fn money(text: &str) -> Result<Decimal> {
    let amount = text.parse().ok().filter(|amount: &Decimal| amount.scale() != 3);
    amount.context("write it without thousands separators, and with a point before cents: 10000 or 2500.50")
}

/// Parses `NAME=VALUE`.
pub fn pair<K, V>(text: &str) -> Result<(K, V)>
where
    K: std::str::FromStr<Err = Invalid>,
    V: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.parse()?, value.parse()?))
}
