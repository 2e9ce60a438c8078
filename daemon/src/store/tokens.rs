//! Logins and API tokens. Only their digests are stored.
//!
//! Adding one locks its user's row, so a new password either comes first and prevents it, or revokes it.

use std::time::Duration;

use cfleet_api_types::{ApiToken, Page, Scope, TokenId, User};
use cfleet_types::{Fingerprint, Name, UserId};
use chrono::{DateTime, Utc};

use super::database::{Interval, from_row, prepared};
use super::{PageCursor, Result, Store};

pub struct Bearer {
    pub user: User,
    /// Both are absent for a login.
    pub name: Option<Name>,
    pub scopes: Option<Vec<Scope>>,
}

from_row!(Bearer { name, scopes } with |row| { user: User::from_row(row)? });
from_row!(ApiToken { id, name, scopes, created_at, expires_at });

impl Store {
    pub async fn bearer(&self, token: Fingerprint) -> Result<Option<Bearer>> {
        let sql = "
            select u.id, email, role, watches, is_disabled, name, scopes from tokens join users u on u.id = user_id
            where fingerprint = $1 and expires_at > now() and not is_disabled";
        self.db.first(prepared(sql), &[&token]).await
    }

    /// Returns when it expires, or `None` if the user's password is no longer this one.
    pub async fn add_login(
        &self,
        user: UserId,
        password_hash: &str,
        token: Fingerprint,
        lifetime: Duration,
    ) -> Result<Option<DateTime<Utc>>> {
        let sql = "
            insert into tokens (fingerprint, user_id, expires_at)
            select $1, id, now() + $4 from users where id = $2 and password_hash = $3 and not is_disabled for share
            on conflict (fingerprint) do update set user_id = $2 returning expires_at";
        Ok(self.db.column(sql, &[&token, &user, &password_hash, &Interval(lifetime)]).await?.pop())
    }

    /// Returns when it expires, or `None` if the name is taken or the login has ended.
    pub async fn add_api_token(
        &self,
        user: UserId,
        login: Fingerprint,
        token: Fingerprint,
        name: &Name,
        scopes: &[Scope],
        lifetime: Duration,
    ) -> Result<Option<DateTime<Utc>>> {
        let add = "
            insert into tokens (fingerprint, user_id, name, scopes, expires_at)
            select $2, user_id, $3, $4, now() + $5 from tokens where fingerprint = $1 on conflict do nothing";
        self.db
            .transaction(|session| async move {
                session.execute("select from users where id = $1 for share", &[&user]).await?;
                session.execute(add, &[&login, &token, name, &scopes, &Interval(lifetime)]).await?;
                Ok(session
                    .first("select expires_at from tokens where fingerprint = $1", &[&token])
                    .await?
                    .map(|(expiry,)| expiry))
            })
            .await
    }

    pub async fn api_tokens(
        &self,
        user: UserId,
        only: Option<TokenId>,
        window: PageCursor,
    ) -> Result<Page<ApiToken>> {
        let sql = "select * from tokens where user_id = $1 and name is not null and id = coalesce($2, id) and seq < $3 order by seq desc limit $4";
        window.page(self.db.all(sql, &[&user, &only, &window.before, &window.fetch_limit()]).await?)
    }

    pub async fn revoke_api_token(&self, id: TokenId) -> Result<()> {
        self.db.execute("delete from tokens where id = $1", &[&id]).await.map(drop)
    }

    pub async fn delete_token(&self, token: Fingerprint) -> Result<()> {
        self.db.execute("delete from tokens where fingerprint = $1", &[&token]).await.map(drop)
    }
}
