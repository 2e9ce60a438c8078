//! The benchmarks. Each makes its comparisons within one run and takes turns between the candidates, so that the
//! machine's load affects them alike.

mod containers;
mod copying;
mod fleet;
mod floor;
mod growth;
mod guards;
mod history;
mod nomad;
mod outputs;
mod reader;
mod reports;
mod runners;
mod samples;
mod scale;
mod soak;
mod takeovers;
mod usage;

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

pub use self::containers::containers;
pub use self::copying::copying;
pub use self::growth::growth;
pub use self::guards::guards;
pub use self::history::history;
pub use self::reports::reports;
pub use self::scale::scale;
pub use self::soak::soak;
pub use self::takeovers::takeovers;
pub use self::usage::Usage;
use crate::{Api, Rig, text};

/// No step of a benchmark takes nearly this long.
const LONG_TIMEOUT: Duration = Duration::from_secs(900);

/// Starts a rig whose Postgres has its default memory. The tests give it less.
async fn rig() -> Rig {
    let mut rig = Rig::new().await;
    rig.postgres.restart_with("shared_buffers", "128MB").await;
    rig
}

/// Waits for what may take minutes, and asks so seldom that asking costs next to nothing.
async fn until_at_last(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + LONG_TIMEOUT;
    while !condition().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(200)).await;
    }
}

/// Submits backtests as fast as they are taken.
async fn submit(api: &Api, count: usize) {
    let submit = async |_| drop(api.submit("backtest", "true", json!({})).await);
    stream::iter(0..count).for_each_concurrent(16, submit).await;
}

/// Starts a sweep of the cBot that [`Api::add_cbot`] stores, and returns its route.
async fn start_sweep(api: &Api, vary: Value) -> String {
    let backtest = json!({
        "kind": "backtest", "cbot": "demo", "account": 123, "symbol": "EURUSD", "period": "h1",
        "from": "2025-01-01", "to": "2025-12-31",
    });
    let sweep =
        api.post("/api/sweeps", json!({"backtest": backtest, "vary": vary, "unchecked": true})).await.ok();
    format!("/api/sweeps/{}", text(&sweep["id"]))
}

/// Waits until that many instances are running.
async fn until_running(api: &Api, count: usize) {
    let running = async || api.get("/api/status").await.ok()["instances"]["running"].as_u64().unwrap();
    until_at_last("all are running", async || running().await >= count as u64).await;
}

/// Returns a client that reuses its connections. The tests' client connects anew for each request.
fn keeping_connections(api: Api) -> Api {
    let builder = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
    // A page that leads to the login must not pass for a quick one.
    let builder = builder.redirect(reqwest::redirect::Policy::none());
    Api { http: builder.pool_idle_timeout(Duration::from_secs(4)).build().unwrap(), ..api }
}
