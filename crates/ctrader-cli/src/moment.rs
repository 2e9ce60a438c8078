//! The start or end of a backtest.

use std::fmt;
use std::str::FromStr;

use cfleet_types::{Invalid, json_as_text};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

/// A day or a minute, in UTC. As the end of a range, a day includes all of itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    day: NaiveDate,
    time: Option<NaiveTime>,
}

const DAY_FORMATS: [&str; 11] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
];
const TIME_FORMATS: [&str; 5] = [" %H:%M", " %H:%M:%S", "T%H:%M", "T%H:%M:%S", "T%H:%MZ"];

impl From<NaiveDate> for Moment {
    fn from(day: NaiveDate) -> Self {
        Self { day, time: None }
    }
}

impl Moment {
    /// Returns the day, or `None` if the moment has a time of day.
    pub fn whole_day(self) -> Option<NaiveDate> {
        self.time.is_none().then_some(self.day)
    }

    /// Returns the minute with which it begins.
    pub fn first_minute(self) -> NaiveDateTime {
        self.day.and_time(self.time.unwrap_or_default())
    }

    /// Whether a range from `start` to this moment contains any time at all.
    pub(crate) fn ends_after(self, start: Self) -> bool {
        if self.time.is_some() { self.first_minute() > start.first_minute() } else { self.day >= start.day }
    }

    /// Returns the only spelling that the cTrader CLI accepts.
    pub(crate) fn for_cli(self) -> String {
        self.format("%d/%m/%Y", " %H:%M")
    }

    fn format(self, day: &str, time: &str) -> String {
        let time = self.time.map(|minute| minute.format(time).to_string()).unwrap_or_default();
        format!("{}{time}", self.day.format(day))
    }

    /// Returns the moment of this time in UTC, which must be a whole minute.
    pub fn at(time: NaiveDateTime) -> Self {
        Self { day: time.date(), time: Some(time.time()) }
    }

    /// Returns every moment that `text` could mean. There are two if the day and the month can be swapped.
    fn interpretations(text: &str) -> Vec<Self> {
        let zoned = DateTime::parse_from_rfc3339(text).map(|time| Self::at(time.naive_utc()));
        let days = DAY_FORMATS.iter().flat_map(|format| NaiveDate::parse_from_str(text, format));
        let formats = DAY_FORMATS.iter().flat_map(|day| TIME_FORMATS.map(|time| format!("{day}{time}")));
        let minutes = formats.flat_map(|format| NaiveDateTime::parse_from_str(text, &format)).map(Self::at);
        let all = zoned.into_iter().chain(days.map(|day| Self { day, time: None })).chain(minutes);
        let mut interpretations: Vec<_> =
            all.filter(|moment| (1970..=2200).contains(&moment.day.year())).collect();
        interpretations.dedup();
        interpretations
    }
}

impl FromStr for Moment {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        match Self::interpretations(text.trim())[..] {
            [] => Err(Invalid::value(text, "a date such as 2025-01-31 or 2025-01-31T14:30")),
            [one] if one.time.is_some_and(|time| time.second() > 0 || time.nanosecond() > 0) => {
                Err(Invalid::value(text, "a whole minute, which is as fine as cTrader goes"))
            }
            [one] => Ok(one),
            [one, other, ..] => Err(Invalid(format!("{text:?} is ambiguous: write {one} or {other}"))),
        }
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format("%Y-%m-%d", "T%H:%M"))
    }
}

json_as_text!(Moment, |schema| {
    schema.description(Some("A day or a minute in UTC, such as 2025-01-31 or 2025-01-31T14:30."))
});

#[cfg(test)]
mod tests {
    use super::*;

    fn cli_spelling(text: &str) -> Result<String, Invalid> {
        text.parse().map(Moment::for_cli)
    }

    #[test]
    fn reads_every_spelling_that_has_one_meaning() {
        for text in [
            "2025-01-31",
            "2025/1/31",
            "31.01.2025",
            "31/01/2025",
            "1/31/2025",
            "31 Jan 2025",
            "January 31, 2025",
        ] {
            assert_eq!(cli_spelling(text).unwrap(), "31/01/2025", "{text}");
        }
        for text in ["2025-01-31T14:30", "2025-01-31 14:30:00", "2025-01-31T16:30:00+02:00"] {
            assert_eq!(cli_spelling(text).unwrap(), "31/01/2025 14:30", "{text}");
        }
        assert_eq!(cli_spelling("01/01/2025").unwrap(), "01/01/2025");
    }

    #[test]
    fn never_guesses_between_day_and_month() {
        assert!(cli_spelling("01/02/2025").unwrap_err().0.ends_with("write 2025-02-01 or 2025-01-02"));
        for bad in ["2025-02-30", "25-01-31", "yesterday", "2025-01-31T14:30:15"] {
            assert!(cli_spelling(bad).is_err(), "{bad}");
        }
    }
}
