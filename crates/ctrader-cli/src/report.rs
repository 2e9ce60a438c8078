//! The headline figures of a backtest's JSON report.

use std::io::{BufRead, BufReader, Read};

use cfleet_types::Invalid;
use rust_decimal::{Decimal, RoundingStrategy};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Amounts are in the deposit currency. Percentages run from 0 to 100.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub net_profit: Decimal,
    pub roi_percent: Option<Decimal>,
    pub starting_capital: Option<Decimal>,
    pub ending_equity: Option<Decimal>,
    pub max_equity_drawdown_percent: Option<Decimal>,
    pub profit_factor: Option<Decimal>,
    pub trades: Option<u64>,
    pub winning_trades: Option<u64>,
    pub currency: Option<String>,
}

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
    roi: Option<RatioValue>,
    starting_capital: Option<RatioValue>,
    ending_equity: Option<RatioValue>,
    deposit_asset: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Equity {
    max_equity_drawdown_percent: Option<RatioValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Statistics {
    profit_factor: Option<BySide>,
    total_trades: Option<BySide>,
    winning_trades: Option<BySide>,
}

#[derive(Deserialize)]
struct BySide {
    all: Option<RatioValue>,
}

/// A ratio with nothing to divide by may be written as anything, and then has no value.
#[derive(Deserialize)]
#[serde(untagged)]
enum RatioValue {
    Number(Decimal),
    Undefined(serde::de::IgnoredAny),
}

/// Reports carry unrounded floats; digits past these are noise.
fn tidy(number: Decimal) -> Decimal {
    number.round_dp_with_strategy(8, RoundingStrategy::MidpointAwayFromZero).normalize()
}

fn value(figure: Option<RatioValue>) -> Option<Decimal> {
    match figure? {
        RatioValue::Number(number) => Some(tidy(number)),
        RatioValue::Undefined(_) => None,
    }
}

/// The error completes the sentence "The report …".
pub(crate) fn parse<T: serde::de::DeserializeOwned>(report: impl Read) -> Result<T, Invalid> {
    let mut report = BufReader::new(report);
    let bom = "\u{feff}".as_bytes();
    if report.fill_buf().is_ok_and(|start| start.starts_with(bom)) {
        report.consume(bom.len());
    }
    serde_json::from_reader(report).map_err(|error| Invalid(format!("does not parse: {error}")))
}

impl Summary {
    /// Streams through the report, so its size costs no memory.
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
        assert_eq!((summary.trades, summary.profit_factor), (Some(0), None));
        assert_eq!(summary.ending_equity, Some(500.into()));
    }

    #[test]
    fn an_empty_cut_or_zeroed_report_is_not() {
        let zeroed = r#"{"main": {"netProfit": 0, "startingCapital": 0, "endingEquity": 0}}"#;
        for report in ["", "{}", r#"{"main": {}}"#, r#"{"main": {"netProfit": 1}, "equity": {"#, zeroed] {
            assert!(Summary::read(report.as_bytes()).is_err(), "{report}");
        }
    }
}
