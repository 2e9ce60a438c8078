//! The headline figures of a backtest's JSON report.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufRead, BufReader, Read};

use cfleet_types::Invalid;
use chrono::{DateTime, NaiveDate};
use rust_decimal::{Decimal, RoundingStrategy};
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::Returns;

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
    /// The Sharpe ratio of the daily returns, for a year and without a risk-free rate.
    pub sharpe: Option<Decimal>,
    /// The same with only the losing days as the risk. It is absent if no day lost.
    pub sortino: Option<Decimal>,
    /// The `Fitness` that the cTrader CLI prints at the end of the log.
    pub fitness: Option<Decimal>,
}

/// The parts of cTrader's report that are read here.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    main: Main,
    equity: Option<Equity>,
    trade_statistics: Option<Statistics>,
    history: Option<History>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Main {
    net_profit: Decimal,
    roi: Option<ReportedNumber>,
    starting_capital: Option<ReportedNumber>,
    ending_equity: Option<ReportedNumber>,
    deposit_asset: Option<String>,
    testing_period: Option<Reported<TestingPeriod>>,
}

/// The times are in Unix milliseconds.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TestingPeriod {
    start_date: i64,
    end_date: i64,
}

#[derive(Deserialize)]
struct History {
    items: Option<Vec<Trade>>,
}

#[derive(Deserialize)]
struct Trade {
    net: Option<Reported<f64>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Point {
    timestamp: Option<Reported<i64>>,
    min_equity: Option<Reported<f64>>,
    max_equity: Option<Reported<f64>>,
}

/// The equity at the last point of each day. A point has only a lowest and a highest equity, so their middle counts.
#[derive(Default)]
struct DailyCloses(BTreeMap<NaiveDate, f64>);

impl<'de> Deserialize<'de> for DailyCloses {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for DailyCloses {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of points")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut points: A) -> Result<Self, A::Error> {
        while let Some(Point { timestamp, min_equity, max_equity }) = points.next_element()? {
            let equity = known(min_equity).zip(known(max_equity)).map(|(low, high)| low.midpoint(high));
            self.0.extend(known(timestamp).and_then(day_of).zip(equity));
        }
        Ok(self)
    }
}

fn day_of(millis: i64) -> Option<NaiveDate> {
    DateTime::from_timestamp_millis(millis).map(|time| time.date_naive())
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Equity {
    max_equity_drawdown_percent: Option<ReportedNumber>,
    points: Option<DailyCloses>,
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

/// A value in the report. A ratio with nothing to divide by may be written as anything, and is then undefined.
#[derive(Deserialize)]
#[serde(untagged)]
enum Reported<T> {
    Value(T),
    Undefined(serde::de::IgnoredAny),
}

type ReportedNumber = Reported<Decimal>;

fn known<T>(reported: Option<Reported<T>>) -> Option<T> {
    match reported? {
        Reported::Value(value) => Some(value),
        Reported::Undefined(_) => None,
    }
}

/// Rounds to eight decimals. Reports carry unrounded floats, whose further digits are noise.
fn tidy(number: Decimal) -> Decimal {
    number.round_dp_with_strategy(8, RoundingStrategy::MidpointAwayFromZero).normalize()
}

fn value(figure: Option<ReportedNumber>) -> Option<Decimal> {
    known(figure).map(tidy)
}

/// Reads the fitness from the summary at the end of a log. That looks like JSON, but a value may be `-` or missing.
fn fitness_in(log: &str) -> Option<Decimal> {
    let text = log.lines().rev().find_map(|line| line.trim().strip_prefix("\"Fitness\":"))?;
    let text = text.trim_matches([' ', ',', '"']);
    text.parse().or_else(|_| Decimal::from_scientific(text)).ok().map(tidy)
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
    /// Reads a backtest's JSON report and its log. There are no returns if the report has no equity curve.
    ///
    /// The report is read as a stream, and never held whole. The error completes the sentence "The report …".
    pub fn read(mut report: impl Read, log: &str) -> Result<(Self, Option<Returns>), Invalid> {
        Self::read_from(&mut report, log)
    }

    /// This is not generic, so that the parser is optimised for speed even where its caller is optimised for size.
    fn read_from(report: &mut dyn Read, log: &str) -> Result<(Self, Option<Returns>), Invalid> {
        let Report { main, equity, trade_statistics, history } = parse(report)?;
        let equity = equity.unwrap_or_default();
        let starting_capital = value(main.starting_capital);
        let returns = starting_capital.zip(equity.points).and_then(|(capital, closes)| {
            let ends = known(main.testing_period)
                .map(|period| [period.start_date, period.end_date.saturating_sub(1)]);
            let trades = history.and_then(|history| history.items).unwrap_or_default();
            let profits = trades.into_iter().filter_map(|trade| known(trade.net)).collect();
            Returns::of(
                capital.try_into().ok()?,
                ends.into_iter().flatten().filter_map(day_of),
                &closes.0,
                profits,
            )
        });
        let ratio =
            |of: fn(&Returns) -> Option<f64>| Decimal::try_from(of(returns.as_ref()?)?).ok().map(tidy);
        let statistics = trade_statistics.unwrap_or_default();
        let all = |figure: Option<BySide>| value(figure?.all);
        let count = |figure| all(figure)?.try_into().ok();
        let summary = Self {
            net_profit: tidy(main.net_profit),
            roi_percent: value(main.roi),
            starting_capital,
            sharpe: ratio(Returns::sharpe),
            sortino: ratio(Returns::sortino),
            fitness: fitness_in(log),
            ending_equity: value(main.ending_equity),
            max_equity_drawdown_percent: value(equity.max_equity_drawdown_percent),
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
        Ok((summary, returns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backtest_without_trades_is_a_result() {
        let report = r#"{"main": {"netProfit": 0, "startingCapital": 500, "endingEquity": 500.00000000001},
            "tradeStatistics": {"profitFactor": {"all": "-"}, "totalTrades": {"all": 0}, "winningTrades": null}}"#;
        let (summary, _) = Summary::read(format!("\u{feff}{report}").as_bytes(), "\t\"Fitness\":-").unwrap();
        assert_eq!((summary.sharpe, summary.fitness), (None, None));
        assert_eq!(summary.trades, Some(0));
        assert_eq!(summary.profit_factor, None);
        assert_eq!(summary.ending_equity, Some(500.into()));
    }

    #[test]
    fn the_last_point_of_each_day_gives_the_returns_and_the_log_gives_the_fitness() {
        let report = r#"{"main": {"netProfit": 25, "startingCapital": 100,
                                  "testingPeriod": {"startDate": 0, "endDate": 259200000}},
            "equity": {"points": [{"timestamp": 86400000, "minEquity": 1, "maxEquity": 1}, {"timestamp": "?"},
                                  {"timestamp": 90000000, "minEquity": 120, "maxEquity": 130}]},
            "history": {"items": [{"net": 25}]}}"#;
        let (summary, returns) = Summary::read(report.as_bytes(), "{\r\n\t\"Fitness\":1.5E-02\r\n}").unwrap();
        let Returns { daily, trades, .. } = returns.unwrap();
        assert_eq!((daily, trades), (vec![0.0, 0.25, 0.0], vec![0.25]));
        assert_eq!((summary.fitness, summary.sortino), ("0.015".parse().ok(), None));
    }

    #[test]
    fn an_empty_cut_or_zeroed_report_is_no_result() {
        let zeroed = r#"{"main": {"netProfit": 0, "startingCapital": 0, "endingEquity": 0}}"#;
        for report in ["", "{}", r#"{"main": {}}"#, r#"{"main": {"netProfit": 1}, "equity": {"#, zeroed] {
            assert!(Summary::read(report.as_bytes(), "").is_err(), "{report}");
        }
    }
}
