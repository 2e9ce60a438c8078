//! Takes the orders of stand-ins for the cTrader CLI.
//!
//! Their containers cannot reach the simulator's loopback address. So each leaves its order as a file in its working
//! folder, and finds the answer there.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use super::simulator::Simulator;
use crate::{Act, Millis};

#[derive(Deserialize)]
struct Order {
    account: i64,
    act: Act,
}

/// Carries out the orders that wait in an agent's data folder.
pub fn serve_orders(simulator: &mut Simulator, agent_data: &Path, now: Millis) {
    for attempt in fs::read_dir(agent_data.join("attempts")).into_iter().flatten().flatten() {
        let folder = attempt.path().join("files");
        let request = folder.join("order.json");
        let Ok(text) = fs::read(&request) else { continue };
        // The container may have ended, and its folder may be gone.
        if fs::remove_file(request).is_ok() {
            let answer = carry_out(simulator, &text, now);
            simulator.settle(now);
            fs::write(folder.join("answer.json"), json!(answer).to_string()).ok();
        }
    }
}

fn carry_out(simulator: &mut Simulator, order: &[u8], now: Millis) -> Result<i64, String> {
    let Order { account, act } = serde_json::from_slice(order).map_err(|error| error.to_string())?;
    let account =
        simulator.accounts.iter_mut().find(|one| one.number == account).ok_or("ACCOUNT_NOT_FOUND")?;
    account.at(now).act(&act)
}
