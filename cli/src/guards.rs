//! The flags for the guards that copy destinations and watched accounts share.

use anyhow::{Context, Result};
use cfleet_copy_engine::{DailyLossFrom, Guard, Guards, Headroom, Limit};
use cfleet_types::{TimeOfDay, WeeklyTimes, Zone};
use rust_decimal::Decimal;

use crate::output::{amount, cell};

/// An absent flag leaves its guard as it is, and a flag without a value takes the guard away.
#[derive(Clone, clap::Args)]
pub struct LimitFlags {
    /// Lock out when equity falls to this amount in the account's currency, until the guards are reset
    #[arg(long, value_name = "AMOUNT", value_parser = parse_amount)]
    equity_floor: Option<Option<Decimal>>,
    /// Lock out when equity rises to this amount in the account's currency, until the guards are reset
    #[arg(long, value_name = "AMOUNT", value_parser = parse_amount)]
    equity_ceiling: Option<Option<Decimal>>,
    /// Lock out for the rest of the day when equity has fallen this far in it, such as 5% or 2500. Without % it is an
    /// amount of money
    #[arg(long, value_name = "LIMIT")]
    daily_loss: Option<Option<Limit>>,
    /// What --daily-loss is measured from: the day's first equity, the balance that the day began with, or the higher
    /// of the two. Give equity, balance or higher. The default is equity
    #[arg(long, value_name = "BASELINE")]
    daily_loss_from: Option<DailyLossFrom>,
    /// Take every limit that is a percentage of this amount, as prop firms do
    #[arg(long, value_name = "AMOUNT", value_parser = parse_amount)]
    initial_capital: Option<Option<Decimal>>,
    /// Lock out when equity is this far under its highest, such as 8% or 2500, until the guards are reset. Without %
    /// it is an amount of money
    #[arg(long, value_name = "LIMIT")]
    drawdown: Option<Option<Limit>>,
    /// Lock out when equity is this far under the highest balance that a day has ended with, such as 10%, until the
    /// guards are reset
    #[arg(long, value_name = "LIMIT")]
    trailing_floor: Option<Option<Limit>>,
    /// Close everything at the start of these weekly times, and lock out until their end, such as
    /// 'Fri 20:55-Sun 22:05'
    #[arg(long, value_name = "TIMES")]
    flat_during: Option<Option<WeeklyTimes>>,
    /// Warn when equity is this far over the day's first, such as 2% or 1000, for a prop firm's consistency
    /// rule. It never locks out
    #[arg(long, value_name = "LIMIT")]
    daily_profit: Option<Option<Limit>>,
    /// Warn when equity has gone this percentage of the way to a guard's limit. The default is 80
    #[arg(long, value_name = "PERCENT")]
    warn_at: Option<Decimal>,
    /// The time in --time-zone at which a day starts, such as 17:00. The default is 00:00
    #[arg(long, value_name = "TIME")]
    day_start: Option<TimeOfDay>,
    /// The time zone of --day-start and --flat-during, such as Europe/Prague. Use the one in your prop firm's rules.
    /// The default is UTC
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<Zone>,
}

fn parse_amount(text: &str) -> Result<Decimal> {
    text.parse().ok().context("it must be an amount of money, such as 95000 or 2500.50")
}

impl LimitFlags {
    /// Returns a warning for each flag that takes a guard away, since its value may just have been forgotten.
    pub fn removals(&self) -> Vec<String> {
        let flags = [
            (Guard::EquityFloor, matches!(self.equity_floor, Some(None))),
            (Guard::EquityCeiling, matches!(self.equity_ceiling, Some(None))),
            (Guard::DailyLoss, matches!(self.daily_loss, Some(None))),
            (Guard::Drawdown, matches!(self.drawdown, Some(None))),
            (Guard::TrailingFloor, matches!(self.trailing_floor, Some(None))),
            (Guard::FlatDuring, matches!(self.flat_during, Some(None))),
        ];
        let removed = flags.into_iter().filter(|(_, is_removed)| *is_removed);
        removed
            .map(|(guard, _)| format!("A flag without a value takes the {} away", guard.in_words()))
            .collect()
    }

    /// Returns the loss limits among the flags that look like a percentage without its sign.
    pub fn doubtful_limits(&self) -> Guards {
        let is_doubtful =
            |limit: &Limit| matches!(limit, Limit::Amount(amount) if *amount <= Decimal::ONE_HUNDRED);
        Guards {
            daily_loss: self.daily_loss.flatten().filter(is_doubtful),
            drawdown: self.drawdown.flatten().filter(is_doubtful),
            trailing_floor: self.trailing_floor.flatten().filter(is_doubtful),
            ..Guards::default()
        }
    }

    pub fn apply_to(self, old: Guards) -> Guards {
        Guards {
            equity_floor: self.equity_floor.unwrap_or(old.equity_floor),
            equity_ceiling: self.equity_ceiling.unwrap_or(old.equity_ceiling),
            daily_loss: self.daily_loss.unwrap_or(old.daily_loss),
            daily_loss_from: self.daily_loss_from.unwrap_or(old.daily_loss_from),
            initial_capital: self.initial_capital.unwrap_or(old.initial_capital),
            drawdown: self.drawdown.unwrap_or(old.drawdown),
            trailing_floor: self.trailing_floor.unwrap_or(old.trailing_floor),
            flat_during: self.flat_during.unwrap_or(old.flat_during),
            daily_profit: self.daily_profit.unwrap_or(old.daily_profit),
            warn_at: self.warn_at.unwrap_or(old.warn_at),
            day_start: self.day_start.unwrap_or(old.day_start),
            time_zone: self.time_zone.unwrap_or(old.time_zone),
            ..old
        }
    }
}

/// Describes the nearest limit for a table.
pub fn nearest_limit(headroom: &[Headroom]) -> String {
    cell(
        headroom
            .first()
            .map(|nearest| format!("{} to the {}", amount(nearest.amount), nearest.guard.in_words())),
    )
}
