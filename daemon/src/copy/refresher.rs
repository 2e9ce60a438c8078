//! Refreshes tokens ahead of their expiry. A refresh token works once, so one replica claims each.

use std::sync::Arc;
use std::time::Duration;

use cfleet_open_api::Application;
use cfleet_open_api::oauth::{self, Error};
use tokio::time::sleep;

use crate::service::Service;
use crate::store::{Grant, Result, Stored};

const POLL: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

pub async fn refresh_due(service: Arc<Service>) -> Result<Duration> {
    let Ok(application) = service.brokers.application() else { return Ok(POLL) };
    for old in service.store.claim_refreshes().await? {
        service.refreshes.spawn(refresh(service.clone(), application.clone(), old));
    }
    Ok(service.store.until_next_refresh().await?.unwrap_or(POLL).clamp(SHORTEST_PAUSE, POLL))
}

/// Hosts read tokens only from the store, so a new pair is never used before it is safe there.
async fn refresh(service: Arc<Service>, application: Application, old: Stored) {
    let grant = oauth::Grant::Refresh(&old.tokens.refresh_token);
    match oauth::exchange(&service.settings.copy.token_url, &application, grant).await {
        Ok((tokens, lifetime)) => {
            let grant = Grant { tokens, lifetime: Some(lifetime) };
            while let Err(error) = service.store.store_refreshed(&old, &grant).await {
                tracing::warn!(link = %old.link, "cannot store refreshed tokens yet: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
        Err(error) => {
            let is_denied = matches!(error, Error::Denied(_));
            let problem =
                if is_denied { format!("{error}; link the account again") } else { error.to_string() };
            tracing::warn!(link = %old.link, "cannot refresh tokens: {problem}");
            // If this fails too, the claim lapses and the refresh is tried again.
            service.store.note_failed_refresh(&old, &problem, is_denied).await.ok();
        }
    }
}
