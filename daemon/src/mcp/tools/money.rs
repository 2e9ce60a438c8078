//! The tools that read the figures of linked accounts.

use cfleet_api_types::{Breakdown, ProfitQuery, Since};
use cfleet_types::Name;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::service::{Caller, Freshness, Result, Service};

/// Reports the realized and floating profit of the watched accounts. Rows in different currencies, and rows of live
/// and demo accounts, must not be added together.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Profit {
    by: Option<Breakdown>,
    since: Option<Since>,
    /// The number of one linked account. The default is all that are watched.
    account: Option<Name>,
}

impl Profit {
    pub async fn call(self, service: &Service, caller: &Caller) -> Result<Value> {
        let Self { by, since, account } = self;
        Ok(json!(service.profit(caller, &ProfitQuery { by, since, account }, Freshness::Current).await?))
    }
}

/// Shows the watched accounts: balance, equity, today's profit, the headroom of each guard, and the open positions
/// with the bot that has opened each.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Positions {
    /// The number of one linked account. The default is all that are watched.
    account: Option<Name>,
}

impl Positions {
    pub async fn call(self, service: &Service, caller: &Caller) -> Result<Value> {
        let accounts = match self.account {
            Some(login) => vec![service.trading_account(caller, login.as_str(), Freshness::Current).await?],
            None => service.listed_accounts(caller, false, Freshness::Current).await?,
        };
        Ok(json!({"accounts": accounts}))
    }
}
