//! Refreshes the tokens of links ahead of their expiry. A refresh token works only once, so one replica claims each
//! refresh.

use std::sync::Arc;
use std::time::Duration;

use cfleet_ctrader_open_api::Application;
use cfleet_ctrader_open_api::oauth::{self, Error};
use tokio::time::sleep;

use crate::brokers::LinkedAccounts;
use crate::context::Context;
use crate::store::{Grant, Result, StoredTokens, UnreadableLink};

const POLL: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// Starts the refreshes that are due, and asks the broker again about the accounts of links that are incomplete.
pub async fn refresh_due(context: Arc<Context>) -> Result<Duration> {
    let Ok(application) = context.brokers.application() else { return Ok(POLL) };
    for claimed in context.store.claim_refreshes().await? {
        match claimed {
            Ok(old) => {
                context.refreshes.spawn(refresh(context.clone(), application.clone(), old));
            }
            Err(UnreadableLink { link, version, error }) => {
                tracing::warn!(%link, "cannot refresh tokens: {error}");
                let problem = format!("{error}; link the account again");
                // Trying again cannot make the tokens readable, so this counts as a denial.
                let is_denied = true;
                context.store.record_failed_refresh(link, version, &problem, is_denied).await.ok();
            }
        }
    }
    for incomplete in context.store.claim_listings(None).await? {
        let context = context.clone();
        tokio::spawn(async move {
            let links = LinkedAccounts { brokers: &context.brokers, store: &context.store };
            links.complete_unattended(incomplete).await;
        });
    }
    Ok(context.store.until_next_refresh().await?.unwrap_or(POLL).clamp(SHORTEST_PAUSE, POLL))
}

/// Exchanges the refresh token for a new pair, and stores that. Hosts read tokens only from the store, so a new pair
/// is never used before it is safe there.
async fn refresh(context: Arc<Context>, application: Application, old: StoredTokens) {
    let grant = oauth::Grant::Refresh(&old.tokens.refresh_token);
    match oauth::exchange(&context.settings.copy.token_url, &application, grant).await {
        Ok((tokens, lifetime)) => {
            let grant = Grant { tokens, lifetime: Some(lifetime) };
            while let Err(error) = context.store.store_refreshed(&old, &grant).await {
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
            context.store.record_failed_refresh(old.link, old.version, &problem, is_denied).await.ok();
        }
    }
}
