//! The risk limits of a destination's account.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use cfleet_types::{HumanDuration, Invalid, TimeOfDay, Zone, json_as_text, keyword};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::require;

/// This limit keeps all arithmetic on amounts far from overflowing.
const LARGEST_AMOUNT: i64 = 1_000_000_000_000_000;

keyword! {
    /// One of a destination's risk limits.
    Guard {
        /// Equity must stay above an amount.
        EquityFloor = "equityFloor",
        /// Equity must stay below an amount.
        EquityCeiling = "equityCeiling",
        /// Equity may fall only so far in one day.
        DailyLoss = "dailyLoss",
        /// Equity may fall only so far from its highest.
        Drawdown = "drawdown",
        /// The day's profit has a limit, which only warns.
        DailyProfit = "dailyProfit",
        /// Too many rejected orders in a row stop copies from opening for a while.
        Breaker = "breaker",
    }
}

/// A destination's risk limits. Reaching one locks the destination out, so that no copy opens or grows.
///
/// Amounts are in the destination's currency, and equity is that of its whole account.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Guards {
    /// The destination is locked out when its equity falls to this amount.
    pub equity_floor: Option<Decimal>,
    /// The destination is locked out when its equity rises to this amount.
    pub equity_ceiling: Option<Decimal>,
    /// How far equity may fall below the day's first. This lock-out ends with the day.
    pub daily_loss: Option<Limit>,
    /// How far equity may fall below its highest.
    pub drawdown: Option<Limit>,
    /// A day's profit of this size raises a warning, which helps with a prop firm's consistency rule.
    pub daily_profit: Option<Limit>,
    /// These guards only stop opening. The others close all copies too.
    pub keep_copies_on: BTreeSet<Guard>,
    /// A warning comes once equity has gone this percentage of the way to a limit. The default is 80.
    pub warn_at: Decimal,
    /// The time at which a day starts for the daily limits. The default is 00:00.
    pub day_start: TimeOfDay,
    /// The time zone of `dayStart`. The default is UTC.
    pub time_zone: Zone,
    /// This many rejected orders in a row trip the breaker.
    pub max_rejections: Option<u16>,
    /// How long the breaker stops opening. The default is 10m.
    pub breaker_pause: HumanDuration,
}

impl Default for Guards {
    fn default() -> Self {
        Self {
            equity_floor: None,
            equity_ceiling: None,
            daily_loss: None,
            drawdown: None,
            daily_profit: None,
            keep_copies_on: BTreeSet::new(),
            warn_at: 80.into(),
            day_start: TimeOfDay::default(),
            time_zone: Zone::default(),
            max_rejections: None,
            breaker_pause: HumanDuration(Duration::from_secs(600)),
        }
    }
}

impl Guards {
    /// Whether any guard is set that needs the account's equity to be read.
    pub fn needs_equity(&self) -> bool {
        self.equity_floor.or(self.equity_ceiling).is_some()
            || self.daily_loss.or(self.drawdown).or(self.daily_profit).is_some()
    }

    /// Says what each limit on a loss or a profit means, so that an amount is not mistaken for a percentage.
    pub fn in_words(&self, currency: &str) -> Vec<String> {
        let limits = [
            (self.daily_loss, "The daily loss limit is reached when equity is", "under the day's first"),
            (self.drawdown, "The drawdown limit is reached when equity is", "under its highest"),
            (self.daily_profit, "The daily profit warning comes when equity is", "over the day's first"),
        ];
        let sentence = |(limit, opening, ending): (Option<Limit>, &str, &str)| match limit? {
            Limit::Amount(amount) if amount <= Decimal::ONE_HUNDRED => Some(format!(
                "{opening} {amount} {currency} {ending}. That is an amount; for a percentage, write {amount}%."
            )),
            Limit::Amount(amount) => Some(format!("{opening} {amount} {currency} {ending}.")),
            Limit::Percent(percent) => Some(format!("{opening} {percent}% {ending}.")),
        };
        limits.into_iter().filter_map(sentence).collect()
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        for (field, amount) in [("equityFloor", self.equity_floor), ("equityCeiling", self.equity_ceiling)] {
            require(amount.is_none_or(is_amount), format_args!("guards.{field}: must be an amount above 0"))?;
        }
        require(
            self.equity_floor.zip(self.equity_ceiling).is_none_or(|(floor, ceiling)| floor < ceiling),
            "guards.equityCeiling: must be above equityFloor",
        )?;
        require(is_percentage(self.warn_at), "guards.warnAt: must be above 0 and at most 100")?;
        require(self.max_rejections != Some(0), "guards.maxRejections: must be 1 or more")?;
        require(self.breaker_pause.0 >= Duration::from_secs(1), "guards.breakerPause: must be 1s or longer")
    }
}

fn is_amount(amount: Decimal) -> bool {
    amount > Decimal::ZERO && amount <= LARGEST_AMOUNT.into()
}

fn is_percentage(percent: Decimal) -> bool {
    percent > Decimal::ZERO && percent <= Decimal::ONE_HUNDRED
}

/// How far equity may move from where it is measured.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limit {
    /// An amount in the account's currency.
    Amount(Decimal),
    /// A percentage of the equity that the limit is measured from.
    Percent(Decimal),
}

const LIMIT: &str = "an amount such as 2500, or a percentage such as 5%";

impl Limit {
    /// Returns the limit as an amount, when it is measured from this equity.
    pub fn of(self, equity: Decimal) -> Decimal {
        match self {
            Self::Amount(amount) => amount,
            Self::Percent(percent) => equity * percent / Decimal::ONE_HUNDRED,
        }
    }
}

impl FromStr for Limit {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = |text: &str| Decimal::from_str_exact(text.trim()).ok();
        let limit = match text.trim().strip_suffix('%') {
            Some(percent) => number(percent).filter(|percent| is_percentage(*percent)).map(Self::Percent),
            None => number(text).filter(|amount| is_amount(*amount)).map(Self::Amount),
        };
        limit.ok_or_else(|| Invalid::value(text, LIMIT))
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amount(amount) => amount.fmt(f),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

json_as_text!(Limit, |schema| schema.description(Some(LIMIT)));
