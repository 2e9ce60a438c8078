//! The risk limits of an account.

use std::collections::BTreeSet;
use std::time::Duration;

use cfleet_types::{HumanDuration, Invalid, Schedule, TimeOfDay, WeeklyTimes, Window, Zone, keyword};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::limit::{Limit, is_amount, is_percentage};
use super::require;
use crate::Time;

keyword! {
    /// One of an account's risk limits.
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
        /// Equity may fall only so far below the highest balance that a day has ended with.
        TrailingFloor = "trailingFloor",
        /// No position may be open at some times of the week.
        FlatDuring = "flatDuring",
    }
}

impl Guard {
    /// Returns what messages call its limit.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::EquityFloor => "floor",
            Self::EquityCeiling => "ceiling",
            Self::DailyLoss => "daily loss limit",
            Self::Drawdown => "drawdown limit",
            Self::DailyProfit => "consistency limit",
            Self::Breaker => "breaker",
            Self::TrailingFloor => "trailing floor",
            Self::FlatDuring => "time to be flat",
        }
    }

    /// Whether it measures a loss from an earlier equity or balance.
    pub fn has_baseline(self) -> bool {
        matches!(self, Self::DailyLoss | Self::Drawdown | Self::TrailingFloor)
    }

    /// Returns the nearest guard that release 0.1.0 has.
    pub(crate) fn in_first_release(self) -> Self {
        match self {
            Self::TrailingFloor => Self::Drawdown,
            Self::FlatDuring => Self::DailyLoss,
            released => released,
        }
    }
}

keyword! {
    /// What the daily loss is measured from.
    DailyLossFrom {
        /// The day's first equity.
        Equity = "equity",
        /// The balance that the day began with.
        Balance = "balance",
        /// The higher of those two.
        Higher = "higher",
    }
}

impl DailyLossFrom {
    fn is_default(&self) -> bool {
        *self == Self::Equity
    }

    /// Names the baseline in a sentence.
    fn in_words(self) -> &'static str {
        match self {
            Self::Equity => "the day's first",
            Self::Balance => "the balance that the day began with",
            Self::Higher => "the higher of the day's first balance and first equity",
        }
    }
}

/// The risk limits of a copy destination or a watched account. Reaching one locks it out.
///
/// Amounts are in the account's currency, and equity is that of the whole account. Replies leave out `initialCapital`,
/// `dailyLossFrom`, `trailingFloor` and `flatDuring` where they are not set, and in API version 1 for a destination.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Guards {
    /// The account is locked out when its equity falls to this amount.
    pub equity_floor: Option<Decimal>,
    /// The account is locked out when its equity rises to this amount.
    pub equity_ceiling: Option<Decimal>,
    /// How far equity may fall in a day. This lock-out ends with the day.
    pub daily_loss: Option<Limit>,
    /// What `dailyLoss` is measured from: the day's first `equity`, which is the default, the `balance` that the day
    /// began with, or the `higher` of the two.
    #[serde(skip_serializing_if = "DailyLossFrom::is_default")]
    pub daily_loss_from: DailyLossFrom,
    /// With this amount, every limit that is a percentage is a percentage of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_capital: Option<Decimal>,
    /// How far equity may fall below the highest balance that a day has ended with, or below `initialCapital` if that
    /// is higher.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trailing_floor: Option<Limit>,
    /// The times of the week at which nothing may be open, such as `Fri 20:55-Sun 22:05`. This lock-out ends with them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flat_during: Option<WeeklyTimes>,
    /// How far equity may fall below its highest.
    pub drawdown: Option<Limit>,
    /// A day's profit of this size raises a warning, which helps with a prop firm's consistency rule.
    pub daily_profit: Option<Limit>,
    /// On a destination, these guards only stop opening. The others close all copies too.
    pub keep_copies_on: BTreeSet<Guard>,
    /// A warning comes once equity has gone this percentage of the way to a limit. The default is 80.
    pub warn_at: Decimal,
    /// The time at which a day starts for the daily limits. The default is 00:00.
    pub day_start: TimeOfDay,
    /// The time zone of `dayStart` and `flatDuring`. The default is UTC.
    pub time_zone: Zone,
    /// On a destination, this many rejected orders in a row trip the breaker.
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
            daily_loss_from: DailyLossFrom::Equity,
            initial_capital: None,
            trailing_floor: None,
            flat_during: None,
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
            || self.daily_loss.or(self.drawdown).or(self.trailing_floor).or(self.daily_profit).is_some()
    }

    /// Whether any guard is set that judges the equity or the time.
    pub fn has_limits(&self) -> bool {
        self.needs_equity() || self.flat_during.is_some()
    }

    /// Whether a limit is measured from the balance that a day has begun with.
    pub fn needs_opening_balance(&self) -> bool {
        self.daily_loss_from != DailyLossFrom::Equity || self.trailing_floor.is_some()
    }

    /// Returns the day that contains `now`.
    pub fn day_around(&self, now: Time) -> Window {
        self.time_zone.day_around(self.day_start, now)
    }

    /// Returns the current or next time at which the account is to be flat.
    pub fn flat_window(&self, now: Time) -> Option<Window> {
        Some(Schedule { times: self.flat_during.clone()?, zone: self.time_zone }.current_or_next(now))
    }

    /// Returns a limit as an amount, when it is measured from `baseline`.
    pub(crate) fn amount_of(&self, limit: Limit, baseline: Decimal) -> Decimal {
        limit.of(self.initial_capital.unwrap_or(baseline))
    }

    /// Returns only the limits that differ from those of `old`, or are measured in another way.
    pub fn changed_from(&self, old: &Self) -> Self {
        fn if_changed<T: PartialEq>(new: Option<T>, old: Option<T>) -> Option<T> {
            if new == old { None } else { new }
        }
        let is_measured_alike =
            (self.initial_capital, self.daily_loss_from) == (old.initial_capital, old.daily_loss_from);
        let measured = |new, old: Option<Limit>| if_changed(new, old.filter(|_| is_measured_alike));
        Self {
            equity_floor: if_changed(self.equity_floor, old.equity_floor),
            equity_ceiling: if_changed(self.equity_ceiling, old.equity_ceiling),
            daily_loss: measured(self.daily_loss, old.daily_loss),
            drawdown: measured(self.drawdown, old.drawdown),
            trailing_floor: measured(self.trailing_floor, old.trailing_floor),
            flat_during: if_changed(
                self.flat_during.clone(),
                old.flat_during.clone().filter(|_| self.time_zone == old.time_zone),
            ),
            daily_profit: None,
            ..self.clone()
        }
    }

    /// Returns only what release 0.1.0 has.
    pub(super) fn in_first_release(mut self) -> Self {
        self.keep_copies_on.retain(|guard| guard.in_first_release() == *guard);
        Self {
            daily_loss_from: DailyLossFrom::Equity,
            initial_capital: None,
            trailing_floor: None,
            flat_during: None,
            ..self
        }
    }

    pub(super) fn with_newer_guards_of(mut self, other: &Self) -> Self {
        self.keep_copies_on
            .extend(other.keep_copies_on.iter().filter(|guard| guard.in_first_release() != **guard));
        Self {
            daily_loss_from: if self.daily_loss_from.is_default() {
                other.daily_loss_from
            } else {
                self.daily_loss_from
            },
            initial_capital: self.initial_capital.or(other.initial_capital),
            trailing_floor: self.trailing_floor.or(other.trailing_floor),
            flat_during: self.flat_during.or(other.flat_during.clone()),
            ..self
        }
    }

    /// Says what each limit on a loss or a profit means, so that an amount is not mistaken for a percentage.
    pub fn in_words(&self, currency: &str) -> Vec<String> {
        let daily_baseline = format!("under {}", self.daily_loss_from.in_words());
        let of_capital =
            self.initial_capital.map(|capital| format!(" of {capital} {currency}")).unwrap_or_default();
        let limits = [
            (self.daily_loss, "The daily loss limit is reached when equity is", daily_baseline.as_str()),
            (
                self.trailing_floor,
                "The trailing floor is",
                "under the highest balance that a day has ended with",
            ),
            (self.drawdown, "The drawdown limit is reached when equity is", "under its highest"),
            (self.daily_profit, "The daily profit warning comes when equity is", "over the day's first"),
        ];
        let sentence = |(limit, opening, ending): (Option<Limit>, &str, &str)| match limit? {
            Limit::Amount(amount) if amount <= Decimal::ONE_HUNDRED => Some(format!(
                "{opening} {amount} {currency} {ending}. That is an amount; for a percentage, write {amount}%."
            )),
            Limit::Amount(amount) => Some(format!("{opening} {amount} {currency} {ending}.")),
            Limit::Percent(percent) => Some(format!("{opening} {percent}%{of_capital} {ending}.")),
        };
        limits.into_iter().filter_map(sentence).collect()
    }

    /// Checks that each value is in range, and that the values agree. The error names the field.
    pub fn check(&self) -> Result<(), Invalid> {
        let amounts = [
            ("equityFloor", self.equity_floor),
            ("equityCeiling", self.equity_ceiling),
            ("initialCapital", self.initial_capital),
        ];
        for (field, amount) in amounts {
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
