//! The health of a service's loops, for the watchdog and the metrics.
//!
//! A pass that waits for Postgres or Docker is healthy, since a restart would mend neither. A loop is
//! stuck when its task is no longer polled, has ended, or has spent longer on a pass than any deadline allows.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::time::{Instant, timeout};

use crate::lock;
use crate::metrics::{self, Label};

const PULSE: Duration = Duration::from_secs(2);
const SLACK: Duration = Duration::from_secs(10);
const FAILING_AFTER: u32 = 3;

pub struct Loops {
    longest_pass: Duration,
    /// By when each must next show a sign of life.
    due: Mutex<BTreeMap<&'static str, Instant>>,
    /// How many of its latest passes have failed in a row.
    failures_in_a_row: Mutex<BTreeMap<&'static str, u32>>,
    passes: Family<Label, Histogram, fn() -> Histogram>,
    failures: Family<Label, Counter>,
}

impl Loops {
    pub fn new(longest_pass: Duration) -> Self {
        let passes = Family::new_with_constructor(metrics::durations as fn() -> _);
        Self {
            longest_pass,
            due: Mutex::default(),
            failures_in_a_row: Mutex::default(),
            passes,
            failures: Family::default(),
        }
    }

    pub async fn pass<T, E>(
        &self,
        name: &'static str,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let (began, mut work) = (Instant::now(), std::pin::pin!(work));
        let outcome = loop {
            if began.elapsed() < self.longest_pass {
                self.rest(name, PULSE);
            }
            if let Ok(outcome) = timeout(PULSE, &mut work).await {
                break outcome;
            }
        };
        let label = [("loop", name.to_owned())];
        self.passes.get_or_create(&label).observe(began.elapsed().as_secs_f64());
        self.failures.get_or_create(&label).inc_by(outcome.is_err().into());
        let mut in_a_row = lock(&self.failures_in_a_row);
        let count = in_a_row.entry(name).or_default();
        *count = if outcome.is_err() { count.saturating_add(1) } else { 0 };
        outcome
    }

    /// Notes the longest that the loop will wait before its next pass, and returns that.
    pub fn rest(&self, name: &'static str, pause: Duration) -> Duration {
        lock(&self.due).insert(name, Instant::now() + pause + SLACK);
        pause
    }

    pub fn stuck(&self) -> Vec<&'static str> {
        let now = Instant::now();
        lock(&self.due).iter().filter(|(_, due)| **due < now).map(|(name, _)| *name).collect()
    }

    /// The loops whose passes keep failing.
    pub fn failing(&self) -> Vec<&'static str> {
        lock(&self.failures_in_a_row)
            .iter()
            .filter(|(_, count)| **count >= FAILING_AFTER)
            .map(|(name, _)| *name)
            .collect()
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("loop_seconds", "How long a pass of each loop takes", self.passes.clone());
        registry.register("loop_failures", "Passes that failed", self.failures.clone());
        registry.register(
            "loops_stuck",
            "Loops that show no sign of life",
            metrics::gauge(self.stuck().len()),
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_pass_is_healthy_but_an_endless_one_or_a_missing_one_is_stuck() {
    let loops = Loops::new(Duration::from_secs(600));
    let watch = async {
        loops.rest("resting", Duration::from_secs(400));
        let mut seen = Vec::new();
        for _ in 0..3 {
            tokio::time::sleep(Duration::from_secs(250)).await;
            seen.push(loops.stuck());
        }
        seen
    };
    let seen = tokio::select! {
        seen = watch => seen,
        _ = loops.pass("waiting", std::future::pending::<Result<(), ()>>()) => unreachable!(),
    };
    assert_eq!(seen, [vec![], vec!["resting"], vec!["resting", "waiting"]]);
}
