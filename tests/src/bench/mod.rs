//! Benchmarks. Each compares within one run, and takes turns between what it compares.

mod containers;
mod copying;
mod fleet;
mod nomad;
mod runners;
mod scale;
mod usage;

use std::time::Duration;

pub use self::containers::containers;
pub use self::copying::copying;
pub use self::scale::scale;
use crate::Api;

#[derive(Default)]
struct Samples(Vec<Duration>);

impl Samples {
    /// By the nearest rank, in milliseconds.
    fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted[(sorted.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
    }
}

/// The tests' client connects anew for each request.
fn keeping_connections(api: Api) -> Api {
    Api {
        http: reqwest::Client::builder()
            .no_proxy()
            .pool_idle_timeout(Duration::from_secs(5))
            .build()
            .unwrap(),
        ..api
    }
}

fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}
