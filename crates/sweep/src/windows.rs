//! The windows of a walk-forward sweep.

use std::fmt;
use std::str::FromStr;

use cfleet_ctrader_cli::Moment;
use cfleet_types::{Invalid, json_as_text};
use chrono::{Days, Months, NaiveDate};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A length of time on the calendar.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stretch {
    Days(u32),
    Months(u32),
}

impl Stretch {
    fn months_and_days(self) -> (u32, u32) {
        match self {
            Self::Days(days) => (0, days),
            Self::Months(months) => (months, 0),
        }
    }
}

impl FromStr for Stretch {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.trim().to_lowercase();
        let unit = lower.trim_start_matches(|c: char| c.is_ascii_digit());
        let count = lower[..lower.len() - unit.len()].parse().ok().filter(|count| (1..=9999).contains(count));
        match (count, unit.trim().trim_end_matches('s')) {
            (Some(count), "d" | "day") => Ok(Self::Days(count)),
            (Some(count), "w" | "week") => Ok(Self::Days(count * 7)),
            (Some(count), "m" | "mo" | "month") => Ok(Self::Months(count)),
            (Some(count), "y" | "year") => Ok(Self::Months(count * 12)),
            _ => Err(Invalid::value(text, "a length such as 30d, 2w, 3mo or 1y")),
        }
    }
}

impl fmt::Display for Stretch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Days(days) => write!(f, "{days}d"),
            Self::Months(months) => write!(f, "{months}mo"),
        }
    }
}

json_as_text!(Stretch, |schema| schema.description(Some("such as 30d, 2w, 3mo or 1y")));

/// Chooses on `train`, tests on the `test` that follows, then moves on by `test`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WalkForward {
    pub train: Stretch,
    pub test: Stretch,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Dates {
    pub from: Moment,
    pub to: Moment,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub training: Dates,
    /// Absent unless the sweep walks forward.
    pub test: Option<Dates>,
}

impl WalkForward {
    /// Every whole window within `dates`. The tests follow each other without gap or overlap.
    pub fn windows(self, dates: Dates) -> Result<Vec<Window>, Invalid> {
        let (Some(start), Some(end)) = (dates.from.whole_day(), dates.to.whole_day()) else {
            return Err(Invalid("walkForward: `from` and `to` must be days, without a time".into()));
        };
        let (train, test) = (self.train.months_and_days(), self.test.months_and_days());
        // Always counted from the start, so that a short month shifts no later window.
        let after = |trainings: u32, tests: u32| {
            start
                .checked_add_months(Months::new(trainings * train.0 + tests * test.0))?
                .checked_add_days(Days::new((trainings * train.1 + tests * test.1).into()))
        };
        let between = |from: NaiveDate, until: NaiveDate| {
            Some(Dates { from: from.into(), to: until.pred_opt().filter(|last| *last <= end)?.into() })
        };
        let window = |index| {
            let turn = after(1, index)?;
            Some(Window {
                training: between(after(0, index)?, turn)?,
                test: Some(between(turn, after(1, index + 1)?)?),
            })
        };
        let windows: Vec<_> = (0..).map_while(window).collect();
        if windows.is_empty() {
            return Err(Invalid(format!(
                "walkForward: {start} to {end} is shorter than {} and {} together",
                self.train, self.test
            )));
        }
        Ok(windows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn windows(from: &str, to: &str, train: &str, test: &str) -> Result<Vec<String>, Invalid> {
        let windows = WalkForward { train: train.parse()?, test: test.parse()? }
            .windows(Dates { from: from.parse()?, to: to.parse()? })?;
        let show = |dates: Dates| format!("{} {}", dates.from, dates.to).replace("2025-", "");
        Ok(windows
            .iter()
            .map(|window| format!("{} | {}", show(window.training), show(window.test.unwrap())))
            .collect())
    }

    #[test]
    fn a_test_starts_the_day_after_its_training_and_after_the_test_before() {
        assert_eq!(
            windows("2025-01-01", "2025-06-29", "3mo", "1 month").unwrap(),
            ["01-01 03-31 | 04-01 04-30", "02-01 04-30 | 05-01 05-31"]
        );
        assert_eq!(
            windows("2025-01-31", "2025-04-29", "1mo", "1mo").unwrap(),
            ["01-31 02-27 | 02-28 03-30", "02-28 03-30 | 03-31 04-29"]
        );
        assert_eq!(windows("2025-01-06", "2025-01-26", "2w", "7d").unwrap(), ["01-06 01-19 | 01-20 01-26"]);
        assert!(windows("2025-01-06", "2025-01-25", "2w", "7d").unwrap_err().0.contains("shorter"));
    }
}
