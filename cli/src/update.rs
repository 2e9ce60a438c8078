//! `cfleet update`, `rollback` and `history`, which change runs in place.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cfleet_api_types::{
    Instance, InstanceFilter, NewRollout, OnNodeLoss, Plan, RestartOptions, Revision, RevisionNumber,
    Rollback, RunOptions,
};
use cfleet_ctrader_cli::{ParameterName, Parameters, Period, Symbol};
use cfleet_types::{Blob, HumanDuration, Image, Kind, Name, Text};

use crate::cbots::{is_algo_file, upload_or_find};
use crate::client::Client;
use crate::files::read_container_files;
use crate::names::find_instance;
use crate::options::{ContainerFlags, ScheduleFlags, pair, unless_empty};
use crate::output::{Output, time};
use crate::params::read_cbotset;
use crate::rollouts::RolloutFlags;
use crate::selection::Selection;

/// The top-level commands about the revisions of runs.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Change runs in place, one at a time. Each keeps its id, its name, its home folder and every option that is not
    /// named. If one does not trade afterwards, all are rolled back. A run that is not running stays that way
    Update(Box<Update>),
    /// Take runs back to an earlier revision, one at a time. A number after the names is the revision. Without one,
    /// each run goes back to what it had before its present options
    #[command(override_usage = "cfleet rollback [OPTIONS] [NAME]... [REVISION]")]
    Rollback {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten, next_help_heading = "Rollout")]
        rollout: RolloutFlags,
    },
    /// Show a run's revisions, with who made each and what it changed. Secret values are masked
    History {
        /// The run's name, or the start of its id
        run: Name,
    },
}

#[derive(clap::Args)]
pub struct Update {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten, next_help_heading = "Changes")]
    pub flags: ChangeFlags,
    /// Take an option away: failover, restart, schedule, group, labels, parameters.NAME, env.NAME, or any other that
    /// `cfleet history` shows. Separate several with commas
    #[arg(long, value_name = "OPTION", value_delimiter = ',', help_heading = "Changes")]
    unset: Vec<Name>,
    /// Do not check the parameters' names and values against those that the cBot declares
    #[arg(long, help_heading = "Changes")]
    unchecked: bool,
    #[command(flatten, next_help_heading = "Rollout")]
    rollout: RolloutFlags,
}

/// The options of `cfleet run`, as changes. `--account` and `--group` select, so changing them has other names.
#[derive(clap::Args)]
pub struct ChangeFlags {
    /// The new cBot: an .algo file, which is then uploaded, or an uploaded cBot as NAME or NAME@VERSION
    #[arg(long, value_name = "FILE")]
    cbot: Option<String>,
    /// Set one of the cBot's parameters, such as Fast=12. Repeat the flag for more
    #[arg(long = "param", short, value_name = "NAME=VALUE", value_parser = pair::<ParameterName, String>)]
    parameters: Vec<(ParameterName, String)>,
    /// Set the parameters that this .cbotset file has. Each run keeps its symbol and period
    #[arg(long, value_name = "FILE")]
    cbotset: Option<PathBuf>,
    /// Set the parameters that `cfleet params save` saved under this name. Each run keeps its symbol and period
    #[arg(long, value_name = "NAME")]
    set: Option<Name>,
    /// Make this parameter secret from now on. Separate several names with commas
    #[arg(long = "secret", value_name = "PARAMETER", value_delimiter = ',')]
    secrets: Vec<ParameterName>,
    /// The version of the cTrader CLI to use, as the tag of its image
    #[arg(long)]
    tag: Option<Name>,
    /// Move the runs to the account with this number or name
    #[arg(long, value_name = "ACCOUNT")]
    set_account: Option<Name>,
    /// Put the runs into this group
    #[arg(long, value_name = "GROUP")]
    set_group: Option<Name>,
    /// The label that the cBot gives its orders. Positions that have it count as the run's
    #[arg(long, value_name = "LABEL")]
    trade_label: Option<Name>,
    /// The symbol to trade
    #[arg(long)]
    symbol: Option<Symbol>,
    /// The chart's period
    #[arg(long)]
    period: Option<Period>,
    /// Pass --full-access to the cTrader CLI
    #[arg(long)]
    full_access: bool,
    /// Move the run to another node if its own is lost
    #[arg(long)]
    failover: bool,
    /// Start the run again after up to this many crashes in a row
    #[arg(long, value_name = "LIMIT")]
    restart: Option<u16>,
    /// Also restart a cBot that stays unable to trade
    #[arg(long)]
    restart_unhealthy: bool,
    /// The pause before the first restart
    #[arg(long)]
    restart_delay: Option<HumanDuration>,
    #[command(flatten)]
    schedule: ScheduleFlags,
    #[command(flatten)]
    container: ContainerFlags,
    /// The new image of a plain container
    #[arg(long)]
    image: Option<Image>,
    /// Add this local file to a plain container's files, or replace the one of its name
    #[arg(long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The new command of a plain container, written after `--`
    #[arg(last = true)]
    args: Vec<Text>,
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Update(update) => update.run(client, out).await,
            Self::Rollback { mut selection, rollout } => {
                let is_revision_possible = selection.has_flags() || selection.names.len() > 1;
                let last_number = selection
                    .names
                    .last()
                    .filter(|last| last.as_str().len() < 8)
                    .and_then(|last| last.as_str().parse().ok());
                let revision = last_number.filter(|_| is_revision_possible).map(RevisionNumber);
                if revision.is_some() {
                    selection.names.pop();
                }
                let runs = select_runs(client, &selection).await?;
                roll_out(
                    client,
                    &runs,
                    NewRollout { rollback: Some(Rollback { revision }), ..Default::default() },
                    &rollout,
                    out,
                )
                .await
            }
            Self::History { run } => {
                let route = format!("/api/instances/{}/revisions", find_instance(client, &run).await?.id);
                let mut revisions: Vec<Revision> = client.list_all(&route).await?;
                revisions.reverse();
                out.show(&revisions, Vec::from_iter(revisions.iter().map(describe)).join("\n\n"))
            }
        }
    }
}

impl Update {
    async fn run(self, client: &Client, out: Output) -> Result<()> {
        let file = self.flags.algo_file()?;
        let mut options = self.flags.options()?;
        let is_empty = serde_json::json!(options) == serde_json::json!(RunOptions::default());
        ensure!(
            !is_empty || file.is_some() || !self.unset.is_empty(),
            "name an option to change. --account and --group select runs; --set-account and --set-group change them"
        );
        let runs = select_runs(client, &self.selection).await?;
        options.cbot = upload_or_find(client, file.as_deref(), options.cbot.as_ref()).await?;
        let request = NewRollout {
            set: Some(options),
            unset: self.unset,
            unchecked: self.unchecked,
            ..Default::default()
        };
        roll_out(client, &runs, request, &self.rollout, out).await
    }
}

impl ChangeFlags {
    fn algo_file(&self) -> Result<Option<PathBuf>> {
        let Some(cbot) = &self.cbot else { return Ok(None) };
        Ok(is_algo_file(cbot)?.then(|| Path::new(cbot).to_owned()))
    }

    /// Builds the changes from the flags and local files alone. A cBot that is a file is left out.
    pub fn options(self) -> Result<RunOptions> {
        let is_file = self.algo_file()?.is_some();
        let restart = RestartOptions {
            limit: self.restart,
            delay: self.restart_delay,
            when_unhealthy: self.restart_unhealthy.then_some(true),
        };
        let mut parameters = Parameters::default();
        parameters.extend(self.parameters);
        let cbotset = self.cbotset.as_deref().map(read_cbotset).transpose()?;
        Ok(RunOptions {
            cbot: self.cbot.filter(|_| !is_file).map(|name| name.parse()).transpose()?,
            account: self.set_account,
            tag: self.tag,
            symbol: self.symbol,
            period: self.period,
            parameters: Some(parameters).filter(|parameters| !parameters.is_empty()),
            cbotset: cbotset.map(|set| Blob::new(set.to_file().into_bytes())).transpose()?,
            parameter_set: self.set,
            secret_parameters: unless_empty(self.secrets),
            full_access: self.full_access.then_some(true),
            image: self.image,
            args: unless_empty(self.args),
            files: Some(read_container_files(&self.files)?).filter(|files| !files.is_empty()),
            on_node_loss: self.failover.then_some(OnNodeLoss::Failover),
            restart: Some(restart).filter(|restart| *restart != RestartOptions::default()),
            schedule: self.schedule.times()?,
            time_zone: self.schedule.time_zone,
            group: self.set_group,
            trade_label: self.trade_label,
            ..self.container.given()
        })
    }
}

async fn select_runs(client: &Client, selection: &Selection) -> Result<Vec<Instance>> {
    let runs =
        selection.current(client, InstanceFilter { kind: Some(Kind::Run), ..Default::default() }).await?;
    ensure!(!runs.is_empty(), "you have no runs");
    if let Some(backtest) = runs.iter().find(|instance| instance.kind != Kind::Run) {
        anyhow::bail!("{} is a backtest, and only a run can be changed", backtest.label());
    }
    Ok(runs)
}

/// Shows the plan for the request, asks, and has exactly that plan carried out.
async fn roll_out(
    client: &Client,
    runs: &[Instance],
    request: NewRollout,
    flags: &RolloutFlags,
    out: Output,
) -> Result<()> {
    let mut request = NewRollout {
        instances: runs.iter().map(|run| run.id).collect(),
        options: flags.options(),
        ..request
    };
    let plan: Plan = client.create("/api/rollouts/plan", &request).await?;
    if !plan.has_changes() {
        return out.show(&plan, &plan.summary);
    }
    flags.confirm(&plan, out)?;
    request.based_on = Some(plan.fingerprint);
    let rollout = flags.follow(client, client.create("/api/rollouts", &request).await?).await?;
    crate::rollouts::report(&rollout, out)
}

fn describe(revision: &Revision) -> String {
    let Revision { number, at, author, cause, restores, differences } = revision;
    let head = format!("Revision {number}: {}, by {author} at {}", cause.in_words(*restores), time(*at));
    differences.iter().fold(head, |text, difference| format!("{text}\n  {difference}"))
}
