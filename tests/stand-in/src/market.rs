//! Made-up prices, and a strategy that really trades them.

use std::f64::consts::TAU;

use chrono::{Datelike, TimeDelta};

use crate::Exit;
use crate::command::{Backtest, Command};

const CURRENCIES: [&str; 9] = ["USD", "EUR", "GBP", "JPY", "CHF", "AUD", "NZD", "CAD", "XAU"];
pub const PIP: f64 = 0.0001;
pub const UNITS_PER_LOT: f64 = 100_000.0;

#[derive(Clone, Copy)]
pub struct Bar {
    pub millis: i64,
    pub close: f64,
}

pub fn is_known(symbol: &str) -> bool {
    symbol
        .split_at_checked(3)
        .is_some_and(|(base, quote)| CURRENCIES.contains(&base) && CURRENCIES.contains(&quote))
}

/// Returns `None` for an unknown symbol. A price depends only on its symbol and time, so ranges agree
/// wherever they overlap.
pub fn bars(symbol: &str, length: TimeDelta, backtest: &Backtest) -> Option<Vec<Bar>> {
    if !is_known(symbol) {
        return None;
    }
    let seed = symbol.bytes().fold(0, |seed: u64, byte| seed << 8 | u64::from(byte));
    let mut random = fastrand::Rng::with_seed(seed);
    let waves = [7.0, 31.0, 113.0, 701.0, 4001.0]
        .map(|hours: f64| (hours * (0.8 + 0.4 * random.f64()), random.f64()));

    let times = std::iter::successors(Some(backtest.start), |time| Some(*time + length));
    let open = times
        .take_while(|time| *time < backtest.end)
        .filter(|time| time.weekday().num_days_from_monday() < 5);
    let bars = open.map(|time| {
        let millis = time.and_utc().timestamp_millis();
        let wave = |(hours, phase): (f64, f64)| {
            3.0 * hours.sqrt() * (TAU * (millis as f64 / 3.6e6 / hours + phase)).sin()
        };
        let noise = 30.0 * (fastrand::Rng::with_seed(seed ^ millis as u64).f64() - 0.5);
        let pips = waves.map(wave).iter().sum::<f64>() + noise;
        Bar { millis, close: ((1.1 + pips * PIP) * 1e5).round() / 1e5 }
    });
    Some(bars.collect())
}

pub struct Trade {
    pub is_long: bool,
    pub entry: Bar,
    pub exit: Bar,
    pub units: f64,
    pub gross: f64,
    pub commission: f64,
    pub balance_after: f64,
}

impl Trade {
    pub fn net(&self) -> f64 {
        cents(self.gross + self.commission)
    }
}

pub struct Point {
    pub millis: i64,
    pub balance: f64,
    pub equity: f64,
}

#[derive(Default)]
pub struct Outcome {
    pub starting_capital: f64,
    pub trades: Vec<Trade>,
    pub points: Vec<Point>,
}

pub fn cents(amount: f64) -> f64 {
    (amount * 100.0).round() / 100.0 + 0.0
}

/// The strategy is long while the fast average is above the slow one and short otherwise, and ends flat.
/// `Mode` 1 does the opposite.
pub fn cross_averages(bars: &[Bar], command: &Command, backtest: &Backtest) -> Result<Outcome, Exit> {
    let fast = command.number("Fast", 10.0)?.max(1.0) as usize;
    let slow = command.number("Slow", 30.0)?.max(1.0) as usize;
    let units = command.number("Lots", 0.1)? * UNITS_PER_LOT;
    let is_reversed = command.number("Mode", 0.0)? == 1.0;
    let profit = |is_long: bool, entry: Bar, exit: Bar| {
        let moved = if is_long { exit.close - entry.close } else { entry.close - exit.close };
        cents((moved - backtest.spread_pips * PIP) * units)
    };
    let fee = |price: f64| match backtest.commission_type.as_str() {
        "UsdPerMillionUsdVolume" => backtest.commission * units * price / 1e6,
        "PercentageOfTradingVolume" => backtest.commission * units * price / 100.0,
        _ => backtest.commission * units / UNITS_PER_LOT,
    };

    let mut outcome = Outcome { starting_capital: backtest.balance, ..Outcome::default() };
    let mut balance = backtest.balance;
    let mut position = None;
    for (index, &bar) in bars.iter().enumerate() {
        let average = |length: usize| {
            let window = &bars[(index + 1).checked_sub(length)?..=index];
            Some(window.iter().map(|bar| bar.close).sum::<f64>() / length as f64)
        };
        let wants_long = average(fast)
            .zip(average(slow))
            .filter(|_| index + 1 < bars.len())
            .map(|(fast, slow)| (fast > slow) != is_reversed);
        if let Some((is_long, entry)) = position.take_if(|(is_long, _)| Some(*is_long) != wants_long) {
            let gross = profit(is_long, entry, bar);
            let commission = cents(-fee(entry.close) - fee(bar.close));
            balance = cents(balance + gross + commission);
            outcome.trades.push(Trade {
                is_long,
                entry,
                exit: bar,
                units,
                gross,
                commission,
                balance_after: balance,
            });
        }
        position = position.or(wants_long.map(|is_long| (is_long, bar)));
        let floating = position.map_or(0.0, |(is_long, entry)| profit(is_long, entry, bar));
        outcome.points.push(Point { millis: bar.millis, balance, equity: cents(balance + floating) });
    }
    Ok(outcome)
}
