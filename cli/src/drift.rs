//! `cfleet drift`, which shows a run beside its backtest.

use anyhow::{Result, bail};
use cfleet_api_types::{
    ComparedTrade, Comparison, Drift, DriftQuery, DriftTrade, NewDrift, ProfitPoint, State,
};
use cfleet_ctrader_cli::{CommissionType, DataMode};
use cfleet_types::{HumanDuration, Name};
use rust_decimal::Decimal;

use crate::chart::{self, Curve};
use crate::client::Client;
use crate::names::find_instance;
use crate::output::{Output, amount, cell, facts, short, table, time, warn};
use crate::watch::wait_until;

/// The arguments of `cfleet drift`.
#[derive(clap::Args)]
#[group(id = "drift")]
pub struct Arguments {
    /// The run's name, or the start of its id. Its account must be linked
    run: Name,
    /// The market data of the backtests: ticks, m1 or open. The default is ticks
    #[arg(long, value_name = "MODE")]
    data_mode: Option<DataMode>,
    /// The commission of the backtests
    #[arg(long)]
    commission: Option<Decimal>,
    /// What --commission is charged on, as for `cfleet backtest`
    #[arg(long, value_name = "TYPE")]
    commission_type: Option<CommissionType>,
    /// How far apart the entries of two matching trades may be. The default is 2m
    #[arg(long, value_name = "DURATION")]
    within: Option<HumanDuration>,
    /// Compare with the backtests of the last time, and run no new ones
    #[arg(long, conflicts_with_all = ["data_mode", "commission", "commission_type"])]
    last: bool,
    /// The largest number of trades to show, counted from the newest
    #[arg(long, short = 'n', default_value_t = 30)]
    limit: usize,
}

impl Arguments {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let Self { run, data_mode, commission, commission_type, within, last, limit } = self;
        let route = format!("/api/instances/{}/drift", find_instance(client, &run).await?.id);
        let query = DriftQuery { within };
        let begun: Drift = match last {
            true => client.get(&route, &query).await?,
            false => client.post(&route, &NewDrift { data_mode, commission, commission_type }).await?,
        };
        for backtest in &begun.backtests {
            let instance = client.get(&format!("/api/instances/{}", backtest.id), &()).await?;
            let ended = wait_until(client, instance, |_| false).await?;
            if ended.state != State::Completed {
                let reason = ended.failure_reason.unwrap_or("It was stopped".into());
                bail!(
                    "the backtest {} of revision {} has no result: {reason}",
                    short(ended.id),
                    backtest.revision
                );
            }
        }
        let drift: Drift = client.get(&route, &query).await?;
        warn(&drift.warnings);
        out.show(&drift, describe(&drift, limit))
    }
}

fn describe(drift: &Drift, limit: usize) -> String {
    let profit = |curve: &[ProfitPoint]| {
        curve.last().map(|point| format!("{} {}", amount(point.profit), drift.currency))
    };
    let counts =
        Comparison::ALL.iter().map(|outcome| format!("{} {}", drift.count(*outcome), outcome.in_words()));
    let [entry, exit] = drift.mean_slippage();
    let tested = drift.backtests.iter().map(|one| {
        (
            "Backtest",
            Some(format!(
                "{} of revision {}, {} to {}",
                short(one.id),
                one.revision,
                time(one.starts_at),
                time(one.ends_at)
            )),
        )
    });
    let summary = facts(tested.chain([
        ("Live profit", profit(&drift.live_curve)),
        ("Tested profit", profit(&drift.backtest_curve)),
        ("Trades", Some(Vec::from_iter(counts).join(", "))),
        (
            "Slippage",
            entry.map(|entry| {
                format!("{entry} pips at entry and {} at exit, on average; above 0 is worse", cell(exit))
            }),
        ),
    ]));
    if drift.trades.is_empty() {
        return summary;
    }
    let header = [
        "OPENED",
        "SYMBOL",
        "SIDE",
        "OUTCOME",
        "LOTS",
        "TESTED LOTS",
        "PROFIT",
        "TESTED PROFIT",
        "ENTRY SLIP",
        "EXIT SLIP",
    ];
    let latest = drift.trades[drift.trades.len().saturating_sub(limit)..].iter().map(row);
    format!(
        "{summary}\n\n{}\n\n{}",
        overlay(drift),
        table([header.map(str::to_owned)].into_iter().chain(latest))
    )
}

fn row(trade: &ComparedTrade) -> [String; 10] {
    let lots = |one: &Option<DriftTrade>| cell(one.as_ref().and_then(|one| one.lots));
    let profit = |one: &Option<DriftTrade>| cell(one.as_ref().and_then(|one| one.profit).map(amount));
    [
        cell(trade.either().map(|one| time(one.opened_at))),
        cell(trade.either().map(|one| &one.symbol)),
        cell(trade.either().map(|one| one.side)),
        trade.outcome.in_words().into(),
        lots(&trade.live),
        lots(&trade.backtest),
        profit(&trade.live),
        profit(&trade.backtest),
        cell(trade.entry_slippage_pips),
        cell(trade.exit_slippage_pips),
    ]
}

/// Draws both curves of profit in one chart of characters.
fn overlay(Drift { live_curve, backtest_curve, .. }: &Drift) -> String {
    let curve = |name, points: &[ProfitPoint]| Curve {
        name,
        points: points.iter().map(|point| (point.at, point.profit)).collect(),
    };
    chart::overlay(&[curve("live", live_curve), curve("backtest", backtest_curve)])
}
