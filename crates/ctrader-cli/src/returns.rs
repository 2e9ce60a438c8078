//! A backtest's daily returns and the results of its trades, which are small enough to keep after its report.
//!
//! They are only for statistics and charts, so they are floats. A return of 0.01 is 1%.

use std::collections::BTreeMap;

use chrono::{Datelike, NaiveDate};

/// Every calendar day has a return, which is zero while the market is closed. That suits markets that close for the
/// weekend as well as those that do not.
pub const DAYS_A_YEAR: f64 = 365.25;
const MAX_DAYS: i64 = 100 * 366;

/// The course of a backtest, without its amounts.
#[derive(Debug, Clone, PartialEq)]
pub struct Returns {
    /// The day in UTC that `daily` starts with.
    pub first_day: NaiveDate,
    /// Each day's change of equity, as a share of the equity at the end of the day before.
    pub daily: Vec<f64>,
    /// Each closed trade's net profit, as a share of the starting capital.
    pub trades: Vec<f64>,
}

impl Returns {
    /// Works out the returns from the equity at the end of some of the `days`. Any other day brings no change.
    pub(crate) fn of(
        capital: f64,
        days: impl IntoIterator<Item = NaiveDate>,
        closes: &BTreeMap<NaiveDate, f64>,
        profits: Vec<f64>,
    ) -> Option<Self> {
        let mut all = Vec::from_iter(days.into_iter().chain(closes.keys().copied()));
        all.sort_unstable();
        let (first_day, last_day) = (*all.first()?, *all.last()?);
        if closes.is_empty() || capital <= 0.0 || (last_day - first_day).num_days() > MAX_DAYS {
            return None;
        }
        let mut equity = capital;
        let daily =
            first_day.iter_days().take_while(|day| *day <= last_day).map(|day| match closes.get(&day) {
                Some(close) if equity > 0.0 => close.max(0.0) / std::mem::replace(&mut equity, *close) - 1.0,
                _ => 0.0,
            });
        let trades = profits.into_iter().map(|profit| profit / capital).collect();
        Some(Self { first_day, daily: daily.collect(), trades })
    }

    /// Yields each day with its return.
    pub fn by_day(&self) -> impl Iterator<Item = (NaiveDate, f64)> {
        self.first_day.iter_days().zip(self.daily.iter().copied())
    }

    /// Returns the returns of so many days from `first_day` on, with zero for a day that the backtest does not cover.
    pub fn aligned(&self, first_day: NaiveDate, days: usize) -> Vec<f64> {
        let offset = (first_day - self.first_day).num_days();
        let of = |day: i64| self.daily.get(usize::try_from(day).ok()?).copied();
        (offset..).take(days).map(|day| of(day).unwrap_or(0.0)).collect()
    }

    /// Returns each month's return, by its year and its number from 1 to 12.
    pub fn monthly(&self) -> BTreeMap<(i32, u32), f64> {
        let mut months = BTreeMap::new();
        for (day, change) in self.by_day() {
            let month = months.entry((day.year(), day.month())).or_insert(0.0);
            *month = compounded([*month, change]);
        }
        months
    }

    /// Returns the annual Sharpe ratio without a risk-free rate. There is none if the equity never changed.
    pub fn sharpe(&self) -> Option<f64> {
        let mean = self.mean();
        self.annual_ratio(self.daily.iter().map(|change| change - mean))
    }

    /// Returns the annual Sortino ratio, in which only losses count as risk. There is none without a losing day.
    pub fn sortino(&self) -> Option<f64> {
        self.annual_ratio(self.daily.iter().map(|change| change.min(0.0)))
    }

    fn mean(&self) -> f64 {
        self.daily.iter().sum::<f64>() / self.daily.len() as f64
    }

    fn annual_ratio(&self, deviations: impl Iterator<Item = f64>) -> Option<f64> {
        let variance = deviations.map(|deviation| deviation.powi(2)).sum::<f64>() / self.daily.len() as f64;
        Some(self.mean() * (DAYS_A_YEAR / variance).sqrt()).filter(|ratio| ratio.is_finite())
    }
}

/// Returns the return of several periods in a row.
pub fn compounded(returns: impl IntoIterator<Item = f64>) -> f64 {
    returns.into_iter().map(|change| 1.0 + change).product::<f64>() - 1.0
}

/// Packs returns into two bytes each, which is exact to 1 part in 65,000 of the largest. Stored data has this format:
/// a step as an `f32`, and then each return in steps as an `i16`, all little-endian.
pub fn pack_returns(returns: &[f64]) -> Vec<u8> {
    let step = returns.iter().fold(0.0, |largest, change| change.abs().max(largest)) / f64::from(i16::MAX);
    let steps = returns.iter().flat_map(|change| ((change / step).round() as i16).to_le_bytes());
    (step as f32).to_le_bytes().into_iter().chain(steps).collect()
}

/// Reads what [`pack_returns`] has written.
pub fn unpack_returns(packed: &[u8]) -> Vec<f64> {
    let Some((step, steps)) = packed.split_first_chunk() else { return Vec::new() };
    let step = f64::from(f32::from_le_bytes(*step));
    steps.as_chunks().0.iter().map(|steps| step * f64::from(i16::from_le_bytes(*steps))).collect()
}

#[test]
fn days_without_a_point_bring_no_change_and_packing_keeps_the_returns() {
    let day = |text: &str| text.parse().unwrap();
    let closes = BTreeMap::from([(day("2025-01-31"), 110.0), (day("2025-02-02"), 104.5)]);
    let returns = Returns::of(100.0, [day("2025-01-30")], &closes, vec![4.5]).unwrap();
    let is_near = |one: &[f64], other: &[f64]| {
        one.len() == other.len() && one.iter().zip(other).all(|(one, other)| (one - other).abs() < 1e-5)
    };
    assert!(is_near(&unpack_returns(&pack_returns(&returns.daily)), &[0.0, 0.1, 0.0, -0.05]));
    assert!(is_near(&Vec::from_iter(returns.monthly().into_values()), &[0.1, -0.05]));
    assert!(is_near(&returns.aligned(day("2025-02-02"), 2), &[-0.05, 0.0]));
    // The mean is 0.0125, the deviation 0.054486 and that of the losses 0.025.
    assert!(is_near(&[returns.sharpe().unwrap(), returns.sortino().unwrap()], &[4.38448, 9.55576]));
    assert_eq!(unpack_returns(&pack_returns(&[0.0])), [0.0]);
    assert_eq!(Returns { daily: vec![0.0; 9], ..returns }.sharpe(), None);
}
