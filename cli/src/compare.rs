//! `cfleet compare`, which sets backtests side by side.

use anyhow::{Context, Result};
use cfleet_api_types::{BacktestComparison, ComparisonQuery};
use cfleet_sweep::Metric;
use cfleet_types::{InstanceId, Name};

use crate::chart::{Curve, overlay};
use crate::client::Client;
use crate::names::find_instance;
use crate::output::{Output, cell, wide_table};
use crate::sweep::find_member;

/// The arguments of `cfleet compare`.
#[derive(clap::Args)]
#[group(id = "compare")]
pub struct Arguments {
    /// Up to 6 backtests, each as its name, the start of its id, or a sweep's name with a member's number, such as
    /// `trend#17`
    #[arg(required = true, num_args = 2..)]
    backtests: Vec<Name>,
}

impl Arguments {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let mut ids = Vec::new();
        for typed in &self.backtests {
            ids.push(find_backtest(client, typed).await?);
        }
        let comparison: BacktestComparison = client.get("/api/comparison", &ComparisonQuery::of(ids)).await?;
        out.show(&comparison, describe(&comparison))
    }
}

async fn find_backtest(client: &Client, typed: &Name) -> Result<InstanceId> {
    let member = typed
        .as_str()
        .rsplit_once('#')
        .and_then(|(sweep, number)| sweep.parse().ok().zip(number.parse().ok()));
    match (find_instance(client, typed).await, member) {
        (Err(_), Some((sweep, number))) => {
            find_member(client, sweep, number).await?.with_context(|| format!("there is no member {typed}"))
        }
        (found, _) => Ok(found?.id),
    }
}

fn describe(BacktestComparison { backtests, differences }: &BacktestComparison) -> String {
    let row = |title: &str, cells: Vec<String>| [vec![title.to_owned()], cells].concat();
    let header = row("BACKTEST", backtests.iter().map(|one| one.label.clone()).collect());
    let differences = differences
        .iter()
        .map(|one| row(&one.name, one.values.iter().map(|value| cell(value.as_ref())).collect()));
    let figures = Metric::ALL.iter().map(|metric| {
        let shown = backtests.iter().map(|one| cell(metric.of(&one.summary).map(|value| metric.show(value))));
        row(metric.as_str(), shown.collect())
    });
    let early_ends = backtests
        .iter()
        .filter_map(|one| Some(format!("\n{} ended early: {}", one.label, one.ended_early.as_ref()?)));
    format!(
        "{}{}\n\nReturn, in percent:\n{}",
        wide_table([header].into_iter().chain(differences).chain(figures)),
        String::from_iter(early_ends),
        overlay(&Vec::from_iter(backtests.iter().map(|one| Curve::of_returns(&one.label, &one.curve))))
    )
}
