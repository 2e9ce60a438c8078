//! Writes a sweep's ranking as a file.

use cfleet_api_types::Member;
use cfleet_sweep::{Axis, Metric};
use cfleet_types::escape_formula;
use rust_decimal::Decimal;
use serde::Serializer;

const IN_MEMORY: &str = "a Vec takes any write";

/// The file formats in which a ranking can be downloaded.
#[derive(Debug, Clone, Copy)]
pub enum ExportFormat {
    /// Release 0.1.0 has no columns for the ratios, so a client must be able to go without them.
    Csv {
        has_ratios: bool,
    },
    Json,
}

impl ExportFormat {
    pub(super) fn write(self, axes: &[Axis], members: impl Iterator<Item = Member>) -> Vec<u8> {
        let mut file = Vec::new();
        match self {
            Self::Csv { has_ratios } => write_csv(&mut file, axes, has_ratios, members).expect(IN_MEMORY),
            Self::Json => serde_json::Serializer::new(&mut file).collect_seq(members).expect(IN_MEMORY),
        }
        file
    }
}

fn write_csv(
    file: &mut Vec<u8>,
    axes: &[Axis],
    has_ratios: bool,
    members: impl Iterator<Item = Member>,
) -> csv::Result<()> {
    let ratios = [Metric::Sharpe, Metric::Sortino, Metric::ReturnOverDrawdown, Metric::Fitness];
    let ratios = if has_ratios { &ratios[..] } else { &[] };
    let mut csv = csv::Writer::from_writer(file);
    let figures = [
        "net profit",
        "roi %",
        "drawdown %",
        "profit factor",
        "total trades",
        "winning trades",
        "deposit currency",
        "instance id",
    ];
    let figures = figures.into_iter().chain(ratios.iter().map(|ratio| ratio.as_str()));
    let names = axes.iter().map(|axis| axis.name.as_str());
    csv.write_record(
        ["place", "member", "symbol", "period", "from", "to"].into_iter().chain(names).chain(figures),
    )?;
    for (place, member) in (1u32..).zip(members) {
        let Member {
            number, instance_id, symbol, period, from, to, parameters, summary: Some(summary), ..
        } = member
        else {
            continue;
        };
        let head = [
            place.to_string(),
            number.to_string(),
            symbol.to_string(),
            period.to_string(),
            from.to_string(),
            to.to_string(),
        ];
        let values =
            axes.iter().map(|axis| parameters.find(&axis.name).map_or("", |(_, value)| value).to_owned());
        let figures = [
            Some(summary.net_profit),
            summary.roi_percent,
            summary.max_equity_drawdown_percent,
            summary.profit_factor,
            summary.trades.map(Decimal::from),
            summary.winning_trades.map(Decimal::from),
        ];
        let figures = figures.map(|figure| figure.map(|figure| figure.to_string()).unwrap_or_default());
        let ratios = ratios
            .iter()
            .map(|metric| metric.of(&summary).map(|ratio| ratio.to_string()).unwrap_or_default());
        let tail =
            [summary.currency.clone().unwrap_or_default(), instance_id.to_string()].into_iter().chain(ratios);
        csv.write_record(head.into_iter().chain(values).chain(figures).chain(tail).map(escape_formula))?;
    }
    Ok(csv.flush()?)
}
