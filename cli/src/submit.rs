//! `cfleet run` and `cfleet backtest`, which turn flags and local files into a new instance.

use std::path::PathBuf;

use anyhow::Result;
use cfleet_api_types::{Instance, NewInstance};
use cfleet_ctrader_cli::{ParameterName, Period, Symbol};
use cfleet_types::{Image, Name, Text};

use crate::client::Client;
use crate::files::read_container_files;
use crate::options::{BacktestFlags, CbotFlags, ContainerFlags, Draft, RunFlags, ScheduleFlags, pair};
use crate::output::Output;
use crate::params::read_cbotset;
use crate::watch::{self, Wait};

/// The arguments of `cfleet backtest`.
#[derive(clap::Args)]
pub struct Backtest {
    #[command(flatten)]
    work: WorkFlags,
    #[command(flatten, next_help_heading = "Backtest")]
    flags: BacktestFlags,
}

/// The arguments of `cfleet run`.
#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    work: WorkFlags,
    #[command(flatten, next_help_heading = "Run")]
    flags: RunFlags,
    #[command(flatten, next_help_heading = "Run")]
    schedule: ScheduleFlags,
    /// Put the run into this group, by which other commands can select it
    #[arg(long, help_heading = "Run")]
    group: Option<Name>,
    /// The label that the cBot gives its orders. Positions that have it count as this run's
    #[arg(long, value_name = "LABEL", help_heading = "Run")]
    trade_label: Option<Name>,
    /// Reuse the name of an ended run even if its container is not confirmed dead. The cBot may then trade twice
    #[arg(long, requires = "name", help_heading = "Run")]
    force: bool,
}

/// The arguments that a run and a single backtest have in common.
#[derive(clap::Args)]
struct WorkFlags {
    #[command(flatten)]
    cbot: CbotFlags,
    /// The symbol to trade, by the broker's name, such as EURUSD. The default comes from the .cbotset file or
    /// --set
    #[arg(long)]
    symbol: Option<Symbol>,
    /// The chart's period (its timeframe), such as m5 or h1. The default comes from the .cbotset file or --set
    #[arg(long)]
    period: Option<Period>,
    /// Set one of the cBot's parameters, such as Fast=12, overriding the .cbotset file. Repeat the flag for more
    #[arg(long = "param", short, value_name = "NAME=VALUE", value_parser = pair::<ParameterName, String>)]
    parameters: Vec<(ParameterName, String)>,
    /// Do not check the parameters' names and values against those that the cBot declares
    #[arg(long)]
    unchecked: bool,
    /// A name for the instance, which other commands accept in place of its id. Two unfinished runs cannot
    /// share a name, so a named run cannot be started twice by mistake
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    container: ContainerFlags,
    /// Print the instance's id and return at once, without waiting
    #[arg(long, short)]
    detach: bool,
    /// Run a plain container of this Docker image, in place of a cBot. A node must allow the image
    #[arg(long, help_heading = "Plain container", conflicts_with_all = [
        "cbot", "account", "symbol", "period", "parameters", "set", "secrets", "tag", "full_access", "unchecked",
    ])]
    image: Option<Image>,
    /// Put this local file in the plain container's folder /mnt/work. Repeat the flag for more
    #[arg(long = "file", value_name = "FILE", conflicts_with = "cbot", help_heading = "Plain container")]
    files: Vec<PathBuf>,
    /// The command that the plain container runs, written after `--`
    #[arg(last = true, conflicts_with = "cbot", help_heading = "Plain container")]
    args: Vec<Text>,
}

impl Backtest {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let wait = Wait::unless(self.work.detach);
        submit(client, self.draft()?, wait, out).await
    }

    /// Builds the request from the flags and local files alone.
    pub fn draft(self) -> Result<Draft> {
        self.work.draft(self.flags.request())
    }
}

impl Run {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let wait = Wait::unless(self.work.detach);
        submit(client, self.draft()?, wait, out).await
    }

    /// Builds the request from the flags and local files alone.
    pub fn draft(self) -> Result<Draft> {
        self.work.draft(NewInstance {
            force: self.force.then_some(true),
            schedule: self.schedule.times()?,
            time_zone: self.schedule.time_zone,
            group: self.group,
            trade_label: self.trade_label,
            ..self.flags.request()
        })
    }
}

impl WorkFlags {
    /// Adds these flags to a request.
    fn draft(self, mut request: NewInstance) -> Result<Draft> {
        request.name = self.name;
        self.container.apply_to(&mut request);
        if self.image.is_some() {
            request.files = Some(read_container_files(&self.files)?);
            request.image = self.image;
            request.args = Some(self.args);
            return Ok(Draft { request, algo_file: None });
        }
        request.symbol = self.symbol;
        request.period = self.period;
        request.parameters.get_or_insert_default().extend(self.parameters);
        request.unchecked = self.unchecked.then_some(true);
        let set = self.cbot.parameter_file().map(read_cbotset).transpose()?;
        self.cbot.draft(request, set)
    }
}

async fn submit(client: &Client, draft: Draft, wait: Wait, out: Output) -> Result<()> {
    let request = draft.resolve(client).await?;
    let instance: Instance = client.create("/api/instances", &request).await?;
    watch::wait_and_report(client, instance, wait, out).await
}
