//! The pause before something that has failed is tried again.

use chrono::TimeDelta;

const FIRST_PAUSE: TimeDelta = TimeDelta::seconds(1);
const LONGEST_PAUSE: TimeDelta = TimeDelta::seconds(30);

/// The pause doubles with each failure in a row.
#[derive(Clone, Copy, Default)]
pub struct Backoff(Option<TimeDelta>);

impl Backoff {
    pub fn next_pause(&mut self) -> TimeDelta {
        *self.0.insert(self.0.map_or(FIRST_PAUSE, |pause| LONGEST_PAUSE.min(pause * 2)))
    }
}
