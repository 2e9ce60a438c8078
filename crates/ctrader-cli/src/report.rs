//! The headline figures of a backtest's JSON report.

use std::io::{BufRead, BufReader, Read};

use cfleet_types::Invalid;
use rust_decimal::{Decimal, RoundingStrategy};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The headline figures of a backtest's report. Amounts are in the deposit currency, and 5 in a percentage means 5%.
/// A figure is absent if the report does not give it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The profit after costs. A loss is negative.
    pub net_profit: Decimal,
    /// The return on investment, which is the net profit as a percentage of the starting capital.
    pub roi_percent: Option<Decimal>,
    /// The balance that the backtest started with.
    pub starting_capital: Option<Decimal>,
    /// The balance at the end, with the profit or loss of positions that were still open.
    pub ending_equity: Option<Decimal>,
    /// The deepest fall of equity from an earlier peak, in percent.
    pub max_equity_drawdown_percent: Option<Decimal>,
    /// The gains of the winning trades divided by the losses of the losing ones. It is absent if no trade lost.
    pub profit_factor: Option<Decimal>,
    /// How many trades were made.
    pub trades: Option<u64>,
    /// How many of them made a profit.
    pub winning_trades: Option<u64>,
    /// The deposit currency, such as `USD`.
    pub currency: Option<String>,
}

/// The parts of cTrader's report that are read here.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    main: Main,
    equity: Option<Equity>,
    trade_statistics: Option<Statistics>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Main {
    net_profit: Decimal,
    roi: Option<ReportedNumber>,
    starting_capital: Option<ReportedNumber>,
    ending_equity: Option<ReportedNumber>,
    deposit_asset: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Equity {
    max_equity_drawdown_percent: Option<ReportedNumber>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Statistics {
    profit_factor: Option<BySide>,
    total_trades: Option<BySide>,
    winning_trades: Option<BySide>,
}

/// A statistic that the report gives for long trades, short trades and all trades.
#[derive(Deserialize)]
struct BySide {
    all: Option<ReportedNumber>,
}

/// A number in the report. A ratio with nothing to divide by may be written as anything, and then has no value.
#[derive(Deserialize)]
#[serde(untagged)]
enum ReportedNumber {
    Number(Decimal),
    Undefined(serde::de::IgnoredAny),
}

/// Rounds to eight decimals. Reports carry unrounded floats, whose further digits are noise.
fn tidy(number: Decimal) -> Decimal {
    number.round_dp_with_strategy(8, RoundingStrategy::MidpointAwayFromZero).normalize()
}

fn value(figure: Option<ReportedNumber>) -> Option<Decimal> {
    match figure? {
        ReportedNumber::Number(number) => Some(tidy(number)),
        ReportedNumber::Undefined(_) => None,
    }
}

/// Parses a JSON report, which may start with a byte order mark. The error completes the sentence "The report …".
pub(crate) fn parse<T: serde::de::DeserializeOwned>(report: impl Read) -> Result<T, Invalid> {
    let mut report = BufReader::new(report);
    let bom = "\u{feff}".as_bytes();
    if report.fill_buf().is_ok_and(|start| start.starts_with(bom)) {
        report.consume(bom.len());
    }
    serde_json::from_reader(report).map_err(|error| Invalid(format!("does not parse: {error}")))
}

impl Summary {
    /// Reads a JSON report as a stream, so its size costs no memory. The error completes the sentence "The report …".
    pub fn read(report: impl Read) -> Result<Self, Invalid> {
        let Report { main, equity, trade_statistics } = parse(report)?;
        let statistics = trade_statistics.unwrap_or_default();
        let all = |figure: Option<BySide>| value(figure?.all);
        let count = |figure| all(figure)?.try_into().ok();
        let summary = Self {
            net_profit: tidy(main.net_profit),
            roi_percent: value(main.roi),
            starting_capital: value(main.starting_capital),
            ending_equity: value(main.ending_equity),
            max_equity_drawdown_percent: equity.and_then(|equity| value(equity.max_equity_drawdown_percent)),
            profit_factor: all(statistics.profit_factor),
            trades: count(statistics.total_trades),
            winning_trades: count(statistics.winning_trades),
            currency: main
                .deposit_asset
                .filter(|code| code.len() <= 16 && code.chars().all(char::is_alphanumeric)),
        };
        // A backtest always starts with a balance, and keeps it if it makes no trade.
        if summary.ending_equity == Some(Decimal::ZERO) && summary.net_profit.is_zero() {
            return Err(Invalid("is all zeros, so the backtest did not really run".into()));
        }
        Ok(summary)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backtest_without_trades_is_a_result() {
        let report = r#"{"main": {"netProfit": 0, "startingCapital": 500, "endingEquity": 500.00000000001},
            "tradeStatistics": {"profitFactor": {"all": "-"}, "totalTrades": {"all": 0}, "winningTrades": null}}"#;
        let summary = Summary::read(format!("\u{feff}{report}").as_bytes()).unwrap();
        assert_eq!(summary.trades, Some(0));
        assert_eq!(summary.profit_factor, None);
        assert_eq!(summary.ending_equity, Some(500.into()));
    }

    #[test]
    fn an_empty_cut_or_zeroed_report_is_no_result() {
        let zeroed = r#"{"main": {"netProfit": 0, "startingCapital": 0, "endingEquity": 0}}"#;
        for report in ["", "{}", r#"{"main": {}}"#, r#"{"main": {"netProfit": 1}, "equity": {"#, zeroed] {
            assert!(Summary::read(report.as_bytes()).is_err(), "{report}");
        }
    }
}
