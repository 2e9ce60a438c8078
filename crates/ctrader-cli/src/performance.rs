//! The equity curve and the trades of a backtest's JSON report.

use std::io::Read;

use cfleet_types::Invalid;
use chrono::serde::ts_milliseconds;
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::Deserialize;

/// About as many as a screen can tell apart.
const MOST_POINTS: usize = 500;

#[derive(Debug)]
pub struct Performance {
    pub curve: Vec<EquityPoint>,
    pub trades: Vec<Trade>,
}

/// For drawing, and so in floats.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct EquityPoint {
    pub at: DateTime<Utc>,
    pub balance: f64,
    pub equity: f64,
    /// The deepest since the point before, so that thinning the curve hides no fall.
    pub drawdown_percent: f64,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trade {
    pub direction: String,
    #[serde(with = "ts_milliseconds")]
    pub entry_time: DateTime<Utc>,
    #[serde(with = "ts_milliseconds")]
    pub close_time: DateTime<Utc>,
    pub entry_price: Option<Decimal>,
    pub close_price: Option<Decimal>,
    /// In lots.
    pub quantity: Option<Decimal>,
    pub net: Decimal,
}

#[derive(Deserialize)]
struct Report {
    equity: Option<Equity>,
    history: Option<History>,
}

#[derive(Deserialize)]
struct Equity {
    #[serde(default)]
    points: Vec<Reported>,
}

#[derive(Deserialize)]
struct History {
    #[serde(default)]
    items: Vec<Trade>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reported {
    #[serde(with = "ts_milliseconds")]
    timestamp: DateTime<Utc>,
    balance: f64,
    min_equity: f64,
    max_equity: f64,
}

impl Performance {
    pub fn read(report: impl Read) -> Result<Self, Invalid> {
        let Report { equity, history } = crate::report::parse(report)?;
        let (points, mut peak) = (equity.map(|equity| equity.points).unwrap_or_default(), f64::MIN_POSITIVE);
        let thin = |points: &[Reported]| {
            let drawdowns = points.iter().map(|point| {
                peak = peak.max(point.max_equity);
                (100.0 * (peak - point.min_equity) / peak).min(100.0)
            });
            let (drawdown_percent, last) = (drawdowns.fold(0.0, f64::max), points.last()?);
            Some(EquityPoint {
                at: last.timestamp,
                balance: last.balance,
                equity: last.min_equity,
                drawdown_percent,
            })
        };
        Ok(Self {
            curve: points.chunks(points.len().div_ceil(MOST_POINTS).max(1)).filter_map(thin).collect(),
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
    assert_eq!((curve.len(), deepest, curve[499].balance), (500, 25.0, 4999.0));
}
