//! Linked accounts with their stored figures, as users see them.

use cfleet_api_types::{AccountId, AccountPosition, BrokerAccount, BrokerAccountId, Flattening};
use cfleet_copy_engine::{BalanceVersion, GuardState, Guards};
use cfleet_types::{Name, UserId};
use chrono::{DateTime, Utc};
use postgres_types::Json;
use rust_decimal::Decimal;
use serde::Deserialize;

use super::{ATTRIBUTION, FLATTENING, RUN_LABEL, WHY_UNHOSTED, WHY_WAITING};
use crate::decide::history::HistoryCursor;
use crate::store::copy::ACCOUNT;
use crate::store::database::sql;
use crate::store::{Result, Store};

/// All that is stored about one linked account, apart from its history.
#[derive(Deserialize)]
pub struct AccountRow {
    pub account: BrokerAccount,
    /// When this was read, by Postgres's clock.
    pub now: DateTime<Utc>,
    pub read_at: Option<DateTime<Utc>>,
    pub balance: Option<Decimal>,
    pub equity: Option<Decimal>,
    pub balance_version: Option<BalanceVersion>,
    pub history: Option<HistoryCursor>,
    /// Why the latest reading failed, or is incomplete.
    pub problem: Option<String>,
    pub positions: Vec<AccountPosition>,
    pub is_watched: bool,
    pub guards: Guards,
    pub guard_state: GuardState,
    pub guards_reset_at: Option<DateTime<Utc>>,
    pub daily_summary: bool,
    pub host: Option<Name>,
    pub wait_reason: Option<String>,
    pub flattenings: Vec<Flattening>,
    pub bots: Vec<String>,
    pub copied_by: Vec<Name>,
    pub followers: Vec<String>,
}

impl Store {
    /// Returns those of the user's linked accounts that have these ids or, without ids, all of them.
    pub async fn trading_accounts(
        &self,
        user: UserId,
        only: Option<&[BrokerAccountId]>,
    ) -> Result<Vec<AccountRow>> {
        let rows = sql!(
            file "../sql/trading/list_accounts.sql"
                with [ACCOUNT, ATTRIBUTION, FLATTENING, RUN_LABEL, WHY_UNHOSTED, WHY_WAITING],
            user,
            only,
        )
        .column(&self.db)
        .await?;
        Ok(rows.into_iter().map(|Json(row)| row).collect())
    }

    /// Returns the linked accounts that an account of bots may be. There are several only if their numbers are the
    /// same.
    pub async fn linked_accounts_of(&self, login: AccountId) -> Result<Vec<BrokerAccountId>> {
        sql!("select account_id from account_links where login_id = @login", login).column(&self.db).await
    }

    /// Returns each of the user's accounts of bots that is a linked account, with that account.
    pub async fn account_links(&self, user: UserId) -> Result<Vec<(AccountId, BrokerAccountId)>> {
        sql!(
            "select login_id, account_id from account_links join accounts on id = login_id where user_id = @user",
            user,
        )
            .all(&self.db)
            .await
    }
}
