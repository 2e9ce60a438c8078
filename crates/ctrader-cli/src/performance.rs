//! The equity curve and the trades of a backtest's JSON report.

use std::io::Read;

use cfleet_types::Invalid;
use chrono::serde::ts_milliseconds;
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::Deserialize;

/// The most points that a curve keeps, which is about as many as a screen can tell apart.
const MAX_POINTS: usize = 500;

/// The course of a backtest, for charts and tables.
#[derive(Debug)]
pub struct Performance {
    /// The equity over time, thinned to at most 500 points.
    pub curve: Vec<EquityPoint>,
    /// The closed trades, in the order of the report.
    pub trades: Vec<Trade>,
}

/// One point of the equity curve. It is only for drawing, so its amounts are floats.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct EquityPoint {
    /// The point's time, by the backtest's clock.
    pub at: DateTime<Utc>,
    /// The balance, which counts only closed trades, in the deposit currency.
    pub balance: f64,
    /// The lowest equity that the report gives for this time. Equity also counts open positions.
    pub equity: f64,
    /// The deepest fall of equity below its peak since the point before, so that thinning the curve hides no fall.
    pub drawdown_percent: f64,
}

/// One closed trade of a backtest.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trade {
    /// The symbol, if the report gives it.
    pub symbol: Option<String>,
    /// Whether the trade bought or sold, in the report's own word.
    pub direction: String,
    /// When the position was opened.
    #[serde(with = "ts_milliseconds")]
    pub entry_time: DateTime<Utc>,
    /// When the position was closed.
    #[serde(with = "ts_milliseconds")]
    pub close_time: DateTime<Utc>,
    /// The price at which it was opened, if the report gives it.
    pub entry_price: Option<Decimal>,
    /// The price at which it was closed, if the report gives it.
    pub close_price: Option<Decimal>,
    /// Its size in lots, if the report gives it.
    pub quantity: Option<Decimal>,
    /// Its profit after costs, in the deposit currency. A loss is negative.
    pub net: Decimal,
}

/// The parts of cTrader's report that are read here.
#[derive(Deserialize)]
struct Report {
    equity: Option<Equity>,
    history: Option<History>,
}

#[derive(Deserialize)]
struct Equity {
    #[serde(default)]
    points: Vec<ReportedPoint>,
}

#[derive(Deserialize)]
struct History {
    #[serde(default)]
    items: Vec<Trade>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReportedPoint {
    #[serde(with = "ts_milliseconds")]
    timestamp: DateTime<Utc>,
    balance: f64,
    min_equity: f64,
    max_equity: f64,
}

impl Performance {
    /// Reads a JSON report. One that lacks a curve or trades gives empty lists. The error completes the sentence "The
    /// report …".
    pub fn read(report: impl Read) -> Result<Self, Invalid> {
        let Report { equity, history } = crate::report::parse(report)?;
        let points = equity.map(|equity| equity.points).unwrap_or_default();
        // The highest equity so far starts above zero, because a drawdown is divided by it.
        let mut peak = f64::MIN_POSITIVE;
        let thin = |points: &[ReportedPoint]| {
            let drawdowns = points.iter().map(|point| {
                peak = peak.max(point.max_equity);
                (100.0 * (peak - point.min_equity) / peak).min(100.0)
            });
            let drawdown_percent = drawdowns.fold(0.0, f64::max);
            let last = points.last()?;
            Some(EquityPoint {
                at: last.timestamp,
                balance: last.balance,
                equity: last.min_equity,
                drawdown_percent,
            })
        };
        Ok(Self {
            curve: points.chunks(points.len().div_ceil(MAX_POINTS).max(1)).filter_map(thin).collect(),
            trades: history.map(|history| history.items).unwrap_or_default(),
        })
    }
}

#[test]
fn thinning_keeps_the_deepest_fall_and_the_last_point() {
    let point = |index| {
        let equity = if index == 1234 { 150 } else { 200 };
        serde_json::json!({"timestamp": index, "balance": index, "minEquity": equity, "maxEquity": equity})
    };
    let report = serde_json::json!({"equity": {"points": Vec::from_iter((0..5000).map(point))}});
    let curve = Performance::read(report.to_string().as_bytes()).unwrap().curve;
    let deepest = curve.iter().map(|point| point.drawdown_percent).fold(0.0, f64::max);
    assert_eq!(curve.len(), 500);
    assert_eq!(deepest, 25.0);
    assert_eq!(curve[499].balance, 4999.0);
}
