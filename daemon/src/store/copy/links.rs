//! Tokens for the Open API, and the accounts that they open.

use std::collections::HashMap;
use std::time::Duration;

use cfleet_api_types::{BrokerAccount, BrokerAccountId, Link, LinkId, Page, ProfileId};
use cfleet_ctrader_open_api::oauth::Tokens;
use cfleet_types::UserId;
use chrono::{DateTime, Utc};
use postgres_types::Json;
use tokio_postgres::Row;

use super::ACCOUNT;
use crate::decide::snapshot::between;
use crate::store::database::{Interval, from_row, json};
use crate::store::{Error, Lock, PageCursor, Result, Session, Store};

const REFRESH_IF_LIFETIME_UNKNOWN: Duration = Duration::from_secs(24 * 3600);
/// Far longer than a refresh may take.
const REFRESH_CLAIM: Duration = Duration::from_secs(60);
/// When an incomplete link is next asked about. The pause grows with the time for which that has failed.
const NEXT_LISTING: &str = "
    now() + least(greatest((now() - coalesce(incomplete_since, now())) / 4, interval '2 seconds'), interval '1 hour')";
/// So many failures in a row raise an event.
const ALARMING_FAILURES: i32 = 3;

from_row!(Link { id, refreshed_at, expires_at, problem } with |row| { accounts: json(row, "accounts")? });

pub struct Grant {
    pub tokens: Tokens,
    pub lifetime: Option<Duration>,
}

impl Grant {
    /// Until it expires, and until it is refreshed.
    fn intervals(&self) -> (Option<Interval>, Interval) {
        (
            self.lifetime.map(Interval),
            Interval(self.lifetime.map_or(REFRESH_IF_LIFETIME_UNKNOWN, |lifetime| lifetime * 3 / 4)),
        )
    }
}

/// A link's tokens as they were read.
#[derive(Clone)]
pub struct StoredTokens {
    pub link: LinkId,
    pub version: i32,
    pub tokens: Tokens,
}

/// A link that is due for a refresh, and whose tokens cannot be read.
pub struct UnreadableLink {
    pub link: LinkId,
    pub version: i32,
    pub error: Error,
}

impl Store {
    pub async fn links(&self, user: UserId, only: Option<LinkId>, window: PageCursor) -> Result<Page<Link>> {
        let sql = format!(
            "select id, seq, stored_at as refreshed_at, expires_at, problem,
                    (select coalesce(jsonb_agg({ACCOUNT} order by number), '[]') from broker_accounts a where link_id = l.id) as accounts
             from broker_links l where user_id = $1 and ($2 is null or id = $2) and seq < $3 order by seq desc limit $4"
        );
        window.page(self.db.all(&sql, &[&user, &only, &window.before, &window.fetch_limit()]).await?)
    }

    /// The accounts that have this id or number.
    pub async fn broker_accounts_called(&self, user: UserId, called: &str) -> Result<Vec<BrokerAccount>> {
        let sql = format!(
            "select {ACCOUNT} from broker_accounts a where user_id = $1 and lower($2) in (id::text, number::text)"
        );
        Ok(self.db.column(&sql, &[&user, &called]).await?.into_iter().map(|Json(account)| account).collect())
    }

    /// Stores the tokens. If no accounts are attached soon, any replica asks the broker for them.
    pub async fn add_link(&self, user: UserId, id: LinkId, grant: &Grant) -> Result<()> {
        let sql = "
            insert into broker_links (id, user_id, sealed_tokens, expires_at, refresh_at, list_at)
            values ($1, $2, $3, now() + $4, now() + $5, now() + $6) on conflict do nothing";
        let (sealed, (lifetime, refresh_in)) =
            (self.keyring.seal_json(id.0, &grant.tokens), grant.intervals());
        self.db
            .execute(sql, &[&id, &user, &sealed, &lifetime, &refresh_in, &Interval(REFRESH_CLAIM)])
            .await
            .map(drop)
    }

    /// Stores nothing and returns false if one of the accounts is another user's.
    ///
    /// An account that the user has linked before keeps its id, and moves to the newer of the two links. One without a
    /// currency could not be read. It keeps what was known of it, and is asked about again later.
    pub async fn attach_accounts(&self, link: LinkId, accounts: &[BrokerAccount]) -> Result<bool> {
        let incoming = r#"
            broker_links l, jsonb_to_recordset($2) as new (
                id uuid, "isLive" boolean, "traderId" bigint, number bigint, broker text, currency text, unfit text,
                "canTrade" boolean)"#;
        let is_same = r#"a.is_live = "isLive" and a.trader_id = "traderId""#;
        let foreign = &format!(
            "select from broker_accounts a, {incoming} where l.id = $1 and {is_same} and a.user_id <> l.user_id"
        );
        let add = &format!(
            r#"insert into broker_accounts
               select new.id, l.id, l.user_id, "isLive", "traderId", number, broker, currency, unfit, "canTrade"
               from {incoming} where l.id = $1
               on conflict (is_live, trader_id) do update set link_id = $1, number = excluded.number
               where (select seq from broker_links where id = broker_accounts.link_id)
                     < (select seq from broker_links where id = $1)"#
        );
        let describe = &format!(
            r#"update broker_accounts a
               set (broker, currency, unfit, can_trade) = (new.broker, new.currency, new.unfit, "canTrade")
               from {incoming}
               where l.id = $1 and a.link_id = $1 and {is_same} and (new.currency <> '' or a.currency = '')"#
        );
        let complete = &format!(
            "update broker_links
             set list_at = case when $2 then {NEXT_LISTING} end,
                 incomplete_since = case when $2 then coalesce(incomplete_since, now()) end,
                 problem = case when failures > 0 then problem end
             where id = $1"
        );
        let emptied = "
            delete from broker_links l
            where user_id = (select user_id from broker_links where id = $1)
              and not exists (select from broker_accounts where link_id = l.id)
              and (list_at is null or incomplete_since is not null and id = any($2))";
        let holders =
            &format!("select a.link_id from broker_accounts a, {incoming} where l.id = $1 and {is_same}");
        let (is_incomplete, accounts) =
            (accounts.iter().any(|account| account.currency.is_empty()), &Json(accounts));
        let attach = |session: Session| async move {
            Lock::CopyPaths.take(&session).await?;
            if session.execute(foreign, &[&link, accounts]).await? > 0 {
                return Ok(false);
            }
            let former: Vec<(LinkId,)> = session.all(holders, &[&link, accounts]).await?;
            let former = Vec::from_iter(former.into_iter().map(|(id,)| id).chain([link]));
            session.execute(add, &[&link, accounts]).await?;
            session.execute(describe, &[&link, accounts]).await?;
            session.execute(complete, &[&link, &is_incomplete]).await?;
            session.execute(emptied, &[&link, &former]).await.map(|_| true)
        };
        self.db.transaction(attach).await
    }

    /// The problem is shown only on a link without accounts, since each account has its own.
    pub async fn record_failed_listing(&self, link: LinkId, problem: &str) -> Result<()> {
        let sql = format!(
            "update broker_links l
             set list_at = {NEXT_LISTING}, incomplete_since = coalesce(incomplete_since, now()),
                 problem = case when exists (select from broker_accounts where link_id = l.id) then problem else $2 end
             where id = $1"
        );
        self.db.execute(&sql, &[&link, &problem]).await?;
        self.signals.wake_copy();
        Ok(())
    }

    /// Claims the incomplete links that are due. With a user, it takes that user's, whether they are due or not.
    pub async fn claim_listings(&self, user: Option<UserId>) -> Result<Vec<StoredTokens>> {
        let claim = "
            with due as materialized (
                select id from broker_links where list_at is not null and coalesce(user_id = $2, list_at <= now())
                order by list_at limit 8 for no key update skip locked
            )
            update broker_links l set list_at = now() + $1 from due where l.id = due.id returning l.*";
        let claimed: Vec<Row> = self.db.all(claim, &[&Interval(REFRESH_CLAIM), &user]).await?;
        // The refresh tells the user of tokens that cannot be read.
        Ok(claimed.iter().filter_map(|row| self.stored_tokens(row).ok()).collect())
    }

    /// Leaves a link whose accounts a profile uses, and returns that profile's name.
    pub async fn delete_link(&self, id: LinkId) -> Result<std::result::Result<(), String>> {
        let in_use = "
            select p.name from copy_profiles p left join copy_destinations d on profile_id = p.id and deleted_at is null
            join broker_accounts a on a.id in (source_id, account_id) where link_id = $1 limit 1";
        self.db
            .transaction(|session| async move {
                Lock::CopyPaths.take(&session).await?;
                if let Some((profile,)) = session.first(in_use, &[&id]).await? {
                    return Ok(Err(profile));
                }
                session.execute("delete from broker_links where id = $1", &[&id]).await.map(|_| Ok(()))
            })
            .await
    }

    pub async fn tokens_of(&self, account: BrokerAccountId) -> Result<StoredTokens> {
        let sql = "select l.* from broker_links l join broker_accounts a on link_id = l.id where a.id = $1";
        self.stored_tokens(&self.db.one(sql, &[&account]).await?)
    }

    /// The tokens of the profile's source and destinations. Some may be readable while others are not.
    pub async fn tokens_of_profile(
        &self,
        profile: ProfileId,
    ) -> Result<HashMap<BrokerAccountId, Result<StoredTokens>>> {
        let sql = "
            select a.id as account_id, l.* from broker_links l join broker_accounts a on link_id = l.id
            where a.id in (
                select source_id from copy_profiles where id = $1
                union select account_id from copy_destinations where profile_id = $1 and deleted_at is null)";
        let rows: Vec<Row> = self.db.all(sql, &[&profile]).await?;
        rows.iter().map(|row| Ok((row.try_get("account_id")?, self.stored_tokens(row)))).collect()
    }

    fn stored_tokens(&self, row: &Row) -> Result<StoredTokens> {
        let link: LinkId = row.try_get("id")?;
        Ok(StoredTokens {
            link,
            version: row.try_get("version")?,
            tokens: self.keyring.open_json(link.0, row.try_get("sealed_tokens")?)?,
        })
    }

    pub async fn refresh_now(&self, link: LinkId) -> Result<()> {
        self.db.execute("update broker_links set refresh_at = now() where id = $1", &[&link]).await.map(drop)
    }

    /// The broker has refused these tokens. That calls for one refresh, unless one explains it.
    pub async fn suspect_tokens(&self, refused: &StoredTokens) -> Result<()> {
        let sql = "
            update broker_links set refresh_at = now()
            where id = $1 and version = $2 and failures = 0 and refresh_at > now() and stored_at < now() - interval '1 hour'";
        self.db.execute(sql, &[&refused.link, &refused.version]).await.map(drop)
    }

    pub async fn claim_refreshes(&self) -> Result<Vec<std::result::Result<StoredTokens, UnreadableLink>>> {
        let claim = "
            with due as materialized (
                select id from broker_links where greatest(refresh_at, claimed_until) <= now()
                order by refresh_at limit 8 for no key update skip locked
            )
            update broker_links l set claimed_until = now() + $1 from due where l.id = due.id returning l.*";
        let claimed: Vec<Row> = self.db.all(claim, &[&Interval(REFRESH_CLAIM)]).await?;
        let read = |row: &Row| {
            let (link, version) = (row.try_get("id")?, row.try_get("version")?);
            Ok(self.stored_tokens(row).map_err(|error| UnreadableLink { link, version, error }))
        };
        claimed.iter().map(read).collect()
    }

    /// How long it is until a link is due for a refresh or a listing.
    pub async fn until_next_refresh(&self) -> Result<Option<Duration>> {
        let sql = "select now(), min(least(greatest(refresh_at, claimed_until), list_at)) from broker_links";
        let (now, due): (_, Option<DateTime<Utc>>) = self.db.one(sql, &[]).await?;
        Ok(due.map(|due| between(now, due)))
    }

    pub async fn store_refreshed(&self, old: &StoredTokens, grant: &Grant) -> Result<()> {
        let sql = "
            update broker_links
            set sealed_tokens = $3, version = version + 1, stored_at = now(), expires_at = now() + $4,
                refresh_at = now() + $5, claimed_until = now(), failures = 0, problem = null
            where id = $1 and version = $2";
        let (sealed, (lifetime, refresh_in)) =
            (self.keyring.seal_json(old.link.0, &grant.tokens), grant.intervals());
        self.db.execute(sql, &[&old.link, &old.version, &sealed, &lifetime, &refresh_in]).await.map(drop)
    }

    /// The pause before the next try doubles, up to an hour. A denial raises the event at once.
    pub async fn record_failed_refresh(
        &self,
        link: LinkId,
        version: i32,
        problem: &str,
        is_denied: bool,
    ) -> Result<()> {
        let sql = "
            with before as materialized (
                select id, failures from broker_links where id = $1 and version = $2 and claimed_until > now() for no key update
            ), failed as (
                update broker_links l
                set failures = greatest(l.failures + 1, case when $4 then $5 end), problem = $3, claimed_until = now(),
                    refresh_at = now() + case when $4 or l.failures > 11 then '1 hour' else interval '1 second' * 2 ^ l.failures end
                from before where l.id = before.id
                returning l.id, user_id, before.failures < $5 and l.failures >= $5 as is_news
            )
            insert into events (kind, message, user_id)
            select 'copy.refreshFailed', format('The tokens of account %s cannot be refreshed: %s',
                       (select string_agg(number::text, ', ' order by number) from broker_accounts where link_id = failed.id), $3), user_id
            from failed where is_news";
        self.db.execute(sql, &[&link, &version, &problem, &is_denied, &ALARMING_FAILURES]).await.map(drop)
    }
}
