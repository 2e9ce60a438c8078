//! Made-up prices that depend only on the time. The stand-in for the cTrader CLI includes this file too, so that its
//! backtests see the prices that its runs have traded at.

use std::f64::consts::TAU;

/// Each wave's length in seconds, and its height as a share of the price.
const WAVES: [(f64, f64); 4] = [(7.0, 0.00005), (43.0, 0.0002), (311.0, 0.0005), (5003.0, 0.001)];

/// Returns what a market's opening price is multiplied by at this time.
pub fn factor(market: &str, millis: i64) -> f64 {
    let phase: f64 = market.bytes().map(f64::from).sum();
    let seconds = millis as f64 / 1000.0;
    1.0 + WAVES.map(|(length, height)| height * (TAU * seconds / length + phase).sin()).iter().sum::<f64>()
}
