//! Decides when a user is notified that a copy is wrong, or that an account cannot be read.
//!
//! A difference is reported once it has lasted 10 seconds, and alerts about one account are at least 10 seconds apart.
//! So a copy is wrong for at most 20 seconds in silence, and a burst of failures makes one notification.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::{Alert, AlertKind, Party, Tick};
use crate::{DestinationId, PositionId, Time};

/// How long a problem lasts before it is reported.
const TOLERANCE: TimeDelta = TimeDelta::seconds(10);
/// The least time between two alerts about one destination's copies.
const SPACING: TimeDelta = TimeDelta::seconds(10);
/// An alert names at most this many positions.
const MAX_POSITIONS: usize = 30;

/// One way in which a copy differs at present from what it should be.
pub struct Difference {
    pub topic: Topic,
    pub message: String,
}

/// What a [`Difference`] is about. A trade has at most one difference for each topic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Unclosed,
    Uncancelled,
    Size,
    Levels,
    Terms,
}

/// Remembers since when each problem has lasted, and whether it has been reported.
pub struct Problems<K>(BTreeMap<K, Problem>);

struct Problem {
    since: Time,
    message: String,
    is_reported: bool,
}

impl<K> Default for Problems<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Copy> Problems<K> {
    /// Takes the problems that there are now, and returns those that had been reported and have ended.
    pub fn update(&mut self, present: impl IntoIterator<Item = (K, String)>, now: Time) -> Vec<K> {
        let mut before = std::mem::take(&mut self.0);
        for (key, message) in present {
            let problem = match before.remove(&key) {
                Some(old) => Problem { message, ..old },
                None => Problem { since: now, message, is_reported: false },
            };
            self.0.insert(key, problem);
        }
        before.into_iter().filter(|(_, problem)| problem.is_reported).map(|(key, _)| key).collect()
    }

    /// Returns the problems that there were at the latest update.
    pub fn known(&self) -> impl Iterator<Item = (K, String)> {
        self.0.iter().map(|(key, problem)| (*key, problem.message.clone()))
    }

    /// Whether some problem has lasted long enough to be reported.
    pub fn is_due(&self, tick: &mut Tick) -> bool {
        let unreported = self.0.values().filter(|problem| !problem.is_reported).map(|problem| problem.since);
        unreported.min().is_some_and(|since| tick.is_due(since + TOLERANCE))
    }

    /// Returns the problems that are due, and marks them as reported. Those that will soon be due are included, since
    /// they often have the same cause.
    pub fn take_due(&mut self, now: Time) -> impl Iterator<Item = (K, String)> {
        let due = self
            .0
            .iter_mut()
            .filter(move |(_, problem)| !problem.is_reported && now - problem.since >= TOLERANCE / 2);
        due.map(|(key, problem)| {
            problem.is_reported = true;
            (*key, problem.message.clone())
        })
    }

    /// Returns one problem that has been reported and still lasts, with its message.
    pub fn first_reported(&self) -> Option<(K, &str)> {
        self.0
            .iter()
            .find(|(_, problem)| problem.is_reported)
            .map(|(key, problem)| (*key, problem.message.as_str()))
    }
}

impl Problems<Party> {
    /// Takes the accounts that cannot be read, each with its reason, and returns the alerts that are due. Accounts with
    /// the same reason share an alert.
    pub fn alerts(&mut self, unreadable: Vec<(Party, String)>, tick: &mut Tick) -> Vec<Alert> {
        let readable = self.update(unreadable, tick.now);
        let mut alerts = Vec::new();
        if !readable.is_empty() {
            let message = "It can be read again, and copying catches up".to_owned();
            alerts.push(Alert { kind: AlertKind::ReadableAgain, parties: readable, message });
        }
        if self.is_due(tick) {
            alerts.extend(by_message(self.take_due(tick.now)).into_iter().map(|(reason, parties)| Alert {
                kind: AlertKind::Unreadable,
                parties,
                message: format!("It cannot be read, so copying is delayed ({reason})"),
            }));
        }
        alerts
    }

    pub fn forget(&mut self, party: Party) {
        self.0.remove(&party);
    }
}

/// Keeps the alerts about one destination's copies apart in time.
#[derive(Default)]
pub struct Spacing {
    next_at: Time,
}

impl Spacing {
    /// Whether an alert may be raised now. If so, the next one has to wait.
    pub fn admit(&mut self, tick: &mut Tick) -> bool {
        let is_free = tick.is_due(self.next_at);
        if is_free {
            self.next_at = tick.now + SPACING;
        }
        is_free
    }
}

/// A message about the copy of one of the source's positions.
pub struct Finding {
    pub trade: PositionId,
    pub symbol: String,
    pub message: String,
}

/// Puts the findings into one alert.
pub fn mismatch(destination: DestinationId, findings: Vec<Finding>) -> Alert {
    let more = findings.len().saturating_sub(MAX_POSITIONS);
    let named = findings.into_iter().take(MAX_POSITIONS);
    let named = named.map(|Finding { trade, symbol, message }| (format!("{} ({symbol})", trade.0), message));
    let sentences = by_message(named).into_iter().map(|(message, positions)| {
        let plural = if positions.len() > 1 { "s" } else { "" };
        format!("Source position{plural} {}: {message}", positions.join(", "))
    });
    let rest = (more > 0).then(|| format!("The journal has {more} more"));
    let message = Vec::from_iter(sentences.chain(rest)).join(". ");
    Alert { kind: AlertKind::Mismatch, parties: vec![Party::Destination(destination)], message }
}

fn by_message<T>(items: impl Iterator<Item = (T, String)>) -> BTreeMap<String, Vec<T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    items.for_each(|(item, message)| groups.entry(message).or_default().push(item));
    groups
}
