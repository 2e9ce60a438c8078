//! Lengths of time as people and .NET write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{Invalid, json_as_text};

/// A duration written `90s`, `2m`, `500ms` or `[d.]hh:mm:ss[.fff]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HumanDuration(pub Duration);

/// The longest duration that parses. It is far beyond any sensible setting, and far from overflowing a clock.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

impl HumanDuration {
    /// Drops the precision that only clutters a message.
    pub fn rounded(duration: Duration) -> Self {
        match duration.as_secs() {
            0 => Self(Duration::from_millis(duration.subsec_millis().into())),
            seconds => Self(Duration::from_secs(seconds)),
        }
    }

    /// Rounds down to whole days, hours or minutes: the largest of these units that fits at least twice.
    pub fn roughly(seconds: u64) -> Self {
        let unit = [86_400, 3600, 60].into_iter().find(|unit| seconds >= 2 * unit).unwrap_or(1);
        Self(Duration::from_secs(seconds / unit * unit))
    }
}

/// Reads `[d.]hh:mm:ss[.fff]`, which is how .NET writes a `TimeSpan`.
fn parse_clock(text: &str) -> Option<Duration> {
    let [hours, minutes, seconds] = text.split(':').collect::<Vec<_>>().try_into().ok()?;
    let (days, hours) = hours.split_once('.').unwrap_or(("0", hours));
    let whole = |part: &str| part.parse::<u32>().ok().map(u64::from);
    let minutes = (whole(days)? * 24 + whole(hours)?) * 60 + whole(minutes)?;
    Duration::from_secs(minutes * 60).checked_add(Duration::try_from_secs_f64(seconds.parse().ok()?).ok()?)
}

impl FromStr for HumanDuration {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_clock(text.trim())
            .or_else(|| humantime::parse_duration(text.trim()).ok())
            .filter(|duration| *duration <= LONGEST)
            .map(Self)
            .ok_or_else(|| Invalid::value(text, "a duration such as 90s, 2m, 500ms or 00:01:30"))
    }
}

impl fmt::Display for HumanDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

json_as_text!(HumanDuration as "Span", |schema| {
    schema.description(Some("A duration such as 90s, 2m or 500ms."))
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_spellings() {
        for (text, millis) in [
            ("90s", 90_000),
            ("500ms", 500),
            ("00:01:30", 90_000),
            ("00:00:00.250", 250),
            ("1.02:00:00", 93_600_000),
        ] {
            assert_eq!(text.parse(), Ok(HumanDuration(Duration::from_millis(millis))), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_ambiguous_or_absurd() {
        for bad in ["90", "01:30", "-5s", "00:00:-1", "00:00:nan", "9999years", ""] {
            assert!(bad.parse::<HumanDuration>().is_err(), "{bad:?}");
        }
    }
}
