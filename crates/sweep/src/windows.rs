//! The windows of a walk-forward sweep.

use std::fmt;
use std::str::FromStr;

use cfleet_ctrader_cli::Moment;
use cfleet_types::{Invalid, json_as_text};
use chrono::{Days, Months, NaiveDate};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A length of time on the calendar. Months are kept apart from days because their lengths differ.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CalendarLength {
    /// A number of days. A week is read as seven of them.
    Days(u32),
    /// A number of calendar months. A year is read as twelve of them.
    Months(u32),
}

impl CalendarLength {
    /// Returns the length in months, or zero if it is given in days.
    fn months(self) -> u32 {
        match self {
            Self::Days(_) => 0,
            Self::Months(months) => months,
        }
    }

    /// Returns the length in days, or zero if it is given in months.
    fn days(self) -> u32 {
        match self {
            Self::Days(days) => days,
            Self::Months(_) => 0,
        }
    }
}

impl FromStr for CalendarLength {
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

impl fmt::Display for CalendarLength {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Days(days) => write!(f, "{days}d"),
            Self::Months(months) => write!(f, "{months}mo"),
        }
    }
}

json_as_text!(CalendarLength as "Stretch", |schema| {
    schema.description(Some("A length of time on the calendar, such as 30d, 2w, 3mo or 1y."))
});

/// A check for overfitting. The sweep chooses the best member on a stretch of the length `train`, tests it on the
/// `test` that follows, and then moves on by `test`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WalkForward {
    /// The length of the dates on which the members compete.
    pub train: CalendarLength,
    /// The length of the dates on which the winner is tested.
    pub test: CalendarLength,
}

/// The time that a backtest covers.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Dates {
    /// The start, in UTC.
    pub from: Moment,
    /// The end, in UTC. A date without a time includes its whole day.
    pub to: Moment,
}

/// One step of a walk forward, or all the dates of a sweep that does not walk forward.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// The dates on which the members compete.
    pub training: Dates,
    /// The dates on which the winner is tested. They are absent unless the sweep walks forward.
    pub test: Option<Dates>,
}

impl Window {
    /// Cuts the last `holdout` off the dates, for a test that the search never sees.
    pub fn holding_out(dates: Dates, holdout: CalendarLength) -> Result<Self, Invalid> {
        let (Some(start), Some(end)) = (dates.from.whole_day(), dates.to.whole_day()) else {
            return Err(Invalid("holdout: `from` and `to` must be days, without a time".into()));
        };
        let cut = || {
            let months_before = end.succ_opt()?.checked_sub_months(Months::new(holdout.months()))?;
            let test_start = months_before.checked_sub_days(Days::new(holdout.days().into()))?;
            let training_end = test_start.pred_opt().filter(|last| *last >= start)?;
            let test = Dates { from: test_start.into(), ..dates };
            Some(Self { training: Dates { to: training_end.into(), ..dates }, test: Some(test) })
        };
        cut().ok_or_else(|| Invalid(format!("holdout: {holdout} leaves nothing of {start} to {end}")))
    }
}

impl Dates {
    /// Returns the first day that they touch, and how many days they touch.
    pub fn days(self) -> (NaiveDate, usize) {
        let [first, last] = [self.from, self.to].map(|moment| moment.first_minute().date());
        (first, usize::try_from((last - first).num_days() + 1).unwrap_or(0))
    }
}

impl WalkForward {
    /// Returns every whole window within `dates`, and fails if not even one fits. The tests follow each other without
    /// gap or overlap.
    pub fn windows(self, dates: Dates) -> Result<Vec<Window>, Invalid> {
        let (Some(start), Some(end)) = (dates.from.whole_day(), dates.to.whole_day()) else {
            return Err(Invalid("walkForward: `from` and `to` must be days, without a time".into()));
        };
        // Each date is counted from the start, so that a short month shifts no later window.
        let after = |trainings: u32, tests: u32| {
            let months = trainings * self.train.months() + tests * self.test.months();
            let days = trainings * self.train.days() + tests * self.test.days();
            start.checked_add_months(Months::new(months))?.checked_add_days(Days::new(days.into()))
        };
        // This gives the days from `from` up to the day before `until`, unless they reach past the end.
        let between = |from: NaiveDate, until: NaiveDate| {
            Some(Dates { from: from.into(), to: until.pred_opt().filter(|last| *last <= end)?.into() })
        };
        let window = |index| {
            let test_start = after(1, index)?;
            Some(Window {
                training: between(after(0, index)?, test_start)?,
                test: Some(between(test_start, after(1, index + 1)?)?),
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
