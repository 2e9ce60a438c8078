//! The flags that `run`, `backtest` and `sweep` share, and the part of a request that each fills in.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cfleet_api_types::{NewInstance, OnNodeLoss, RestartPolicy};
use cfleet_ctrader_cli::{CbotSet, CommissionType, DataMode, Moment, ParameterName};
use cfleet_types::{Blob, EnvName, HumanDuration, Invalid, Kind, Label, Name, Text, did_you_mean};
use rust_decimal::Decimal;

use crate::accounts::find_account;
use crate::cbots::{find_cbot, upload};
use crate::client::Client;
use crate::files::has_extension;

const RESTARTS_WHEN_UNHEALTHY: u16 = 3;

#[derive(clap::Args)]
pub struct CbotFlags {
    /// An .algo file, or the name of an uploaded cBot
    cbot: Option<String>,
    /// A .cbotset file with its parameters, symbol and period. A sweep also takes an .optset file
    cbotset: Option<PathBuf>,
    /// A stored account's number or name
    #[arg(long)]
    account: Option<Name>,
    /// A set from `cfleet params save`, in place of a .cbotset
    #[arg(long, value_name = "NAME", conflicts_with = "cbotset")]
    set: Option<Name>,
    /// Mask this parameter's value in the log
    #[arg(long = "secret", value_name = "PARAMETER", value_delimiter = ',')]
    secrets: Vec<ParameterName>,
    /// The version of the cTrader console image
    #[arg(long)]
    tag: Option<Name>,
    /// Pass cTrader's --full-access. On Linux any cBot can use its files and the network, with or without this
    #[arg(long)]
    full_access: bool,
}

#[derive(clap::Args)]
pub struct BacktestFlags {
    /// The first day or minute, in UTC, such as 2025-01-01
    #[arg(long)]
    from: Option<Moment>,
    /// The end, in UTC
    #[arg(long)]
    to: Option<Moment>,
    /// ticks, m1 or open [default: m1, and ticks for tick, Renko and range periods]
    #[arg(long)]
    data_mode: Option<DataMode>,
    /// The starting balance [default: 10000]
    #[arg(long, allow_negative_numbers = true, value_parser = money)]
    balance: Option<Decimal>,
    /// In the unit of --commission-type
    #[arg(long, allow_negative_numbers = true)]
    commission: Option<Decimal>,
    /// UsdPerMillionUsdVolume, UsdPerOneLot, PercentageOfTradingVolume or QuoteCurrencyPerOneLot
    #[arg(long)]
    commission_type: Option<CommissionType>,
    /// In pips
    #[arg(long, allow_negative_numbers = true)]
    spread: Option<Decimal>,
    /// How often to try again after a lost node, a reboot or a timeout of cTrader's [default: 0, and 2 in a sweep]
    #[arg(long)]
    retries: Option<u16>,
    /// Fail a backtest once it has run this long, such as 30m
    #[arg(long)]
    time_limit: Option<HumanDuration>,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("restarts").multiple(true)))]
pub struct RunFlags {
    /// Start again after a reboot, or elsewhere if the node is lost, once the old container is certain to be dead
    #[arg(long)]
    failover: bool,
    /// Start again after a reboot, and after up to this many crashes in a row
    #[arg(long, value_name = "LIMIT", group = "restarts")]
    restart: Option<u16>,
    /// Also restart a cBot that stays unable to trade, by default up to 3 times in a row
    #[arg(long, group = "restarts")]
    restart_unhealthy: bool,
    /// The pause before the first restart, which then doubles [default: 5s]
    #[arg(long, requires = "restarts")]
    restart_delay: Option<HumanDuration>,
}

#[derive(clap::Args)]
pub struct ContainerFlags {
    /// From -100 to 100. Of your queued work, the highest goes first [default: 0]
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Only on nodes that have this label
    #[arg(long = "label", value_name = "LABEL", value_delimiter = ',')]
    labels: Vec<Label>,
    /// Replace the node's memory limit, and reserve that much
    #[arg(long)]
    memory_mib: Option<u32>,
    /// Pull the image even if the node has it
    #[arg(long)]
    pull: bool,
    /// Set an environment variable
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair::<EnvName, Text>)]
    env: Vec<(EnvName, Text)>,
}

impl CbotFlags {
    /// A bare word without an account is more likely meant as one of the subcommands.
    pub fn refuse_mistyped(&self, command: clap::Command) -> Result<()> {
        let Some(word) = self.cbot.as_ref().filter(|word| self.account.is_none() && !word.contains('.'))
        else {
            return Ok(());
        };
        let hint = did_you_mean(word, command.get_subcommands().map(clap::Command::get_name));
        bail!(
            "{word} is no subcommand{hint}, and a cBot needs --account; see `cfleet {} --help`",
            command.get_name()
        )
    }

    pub fn parameter_file(&self) -> Option<&Path> {
        self.cbotset
            .as_deref()
            .filter(|_| !self.cbot.as_ref().is_some_and(|cbot| has_extension(cbot, "cbotset")))
    }

    /// Uploads the cBot. `set` is what the parameter file holds, which the request's own values override.
    pub async fn fill(self, request: &mut NewInstance, set: Option<CbotSet>, client: &Client) -> Result<()> {
        let (cbot, account) = self.cbot.zip(self.account).context("give an .algo file and --account")?;
        ensure!(!has_extension(&cbot, "cbotset"), "the .algo file comes first, and {cbot} after it");
        ensure!(
            !has_extension(&cbot, "cs"),
            "{cbot} is source code; build it in cTrader, and give the .algo file"
        );
        let file = Some(Path::new(&cbot)).filter(|_| has_extension(&cbot, "algo") || cbot.contains('/'));
        ensure!(file.is_none_or(Path::exists), "there is no file {cbot}");
        ensure!(
            request.kind == Kind::Run || request.from.is_some() && request.to.is_some(),
            "give --from and --to"
        );

        // The file's values travel apart from the typed ones, since a name that the cBot lacks is only a warning there.
        request.cbotset = set.as_ref().map(|set| Blob::new(set.to_file().into_bytes())).transpose()?;
        let CbotSet { symbol, period, .. } = set.unwrap_or_default();
        (request.symbol, request.period) =
            (request.symbol.take().or(symbol), request.period.take().or(period));
        ensure!(
            request.symbol.is_some() || self.set.is_some(),
            "give --symbol, or a .cbotset that names one"
        );
        ensure!(
            request.period.is_some() || self.set.is_some(),
            "give --period, or a .cbotset that names one"
        );
        request.account = Some(find_account(client, &account).await?.id.to_string().parse()?);
        let cbot = match file {
            Some(file) => upload(client, file, None).await?,
            None => find_cbot(client, &cbot.parse()?).await?,
        };
        request.cbot = Some(cbot.id.to_string().parse()?);
        request.parameter_set = self.set;
        request.secret_parameters = Some(self.secrets.into_iter().collect());
        (request.tag, request.full_access) = (self.tag, Some(self.full_access));
        Ok(())
    }
}

impl BacktestFlags {
    pub fn request(self) -> NewInstance {
        let Self { from, to, data_mode, balance, commission, commission_type, spread, retries, time_limit } =
            self;
        NewInstance {
            from,
            to,
            data_mode,
            balance,
            commission,
            commission_type,
            spread,
            retries,
            time_limit,
            ..NewInstance::of_kind(Kind::Backtest)
        }
    }
}

impl RunFlags {
    pub fn request(self) -> NewInstance {
        let limit = self.restart.or(self.restart_unhealthy.then_some(RESTARTS_WHEN_UNHEALTHY));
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
    pub fn fill(self, request: &mut NewInstance) {
        (request.priority, request.labels) = (self.priority, Some(self.labels));
        (request.memory_mib, request.pull) = (self.memory_mib, Some(self.pull));
        request.env = Some(self.env.into_iter().collect());
    }
}

/// `10.000` and `10,000` are ten thousand in some countries and ten in others.
fn money(text: &str) -> Result<Decimal> {
    let amount = text.parse().ok().filter(|amount: &Decimal| amount.scale() != 3);
    amount.context("write it without thousands separators, and with a point before cents: 10000 or 2500.50")
}

pub fn pair<K, V>(text: &str) -> Result<(K, V)>
where
    K: std::str::FromStr<Err = Invalid>,
    V: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.parse()?, value.parse()?))
}
