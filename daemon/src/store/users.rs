//! Users and their passwords.

use std::time::Duration;

use cfleet_api_types::{Page, Role, User};
use cfleet_types::{Fingerprint, Name, UserId};

use super::database::{Interval, from_row};
use super::{PageCursor, Result, Store};

from_row!(User { id, email, role, watches, is_disabled });

/// What is absent stays as it is.
#[derive(Default)]
pub struct UserPatch<'a> {
    pub email: Option<&'a Name>,
    pub role: Option<Role>,
    pub password_hash: Option<String>,
    pub is_disabled: Option<bool>,
}

impl Store {
    pub async fn users(&self, window: PageCursor) -> Result<Page<User>> {
        let sql = "select * from users where seq < $1 order by seq desc limit $2";
        window.page(self.db.all(sql, &[&window.before, &window.fetch_limit()]).await?)
    }

    pub async fn user(&self, id: UserId) -> Result<Option<User>> {
        self.db.first("select * from users where id = $1", &[&id]).await
    }

    pub async fn owner(&self) -> Result<Option<User>> {
        self.db.first("select * from users where role = 'owner'", &[]).await
    }

    /// Does nothing if the id or the address is taken.
    pub async fn add_user(&self, user: &User, password_hash: &str) -> Result<()> {
        let sql = "insert into users (id, email, role, watches, password_hash) values ($1, $2, $3, $4, $5) on conflict do nothing";
        self.db
            .execute(sql, &[&user.id, &user.email, &user.role, &user.watches, &password_hash])
            .await
            .map(drop)
    }

    /// Returns false unless the user has the role that was read. A new password, or being disabled, revokes all their tokens.
    pub async fn amend_user(&self, user: &User, amendment: &UserPatch<'_>) -> Result<bool> {
        let amend = "
            update users
            set email = coalesce($3, email), role = coalesce($4, role), password_hash = coalesce($5, password_hash),
                is_disabled = coalesce($6, is_disabled), watches = case when coalesce($4, role) = 'viewer' then watches end
            where id = $1 and role in ($2, $4)";
        let UserPatch { email, role, password_hash, is_disabled } = amendment;
        self.db
            .transaction(|session| async move {
                let amended = session
                    .execute(amend, &[&user.id, &user.role, email, role, password_hash, is_disabled])
                    .await?;
                if amended > 0 && (password_hash.is_some() || *is_disabled == Some(true)) {
                    session.execute("delete from tokens where user_id = $1", &[&user.id]).await?;
                }
                Ok(amended > 0)
            })
            .await
    }

    /// Ends the user's other logins, and leaves their API tokens. Returns false if the old hash has been replaced.
    pub async fn change_password(
        &self,
        user: UserId,
        old: &str,
        new: &str,
        login: Fingerprint,
    ) -> Result<bool> {
        let change = "update users set password_hash = $3 where id = $1 and password_hash in ($2, $3)";
        self.db
            .transaction(|session| async move {
                if session.execute(change, &[&user, &old, &new]).await? == 0 {
                    return Ok(false);
                }
                session
                    .execute(
                        "delete from tokens where user_id = $1 and name is null and fingerprint <> $2",
                        &[&user, &login],
                    )
                    .await
                    .map(|_| true)
            })
            .await
    }

    pub async fn password_hash(&self, email: &Name) -> Result<Option<(UserId, String)>> {
        self.db
            .first(
                "select id, password_hash from users where lower(email) = lower($1) and not is_disabled",
                &[email],
            )
            .await
    }

    pub async fn owners_password_hash(&self) -> Result<Option<(UserId, String)>> {
        self.db.first("select id, password_hash from users where role = 'owner'", &[]).await
    }

    /// Whether the caller has failed `limit` times, the last of them within `pause`.
    pub async fn is_locked_out(&self, caller: Fingerprint, limit: i32, pause: Duration) -> Result<bool> {
        let sql = "select from login_failures where caller = $1 and count >= $2 and last_at > now() - $3";
        Ok(self.db.execute(sql, &[&caller, &limit, &Interval(pause)]).await? > 0)
    }

    pub async fn note_login(&self, caller: Fingerprint, succeeded: bool) -> Result<()> {
        let sql = match succeeded {
            true => "delete from login_failures where caller = $1",
            false => {
                "insert into login_failures values ($1, 1, now())
                 on conflict (caller) do update set count = login_failures.count + 1, last_at = now()"
            }
        };
        self.db.execute(sql, &[&caller]).await.map(drop)
    }
}
