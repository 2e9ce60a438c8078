//! A guard's limit, which is an amount or a percentage.

use std::fmt;
use std::str::FromStr;

use cfleet_types::{Invalid, json_as_text};
use rust_decimal::Decimal;

/// This limit keeps all arithmetic on amounts far from overflowing.
const LARGEST_AMOUNT: i64 = 1_000_000_000_000_000;

/// How far equity may move from where it is measured.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limit {
    /// An amount in the account's currency.
    Amount(Decimal),
    /// A percentage of the initial capital or, without one, of what the limit is measured from.
    Percent(Decimal),
}

const LIMIT: &str = "an amount such as 2500, or a percentage up to 100 such as 5%";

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

pub(super) fn is_amount(amount: Decimal) -> bool {
    amount > Decimal::ZERO && amount <= LARGEST_AMOUNT.into()
}

pub(super) fn is_percentage(percent: Decimal) -> bool {
    percent > Decimal::ZERO && percent <= Decimal::ONE_HUNDRED
}
