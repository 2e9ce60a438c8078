//! Prints an instance's log as it grows, across attempts and broken connections.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use cfleet_api_types::{AttemptNumber, Instance, OutputQuery, State, WaitQuery};
use cfleet_types::InstanceId;

use crate::client::Client;
use crate::watch::REFRESH;

const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

/// Follows the log of `single_attempt` or, without one, the logs from the latest attempt until the instance ends.
pub async fn follow(client: &Client, id: InstanceId, single_attempt: Option<AttemptNumber>) -> Result<()> {
    let route = format!("/api/instances/{id}");
    let mut next = single_attempt;
    loop {
        let instance: Instance = client.get(&route, &()).await?;
        let latest = instance.attempts.last().map_or(AttemptNumber(0), |attempt| attempt.number);
        // The latest attempt of a queued instance is over, so the one to follow has yet to start.
        let current = if instance.state == State::Queued { latest.0 + 1 } else { latest.0.max(1) };
        let number = *next.get_or_insert(AttemptNumber(current));
        if number <= latest || single_attempt.is_some() {
            follow_attempt(client, &route, number).await?;
            next = Some(AttemptNumber(number.0 + 1));
        } else if !instance.state.has_ended() {
            client
                .get::<Instance>(
                    &route,
                    &WaitQuery { wait: Some(REFRESH), while_state: Some(instance.state) },
                )
                .await?;
        }
        if single_attempt.is_some() || (number > latest && instance.state.has_ended()) {
            return Ok(());
        }
    }
}

/// Follows one attempt's log. If the connection breaks, it reads the log again and skips what it has shown.
async fn follow_attempt(client: &Client, route: &str, number: AttemptNumber) -> Result<()> {
    let mut shown = 0usize;
    loop {
        let mut body = client
            .open(&format!("{route}/logs"), &OutputQuery { attempt: Some(number), follow: Some(true) })
            .await?;
        let mut received = 0;
        while let Ok(chunk) = body.chunk().await {
            let Some(chunk) = chunk else { return Ok(()) };
            print(chunk.get(shown.saturating_sub(received)..).unwrap_or_default())?;
            received += chunk.len();
            shown = shown.max(received);
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

/// Writes part of a log to standard output at once.
fn print(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}
