//! When the engine next tries a request that has failed.

use std::time::Duration;

use cfleet_types::Backoff;
use chrono::TimeDelta;

const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

/// Counts the failures in a row of one request.
#[derive(Clone, Copy, Default)]
pub struct Retries {
    failures: u32,
}

impl Retries {
    /// Counts another failure, and returns how long to wait before the next try.
    pub fn next_pause(&mut self) -> TimeDelta {
        let pause = BACKOFF.pause(self.failures);
        self.failures = self.failures.saturating_add(1);
        TimeDelta::from_std(pause).expect("the longest pause is in range")
    }
}
