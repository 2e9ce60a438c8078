//! The driver that runs every background loop of both services.
//!
//! A loop only says what one pass does and what wakes it early. The driver owns the rest: the pauses and their jitter,
//! the timeout, the tracing span, the metrics, and the last result, which `doctor` shows.
//!
//! A pass that fails because Postgres or Docker is down is not a reason to restart, since a restart would mend
//! neither. So the watchdog only looks for a loop that is *stuck*: its task is no longer polled, or none of its
//! passes has returned for several timeouts.

mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::Display;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use cfleet_types::{HumanDuration, one_line};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::status::LoopState;
pub use self::status::{LastPass, LoopStatus};
use crate::lock;
use crate::metrics::{self, Label};

/// A running pass shows that its task is still polled this often.
const SIGN_OF_LIFE_INTERVAL: Duration = Duration::from_secs(2);
/// A loop is stuck once this many passes in a row have timed out.
const STUCK_AFTER_TIMEOUTS: u32 = 6;
/// After a failure, nothing wakes a loop for this long. Otherwise a stream of wake-ups would make it spin.
const SHORTEST_RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A job that a service does again and again.
pub trait Loop: Send {
    /// Why a pass failed, in words for the log and for `doctor`.
    type Error: Display;

    /// Does the job once, and returns the longest that the next pass may wait.
    ///
    /// The future is dropped if it times out, so it must be safe to abandon at any `await`.
    fn pass(&mut self) -> impl Future<Output = Result<Duration, Self::Error>> + Send;

    /// Completes when the next pass should not wait for the rest of its pause. By default, that is never.
    fn woken(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// Returns the longest that the next pass may wait after a failure.
    fn retry_pause(&self) -> Duration {
        SHORTEST_RETRY_PAUSE
    }
}

/// What a loop is called, and how much its pauses vary.
#[derive(Debug, Clone, Copy)]
pub struct LoopSpec {
    name: &'static str,
    metric_label: &'static str,
    jitter: f32,
}

impl LoopSpec {
    /// The name completes the sentence "The … is stuck", and is also the loop's label in the metrics.
    pub const fn named(name: &'static str) -> Self {
        Self { name, metric_label: name, jitter: 0.1 }
    }

    /// Gives the loop another label in the metrics. A label that has been released never changes.
    pub const fn with_metric_label(self, metric_label: &'static str) -> Self {
        Self { metric_label, ..self }
    }

    /// Sets the largest share of a pause that is left out at random, which is a tenth by default.
    ///
    /// Jitter keeps replicas and nodes that started together from working in step. It only ever shortens a pause, so
    /// it cannot make a loop miss a deadline.
    pub const fn with_jitter(self, jitter: f32) -> Self {
        Self { jitter, ..self }
    }

    /// Returns the name that logs and `doctor` use.
    pub const fn name(self) -> &'static str {
        self.name
    }

    fn jittered(self, pause: Duration) -> Duration {
        pause.saturating_sub(pause.mul_f32(self.jitter * fastrand::f32()))
    }
}

/// Runs a service's loops, and keeps their health for the watchdog, the metrics and `doctor`.
pub struct Loops {
    pass_timeout: Duration,
    states: Mutex<BTreeMap<&'static str, LoopState>>,
    durations: Family<Label, Histogram, fn() -> Histogram>,
    failures: Family<Label, Counter>,
}

impl Loops {
    /// A pass that takes longer than `pass_timeout` is abandoned and counts as failed. The timeout should be far
    /// longer than the deadlines of the calls that a pass makes, so that only a hang reaches it.
    pub fn new(pass_timeout: Duration) -> Self {
        let durations = Family::new_with_constructor(metrics::durations as fn() -> _);
        Self { pass_timeout, states: Mutex::default(), durations, failures: Family::default() }
    }

    /// Runs a loop until the returned future is dropped.
    pub async fn drive(&self, spec: LoopSpec, mut job: impl Loop) -> Infallible {
        loop {
            self.pass_and_pause(spec, &mut job, &CancellationToken::new()).await;
        }
    }

    /// Runs a loop until `stop` is cancelled. A pass that has begun is finished first.
    pub async fn drive_until(&self, spec: LoopSpec, job: &mut impl Loop, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            self.pass_and_pause(spec, job, stop).await;
        }
    }

    async fn pass_and_pause(&self, spec: LoopSpec, job: &mut impl Loop, stop: &CancellationToken) {
        let span = tracing::error_span!(parent: None, "loop", r#loop = spec.name);
        let next_pause = self.run_pass(spec, job).instrument(span).await;
        let pause = spec.jittered(next_pause.unwrap_or_else(|| job.retry_pause()));
        self.update(spec, |state| state.expect_within(pause));

        let undisturbed = if next_pause.is_some() { Duration::ZERO } else { pause.min(SHORTEST_RETRY_PAUSE) };
        let waiting = async {
            if !undisturbed.is_zero() {
                sleep(undisturbed).await;
            }
            timeout(pause - undisturbed, job.woken()).await.ok();
        };
        stop.run_until_cancelled(waiting).await;
    }

    /// Returns the pause that the pass asked for, or `None` if it failed.
    async fn run_pass(&self, spec: LoopSpec, job: &mut impl Loop) -> Option<Duration> {
        let began = Instant::now();
        let mut pass = pin!(timeout(self.pass_timeout, job.pass()));
        let returned = loop {
            self.update(spec, |state| state.expect_within(SIGN_OF_LIFE_INTERVAL));
            if let Ok(returned) = timeout(SIGN_OF_LIFE_INTERVAL, &mut pass).await {
                break returned;
            }
        };
        let has_timed_out = returned.is_err();
        self.update(spec, |state| {
            state.timeouts_in_a_row =
                if has_timed_out { state.timeouts_in_a_row.saturating_add(1) } else { 0 };
        });
        let outcome = match returned {
            Ok(outcome) => outcome.map_err(|error| one_line(&format!("{error:#}"))),
            Err(_) => Err(format!("the pass was abandoned after {}", HumanDuration(self.pass_timeout))),
        };
        self.record(spec, began.elapsed(), outcome.as_ref().err().cloned());
        outcome.ok()
    }

    /// An error that lasts is logged once, and again when it changes or ends.
    fn record(&self, spec: LoopSpec, duration: Duration, error: Option<String>) {
        let label = [("loop", spec.metric_label.to_owned())];
        self.durations.get_or_create(&label).observe(duration.as_secs_f64());
        self.failures.get_or_create(&label).inc_by(error.is_some().into());

        let earlier_error = self.update(spec, |state| state.end_pass(duration, error.clone()));
        match &error {
            _ if error == earlier_error => {}
            Some(error) => tracing::warn!("the {} will try again: {error}", spec.name),
            None => tracing::info!("the {} works again", spec.name),
        }
    }

    fn update<T>(&self, spec: LoopSpec, change: impl FnOnce(&mut LoopState) -> T) -> T {
        change(lock(&self.states).entry(spec.name).or_insert_with(LoopState::new))
    }

    /// Returns how each loop is doing, in the order of their names.
    pub fn statuses(&self) -> Vec<LoopStatus> {
        lock(&self.states).iter().map(|(name, state)| state.status(name)).collect()
    }

    /// Returns the names of the loops that only a restart of the service could mend.
    pub fn stuck(&self) -> Vec<&'static str> {
        lock(&self.states).iter().filter(|(_, state)| state.is_stuck()).map(|(name, _)| *name).collect()
    }

    /// Adds the loops' durations, failures and stuck count to a scrape.
    pub fn register(&self, registry: &mut Registry) {
        registry.register("loop_seconds", "How long a pass of each loop takes", self.durations.clone());
        registry.register("loop_failures", "Passes that failed", self.failures.clone());
        registry.register(
            "loops_stuck",
            "Loops that show no sign of life",
            metrics::gauge(self.stuck().len()),
        );
    }
}
