//! The ways in which a broker fails one account, drawn at random.

use cfleet_broker_simulator::Conditions;
use fastrand::Rng;

/// The error codes with which a broker refuses. The last is one that the schema does not list.
const REFUSALS: [&str; 5] = [
    "SERVER_IS_UNDER_MAINTENANCE",
    "SYMBOL_HAS_HOLIDAY",
    "TRADING_NOT_ALLOWED",
    "NOT_ENOUGH_MONEY",
    "NOVEL_CODE",
];

/// Draws a market in which orders may fill late, in parts or at a worse price, and none is refused.
pub fn rough_market(random: &mut Rng) -> Conditions {
    Conditions {
        fills_in_parts: random.bool(),
        cancels_the_rest: random.u8(..4) == 0,
        fill_delay: if random.u8(..4) == 0 { random.i64(0..5000) } else { 0 },
        spread_points: random.i64(0..4),
        commission_per_lot: random.i64(0..400),
        conversion_fee: random.i64(0..100),
        slippage_points: if random.u8(..4) == 0 { random.i64(0..30) } else { 0 },
        ..Conditions::default()
    }
}

/// Draws a broker that refuses the account's requests, at once or after accepting them, or that disables the account.
pub fn refusing_broker(random: &mut Rng) -> Conditions {
    let code = random.choice(REFUSALS).map(str::to_owned);
    match random.u8(..4) {
        0 => Conditions { is_disabled: true, ..Conditions::default() },
        1 => Conditions { late_refusal: code, ..Conditions::default() },
        _ => Conditions { refusal: code, ..Conditions::default() },
    }
}
