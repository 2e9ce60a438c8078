//! Profit by bot, account, symbol or day.

use std::collections::HashMap;
use std::time::Duration;

use cfleet_api_types::{Breakdown, BrokerAccountId, ProfitQuery, ProfitReport, TradingAccount};

use rust_decimal::Decimal;

use super::Freshness;
use super::accounts::describe;
use crate::decide::profit::{AccountDays, break_down, days_since};
use crate::service::{Caller, Error, Result, Service};
use crate::store::{BotSums, DayWindows};

/// How one bot has done on one account.
pub struct BotProfit {
    /// The realized profit of the account's present day.
    pub today: Decimal,
    /// The realized profit after each hour, and lately each minute, in which it closed a trade, starting from zero.
    pub trend: Vec<Decimal>,
}

impl Service {
    pub async fn profit(
        &self,
        caller: &Caller,
        query: &ProfitQuery,
        freshness: Freshness,
    ) -> Result<ProfitReport> {
        let mut warnings = Vec::new();
        let rows = match &query.account {
            Some(login) => {
                let account = self
                    .linked_account(caller, login.as_str())
                    .await
                    .map_err(|error| error.about("account"))?;
                vec![self.account_row(caller, account.id).await?]
            }
            None => {
                let mut rows = self.store.trading_accounts(caller.id(), None).await?;
                let unwatched = rows.extract_if(.., |row| !row.is_watched);
                let traded = unwatched.filter(|row| !row.bots.is_empty() || !row.copied_by.is_empty());
                warnings.extend(traded.map(|row| {
                    format!(
                        "Account {}: It has bots or copies, and is left out since it is not watched",
                        row.account
                    )
                }));
                rows
            }
        };
        let rows = self.refreshed(caller, rows, freshness).await?;
        let mut accounts = Vec::new();
        let mut windows = Vec::new();
        for row in &rows {
            let days = days_since(&row.guards, query.since, row.now).map_err(Error::from)?;
            let starts = Vec::from_iter(days.iter().map(|(_, start)| *start));
            if let Some(history) =
                row.history.filter(|history| starts.first().is_some_and(|start| *start < history.first))
            {
                warnings.push(format!(
                    "Account {}: Its deals are known only from {}",
                    row.account,
                    history.first.format("%F %R UTC")
                ));
            }
            windows.push(DayWindows { account: row.account.id, starts, up_to: row.balance_version });
            accounts.push(AccountDays { account: &row.account, days, positions: &row.positions });
        }
        let broken_down =
            break_down(query.by.unwrap_or(Breakdown::Bot), &accounts, &self.store.realized(&windows).await?);
        let listed = rows.len();
        for account in rows.into_iter().map(|row| describe(row, None, freshness, listed)) {
            warnings.extend(
                account.staleness().map(|staleness| format!("Account {}: {staleness}", account.account)),
            );
        }
        Ok(ProfitReport { rows: broken_down, warnings })
    }

    /// Returns how the bots of these accounts have done, by account and by the bot's name in lower case. The accounts
    /// must be ones that the caller has been given. A trend covers `trend_length`, and the present day at least.
    pub async fn bot_profits(
        &self,
        accounts: &[TradingAccount],
        trend_length: Duration,
    ) -> Result<HashMap<(BrokerAccountId, String), BotProfit>> {
        let days = Vec::from_iter(accounts.iter().filter_map(|one| Some((one.account.id, one.today?.since))));
        let profit = |BotSums { account, bot, today, steps }| {
            let totals = [Decimal::ZERO].into_iter().chain(steps).scan(Decimal::ZERO, |total, step| {
                *total = total.saturating_add(step);
                Some(*total)
            });
            ((account, bot.to_lowercase()), BotProfit { today, trend: totals.collect() })
        };
        Ok(self.store.sums_by_bot(&days, trend_length).await?.into_iter().map(profit).collect())
    }

    /// Returns the linked account that each of the desk's accounts of bots is.
    pub async fn account_links(
        &self,
        caller: &Caller,
    ) -> Result<HashMap<cfleet_api_types::AccountId, BrokerAccountId>> {
        Ok(self.store.account_links(caller.id()).await?.into_iter().collect())
    }
}
