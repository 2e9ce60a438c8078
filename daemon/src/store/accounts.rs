//! Trading accounts, and the cTIDs that log in to them.

use cfleet_api_types::{Account, AccountId, NewAccount, Page};
use cfleet_ctrader_cli::Login;
use cfleet_types::{Name, Secret, UserId};
use tokio_postgres::Row;
use uuid::Uuid;

use super::database::{Session, from_row};
use super::{PageCursor, Result, Store};

from_row!(Account { id, number, ctid, broker, name, created_at });

const OF_USER: &str =
    "select a.*, c.name as ctid from accounts a join ctids c on c.id = ctid_id where a.user_id = $1";

#[derive(Debug, PartialEq)]
pub enum Addition {
    Added,
    /// Its number or its name.
    Taken,
    NeedsPassword,
}

impl Store {
    pub async fn accounts(&self, user: UserId, window: PageCursor) -> Result<Page<Account>> {
        let sql = format!("{OF_USER} and seq < $2 order by seq desc limit $3");
        window.page(self.db.all(&sql, &[&user, &window.before, &window.fetch_limit()]).await?)
    }

    /// The accounts that have this id, number or name.
    pub async fn accounts_called(&self, user: UserId, called: &str) -> Result<Vec<Account>> {
        let sql = format!("{OF_USER} and lower($2) in (a.id::text, number::text, lower(a.name))");
        self.db.all(&sql, &[&user, &called]).await
    }

    pub async fn add_account(&self, user: UserId, id: AccountId, account: &NewAccount) -> Result<Addition> {
        self.db.transaction(|session| async move {
            lock_accounts(&session, user).await?;
            let rivals = "
                select id = $2 from accounts
                where user_id = $1 and (id = $2 or lower(name) = lower($5)
                                        or number = $3 and lower(coalesce(broker, '')) = lower(coalesce($4, '')))";
            if let Some((is_same,)) = session.first(rivals, &[&user, &id, &account.number, &account.broker, &account.name]).await? {
                return Ok(if is_same { Addition::Added } else { Addition::Taken });
            }
            let Some(ctid) = self.save_ctid(&session, user, &account.ctid, account.password.as_ref()).await? else {
                return Ok(Addition::NeedsPassword);
            };
            let sql = "insert into accounts (id, user_id, ctid_id, number, broker, name) values ($1, $2, $3, $4, $5, $6)";
            session.execute(sql, &[&id, &user, &ctid, &account.number, &account.broker, &account.name]).await?;
            Ok(Addition::Added)
        })
        .await
    }

    pub async fn set_password(&self, user: UserId, ctid: &Name, password: &Secret) -> Result<()> {
        self.db
            .transaction(|session| async move {
                lock_accounts(&session, user).await?;
                self.save_ctid(&session, user, ctid, Some(password)).await.map(drop)
            })
            .await
    }

    /// Without a password, only finds the cTID.
    async fn save_ctid(
        &self,
        session: &Session,
        user: UserId,
        name: &Name,
        password: Option<&Secret>,
    ) -> Result<Option<Uuid>> {
        let sql = "select id from ctids where user_id = $1 and lower(name) = lower($2)";
        let known = session.first(sql, &[&user, name]).await?.map(|(id,)| id);
        let Some(password) = password else { return Ok(known) };
        let id = known.unwrap_or_else(Uuid::new_v4);
        let sql =
            "insert into ctids values ($1, $2, $3, $4) on conflict (id) do update set sealed_password = $4";
        session.execute(sql, &[&id, &user, name, &self.keyring.seal_json(id, password)]).await?;
        Ok(Some(id))
    }

    /// Leaves an account that an unfinished instance or sweep uses, and returns false. A cTID and its
    /// password go with its last account.
    pub async fn delete_account(&self, user: UserId, id: AccountId) -> Result<bool> {
        self.db.transaction(|session| async move {
            lock_accounts(&session, user).await?;
            session.execute("select from accounts where id = $1 for update", &[&id]).await?;
            let users = "
                select from instances where account_id = $1 and ended_at is null
                union all select from sweeps where account_id = $1 and ended_at is null limit 1";
            if session.execute(users, &[&id]).await? > 0 {
                return Ok(false);
            }
            session.execute("delete from accounts where id = $1", &[&id]).await?;
            let unused = "delete from ctids c where user_id = $1 and not exists (select from accounts where ctid_id = c.id)";
            session.execute(unused, &[&user]).await.map(|_| true)
        })
        .await
    }

    pub async fn login(&self, account: AccountId) -> Result<Option<Login>> {
        let sql = "select c.id, c.name, sealed_password, number, broker from accounts a join ctids c on c.id = ctid_id where a.id = $1";
        let Some(row) = self.db.first::<Row>(sql, &[&account]).await? else { return Ok(None) };
        Ok(Some(Login {
            ctid: row.try_get("name")?,
            password: self.keyring.open_json(row.try_get("id")?, row.try_get("sealed_password")?)?,
            account: row.try_get("number")?,
            broker: row.try_get("broker")?,
        }))
    }
}

/// Changes to one user's accounts take turns.
async fn lock_accounts(session: &Session, user: UserId) -> Result<()> {
    session.execute("select from users where id = $1 for no key update", &[&user]).await.map(drop)
}
