//! Users' second factors. One counts only once a code has confirmed it.

use std::time::Duration;

use cfleet_types::{Fingerprint, UserId};
use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::database::{Interval, Session, sql};
use super::locks::lock_user;
use super::tokens::end_other_logins;
use super::{Result, Store};
use crate::decide::totp::TotpKey;

/// What a user has shown in order to prove that they have their second factor.
#[derive(Clone, Copy)]
pub enum Proof {
    /// The app's code for this time step.
    Step(i64),
    /// The recovery code with this digest.
    RecoveryCode(Fingerprint),
}

impl Store {
    /// Stores a key for the login to confirm. It returns false if the user has a confirmed one.
    pub async fn begin_second_factor(&self, user: UserId, login: Fingerprint, key: &TotpKey) -> Result<bool> {
        let begun = sql!(
            "insert into second_factors (id, sealed_key, pending_login) values (@user, @sealed_key, @login)
             on conflict (id) do update set sealed_key = @sealed_key, pending_login = @login
             where second_factors.pending_login is not null",
            user,
            login,
            sealed_key = self.keyring.seal(user.0, &key.0),
        );
        Ok(begun.count_changes(&self.db).await? > 0)
    }

    /// Returns the key that the login has yet to confirm, with the time by Postgres's clock.
    pub async fn pending_second_factor(
        &self,
        user: UserId,
        login: Fingerprint,
    ) -> Result<Option<(TotpKey, DateTime<Utc>)>> {
        let row = sql!(
            "select sealed_key, now() from second_factors where id = @user and pending_login = @login",
            user,
            login,
        );
        self.opened_key(user, row.first(&self.db).await?)
    }

    /// Makes the login's key count, and ends the user's other logins, which never had to give a code. It returns false
    /// if another login has replaced the key meanwhile.
    pub async fn confirm_second_factor(
        &self,
        user: UserId,
        login: Fingerprint,
        step: i64,
        recovery_codes: &[Fingerprint],
    ) -> Result<bool> {
        let confirm = |session: Session| async move {
            // A login that is being added waits for this lock, and then finds that it needs a code.
            lock_user(&session, user).await?;
            // A retry finds the codes that its earlier try has stored.
            let update = sql!(
                "update second_factors set pending_login = null, last_step = @step, recovery_codes = @recovery_codes
                 where id = @user and (pending_login = @login or recovery_codes = @recovery_codes)",
                user,
                login,
                step,
                recovery_codes,
            );
            if update.count_changes(&session).await? == 0 {
                return Ok(false);
            }
            end_other_logins(&session, user, login).await?;
            Ok(true)
        };
        self.db.transaction(confirm).await
    }

    /// Counts a try at a code, and returns the key with the time by Postgres's clock. After `limit` wrong codes in a
    /// row, it returns `None` for all but one try in each `pause`. Counting comes first, so parallel tries gain
    /// nothing.
    pub async fn try_second_factor(
        &self,
        user: UserId,
        limit: i32,
        pause: Duration,
    ) -> Result<Option<(TotpKey, DateTime<Utc>)>> {
        let row = sql!(
            "update second_factors set tries = tries + 1, tried_at = now()
             where id = @user and pending_login is null and (tries < @limit or tried_at < now() - @pause)
             returning sealed_key, now()",
            user,
            limit,
            pause = Interval(pause),
        );
        self.opened_key(user, row.first(&self.db).await?)
    }

    /// Uses the proof up. It returns false if it is no proof, or has been used before.
    pub async fn use_second_factor(&self, user: UserId, proof: Proof) -> Result<bool> {
        let (step, code) = match proof {
            Proof::Step(step) => (Some(step), None),
            Proof::RecoveryCode(digest) => (None, Some(digest)),
        };
        let used = sql!(
            "update second_factors
             set last_step = greatest(last_step, @step), recovery_codes = array_remove(recovery_codes, @code),
                 last_use = @this_use, tries = 0
             where id = @user and (last_step < @step or @code = any(recovery_codes) or last_use = @this_use)",
            user,
            step,
            code,
            this_use = Uuid::new_v4(),
        );
        Ok(used.count_changes(&self.db).await? > 0)
    }

    pub async fn remove_second_factor(&self, user: UserId) -> Result<()> {
        sql!("delete from second_factors where id = @user", user).execute(&self.db).await
    }

    pub async fn require_second_factor(&self, is_required: bool) -> Result<()> {
        sql!("update cluster set requires_second_factor = @is_required", is_required).execute(&self.db).await
    }

    fn opened_key(
        &self,
        user: UserId,
        row: Option<(Vec<u8>, DateTime<Utc>)>,
    ) -> Result<Option<(TotpKey, DateTime<Utc>)>> {
        row.map(|(sealed, now)| Ok((TotpKey(self.keyring.open(user.0, &sealed)?), now))).transpose()
    }
}
