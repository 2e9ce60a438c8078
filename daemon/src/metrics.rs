//! Prometheus metrics.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::store::Census;

type Label = [(&'static str, String); 1];

pub struct Metrics {
    passes: Family<Label, Histogram, fn() -> Histogram>,
    failures: Family<Label, Counter>,
}

impl Metrics {
    pub fn new() -> Self {
        let passes = Family::new_with_constructor(
            (|| Histogram::new(exponential_buckets(0.001, 4.0, 8))) as fn() -> _,
        );
        Self { passes, failures: Family::default() }
    }

    pub fn record_pass(&self, name: &str, took: Duration, succeeded: bool) {
        let label = [("loop", name.to_owned())];
        self.passes.get_or_create(&label).observe(took.as_secs_f64());
        self.failures.get_or_create(&label).inc_by((!succeeded).into());
    }

    /// The census is missing while Postgres is.
    pub fn render(&self, pool: deadpool::Status, census: Option<Census>) -> String {
        let mut registry = Registry::with_prefix("cfleet");
        registry.register("loop_seconds", "How long a pass of each loop takes", self.passes.clone());
        registry.register("loop_failures", "Passes that failed", self.failures.clone());
        let pool = [("open", pool.size), ("idle", pool.available), ("awaited", pool.waiting)];
        registry.register(
            "pool_connections",
            "Connections to Postgres",
            gauges("state", pool.map(|(state, count)| (state, count as i64))),
        );
        if let Some(census) = census {
            registry.register("instances", "Unfinished instances", gauges("state", census.unfinished));
            registry.register("nodes", "Nodes", gauges("reachable", census.nodes_by_reachability));
            registry.register(
                "dead_rows",
                "Rows that await vacuum",
                gauges("table", census.dead_rows_by_table),
            );
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a String takes any write");
        text
    }
}

fn gauges(
    label: &'static str,
    values: impl IntoIterator<Item = (impl ToString, i64)>,
) -> Family<Label, Gauge> {
    let family = Family::<Label, Gauge>::default();
    for (key, value) in values {
        family.get_or_create(&[(label, key.to_string())]).set(value);
    }
    family
}
