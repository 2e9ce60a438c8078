//! Turns flags and local files into a new sweep.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use cfleet_api_types::{NewInstance, NewSweep, RankingQuery, SearchMethod, Sweep, SweepSize};
use cfleet_ctrader_cli::{CbotSet, ParameterName, Period, Symbol};
use cfleet_sweep::{CalendarLength, OptSet, Sample, Values, WalkForward};
use cfleet_types::Name;
use clap::Subcommand;

use super::{RankFlags, watch};
use crate::cbots::inspect;
use crate::client::Client;
use crate::files::{has_extension, read_file};
use crate::options::{BacktestFlags, CbotFlags, ContainerFlags, pair};
use crate::output::{Output, cell, warn};
use crate::params::read_cbotset;

/// The flags of a new sweep.
#[derive(clap::Args)]
pub struct Start {
    #[command(flatten)]
    cbot: CbotFlags,
    /// The symbols to test, separated by commas, such as EURUSD,GBPUSD. The default comes from the .cbotset
    /// file or --set
    #[arg(long = "symbol", value_name = "SYMBOLS", value_delimiter = ',')]
    symbols: Vec<Symbol>,
    /// The chart periods (timeframes) to test, separated by commas, such as m15,h1. The default comes from
    /// the .cbotset file or --set
    #[arg(long = "period", value_name = "PERIODS", value_delimiter = ',')]
    periods: Vec<Period>,
    /// The values to try for a parameter: a range with its step (Fast=5..50:5), a list (Mode=a,b) or one
    /// fixed value (Lots=0.2). Repeat the flag for more parameters. Together they make the grid
    #[arg(long = "param", short, value_name = "NAME=VALUES", value_parser = pair::<ParameterName, Values>)]
    parameters: Vec<(ParameterName, Values)>,
    /// Backtest only this many of the combinations, picked at random. The default is all of them
    #[arg(long, value_name = "SIZE")]
    sample: Option<u32>,
    /// How to choose the combinations: grid, which is the default, or guided, which chooses each by the results so far
    #[arg(long, value_name = "METHOD", conflicts_with = "sample")]
    search: Option<SearchMethod>,
    /// The number of backtests that a guided search spends, in each window of a walk forward
    #[arg(long, value_name = "BACKTESTS", requires = "search")]
    budget: Option<u32>,
    /// Stop a guided search once this many backtests in a row have brought no new best
    #[arg(long, value_name = "BACKTESTS", requires = "budget")]
    patience: Option<u32>,
    /// A whole number that decides the random choices of --sample or of a guided search. The default is 0
    #[arg(long)]
    seed: Option<u32>,
    /// Keep this much of the end of the dates from the search, such as 3mo, and then test the best member on it
    #[arg(long, value_name = "LENGTH", conflicts_with = "train")]
    holdout: Option<CalendarLength>,
    /// Keep cTrader's reports only for this many of the best members, and for those that fail or end early
    #[arg(long, value_name = "COUNT")]
    keep_reports: Option<u32>,
    /// Walk forward: choose the best parameters on each window of this length, such as 3mo
    #[arg(long, requires = "test", value_name = "LENGTH")]
    train: Option<CalendarLength>,
    /// Walk forward: test each choice on this much of the time that follows its window, such as 1mo
    #[arg(long, requires = "train", value_name = "LENGTH")]
    test: Option<CalendarLength>,
    #[command(flatten)]
    ranking: RankFlags,
    #[command(flatten)]
    backtest: BacktestFlags,
    /// A name for the sweep, which other commands accept in place of its id
    #[arg(long)]
    name: Option<Name>,
    /// The largest number of the sweep's backtests to run at once. By default, it may use all free slots
    #[arg(long)]
    max_parallel: Option<u16>,
    #[command(flatten)]
    container: ContainerFlags,
    /// Only check the sweep and print how many backtests it has. An .algo file is still uploaded
    #[arg(long)]
    dry_run: bool,
    /// Do not check the parameters' names and values against those that the cBot declares
    #[arg(long)]
    unchecked: bool,
    /// Print the sweep's id and return at once, without waiting
    #[arg(long, short)]
    detach: bool,
}

impl Start {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        self.cbot.refuse_mistyped(super::Command::augment_subcommands(clap::Command::new("sweep")))?;
        ensure!(
            self.seed.is_none() || self.sample.or(self.budget).is_some(),
            "--seed needs --sample or --budget"
        );
        let mut backtest = NewInstance {
            symbol: self.symbols.first().cloned(),
            period: self.periods.first().cloned(),
            ..self.backtest.request()
        };
        let fixed = backtest.parameters.get_or_insert_default();
        let mut vary = BTreeMap::new();
        for (index, (name, values)) in self.parameters.iter().enumerate() {
            let is_repeat = self.parameters[..index].iter().any(|(earlier, _)| earlier.is_same_as(name));
            ensure!(!is_repeat, "{name} is given twice; list its values with commas");
            if values.count() == 1 {
                fixed.set(name.clone(), values.get(0));
            } else {
                vary.insert(name.clone(), values.clone());
            }
        }
        let set = match self.cbot.parameter_file() {
            Some(path) if has_extension(path, "optset") => {
                let OptSet { fixed: parameters, varied } = OptSet::parse(&read_file(path, CbotSet::MAX_LEN)?)
                    .with_context(|| path.display().to_string())?;
                let is_typed =
                    |name: &ParameterName| self.parameters.iter().any(|(typed, _)| typed.is_same_as(name));
                vary.extend(varied.into_iter().filter(|(name, _)| !is_typed(name)));
                Some(CbotSet { parameters, ..CbotSet::default() })
            }
            path => path.map(read_cbotset).transpose()?,
        };
        self.container.apply_to(&mut backtest);
        let backtest = self.cbot.draft(backtest, set)?.resolve(client).await?;
        let RankingQuery { rank, filter } = self.ranking.query();
        let mut request = NewSweep {
            name: self.name,
            backtest,
            symbols: self.symbols,
            periods: self.periods,
            vary,
            sample: self.sample.map(|size| Sample { size, seed: self.seed.unwrap_or(0) }),
            search: self.search,
            budget: self.budget,
            seed: self.seed.filter(|_| self.sample.is_none()),
            patience: self.patience,
            holdout: self.holdout,
            keep_reports: self.keep_reports,
            walk_forward: self.train.zip(self.test).map(|(train, test)| WalkForward { train, test }),
            rank,
            filter,
            max_parallel: self.max_parallel,
            unchecked: true,
        };
        // The first check leaves out the parameters, because checking those may have to wait for a node.
        let size: SweepSize = client.create("/api/sweeps/check", &request).await?;
        request.unchecked = self.unchecked;
        if !self.unchecked {
            eprintln!("Checking the parameters of {} backtests.", size.members);
            inspect(client, cell(request.backtest.cbot.as_ref()), request.backtest.tag.clone()).await?;
        }
        let size: SweepSize = client.create("/api/sweeps/check", &request).await?;
        warn(&size.warnings);
        if self.dry_run {
            let sample = self.sample.or(self.budget).map(|_| match size.grid {
                u64::MAX => ", from a grid too large to count".into(),
                grid => format!(", from a grid of {grid}"),
            });
            let windows =
                request.walk_forward.map(|_| format!(", in {} windows and with their tests", size.windows));
            return out.show(
                &size,
                format!(
                    "{} backtests{}{}.",
                    size.members,
                    sample.unwrap_or_default(),
                    windows.unwrap_or_default()
                ),
            );
        }
        let sweep: Sweep = client.create("/api/sweeps", &request).await?;
        if self.detach { out.show(&sweep, sweep.id) } else { watch::until_ended(client, sweep, out).await }
    }
}
