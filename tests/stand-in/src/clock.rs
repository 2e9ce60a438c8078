//! A strategy that trades by the clock, in a run as in a backtest. The parameter `TradeMillis` turns it on.
//!
//! Time is cut into turns of that length. At the start of each, it closes its position and opens another.

use crate::Exit;
use crate::command::{Backtest, Command};
use crate::market::{Bar, Outcome, Point, Trade, UNITS_PER_LOT, cents};
use crate::waves;

/// A backtest ends after this many trades.
const MAX_TRADES: usize = 20_000;

pub struct ClockStrategy {
    turn_millis: i64,
    pub units: f64,
    /// It decides the sides, so that bots with different parameters trade differently.
    seed: u64,
}

impl ClockStrategy {
    pub fn of(command: &Command) -> Result<Option<Self>, Exit> {
        let turn_millis = command.number("TradeMillis", 0.0)? as i64;
        let units = (command.number("Lots", 0.1)? * UNITS_PER_LOT).round();
        Ok((turn_millis > 0).then_some(Self {
            turn_millis,
            units,
            seed: command.number("Fast", 10.0)? as u64,
        }))
    }

    /// Returns when the turn after this moment starts.
    pub fn next_turn(&self, millis: i64) -> i64 {
        (millis / self.turn_millis + 1) * self.turn_millis
    }

    pub fn is_long(&self, turn: i64) -> bool {
        fastrand::Rng::with_seed(self.seed ^ turn.unsigned_abs()).bool()
    }

    /// Trades at the prices that the simulated broker has for EURUSD when its prices move.
    pub fn backtest(&self, backtest: &Backtest) -> Outcome {
        let [start, end] = [backtest.start, backtest.end].map(|time| time.and_utc().timestamp_millis());
        let bar = |millis| Bar { millis, close: (1.1e5 * waves::factor("EURUSD", millis)).round() / 1e5 };
        let turns =
            std::iter::successors(Some(self.next_turn(start - 1)), |turn| Some(self.next_turn(*turn)));
        let mut outcome = Outcome { starting_capital: backtest.balance, ..Outcome::default() };
        let mut balance = backtest.balance;
        for turn in turns.take_while(|turn| *turn < end).take(MAX_TRADES) {
            let (entry, exit, is_long) = (bar(turn), bar(self.next_turn(turn).min(end)), self.is_long(turn));
            let gross = cents((exit.close - entry.close) * if is_long { self.units } else { -self.units });
            balance = cents(balance + gross);
            outcome.trades.push(Trade {
                is_long,
                entry,
                exit,
                units: self.units,
                gross,
                commission: 0.0,
                balance_after: balance,
            });
            outcome.points.push(Point { millis: exit.millis, balance, equity: balance });
        }
        outcome
    }
}
