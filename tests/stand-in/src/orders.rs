//! Trades on the simulated broker, which takes each order from a file, and logs that as the cTrader CLI does.

use std::convert::Infallible;
use std::fs;
use std::time::Duration;

use chrono::Utc;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::clock::ClockStrategy;
use crate::command::Command;
use crate::output::log;

const DRAFT: &str = "/mnt/work/order.draft";
const ORDER: &str = "/mnt/work/order.json";
const ANSWER: &str = "/mnt/work/answer.json";
const POLL: Duration = Duration::from_millis(20);

/// Opens a position at the start of each turn, and closes it at the start of the next. With the parameter `Hold`, it
/// closes none and stops after that many.
pub async fn trade(command: &Command, strategy: ClockStrategy) -> Infallible {
    let ClockStrategy { units, .. } = strategy;
    let symbol = &command.symbol;
    let label = command.parameters.get("Label").filter(|label| *label != "none");
    let most_held = command.number("Hold", 0.0).unwrap_or_default() as usize;
    let mut held = Vec::new();
    while most_held == 0 || held.len() < most_held {
        let now = Utc::now().timestamp_millis();
        let turn = strategy.next_turn(now);
        sleep(Duration::from_millis(turn.abs_diff(now))).await;
        if let Some(position) = held.pop_if(|_| most_held == 0) {
            let request = format!("Closing position PID{position}");
            send(command, &request, json!({"close": {"position": position}})).await;
        }
        let (side, sign) = if strategy.is_long(turn) { ("Buy", 1) } else { ("Sell", -1) };
        let act =
            json!({"enter": {"symbol": symbol, "volume": sign * (units * 100.0) as i64, "label": label}});
        held.extend(send(command, &format!("Executing Market Order to {side} {units} {symbol}"), act).await);
    }
    std::future::pending().await
}

/// Returns the position that the order concerns, unless the broker refuses it.
async fn send(command: &Command, request: &str, act: Value) -> Option<i64> {
    log("Trade", request);
    let answer = exchange(json!({"account": command.account.parse::<i64>().ok(), "act": act})).await;
    match answer.unwrap_or_else(|error| Err(error.to_string())) {
        Ok(position) => {
            log("Trade", &format!("→ {request} SUCCEEDED, Position PID{position}"));
            Some(position)
        }
        Err(code) => {
            log("Trade", &format!("→ {request} FAILED with error \"{code}\""));
            None
        }
    }
}

async fn exchange(order: Value) -> std::io::Result<Result<i64, String>> {
    fs::write(DRAFT, order.to_string())?;
    fs::rename(DRAFT, ORDER)?;
    loop {
        sleep(POLL).await;
        if let Ok(answer) = serde_json::from_slice(&fs::read(ANSWER).unwrap_or_default()) {
            return fs::remove_file(ANSWER).map(|()| answer);
        }
    }
}
