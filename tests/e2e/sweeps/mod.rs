//! Tests sweeps, on the stand-in for the cTrader CLI.

mod control;
mod guided;
mod research;
mod results;
pub mod scale;

use cfleet_tests::{Api, items, text};
use serde_json::{Value, json};

const SWEEP: &str = "sweep stand-in/demo.algo stand-in/demo.cbotset --account 123 --from 2025-01-01";

/// Returns the request for a sweep of the cBot and the account that [`Api::add_cbot`] stores.
pub fn request(parameters: Value, vary: Value) -> Value {
    let backtest = json!({"kind": "backtest", "cbot": "demo", "account": 123, "symbol": "EURUSD", "period": "h4",
        "from": "2025-01-01", "to": "2025-01-31", "parameters": parameters});
    json!({"backtest": backtest, "vary": vary})
}

/// Starts a sweep, and returns its route.
pub async fn start(api: &Api, request: Value) -> String {
    format!("/api/sweeps/{}", text(&api.post("/api/sweeps", request).await.ok()["id"]))
}

/// Waits until the sweep has ended. The timeout begins anew whenever the counts of its members change.
pub async fn until_ended(api: &Api, route: &str) -> Value {
    let mut sweep = api.get(route).await.ok();
    while sweep["endedAt"].is_null() {
        sweep = api
            .once(route, "moves on", |now| now["members"] != sweep["members"] || !now["endedAt"].is_null())
            .await;
    }
    sweep
}

fn column(page: &Value, pointer: &str) -> Vec<Value> {
    items(page).iter().map(|member| member.pointer(pointer).unwrap().clone()).collect()
}
