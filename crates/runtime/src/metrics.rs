//! Shorthand for Prometheus metrics.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

/// The labels of a metric that has exactly one, as a name and a value.
pub type Label = [(&'static str, String); 1];

/// Returns a histogram of seconds, whose buckets go from a millisecond to a minute.
pub fn durations() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 3.0, 11))
}

/// Returns a gauge with a fixed value, for one scrape. A value that does not fit becomes the largest one.
pub fn gauge(value: impl TryInto<i64>) -> ConstGauge {
    ConstGauge::new(value.try_into().unwrap_or(i64::MAX))
}

/// Returns one gauge for each pair of a label's value and a number.
pub fn gauges(
    label: &'static str,
    values: impl IntoIterator<Item = (impl ToString, impl TryInto<i64>)>,
) -> Family<Label, Gauge> {
    let family = Family::<Label, Gauge>::default();
    for (key, value) in values {
        family.get_or_create(&[(label, key.to_string())]).set(value.try_into().unwrap_or(i64::MAX));
    }
    family
}

/// Renders the metrics as the reply to a scrape.
pub fn reply(registry: &Registry) -> Response {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry).expect("a String takes any write");
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        .into_response()
}
