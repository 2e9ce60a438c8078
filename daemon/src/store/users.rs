//! Users, their tokens and their failed logins.

use std::time::Duration;

use cfleet_api::User;
use cfleet_types::{Fingerprint, Name, UserId};
use chrono::{DateTime, Utc};

use super::database::{Interval, from_row};
use super::{Result, Store};

from_row!(User { id, email, role });

impl Store {
    pub async fn password_hash(&self, email: &Name) -> Result<Option<(UserId, String)>> {
        self.db.first("select id, password_hash from users where lower(email) = lower($1)", &[email]).await
    }

    /// Returns when the token expires.
    pub async fn add_token(
        &self,
        user: UserId,
        token: Fingerprint,
        lifetime: Duration,
    ) -> Result<DateTime<Utc>> {
        let sql = "
            insert into tokens (fingerprint, user_id, expires_at) values ($1, $2, now() + $3)
            on conflict (fingerprint) do update set user_id = $2 returning expires_at";
        self.db.one(sql, &[&token, &user, &Interval(lifetime)]).await.map(|(expiry,)| expiry)
    }

    pub async fn user_with_token(&self, token: Fingerprint) -> Result<Option<User>> {
        let sql = "select id, email, role from tokens join users on id = user_id where fingerprint = $1 and expires_at > now()";
        self.db.first(sql, &[&token]).await
    }

    pub async fn delete_token(&self, token: Fingerprint) -> Result<()> {
        self.db.execute("delete from tokens where fingerprint = $1", &[&token]).await.map(drop)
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
