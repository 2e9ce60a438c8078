//! The pauses between tries of something that keeps failing.

use std::time::Duration;

/// An exponential back-off: each pause is a multiple of the one before, up to a limit.
///
/// It is only a rule and counts nothing, so it serves retry loops and decisions without I/O alike.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    factor: u32,
}

impl Backoff {
    /// Starts with `first`, and doubles the pause up to `longest`. No pause is shorter than `first`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, factor: 2 }
    }

    /// Multiplies each pause by `factor` instead of doubling it.
    pub const fn with_factor(self, factor: u32) -> Self {
        Self { factor, ..self }
    }

    /// Returns the pause after a failure that follows `earlier_failures` others in a row.
    pub fn pause(self, earlier_failures: u32) -> Duration {
        let grown = self.first.saturating_mul(self.factor.saturating_pow(earlier_failures));
        grown.min(self.longest).max(self.first)
    }

    /// Returns a random pause from one to two times [`Self::pause`], so that callers who failed together do not all
    /// try again together.
    pub fn jittered_pause(self, earlier_failures: u32) -> Duration {
        self.pause(earlier_failures).mul_f32(1.0 + fastrand::f32())
    }

    /// Yields the pauses before each of `retries` further tries.
    pub fn pauses(self, retries: u32) -> impl Iterator<Item = Duration> {
        (0..retries).map(move |earlier_failures| self.pause(earlier_failures))
    }

    /// Yields the pauses before each of `retries` further tries, each as [`Self::jittered_pause`] draws it.
    pub fn jittered_pauses(self, retries: u32) -> impl Iterator<Item = Duration> {
        (0..retries).map(move |earlier_failures| self.jittered_pause(earlier_failures))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn pauses_grow_up_to_the_limit_and_stay_there() {
        let backoff = Backoff::new(SECOND, 30 * SECOND);
        let seconds = |backoff: Backoff| Vec::from_iter(backoff.pauses(7).map(|pause| pause.as_secs()));
        assert_eq!(seconds(backoff), [1, 2, 4, 8, 16, 30, 30]);
        assert_eq!(seconds(backoff.with_factor(3)), [1, 3, 9, 27, 30, 30, 30]);
        assert_eq!(backoff.pause(u32::MAX), 30 * SECOND);
    }

    #[test]
    fn a_first_pause_above_the_limit_is_kept() {
        assert_eq!(Backoff::new(60 * SECOND, 30 * SECOND).pause(3), 60 * SECOND);
    }
}
