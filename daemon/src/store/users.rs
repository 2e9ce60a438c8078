//! Users, their passwords, and failed logins.

use std::time::Duration;

use cfleet_api_types::{Page, Role, User};
use cfleet_types::{Fingerprint, Name, UserId};

use super::database::{Interval, Session, from_row, sql};
use super::tokens::{USERS, end_other_logins};
use super::{PageCursor, Result, Store};

from_row!(User { id, email, role, watches, is_disabled, has_second_factor });

/// A change to a user. A field that is `None` stays as it is.
#[derive(Default)]
pub struct UserPatch<'a> {
    pub email: Option<&'a Name>,
    pub role: Option<Role>,
    pub password_hash: Option<String>,
    pub is_disabled: Option<bool>,
    pub removes_second_factor: bool,
}

impl Store {
    pub async fn users(&self, cursor: PageCursor) -> Result<Page<User>> {
        let rows = sql!(
            "select * from {USERS} where seq < @before order by seq desc limit @limit" with [USERS],
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }

    pub async fn user(&self, id: UserId) -> Result<Option<User>> {
        sql!("select * from {USERS} where id = @id" with [USERS], id).first(&self.db).await
    }

    pub async fn user_with_email(&self, email: &Name) -> Result<Option<User>> {
        sql!("select * from {USERS} where lower(email) = lower(@email)" with [USERS], email)
            .first(&self.db)
            .await
    }

    pub async fn owner(&self) -> Result<Option<User>> {
        sql!("select * from {USERS} where role = {Role::Owner}" with [USERS]).first(&self.db).await
    }

    /// Adds a user. It does nothing if the id or the e-mail address is taken.
    pub async fn add_user(&self, user: &User, password_hash: &str) -> Result<()> {
        sql!(
            "insert into users (id, email, role, watches, password_hash)
             values (@id, @email, @role, @watches, @password_hash) on conflict do nothing",
            id = user.id,
            email = user.email,
            role = user.role,
            watches = user.watches,
            password_hash,
        )
        .execute(&self.db)
        .await
    }

    /// Changes a user. It does nothing and returns false if their role is no longer the one in `user`.
    ///
    /// Setting a new password, removing the second factor or disabling the user revokes all of their tokens.
    pub async fn update_user(&self, user: &User, patch: &UserPatch<'_>) -> Result<bool> {
        let UserPatch { email, role, password_hash, is_disabled, removes_second_factor } = patch;
        let update = |session: Session| async move {
            let updated = sql!(
                file "sql/users/update.sql",
                id = user.id,
                old_role = user.role,
                email,
                role,
                password_hash,
                is_disabled,
            )
            .count_changes(&session)
            .await?;
            if updated == 0 {
                return Ok(false);
            }
            if *removes_second_factor {
                sql!("delete from second_factors where id = @id", id = user.id).execute(&session).await?;
            }
            if password_hash.is_some() || *removes_second_factor || *is_disabled == Some(true) {
                sql!("delete from tokens where user_id = @id", id = user.id).execute(&session).await?;
            }
            Ok(true)
        };
        self.db.transaction(update).await
    }

    /// Replaces the user's password, and ends all their logins but `login`. Their API tokens stay.
    ///
    /// It does nothing and returns false if someone has replaced `old_hash` in the meantime.
    pub async fn change_password(
        &self,
        user: UserId,
        old_hash: &str,
        new_hash: &str,
        login: Fingerprint,
    ) -> Result<bool> {
        let change = |session: Session| async move {
            // A retry finds the new hash, which its earlier try has stored.
            let update = sql!(
                "update users set password_hash = @new_hash
                 where id = @user and password_hash in (@old_hash, @new_hash)",
                user,
                old_hash,
                new_hash,
            );
            if update.count_changes(&session).await? == 0 {
                return Ok(false);
            }
            end_other_logins(&session, user, login).await?;
            Ok(true)
        };
        self.db.transaction(change).await
    }

    /// Returns the id and the password hash of the user with this address, unless that user is disabled.
    pub async fn password_hash(&self, email: &Name) -> Result<Option<(UserId, String)>> {
        sql!(
            "select id, password_hash from users where lower(email) = lower(@email) and not is_disabled",
            email
        )
        .first(&self.db)
        .await
    }

    pub async fn owners_password_hash(&self) -> Result<Option<(UserId, String)>> {
        sql!("select id, password_hash from users where role = {Role::Owner}").first(&self.db).await
    }

    /// Whether the caller's logins have failed `limit` times in a row, the last of them within `pause`.
    pub async fn is_locked_out(&self, caller: Fingerprint, limit: i32, pause: Duration) -> Result<bool> {
        sql!(
            "select from login_failures where caller = @caller and count >= @limit and last_at > now() - @pause",
            caller,
            limit,
            pause = Interval(pause),
        )
        .exists(&self.db)
        .await
    }

    /// Counts a failed login towards the caller's lock-out.
    pub async fn record_failed_login(&self, caller: Fingerprint) -> Result<()> {
        sql!(
            "insert into login_failures values (@caller, 1, now())
             on conflict (caller) do update set count = login_failures.count + 1, last_at = now()",
            caller,
        )
        .execute(&self.db)
        .await
    }

    /// Clears the caller's count after a successful login.
    pub async fn forget_failed_logins(&self, caller: Fingerprint) -> Result<()> {
        sql!("delete from login_failures where caller = @caller", caller).execute(&self.db).await
    }
}
