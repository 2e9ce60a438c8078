//! The trading accounts on which cBots run, and the cTIDs that log in to them.
//!
//! A cTID is a person's cTrader login. It has one password, which all of its accounts share.

use cfleet_api_types::{Account, AccountId, NewAccount, Page};
use cfleet_ctrader_cli::Login;
use cfleet_types::{Name, Secret, UserId};
use tokio_postgres::Row;
use uuid::Uuid;

use super::database::{Session, from_row, sql};
use super::locks::lock_user;
use super::{PageCursor, Result, Store};

from_row!(Account { id, number, ctid, broker, name, created_at });

/// A query for a user's [`Account`]s, to which a statement can add conditions.
const USERS_ACCOUNTS: &str =
    "select a.*, c.name as ctid from accounts a join ctids c on c.id = ctid_id where a.user_id = @user";

/// The outcome of adding an account.
#[derive(Debug, PartialEq)]
pub enum Addition {
    Added,
    /// Another of the user's accounts has the same name, or the same number and broker.
    Taken,
    /// The account's cTID is new, and no password was given for it.
    NeedsPassword,
}

impl Store {
    pub async fn accounts(&self, user: UserId, cursor: PageCursor) -> Result<Page<Account>> {
        let rows = sql!(
            "{USERS_ACCOUNTS} and seq < @before order by seq desc limit @limit" with [USERS_ACCOUNTS],
            user,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }

    /// Returns the user's accounts that have this id, number or name.
    pub async fn find_accounts(&self, user: UserId, reference: &str) -> Result<Vec<Account>> {
        sql!(
            "{USERS_ACCOUNTS} and lower(@reference) in (a.id::text, number::text, lower(a.name))" with [USERS_ACCOUNTS],
            user,
            reference,
        )
        .all(&self.db)
        .await
    }

    /// Adds an account. If it comes with a password, that becomes the password of its cTID.
    pub async fn add_account(&self, user: UserId, id: AccountId, account: &NewAccount) -> Result<Addition> {
        let NewAccount { number, ctid, password, broker, name } = account;
        let add = |session: Session| async move {
            lock_user(&session, user).await?;
            // A conflict with the same id is the account that an earlier try has added.
            let conflict = sql!(
                "select id = @id from accounts
                 where user_id = @user
                   and (id = @id or lower(name) = lower(@name)
                        or number = @number and lower(coalesce(broker, '')) = lower(coalesce(@broker, '')))",
                user,
                id,
                number,
                broker,
                name,
            );
            if let Some(has_same_id) = conflict.optional_value(&session).await? {
                return Ok(if has_same_id { Addition::Added } else { Addition::Taken });
            }
            let ctid_id = match password {
                Some(password) => Some(self.save_ctid(&session, user, ctid, password).await?),
                None => find_ctid(&session, user, ctid).await?,
            };
            let Some(ctid_id) = ctid_id else { return Ok(Addition::NeedsPassword) };
            sql!(
                "insert into accounts (id, user_id, ctid_id, number, broker, name)
                 values (@id, @user, @ctid_id, @number, @broker, @name)",
                id,
                user,
                ctid_id,
                number,
                broker,
                name,
            )
            .execute(&session)
            .await?;
            Ok(Addition::Added)
        };
        self.db.transaction(add).await
    }

    /// Sets the password of a cTID, and so of all its accounts.
    pub async fn set_password(&self, user: UserId, ctid: &Name, password: &Secret) -> Result<()> {
        let save = |session: Session| async move {
            lock_user(&session, user).await?;
            self.save_ctid(&session, user, ctid, password).await?;
            Ok(())
        };
        self.db.transaction(save).await
    }

    /// Adds a cTID or replaces its password, and returns its id.
    async fn save_ctid(
        &self,
        session: &Session,
        user: UserId,
        name: &Name,
        password: &Secret,
    ) -> Result<Uuid> {
        // The id is needed first, because a password is sealed for its row.
        let id = find_ctid(session, user, name).await?.unwrap_or_else(Uuid::new_v4);
        sql!(
            "insert into ctids values (@id, @user, @name, @sealed_password)
             on conflict (id) do update set sealed_password = @sealed_password",
            id,
            user,
            name,
            sealed_password = self.keyring.seal_json(id, password),
        )
        .execute(session)
        .await?;
        Ok(id)
    }

    /// Deletes an account, or returns false if an unfinished instance, sweep or rollout uses it.
    ///
    /// A cTID and its password are deleted with its last account.
    pub async fn delete_account(&self, user: UserId, id: AccountId) -> Result<bool> {
        let delete = |session: Session| async move {
            lock_user(&session, user).await?;
            // This waits for a submission that is under way, so the next statement sees it.
            sql!("select from accounts where id = @id for update", id).execute(&session).await?;
            let uses = sql!(
                "select from instances where account_id = @id and ended_at is null
                 union all select from sweeps where account_id = @id and ended_at is null
                 union all select from rollout_steps where is_open and @id = any(uses) limit 1",
                id,
            );
            if uses.exists(&session).await? {
                return Ok(false);
            }
            sql!("delete from accounts where id = @id", id).execute(&session).await?;
            sql!(
                "delete from ctids c where user_id = @user and not exists (select from accounts where ctid_id = c.id)",
                user,
            )
            .execute(&session)
            .await?;
            Ok(true)
        };
        self.db.transaction(delete).await
    }

    /// Returns what the cTrader CLI needs in order to log in to the account.
    pub async fn login(&self, account: AccountId) -> Result<Option<Login>> {
        let row: Option<Row> = sql!(
            "select c.id, c.name, sealed_password, number, broker
             from accounts a join ctids c on c.id = ctid_id where a.id = @account",
            account,
        )
        .first(&self.db)
        .await?;
        let Some(row) = row else { return Ok(None) };
        Ok(Some(Login {
            ctid: row.try_get("name")?,
            password: self.keyring.open_json(row.try_get("id")?, row.try_get("sealed_password")?)?,
            account: row.try_get("number")?,
            broker: row.try_get("broker")?,
        }))
    }
}

async fn find_ctid(session: &Session, user: UserId, name: &Name) -> Result<Option<Uuid>> {
    sql!("select id from ctids where user_id = @user and lower(name) = lower(@name)", user, name)
        .optional_value(session)
        .await
}
