//! What the driver remembers of each loop, and how that is reported.

use std::fmt;
use std::time::Duration;

use cfleet_types::HumanDuration;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::STUCK_AFTER_TIMEOUTS;

/// A busy machine may poll a task this much later than it was due.
const TOLERATED_DELAY: Duration = Duration::from_secs(10);
/// A loop is in trouble once this many passes in a row have failed.
const FAILING_AFTER: u32 = 3;

/// How one loop is doing. Replicas store this and agents serve it, so that `doctor` can show it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoopStatus {
    /// The loop's name, such as "scheduler".
    pub name: String,
    /// The result of the latest pass, which is absent until the first one has ended.
    pub last_pass: Option<LastPass>,
    /// How many of the latest passes have failed, which is zero after a success.
    pub failures_in_a_row: u32,
    /// Whether only a restart of the service could mend the loop.
    pub is_stuck: bool,
}

/// The result of a loop's latest pass.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastPass {
    /// How long before the status was taken the pass ended.
    pub age: HumanDuration,
    /// How long the pass took.
    pub duration: HumanDuration,
    /// Why the pass failed, if it did.
    pub error: Option<String>,
}

impl LoopStatus {
    /// Whether the loop is stuck or its passes keep failing.
    pub fn is_in_trouble(&self) -> bool {
        self.is_stuck || self.failures_in_a_row >= FAILING_AFTER
    }
}

impl fmt::Display for LoopStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The {} ", self.name)?;
        if self.is_stuck {
            f.write_str("is stuck. It ")?;
        }
        match &self.last_pass {
            None => f.write_str("has not finished a pass yet"),
            Some(LastPass { age, duration, error: None }) => write!(f, "ran {age} ago, and took {duration}"),
            Some(LastPass { age, error: Some(error), .. }) => {
                write!(f, "failed {age} ago ({} in a row): {error}", self.failures_in_a_row)
            }
        }
    }
}

pub(super) struct LoopState {
    /// The loop is stuck unless it shows a sign of life by this time.
    due: Instant,
    last_pass: Option<EndedPass>,
    failures_in_a_row: u32,
    pub timeouts_in_a_row: u32,
}

struct EndedPass {
    ended_at: Instant,
    duration: Duration,
    error: Option<String>,
}

impl LoopState {
    pub fn new() -> Self {
        Self { due: Instant::now(), last_pass: None, failures_in_a_row: 0, timeouts_in_a_row: 0 }
    }

    /// Notes the longest that it may take until the loop's next sign of life.
    pub fn expect_within(&mut self, pause: Duration) {
        self.due = Instant::now() + pause;
    }

    /// Stores the result of a pass, and returns the error of the pass before it.
    pub fn end_pass(&mut self, duration: Duration, error: Option<String>) -> Option<String> {
        self.failures_in_a_row = if error.is_some() { self.failures_in_a_row.saturating_add(1) } else { 0 };
        self.last_pass.replace(EndedPass { ended_at: Instant::now(), duration, error })?.error
    }

    pub fn is_stuck(&self) -> bool {
        self.due.elapsed() > TOLERATED_DELAY || self.timeouts_in_a_row >= STUCK_AFTER_TIMEOUTS
    }

    pub fn status(&self, name: &str) -> LoopStatus {
        let last_pass = self.last_pass.as_ref().map(|pass| LastPass {
            age: HumanDuration::rounded(pass.ended_at.elapsed()),
            duration: HumanDuration::rounded(pass.duration),
            error: pass.error.clone(),
        });
        LoopStatus {
            name: name.to_owned(),
            last_pass,
            failures_in_a_row: self.failures_in_a_row,
            is_stuck: self.is_stuck(),
        }
    }
}
