//! How far an account's deals have been read.
//!
//! A broker can list a deal some seconds late. Each closing deal and each transfer raises the version of the balance by
//! one, so the history is known to be complete once every version is accounted for.

use std::collections::BTreeSet;

use cfleet_copy_engine::{BalanceVersion, Time};
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

/// How far back the first reading of an account goes.
const FIRST_LOOK_BACK: TimeDelta = TimeDelta::days(7);
/// Each reading goes back this far before the last complete one, which also allows for the broker's clock.
const OVERLAP: TimeDelta = TimeDelta::minutes(5);
/// A version that nothing accounts for is given up after this time.
const LONGEST_WAIT: TimeDelta = TimeDelta::minutes(1);

/// The place from which an account's history is read on. It is stored as JSON.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct HistoryCursor {
    /// The time from which deals are stored.
    pub first: Time,
    /// The time from which they are to be read next.
    pub since: Time,
    /// Every change of the balance up to this version has been read.
    pub version: Option<BalanceVersion>,
    /// Since when some later version has been missing.
    pub waiting_since: Option<Time>,
    /// The version that the first reading found, if nothing accounted for it.
    pub first_version: Option<BalanceVersion>,
}

impl HistoryCursor {
    pub fn first(now: Time) -> Self {
        let first = now - FIRST_LOOK_BACK;
        Self { first, since: first, version: None, waiting_since: None, first_version: None }
    }

    /// Returns the cursor to read on from, now that the balance has this version. Every change since the first reading
    /// must be accounted for, even if the version of that reading never was.
    pub fn before_reading(self, present: Option<BalanceVersion>) -> Self {
        match self.first_version.filter(|first| self.version.is_none() && Some(*first) < present) {
            Some(first) => Self { version: Some(first), waiting_since: None, ..self },
            None => self,
        }
    }

    /// Whether all deals are known that have led to a balance of this version.
    pub fn covers(self, version: Option<BalanceVersion>) -> bool {
        self.version.is_some() && self.version == version
    }

    /// Whether a deal is known to be missing. Before any version has been accounted for, nothing shows that.
    pub fn lacks_a_deal(self) -> bool {
        self.version.is_some() && self.waiting_since.is_some()
    }

    /// Whether the versions that were `found` lead up to `present` without a gap.
    pub fn is_explained_by(self, found: &BTreeSet<BalanceVersion>, present: Option<BalanceVersion>) -> bool {
        match (self.version, present) {
            (_, None) => true,
            (None, Some(present)) => found.contains(&present),
            (Some(known), Some(present)) => {
                let new = found.iter().filter(|version| known < **version && **version <= present);
                new.count() as i64 >= present.0.saturating_sub(known.0)
            }
        }
    }

    /// Returns the cursor after a reading that began at `now`, and has gone through to the end.
    pub fn after(self, found: &BTreeSet<BalanceVersion>, present: Option<BalanceVersion>, now: Time) -> Self {
        let moved_on = Self { since: now - OVERLAP, waiting_since: None, ..self };
        let waiting_since = self.waiting_since.unwrap_or(now);
        if self.is_explained_by(found, present) {
            Self { version: present, ..moved_on }
        } else if now - waiting_since >= LONGEST_WAIT {
            // The newest versions may only just have appeared, so they get a wait of their own.
            let newest = found
                .iter()
                .copied()
                .rfind(|version| self.version < Some(*version) && Some(*version) <= present);
            Self { version: newest.or(present), ..moved_on }
        } else if self.version.is_none() {
            Self {
                waiting_since: Some(waiting_since),
                first_version: self.first_version.or(present),
                ..moved_on
            }
        } else {
            Self { waiting_since: Some(waiting_since), ..self }
        }
    }
}

#[test]
fn the_cursor_stays_until_a_late_deal_is_listed_or_the_wait_is_over() {
    let start = Time::UNIX_EPOCH + TimeDelta::days(100);
    let read = |cursor: HistoryCursor, found: &[i64], present, seconds| {
        let found = found.iter().copied().map(BalanceVersion).collect();
        cursor.after(&found, Some(BalanceVersion(present)), start + TimeDelta::seconds(seconds))
    };
    // A transfer is listed at once, and the deals before it are late.
    let unexplained = read(HistoryCursor::first(start), &[], 1, 0);
    assert!(read(unexplained.before_reading(Some(BalanceVersion(4))), &[4], 4, 5).lacks_a_deal());

    let complete = read(HistoryCursor::first(start), &[4, 5], 5, 0);
    assert!(complete.covers(Some(BalanceVersion(5))));

    let late = read(complete, &[5, 7], 7, 600);
    assert!(late.lacks_a_deal() && late.since == complete.since);
    assert!(read(late, &[5, 6, 7], 7, 602).covers(Some(BalanceVersion(7))));
    assert_eq!(read(late, &[5, 7], 8, 660).version, Some(BalanceVersion(7)));
}
