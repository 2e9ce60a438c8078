//! Profit by bot, account, symbol or day.

use std::collections::HashMap;
use std::time::Duration;

use cfleet_api_types::{Breakdown, BrokerAccountId, ProfitQuery, ProfitReport, TradingAccount};
use chrono::{DurationRound, TimeDelta, Utc};
use rust_decimal::Decimal;

use super::Freshness;
use super::accounts::describe;
use crate::decide::profit::{AccountDays, break_down, days_since};
use crate::service::{Caller, Error, Result, Service};
use crate::store::DayWindows;

/// A trend shows this much time, in this many steps.
const TREND_LENGTH: Duration = Duration::from_secs(7 * 24 * 3600);
const TREND_STEPS: u32 = 7 * 24;

/// The last hour of a trend has a step for each of this many minutes, so that a new bot has one too.
const RECENT_MINUTES: u32 = 60;

/// How one bot has done on one account.
#[derive(Default)]
pub struct BotProfit {
    /// The realized profit of the account's present day.
    pub today: Decimal,
    /// The realized profit of the last week after each step in which it closed a trade, starting from zero.
    pub trend: Vec<Decimal>,
}

impl Service {
    pub async fn profit(
        &self,
        caller: &Caller,
        query: &ProfitQuery,
        freshness: Freshness,
    ) -> Result<ProfitReport> {
        let rows = match &query.account {
            Some(login) => {
                let account = self
                    .linked_account(caller, login.as_str())
                    .await
                    .map_err(|error| error.about("account"))?;
                vec![self.account_row(caller, account.id).await?]
            }
            None => self
                .store
                .trading_accounts(caller.id(), None)
                .await?
                .into_iter()
                .filter(|row| row.is_watched)
                .collect(),
        };
        let rows = self.refreshed(caller, rows, freshness).await?;
        let mut accounts = Vec::new();
        let mut windows = Vec::new();
        let mut warnings = Vec::new();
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
    /// must be ones that the caller has been given.
    pub async fn bot_profits(
        &self,
        accounts: &[TradingAccount],
    ) -> Result<HashMap<(BrokerAccountId, String), BotProfit>> {
        // The steps stay in place from one call to the next.
        let now = Utc::now().duration_trunc(TimeDelta::minutes(1)).unwrap_or_default();
        let steps = (0..TREND_STEPS).map(|step| now - TREND_LENGTH + TREND_LENGTH / TREND_STEPS * step);
        let steps = steps.chain((0..RECENT_MINUTES).map(|minutes| now - Duration::from_secs(60) * minutes));
        let window = |account: &TradingAccount| {
            let mut starts = Vec::from_iter(steps.clone().chain([account.today?.since]));
            starts.sort_unstable();
            Some(DayWindows { account: account.account.id, starts, up_to: None })
        };
        let windows = Vec::from_iter(accounts.iter().filter_map(window));
        let mut sums = self.store.realized(&windows).await?;
        sums.sort_by_key(|sum| sum.window);
        let mut profits = HashMap::<_, BotProfit>::new();
        for sum in sums {
            let Some(owner) = sum.attribution.filter(|owner| owner.run_id.is_some()) else { continue };
            let bot = profits
                .entry((sum.account, owner.name.to_lowercase()))
                .or_insert_with(|| BotProfit { today: Decimal::ZERO, trend: vec![Decimal::ZERO] });
            bot.trend.push(bot.trend.last().copied().unwrap_or_default().saturating_add(sum.profit));
            let start = windows
                .iter()
                .find(|window| window.account == sum.account)
                .and_then(|window| window.starts.get(sum.window));
            let today = accounts.iter().find(|one| one.account.id == sum.account).and_then(|one| one.today);
            if start.zip(today).is_some_and(|(start, today)| *start >= today.since) {
                bot.today = bot.today.saturating_add(sum.profit);
            }
        }
        Ok(profits)
    }

    /// Returns the linked account that each of the desk's accounts of bots is.
    pub async fn account_links(
        &self,
        caller: &Caller,
    ) -> Result<HashMap<cfleet_api_types::AccountId, BrokerAccountId>> {
        Ok(self.store.account_links(caller.id()).await?.into_iter().collect())
    }
}
