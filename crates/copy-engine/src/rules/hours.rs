//! The hours of the day in which a destination copies.

use std::fmt;
use std::str::FromStr;

use cfleet_types::{Invalid, TimeOfDay, json_as_text};

use crate::Time;

/// A stretch of each day in UTC, which includes its start and not its end. It may cross midnight.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Hours {
    start: TimeOfDay,
    end: TimeOfDay,
}

const HOURS: &str = "two different times in UTC, such as 07:00-16:00 or 22:00-06:00";

impl Hours {
    /// Whether the time lies within these hours.
    pub fn contain(self, time: Time) -> bool {
        let Self { start, end } = self;
        let time = TimeOfDay::from(time.time());
        if start < end { start <= time && time < end } else { start <= time || time < end }
    }
}

impl FromStr for Hours {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse =
            |(start, end): (&str, &str)| Some(Self { start: start.parse().ok()?, end: end.parse().ok()? });
        let hours = text.split_once(['-', '–']).and_then(parse).filter(|hours| hours.start != hours.end);
        hours.ok_or_else(|| Invalid::value(text, HOURS))
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.start, self.end)
    }
}

json_as_text!(Hours, |schema| schema.description(Some(HOURS)));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_include_their_start_and_not_their_end_also_across_midnight() {
        let times = ["05:59:59", "06:00:00", "21:59:59", "22:00:00", "00:00:00"];
        let contained = |hours: &str| {
            times.map(|time| {
                hours.parse::<Hours>().unwrap().contain(format!("2025-01-01T{time}Z").parse().unwrap())
            })
        };
        assert_eq!(contained("22:00-6:00"), [true, false, false, true, true]);
        assert_eq!(contained("06:00 - 22:00"), [false, true, true, false, false]);
        assert_eq!(contained("22:00-24:00"), [false, false, false, true, false]);
    }
}
