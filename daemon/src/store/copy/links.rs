//! Links, and the broker accounts that they give access to.
//!
//! A link is one consent that a user has given to the Open API. It is incomplete until the broker has listed and
//! described all of its accounts. Asking the broker for those is called a listing.

use std::time::Duration;

use cfleet_api_types::{BrokerAccount, Link, LinkId, Page};
use cfleet_types::UserId;
use postgres_types::Json;
use tokio_postgres::Row;

use super::ACCOUNT;
use super::link_tokens::{Grant, StoredTokens};
use crate::store::database::{Interval, Session, from_row, json, sql};
use crate::store::{Lock, PageCursor, Result, Store};

/// How long other replicas leave a listing to the one that has claimed it. This is far longer than one may take.
const LISTING_CLAIM: Duration = Duration::from_secs(60);

/// When an incomplete link is next listed. The pause is a quarter of the time for which it has been incomplete.
const NEXT_LISTING: &str = "
    now() + least(greatest((now() - coalesce(incomplete_since, now())) / 4, interval '2 seconds'), interval '1 hour')";

/// The tables `l`, of links, and `new`, of the [`BrokerAccount`]s that the broker has listed.
const LISTED: &str = r#"
    broker_links l, jsonb_to_recordset(@accounts) as new (
        id uuid, "isLive" boolean, "traderId" bigint, number bigint, broker text, currency text, unfit text,
        "canTrade" boolean)"#;

/// The condition that the stored account `a` is the one in a row of [`LISTED`].
const IS_SAME_ACCOUNT: &str = r#"a.is_live = "isLive" and a.trader_id = "traderId""#;

from_row!(Link { id, refreshed_at, expires_at, problem } with |row| { accounts: json(row, "accounts")? });

impl Store {
    /// Lists the user's links, or only the one with the id `only`.
    pub async fn links(&self, user: UserId, only: Option<LinkId>, cursor: PageCursor) -> Result<Page<Link>> {
        let rows = sql!(
            "select id, seq, stored_at as refreshed_at, expires_at, problem,
                    (select coalesce(jsonb_agg({ACCOUNT} order by number), '[]')
                     from broker_accounts a where link_id = l.id) as accounts
             from broker_links l
             where user_id = @user and (@only is null or id = @only) and seq < @before
             order by seq desc limit @limit" with [ACCOUNT],
            user,
            only,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }

    /// Returns the user's broker accounts that have this id or number.
    pub async fn find_broker_accounts(&self, user: UserId, reference: &str) -> Result<Vec<BrokerAccount>> {
        let accounts = sql!(
            "select {ACCOUNT} from broker_accounts a
             where user_id = @user and lower(@reference) in (id::text, number::text)" with [ACCOUNT],
            user,
            reference,
        )
        .column(&self.db)
        .await?;
        Ok(accounts.into_iter().map(|Json(account)| account).collect())
    }

    /// Stores a new link's tokens. If the caller does not attach accounts soon, any replica asks the broker for them.
    pub async fn add_link(&self, user: UserId, id: LinkId, grant: &Grant) -> Result<()> {
        sql!(
            "insert into broker_links (id, user_id, sealed_tokens, expires_at, refresh_at, list_at)
             values (@id, @user, @sealed_tokens, now() + @lifetime, now() + @refresh_in, now() + @claim)
             on conflict do nothing",
            id,
            user,
            sealed_tokens = self.keyring.seal_json(id.0, &grant.tokens),
            lifetime = grant.lifetime.map(Interval),
            refresh_in = Interval(grant.until_refresh()),
            claim = Interval(LISTING_CLAIM),
        )
        .execute(&self.db)
        .await
    }

    /// Stores the accounts that the broker has listed. It stores nothing and returns false if one is another user's.
    ///
    /// An account that the user has linked before keeps its id, and moves to the newer of the two links. An account
    /// without a currency could not be read. It keeps what was known of it, and the link is listed again later.
    pub async fn attach_accounts(&self, link: LinkId, accounts: &[BrokerAccount]) -> Result<bool> {
        let is_incomplete = accounts.iter().any(|account| account.currency.is_empty());
        let accounts = &Json(accounts);
        let attach = |session: Session| async move {
            Lock::CopyPaths.take(&session).await?;
            let of_other_users = sql!(
                "select from broker_accounts a, {LISTED}
                 where l.id = @link and {IS_SAME_ACCOUNT} and a.user_id <> l.user_id" with [LISTED, IS_SAME_ACCOUNT],
                link,
                accounts,
            );
            if of_other_users.exists(&session).await? {
                return Ok(false);
            }
            let mut affected_links: Vec<LinkId> = sql!(
                "select a.link_id from broker_accounts a, {LISTED} where l.id = @link and {IS_SAME_ACCOUNT}"
                    with [LISTED, IS_SAME_ACCOUNT],
                link,
                accounts,
            )
            .column(&session)
            .await?;
            affected_links.push(link);

            let steps = [
                sql!(file "../sql/copy_links/add_accounts.sql" with [LISTED], link, accounts),
                sql!(file "../sql/copy_links/describe_accounts.sql" with [LISTED, IS_SAME_ACCOUNT], link, accounts),
                sql!(file "../sql/copy_links/record_listing.sql" with [NEXT_LISTING], link, is_incomplete),
                sql!(file "../sql/copy_links/delete_emptied.sql", link, affected_links),
            ];
            for step in steps {
                step.execute(&session).await?;
            }
            Ok(true)
        };
        self.db.transaction(attach).await
    }

    /// Schedules another listing. The problem is kept only on a link without accounts, since each account has its own.
    pub async fn record_failed_listing(&self, link: LinkId, problem: &str) -> Result<()> {
        sql!(
            "update broker_links l
             set list_at = {NEXT_LISTING}, incomplete_since = coalesce(incomplete_since, now()),
                 problem = case when exists (select from broker_accounts where link_id = l.id)
                                then problem else @problem end
             where id = @link" with [NEXT_LISTING],
            link,
            problem,
        )
        .execute(&self.db)
        .await?;
        self.signals.wake_copy();
        Ok(())
    }

    /// Claims the incomplete links that are due for a listing. Given a user, it claims that user's, due or not.
    pub async fn claim_listings(&self, user: Option<UserId>) -> Result<Vec<StoredTokens>> {
        let claimed: Vec<Row> =
            sql!(file "../sql/copy_links/claim_listings.sql", claim = Interval(LISTING_CLAIM), user)
                .all(&self.db)
                .await?;
        // Tokens that cannot be read are skipped here, because their next refresh reports them to the user.
        Ok(claimed.iter().filter_map(|row| self.tokens_in(row).ok()).collect())
    }

    /// Deletes the link with its accounts. If one of them is in use, the inner error names what uses it.
    pub async fn delete_link(&self, id: LinkId) -> Result<std::result::Result<(), String>> {
        let delete = |session: Session| async move {
            Lock::CopyPaths.take(&session).await?;
            let dependent = sql!(
                "select 'The profile ' || p.name from copy_profiles p
                 left join copy_destinations d on profile_id = p.id and deleted_at is null
                 join broker_accounts a on a.id in (source_id, account_id)
                 where link_id = @id
                 union all
                 select format('The watch or the flattening of account %s', number)
                 from watched_accounts w join broker_accounts a using (id)
                 where link_id = @id and (state <> {ProfileMode::Stopped}
                     or exists (select from flattenings where account_id = w.id and ended_at is null))
                 limit 1",
                id,
            );
            if let Some(name) = dependent.optional_value(&session).await? {
                return Ok(Err(name));
            }
            sql!("delete from broker_links where id = @id", id).execute(&session).await?;
            Ok(Ok(()))
        };
        self.db.transaction(delete).await
    }
}
