//! Weekly schedules, such as `Sun 22:05-Fri 20:55`, and the moments at which their windows begin and end.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use chrono::{DateTime, Datelike, Days, NaiveDate, NaiveTime, TimeDelta, Timelike, Utc, Weekday};
use serde::{Deserialize, Serialize};

use crate::{Invalid, Zone, json_as_text};

const EXPECTED: &str =
    "a schedule such as 'Sun 22:05-Fri 20:55', 'Mon-Fri 08:00-17:00' or '08:00-12:00, 13:00-17:00'";
const MAX_ENTRIES: usize = 50;

/// One stretch of time in which a schedule is open. It includes its start and not its end.
pub type Window = Range<DateTime<Utc>>;

/// The times of the week at which something is to run, and the zone that they are meant in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    /// When the windows begin and end, by the zone's clocks.
    pub times: WeeklyTimes,
    /// The zone whose clocks count, with its daylight saving.
    pub zone: Zone,
}

impl Schedule {
    /// Returns the window that contains `now`, or else the next one. Windows that touch or overlap count as one.
    pub fn current_or_next(&self, now: DateTime<Utc>) -> Window {
        // A window is shorter than a week, and daylight saving can swallow a short one for one week.
        let first_date = self.zone.local_time(now).date() - Days::new(8);
        let dates = first_date.iter_days().take(32);
        let mut windows = Vec::from_iter(dates.flat_map(|date| self.beginning_on(date)));
        windows.sort_by_key(|window| window.start);

        let mut merged: Vec<Window> = Vec::new();
        for window in windows {
            match merged.last_mut() {
                Some(last) if window.start <= last.end => last.end = last.end.max(window.end),
                _ => merged.push(window),
            }
        }
        merged.into_iter().find(|window| now < window.end).unwrap_or(now..now)
    }

    /// Whether `now` lies in one of the windows.
    pub fn is_open_at(&self, now: DateTime<Utc>) -> bool {
        self.current_or_next(now).contains(&now)
    }

    fn beginning_on(&self, date: NaiveDate) -> impl Iterator<Item = Window> {
        let entries = self.times.0.iter().filter(move |entry| entry.begins_on(date.weekday()));
        let windows = entries.map(move |entry| {
            let end_date = date + Days::new(entry.days_until_end().into());
            self.zone.first_moment_from(date.and_time(entry.start))
                ..self.zone.first_moment_from(end_date.and_time(entry.end))
        });
        windows.filter(|window| !window.is_empty())
    }
}

/// One or more times of the week, separated by commas. They never cover the whole week.
#[derive(Debug, Clone, PartialEq)]
pub struct WeeklyTimes(Vec<Entry>);

/// One item of [`WeeklyTimes`].
#[derive(Debug, Clone, Copy, PartialEq)]
struct Entry {
    days: EntryDays,
    start: NaiveTime,
    end: NaiveTime,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum EntryDays {
    /// There is a window on every day, as in `08:00-17:00`.
    Every,
    /// A window begins on each day from the first to the last, as in `Mon-Fri 08:00-17:00`.
    Each { first: Weekday, last: Weekday },
    /// One window lasts from the one day to the other, as in `Sun 22:05-Fri 20:55`.
    Across { from: Weekday, to: Weekday },
}

impl Entry {
    fn begins_on(self, day: Weekday) -> bool {
        match self.days {
            EntryDays::Every => true,
            EntryDays::Each { first, last } => day.days_since(first) <= last.days_since(first),
            EntryDays::Across { from, .. } => day == from,
        }
    }

    fn days_until_end(self) -> u32 {
        let wraps = self.end <= self.start;
        match self.days {
            EntryDays::Across { from, to } if from == to && wraps => 7,
            EntryDays::Across { from, to } => to.days_since(from),
            EntryDays::Every | EntryDays::Each { .. } => wraps.into(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.replace(['-', '–', '—'], " - ");
        let words = Vec::from_iter(text.split_whitespace());
        let (days, start, end) = match words[..] {
            [start, "-", end] => (EntryDays::Every, start, end),
            [day, start, "-", end] => {
                (EntryDays::Each { first: day.parse().ok()?, last: day.parse().ok()? }, start, end)
            }
            [first, "-", last, start, "-", end] => {
                (EntryDays::Each { first: first.parse().ok()?, last: last.parse().ok()? }, start, end)
            }
            [from, start, "-", to, end] => {
                // The end of one day is the beginning of the next.
                let to: Weekday = to.parse().ok()?;
                let to = if end == "24:00" { to.succ() } else { to };
                (EntryDays::Across { from: from.parse().ok()?, to }, start, end)
            }
            _ => return None,
        };
        let end = if end == "24:00" { NaiveTime::MIN } else { parse_time(end)? };
        let entry = Self { days, start: parse_time(start)?, end };
        // Equal times could mean an empty window or a whole day, except from midnight to midnight.
        let is_ambiguous =
            entry.start == end && end != NaiveTime::MIN && !matches!(days, EntryDays::Across { .. });
        (!is_ambiguous).then_some(entry)
    }
}

fn parse_time(text: &str) -> Option<NaiveTime> {
    NaiveTime::parse_from_str(text, "%H:%M").or(NaiveTime::parse_from_str(text, "%H:%M:%S")).ok()
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [start, end] = [self.start, self.end]
            .map(|time| time.format(if time.second() == 0 { "%H:%M" } else { "%H:%M:%S" }));
        match self.days {
            EntryDays::Every => write!(f, "{start}-{end}"),
            EntryDays::Each { first, last } if first == last => write!(f, "{first} {start}-{end}"),
            EntryDays::Each { first, last } => write!(f, "{first}-{last} {start}-{end}"),
            EntryDays::Across { from, to } => write!(f, "{from} {start}-{to} {end}"),
        }
    }
}

impl FromStr for WeeklyTimes {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let items = Vec::from_iter(text.split([',', ';']).map(str::trim).filter(|item| !item.is_empty()));
        if items.len() > MAX_ENTRIES {
            return Err(Invalid(format!("a schedule may list at most {MAX_ENTRIES} times")));
        }
        let parse = |item| Entry::parse(item).ok_or_else(|| Invalid::value(item, EXPECTED));
        let entries = items.into_iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        if entries.is_empty() {
            return Err(Invalid::value(text, EXPECTED));
        }
        // In "Mon 08:00-12:00, 13:00-17:00" the second time could be meant for Monday or for every day.
        let daily = entries.iter().filter(|entry| entry.days == EntryDays::Every).count();
        if daily > 0 && daily < entries.len() {
            return Err(Invalid(
                "only some of the schedule's times name their days; name them for each".into(),
            ));
        }

        let in_utc = Schedule { times: Self(entries), zone: Zone::default() };
        let window = in_utc.current_or_next(DateTime::UNIX_EPOCH);
        if window.end - window.start >= TimeDelta::weeks(1) {
            return Err(Invalid(
                "the schedule covers the whole week; leave it out to run at all times".into(),
            ));
        }
        Ok(in_utc.times)
    }
}

impl fmt::Display for WeeklyTimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(Entry::to_string)).join(", "))
    }
}

json_as_text!(WeeklyTimes, |schema| schema.description(Some(EXPECTED)));

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the current or next window in UTC, without its years.
    fn window(times: &str, zone: &str, now: &str) -> String {
        let schedule = Schedule { times: times.parse().unwrap(), zone: zone.parse().unwrap() };
        let window = schedule.current_or_next(format!("{now}:00Z").parse().unwrap());
        format!("{} to {}", window.start.format("%m-%d %H:%M"), window.end.format("%m-%d %H:%M"))
    }

    #[test]
    fn a_window_follows_the_local_clock_through_both_of_its_changes() {
        // London's clocks go forward at 01:00 UTC on 30 March 2025, and back at 01:00 UTC on 26 October.
        let week = "Sun 22:05-Fri 20:55";
        for (times, now, expected) in [
            (week, "2025-03-28T20:54", "03-23 22:05 to 03-28 20:55"),
            (week, "2025-03-28T20:55", "03-30 21:05 to 04-04 19:55"),
            (week, "2025-10-24T19:55", "10-26 22:05 to 10-31 20:55"),
            ("Sat 12:00-Sun 12:00", "2025-03-29T13:00", "03-29 12:00 to 03-30 11:00"),
            ("Sun 01:30-03:00", "2025-03-29T00:00", "03-30 01:00 to 03-30 02:00"),
            ("Sun 01:10-01:50", "2025-03-29T00:00", "04-06 00:10 to 04-06 00:50"),
            ("Sun 01:10-01:50", "2025-10-25T00:00", "10-26 00:10 to 10-26 00:50"),
            ("Sun 01:10-01:50", "2025-10-26T01:20", "11-02 01:10 to 11-02 01:50"),
        ] {
            assert_eq!(window(times, "Europe/London", now), expected, "{times} at {now}");
        }
    }

    #[test]
    fn windows_repeat_cross_midnight_and_merge() {
        // 6 January 2025 is a Monday.
        for (times, now, expected) in [
            ("Mon-Fri 08:00-17:00", "2025-01-10T17:00", "01-13 08:00 to 01-13 17:00"),
            ("Fri-Mon 22:00-06:00", "2025-01-07T05:00", "01-06 22:00 to 01-07 06:00"),
            ("08:00-12:00, 13:00-17:00", "2025-01-06T12:30", "01-06 13:00 to 01-06 17:00"),
            ("Mon-Fri 00:00-24:00", "2025-01-08T00:00", "01-06 00:00 to 01-11 00:00"),
            ("Mon 08:00-Wed 24:00; Tue 09:00-10:00", "2025-01-07T11:00", "01-06 08:00 to 01-09 00:00"),
            ("Mon 10:00-Mon 09:00", "2025-01-08T00:00", "01-06 10:00 to 01-13 09:00"),
        ] {
            assert_eq!(window(times, "UTC", now), expected, "{times} at {now}");
        }
    }

    #[test]
    fn times_are_read_as_people_type_them_and_refused_where_they_are_ambiguous() {
        let times: WeeklyTimes = " sunday 22:05 – FRI 20:55;sat 9:00-10:00:30, ".parse().unwrap();
        assert_eq!(times.to_string(), "Sun 22:05-Fri 20:55, Sat 09:00-10:00:30");
        assert_eq!(times.to_string().parse(), Ok(times));
        for (bad, cause) in [
            ("", "is not a schedule"),
            ("Sun-Fri", "is not a schedule"),
            ("Son 22:05-Fri 20:55", "is not a schedule"),
            ("Mon 08:00-08:00", "is not a schedule"),
            ("Mon 08:00-25:00", "is not a schedule"),
            ("Mon 08:00-12:00, 13:00-17:00", "name them for each"),
            ("00:00-24:00", "whole week"),
            ("Mon 08:00-Mon 08:00", "whole week"),
        ] {
            assert!(bad.parse::<WeeklyTimes>().unwrap_err().0.contains(cause), "{bad}");
        }
    }
}
