//! The Open API tokens of links, and their refreshes. A refresh token works once, so one replica claims each refresh.

use std::collections::HashMap;
use std::time::Duration;

use cfleet_api_types::{BrokerAccountId, LinkId, ProfileId};
use cfleet_ctrader_open_api::oauth::Tokens;
use cfleet_types::{Backoff, between};
use chrono::{DateTime, Utc};
use tokio_postgres::Row;

use crate::store::database::{Interval, sql};
use crate::store::{Error, Result, Store};

/// How long tokens are used before a refresh, if it is unknown when they expire.
const REFRESH_IF_LIFETIME_UNKNOWN: Duration = Duration::from_secs(24 * 3600);
/// How long other replicas leave a refresh to the one that has claimed it. This is far longer than one may take.
const REFRESH_CLAIM: Duration = Duration::from_secs(60);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(3600);
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), LONGEST_RETRY_PAUSE);
/// The user is notified after this many failed refreshes in a row.
const FAILURES_TO_NOTIFY: i32 = 3;

/// A pair of tokens that the broker has issued.
pub struct Grant {
    pub tokens: Tokens,
    /// How long the access token is valid, if that is known.
    pub lifetime: Option<Duration>,
}

impl Grant {
    /// Returns how long the tokens are used before a refresh. That leaves a quarter of their lifetime for retries.
    pub(super) fn until_refresh(&self) -> Duration {
        self.lifetime.map_or(REFRESH_IF_LIFETIME_UNKNOWN, |lifetime| lifetime * 3 / 4)
    }
}

/// A link's tokens as they were read.
#[derive(Clone)]
pub struct StoredTokens {
    pub link: LinkId,
    /// The version rises with each refresh. A write names the one that it read, and does nothing to newer tokens.
    pub version: i32,
    pub tokens: Tokens,
}

/// A link that is due for a refresh, and whose tokens cannot be decrypted.
pub struct UnreadableLink {
    pub link: LinkId,
    pub version: i32,
    pub error: Error,
}

impl Store {
    /// Returns the tokens of the link that the account belongs to.
    pub async fn tokens_of(&self, account: BrokerAccountId) -> Result<StoredTokens> {
        let row = sql!(
            "select l.* from broker_links l join broker_accounts a on link_id = l.id where a.id = @account",
            account,
        )
        .one(&self.db)
        .await?;
        self.tokens_in(&row)
    }

    /// Returns the tokens of the profile's source and destinations. Some may be readable while others are not.
    pub async fn tokens_of_profile(
        &self,
        profile: ProfileId,
    ) -> Result<HashMap<BrokerAccountId, Result<StoredTokens>>> {
        let rows: Vec<Row> = sql!(
            "select a.id as account_id, l.* from broker_links l join broker_accounts a on link_id = l.id
             where a.id in (
                 select source_id from copy_profiles where id = @profile
                 union select account_id from copy_destinations where profile_id = @profile and deleted_at is null)",
            profile,
        )
        .all(&self.db)
        .await?;
        rows.iter().map(|row| Ok((row.try_get("account_id")?, self.tokens_in(row)))).collect()
    }

    /// Decrypts the tokens in a row of `broker_links`.
    pub(super) fn tokens_in(&self, row: &Row) -> Result<StoredTokens> {
        let link: LinkId = row.try_get("id")?;
        Ok(StoredTokens {
            link,
            version: row.try_get("version")?,
            tokens: self.keyring.open_json(link.0, row.try_get("sealed_tokens")?)?,
        })
    }

    /// Makes the link due for a refresh.
    pub async fn refresh_now(&self, link: LinkId) -> Result<()> {
        sql!("update broker_links set refresh_at = now() where id = @link", link).execute(&self.db).await
    }

    /// Asks for a refresh of tokens that the broker has refused, unless that is unlikely to help.
    pub async fn refresh_refused_tokens(&self, refused: &StoredTokens) -> Result<()> {
        sql!(file "../sql/copy_link_tokens/refresh_refused.sql", link = refused.link, version = refused.version)
            .execute(&self.db)
            .await
    }

    /// Claims the links that are due for a refresh. No other replica gets them until the claim is settled or lapses.
    pub async fn claim_refreshes(&self) -> Result<Vec<std::result::Result<StoredTokens, UnreadableLink>>> {
        let claimed: Vec<Row> =
            sql!(file "../sql/copy_link_tokens/claim_refreshes.sql", claim = Interval(REFRESH_CLAIM))
                .all(&self.db)
                .await?;
        let read = |row: &Row| {
            let link = row.try_get("id")?;
            let version = row.try_get("version")?;
            Ok(self.tokens_in(row).map_err(|error| UnreadableLink { link, version, error }))
        };
        claimed.iter().map(read).collect()
    }

    /// Returns how long it is until a link is due for a refresh or a listing, or `None` if there is no link.
    pub async fn until_next_refresh(&self) -> Result<Option<Duration>> {
        let (now, due): (_, Option<DateTime<Utc>>) =
            sql!("select now(), min(least(greatest(refresh_at, claimed_until), list_at)) from broker_links")
                .one(&self.db)
                .await?;
        Ok(due.map(|due| between(now, due)))
    }

    /// Replaces the tokens `old` with those that their refresh has yielded, and ends the claim.
    pub async fn store_refreshed(&self, old: &StoredTokens, grant: &Grant) -> Result<()> {
        sql!(
            file "../sql/copy_link_tokens/store_refreshed.sql",
            link = old.link,
            version = old.version,
            sealed_tokens = self.keyring.seal_json(old.link.0, &grant.tokens),
            lifetime = grant.lifetime.map(Interval),
            refresh_in = Interval(grant.until_refresh()),
        )
        .execute(&self.db)
        .await
    }

    /// Ends the claim on a refresh that has failed, and schedules the next try by [`RETRY_BACKOFF`].
    ///
    /// `is_denied` says that the failure is permanent. The user is then notified at once, and the pause is the longest.
    pub async fn record_failed_refresh(
        &self,
        link: LinkId,
        version: i32,
        problem: &str,
        is_denied: bool,
    ) -> Result<()> {
        // Only the statement knows how many failures there have been, so it is given the pause for each count.
        let growing_pauses = RETRY_BACKOFF.pauses(u32::MAX).take_while(|pause| *pause < LONGEST_RETRY_PAUSE);
        let pause_seconds = Vec::from_iter(growing_pauses.map(|pause| pause.as_secs() as i32));
        sql!(
            file "../sql/copy_link_tokens/record_failed_refresh.sql",
            link,
            version,
            problem,
            is_denied,
            failures_to_notify = FAILURES_TO_NOTIFY,
            pause_seconds,
            longest_pause = Interval(LONGEST_RETRY_PAUSE),
        )
        .execute(&self.db)
        .await
    }
}
