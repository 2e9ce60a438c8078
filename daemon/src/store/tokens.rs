//! Logins and API tokens. Only their fingerprints are stored, and a token without a name is a login.
//!
//! Adding one locks its user's row, so a new password either comes first and prevents it, or comes later and sees it.

use std::time::Duration;

use cfleet_api_types::{ApiToken, Page, Scope, TokenId, User};
use cfleet_types::{Fingerprint, Name, UserId};
use chrono::{DateTime, Utc};

use super::database::{Interval, Session, from_row, sql};
use super::{PageCursor, Result, Store};

/// The table of users, with the column that a [`User`] has beside those.
pub(super) const USERS: &str = "(
    select *, exists (select from second_factors f where f.id = users.id and pending_login is null) as has_second_factor
    from users) u";

/// The user that a valid token belongs to, and what the token may do.
pub struct Bearer {
    pub user: User,
    /// The API token's name. This is `None` for a login.
    pub name: Option<Name>,
    /// The API token's scopes. This is `None` for a login, which has every scope.
    pub scopes: Option<Vec<Scope>>,
    /// Whether the owner requires every user to have a second factor.
    pub requires_second_factor: bool,
}

from_row!(Bearer { name, scopes, requires_second_factor } with |row| { user: User::from_row(row)? });
from_row!(ApiToken { id, name, scopes, created_at, expires_at });

/// Ends all of the user's logins but `login`. Their API tokens stay.
pub(super) async fn end_other_logins(session: &Session, user: UserId, login: Fingerprint) -> Result<()> {
    sql!("delete from tokens where user_id = @user and name is null and fingerprint <> @login", user, login)
        .execute(session)
        .await
}

impl Store {
    /// Returns `None` if the token is unknown or has expired, or if its user is disabled.
    pub async fn bearer(&self, token: Fingerprint) -> Result<Option<Bearer>> {
        sql!(
            "select u.id, email, role, watches, is_disabled, has_second_factor, name, scopes, requires_second_factor
             from tokens join {USERS} on u.id = user_id, cluster
             where fingerprint = @token and expires_at > now() and not is_disabled" with [USERS],
            token,
        )
        .prepared()
        .first(&self.db)
        .await
    }

    /// Adds a login and returns when it expires. It returns `None` if the user's password is no longer this one.
    pub async fn add_login(
        &self,
        user: UserId,
        password_hash: &str,
        token: Fingerprint,
        lifetime: Duration,
    ) -> Result<Option<DateTime<Utc>>> {
        sql!(file "sql/tokens/add_login.sql", token, user, password_hash, lifetime = Interval(lifetime))
            .optional_value(&self.db)
            .await
    }

    /// Adds an API token and returns when it expires. It returns `None` if the name is taken or the login has ended.
    pub async fn add_api_token(
        &self,
        user: UserId,
        login: Fingerprint,
        token: Fingerprint,
        name: &Name,
        scopes: &[Scope],
        lifetime: Duration,
    ) -> Result<Option<DateTime<Utc>>> {
        let add = |session: Session| async move {
            sql!("select from users where id = @user for share", user).execute(&session).await?;
            sql!(
                "insert into tokens (fingerprint, user_id, name, scopes, expires_at)
                 select @token, user_id, @name, @scopes, now() + @lifetime from tokens where fingerprint = @login
                 on conflict do nothing",
                login,
                token,
                name,
                scopes,
                lifetime = Interval(lifetime),
            )
            .execute(&session)
            .await?;
            // This also finds the token that an earlier try has added.
            sql!("select expires_at from tokens where fingerprint = @token", token)
                .optional_value(&session)
                .await
        };
        self.db.transaction(add).await
    }

    /// Lists the user's API tokens, or only the one with the id `only`.
    pub async fn api_tokens(
        &self,
        user: UserId,
        only: Option<TokenId>,
        cursor: PageCursor,
    ) -> Result<Page<ApiToken>> {
        let rows = sql!(
            "select * from tokens
             where user_id = @user and name is not null and id = coalesce(@only, id) and seq < @before
             order by seq desc limit @limit",
            user,
            only,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }

    pub async fn revoke_api_token(&self, id: TokenId) -> Result<()> {
        sql!("delete from tokens where id = @id", id).execute(&self.db).await
    }

    pub async fn delete_token(&self, token: Fingerprint) -> Result<()> {
        sql!("delete from tokens where fingerprint = @token", token).execute(&self.db).await
    }
}
