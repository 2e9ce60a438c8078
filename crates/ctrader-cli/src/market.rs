//! Accounts, symbols and chart periods.

use std::fmt;
use std::str::FromStr;

use cfleet_types::{Invalid, checked_text, sql_as};
use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

checked_text! {
    /// A symbol, spelled as the broker spells it.
    Symbol, "a symbol of 1 to 64 printable characters, such as EURUSD",
    |text| {
        let symbol = text.trim();
        ((1..=64).contains(&symbol.len()) && !symbol.contains(char::is_control)).then(|| symbol.to_owned())
    }
}

checked_text! {
    /// A chart period, in the letter case that cTrader lists.
    Period, "a period such as m1, m15, h1, h4, D1, W1, Month1, t100, Re10, Ra10 or Hm5",
    listed_period
}

impl Period {
    /// Whether a backtest on this period needs tick data. Tick, Renko and range bars cannot be made from the bars of
    /// a minute.
    pub fn needs_ticks(&self) -> bool {
        ["t", "Re", "Ra"].iter().any(|unit| self.0.starts_with(unit))
    }
}

/// Returns the spelling that cTrader lists for a period, or `None` if there is no such period.
fn listed_period(text: &str) -> Option<String> {
    let text = text.trim().to_lowercase();
    let (unit, digits) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len()));
    let is_word = matches!(unit, "minute" | "hour" | "daily" | "weekly" | "monthly");
    let count: u32 = if digits.is_empty() && is_word { 1 } else { digits.parse().ok()? };
    let unit = match (unit, count) {
        // Bars of a fixed length of time.
        ("m" | "minute", 1..=10 | 15 | 20 | 30 | 45) => "m",
        ("h" | "hour", 1..=4 | 6 | 8 | 12) => "h",
        ("d" | "day" | "daily", 1..=3) => "D",
        ("w" | "weekly", 1) => "W",
        ("month" | "monthly", 1) => "Month",
        // Bars of a number of ticks, and Renko and range bars of a number of pips.
        ("t" | "tick", 1..=1000) => "t",
        ("re" | "renko", 1..=2000) => "Re",
        ("ra" | "range", 1..=10_000) => "Ra",
        // Heikin-Ashi bars.
        ("hm", 1..=45) => "Hm",
        ("hh", 1..=12) => "Hh",
        ("hd", 1..=3) => "Hd",
        ("hw", 1) => "Hw",
        ("hmonth", 1) => "HMonth",
        _ => return None,
    };
    Some(format!("{unit}{count}"))
}

/// The number that a broker gives a trading account.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
pub struct AccountNumber(i64);

impl FromStr for AccountNumber {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = text.trim().parse().ok().filter(|number| *number > 0);
        number.map(Self).ok_or_else(|| Invalid::value(text, "an account number"))
    }
}

impl<'de> Deserialize<'de> for AccountNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(de::Error::custom)
    }
}

impl fmt::Display for AccountNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

sql_as!(AccountNumber, i64, |number| number.0, |number| Ok(AccountNumber(number)));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_takes_the_listed_case() {
        for (typed, listed) in [
            ("H1", "h1"),
            ("d1", "D1"),
            ("month1", "Month1"),
            ("Hour4", "h4"),
            ("Daily", "D1"),
            ("RE10", "Re10"),
        ] {
            assert_eq!(typed.parse::<Period>().unwrap().as_str(), listed);
        }
        for bad in ["", "h", "h5", "m60", "1h", "h1x", "m99999999999"] {
            assert!(bad.parse::<Period>().is_err(), "{bad}");
        }
    }
}
