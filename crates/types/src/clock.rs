//! Times of day, and the zones that they are meant in.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Utc};
use chrono_tz::{TZ_VARIANTS, Tz};

use crate::{Invalid, did_you_mean, json_as_text};

type Time = DateTime<Utc>;

/// Returns the time from `earlier` to `later`, or zero if `later` is in fact the earlier one.
pub fn between(earlier: Time, later: Time) -> Duration {
    (later - earlier).to_std().unwrap_or_default()
}

/// An hour and a minute, written as `17:00`. The default is midnight.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct TimeOfDay(NaiveTime);

impl From<NaiveTime> for TimeOfDay {
    fn from(time: NaiveTime) -> Self {
        Self(time)
    }
}

impl FromStr for TimeOfDay {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let time = if text.trim() == "24:00" { "00:00" } else { text.trim() };
        NaiveTime::parse_from_str(time, "%H:%M")
            .map(Self)
            .map_err(|_| Invalid::value(text, "a time such as 17:00"))
    }
}

impl fmt::Display for TimeOfDay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.format("%H:%M").fmt(f)
    }
}

json_as_text!(TimeOfDay, |schema| schema.description(Some("a time such as 17:00")));

/// A time zone by its IANA name. The default is UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Zone(Tz);

const ZONE: &str = "a time zone such as Europe/Prague";

impl Zone {
    /// Returns what the zone's clocks and calendars show at this moment.
    pub fn local_time(self, moment: Time) -> NaiveDateTime {
        moment.with_timezone(&self.0).naive_local()
    }

    /// Returns the first moment at which the zone's clocks show this time or, if they skip it, a later one.
    pub(crate) fn first_moment_from(self, local: NaiveDateTime) -> Time {
        // No zone has ever skipped more than a day.
        let mut minutes = (0..=24 * 60).map(|minutes| local + TimeDelta::minutes(minutes));
        let moment = minutes.find_map(|local| self.0.from_local_datetime(&local).earliest());
        moment.map_or(local.and_utc(), |moment| moment.to_utc())
    }

    /// Returns the day that contains `now`, if days start at this time in this zone.
    pub fn day_around(self, start: TimeOfDay, now: Time) -> Range<Time> {
        let starts =
            std::iter::successors(Some(now - TimeDelta::days(2)), |earlier| Some(self.next(start, *earlier)));
        starts.take_while(|start| *start <= now).last().unwrap_or(now)..self.next(start, now)
    }

    /// Returns the first moment after `now` when a day starts in this zone. A start that the clocks skip comes an hour
    /// later, and one that they repeat counts the first time.
    pub fn next(self, start: TimeOfDay, now: Time) -> Time {
        let moment = |local| self.0.from_local_datetime(&local).earliest();
        let starts = now.with_timezone(&self.0).date_naive().iter_days().map(|day| day.and_time(start.0));
        let mut starts =
            starts.filter_map(|local| moment(local).or_else(|| moment(local + TimeDelta::hours(1))));
        starts.find(|start| *start > now).map_or(Time::MAX_UTC, |start| start.to_utc())
    }
}

impl FromStr for Zone {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let found = TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(text.trim()));
        found.map(Self).ok_or_else(|| {
            // The name that is nearest to an offset such as UTC+2 belongs to a zone with another offset.
            let is_offset = text.contains(|c: char| c.is_ascii_digit());
            let hint = if is_offset { String::new() } else { did_you_mean(text, TZ_VARIANTS.map(Tz::name)) };
            Invalid::value(text, format_args!("{ZONE}{hint}"))
        })
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.name().fmt(f)
    }
}

json_as_text!(Zone, |schema| schema.description(Some(ZONE)));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_starts_by_the_local_clock_through_both_of_its_changes() {
        for (zone, start, now, next) in [
            ("europe/prague", "00:00", "2025-01-15T12:00:00Z", "2025-01-15T23:00:00Z"),
            ("Europe/Prague", "00:00", "2025-03-29T23:00:00Z", "2025-03-30T22:00:00Z"),
            ("America/New_York", "17:00", "2025-11-01T21:00:00Z", "2025-11-02T22:00:00Z"),
            ("America/New_York", "02:30", "2025-03-09T00:00:00Z", "2025-03-09T07:30:00Z"),
            ("America/New_York", "01:30", "2025-11-02T05:45:00Z", "2025-11-03T06:30:00Z"),
        ] {
            let found = zone.parse::<Zone>().unwrap().next(start.parse().unwrap(), now.parse().unwrap());
            assert_eq!(found, next.parse::<Time>().unwrap(), "{zone} {start}");
        }
    }
}
