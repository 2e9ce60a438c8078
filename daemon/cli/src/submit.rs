//! `cfleet run` and `cfleet backtest`: from local files to an instance.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cfleet_api::{Instance, NewInstance, OnNodeLoss, RestartPolicy};
use cfleet_ctrader::{CbotSet, CommissionType, DataMode, Moment, ParameterName, Period, Symbol};
use cfleet_types::{Blob, EnvName, Image, Invalid, Kind, Name, Span, Text};
use rust_decimal::Decimal;

use crate::client::Client;
use crate::library::{find_account, find_cbot, read_file, upload};
use crate::output::Output;
use crate::watch;

#[derive(clap::Args)]
pub struct Backtest {
    #[command(flatten)]
    work: Work,
    /// The first day or minute, in UTC, such as 2025-01-01
    #[arg(long, required_unless_present = "image")]
    from: Option<Moment>,
    /// The end, in UTC
    #[arg(long, required_unless_present = "image")]
    to: Option<Moment>,
    /// ticks, m1 or open [default: m1]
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
    /// How many times to queue it again after a lost node
    #[arg(long)]
    retries: Option<u16>,
}

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    work: Work,
    /// Move to another node if this one is lost, once the old container is certain to be dead
    #[arg(long)]
    failover: bool,
    /// Restart after up to this many crashes in a row
    #[arg(long, value_name = "LIMIT")]
    restart: Option<u16>,
    /// The pause before the first restart, which then doubles [default: 5s]
    #[arg(long, requires = "restart")]
    restart_delay: Option<Span>,
}

#[derive(clap::Args)]
struct Work {
    /// An .algo file, or the name of an uploaded cBot
    #[arg(required_unless_present = "image")]
    cbot: Option<String>,
    /// A .cbotset file with its parameters, symbol and period
    cbotset: Option<PathBuf>,
    /// A stored account's number or name
    #[arg(long, required_unless_present = "image")]
    account: Option<Name>,
    /// Such as EURUSD; by default, the .cbotset's
    #[arg(long)]
    symbol: Option<Symbol>,
    /// Such as m5 or h1; by default, the .cbotset's
    #[arg(long)]
    period: Option<Period>,
    /// Set a parameter, over the .cbotset's value
    #[arg(long = "param", short, value_name = "NAME=VALUE", value_parser = pair::<ParameterName, String>)]
    parameters: Vec<(ParameterName, String)>,
    /// The version of the cTrader console image
    #[arg(long)]
    tag: Option<Name>,
    /// Let the cBot use files and the network
    #[arg(long)]
    full_access: bool,
    /// What to call the instance
    #[arg(long)]
    name: Option<Name>,
    /// Replace the node's memory limit
    #[arg(long)]
    memory_mib: Option<u32>,
    /// Pull the image even if the node has it
    #[arg(long)]
    pull: bool,
    /// Set an environment variable
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair::<EnvName, Text>)]
    env: Vec<(EnvName, Text)>,
    /// Print the id and do not wait
    #[arg(long, short)]
    detach: bool,
    /// Run a plain container of this image, in place of a cBot
    #[arg(long, conflicts_with_all = ["cbot", "account", "symbol", "period", "parameters", "tag", "full_access"], help_heading = "Plain container")]
    image: Option<Image>,
    /// A file to put in /mnt/work
    #[arg(long = "file", value_name = "FILE", conflicts_with = "cbot", help_heading = "Plain container")]
    files: Vec<PathBuf>,
    /// The container's command
    #[arg(last = true, conflicts_with = "cbot", help_heading = "Plain container")]
    args: Vec<Text>,
}

impl Backtest {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let Self { work, from, to, data_mode, balance, commission, commission_type, spread, retries } = self;
        let request = NewInstance {
            from,
            to,
            data_mode,
            balance,
            commission,
            commission_type,
            spread,
            retries,
            ..NewInstance::of_kind(Kind::Backtest)
        };
        work.submit(request, client, out).await
    }
}

impl Run {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let request = NewInstance {
            on_node_loss: self.failover.then_some(OnNodeLoss::Failover),
            restart: self.restart.map(|limit| RestartPolicy { limit, delay: self.restart_delay }),
            ..NewInstance::of_kind(Kind::Run)
        };
        self.work.submit(request, client, out).await
    }
}

impl Work {
    async fn submit(self, mut request: NewInstance, client: &Client, out: Output) -> Result<()> {
        match (&self.cbot, &self.account) {
            (Some(cbot), Some(account)) => self.fill_cbot(&mut request, cbot, account, client).await?,
            _ => self.fill_plain(&mut request)?,
        }
        (request.name, request.memory_mib, request.pull) = (self.name, self.memory_mib, Some(self.pull));
        request.env = Some(self.env.into_iter().collect());
        let instance: Instance = client.create("/api/instances", &request).await?;
        watch::outcome(client, instance, self.detach, out).await
    }

    async fn fill_cbot(
        &self,
        request: &mut NewInstance,
        cbot: &str,
        account: &Name,
        client: &Client,
    ) -> Result<()> {
        let has_extension = |wanted| {
            Path::new(cbot).extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
        };
        ensure!(!has_extension("cbotset"), "the .algo file comes first, and {cbot} after it");
        ensure!(!has_extension("cs"), "{cbot} is source code; build it in cTrader, and give the .algo file");
        let file = Some(Path::new(cbot)).filter(|_| has_extension("algo") || cbot.contains('/'));
        ensure!(file.is_none_or(Path::exists), "there is no file {cbot}");
        let CbotSet { symbol, period, mut parameters } =
            self.cbotset.as_deref().map(read_cbotset).transpose()?.unwrap_or_default();
        self.parameters.iter().cloned().for_each(|(name, value)| parameters.set(name, value));
        request.symbol =
            Some(self.symbol.clone().or(symbol).context("give --symbol, or a .cbotset that names one")?);
        request.period =
            Some(self.period.clone().or(period).context("give --period, or a .cbotset that names one")?);
        request.account = Some(find_account(client, account).await?.id.to_string().parse()?);
        let cbot = match file {
            Some(file) => upload(client, file, None).await?,
            None => find_cbot(client, &cbot.parse()?).await?,
        };
        request.cbot = Some(cbot.id.to_string().parse()?);
        (request.parameters, request.tag, request.full_access) =
            (Some(parameters), self.tag.clone(), Some(self.full_access));
        Ok(())
    }

    fn fill_plain(&self, request: &mut NewInstance) -> Result<()> {
        let files = request.files.insert(Default::default());
        for path in &self.files {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let earlier = files.insert(name.parse()?, Blob::new(read_file(path, Blob::MAX_LEN)?)?);
            ensure!(earlier.is_none(), "two files are called {name}");
        }
        (request.image, request.args) = (self.image.clone(), Some(self.args.clone()));
        Ok(())
    }
}

fn read_cbotset(path: &Path) -> Result<CbotSet> {
    CbotSet::parse(&read_file(path, CbotSet::MAX_LEN)?).with_context(|| path.display().to_string())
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
