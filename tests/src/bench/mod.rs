//! The benchmarks. Each makes its comparisons within one run and takes turns between the candidates, so that the
//! machine's load affects them alike.

mod containers;
mod copying;
mod fleet;
mod growth;
mod nomad;
mod runners;
mod scale;
mod soak;
mod usage;

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::json;

pub use self::containers::containers;
pub use self::copying::copying;
pub use self::growth::growth;
pub use self::scale::scale;
pub use self::soak::soak;
pub use self::usage::Usage;
use crate::{Api, Rig};

/// Repeated measurements of one duration.
#[derive(Default)]
struct Samples(Vec<Duration>);

impl Samples {
    /// Returns the percentile by the nearest rank, in milliseconds.
    fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted[(sorted.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
    }
}

/// Starts a rig whose Postgres has its default memory. The tests give it less.
async fn rig() -> Rig {
    let mut rig = Rig::new().await;
    rig.postgres.restart_with("shared_buffers", "128MB").await;
    rig
}

/// Submits backtests as fast as they are taken.
async fn submit(api: &Api, count: usize) {
    let submit = async |_| drop(api.submit("backtest", "true", json!({})).await);
    stream::iter(0..count).for_each_concurrent(16, submit).await;
}

/// Returns how many instances are in these states.
async fn count(api: &Api, states: &[&str]) -> usize {
    let status = api.get("/api/status").await.ok();
    states.iter().map(|state| status["instances"][state].as_u64().unwrap() as usize).sum()
}

/// Returns a client that reuses its connections. The tests' client connects anew for each request.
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

/// Prints the head of a Markdown table.
fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}
