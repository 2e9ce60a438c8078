//! Decides when a user is told that a copy is wrong, or that an account cannot be read.
//!
//! A difference is told once it has lasted 10 seconds, and alerts about one account are at least 10 seconds apart. So
//! a copy is wrong for at most 20 seconds in silence, and a burst of failures makes one notification.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::{Party, Round};
use crate::{DestinationId, PositionId, Time};

const TOLERANCE: TimeDelta = TimeDelta::seconds(10);
const SPACING: TimeDelta = TimeDelta::seconds(10);
/// An alert names at most this many positions.
const MAX_POSITIONS: usize = 30;

/// A notification for the profile's user.
#[derive(Debug, Clone, PartialEq)]
pub struct Alert {
    pub kind: AlertKind,
    /// The accounts that it is about.
    pub parties: Vec<Party>,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AlertKind {
    /// A copy does not have the size or the levels that it should have.
    Mismatch,
    Unreadable,
    ReadableAgain,
}

/// One way in which a copy differs at present from what it should be.
pub struct Difference {
    pub topic: Topic,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Unclosed,
    Uncancelled,
    Size,
    Levels,
    Terms,
}

/// Remembers since when each problem has lasted, and whether it has been told.
pub struct Problems<K>(BTreeMap<K, Problem>);

struct Problem {
    since: Time,
    message: String,
    is_told: bool,
}

impl<K> Default for Problems<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Copy> Problems<K> {
    /// Takes the problems that there are now, and returns those that had been told and have ended.
    pub fn update(&mut self, present: impl IntoIterator<Item = (K, String)>, now: Time) -> Vec<K> {
        let mut before = std::mem::take(&mut self.0);
        for (key, message) in present {
            let (since, is_told) = before.remove(&key).map_or((now, false), |old| (old.since, old.is_told));
            self.0.insert(key, Problem { since, message, is_told });
        }
        before.into_iter().filter(|(_, problem)| problem.is_told).map(|(key, _)| key).collect()
    }

    /// The problems that there were at the latest update.
    pub fn known(&self) -> impl Iterator<Item = (K, String)> {
        self.0.iter().map(|(key, problem)| (*key, problem.message.clone()))
    }

    /// Whether one has lasted long enough to be told.
    pub fn is_due(&self, round: &mut Round) -> bool {
        let untold = self.0.values().filter(|problem| !problem.is_told).map(|problem| problem.since);
        untold.min().is_some_and(|since| round.is_due(since + TOLERANCE))
    }

    /// Marks the problems as told that are due or soon will be, since they often have one cause, and returns them.
    pub fn tell(&mut self, now: Time) -> impl Iterator<Item = (K, String)> {
        let ripe = self
            .0
            .iter_mut()
            .filter(move |(_, problem)| !problem.is_told && now - problem.since >= TOLERANCE / 2);
        ripe.map(|(key, problem)| {
            problem.is_told = true;
            (*key, problem.message.clone())
        })
    }

    /// The message of one problem that has been told and still lasts.
    pub fn told(&self) -> Option<(K, &str)> {
        self.0
            .iter()
            .find(|(_, problem)| problem.is_told)
            .map(|(key, problem)| (*key, problem.message.as_str()))
    }
}

impl Problems<Party> {
    /// Takes the reason why each account that cannot be read is so. Accounts with the same reason share an alert.
    pub fn alerts(&mut self, unreadable: Vec<(Party, String)>, round: &mut Round) -> Vec<Alert> {
        let (readable, mut alerts) = (self.update(unreadable, round.now), Vec::new());
        if !readable.is_empty() {
            let message = "It can be read again, and copying catches up".to_owned();
            alerts.push(Alert { kind: AlertKind::ReadableAgain, parties: readable, message });
        }
        if self.is_due(round) {
            alerts.extend(by_message(self.tell(round.now)).into_iter().map(|(reason, parties)| Alert {
                kind: AlertKind::Unreadable,
                parties,
                message: format!("It cannot be read, so copying is held up ({reason})"),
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
    pub fn admit(&mut self, round: &mut Round) -> bool {
        let is_free = round.is_due(self.next_at);
        if is_free {
            self.next_at = round.now + SPACING;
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
        format!(
            "Source position{} {}: {message}",
            if positions.len() > 1 { "s" } else { "" },
            positions.join(", ")
        )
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
