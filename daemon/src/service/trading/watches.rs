//! Watching accounts, and the guards on them.

use std::time::Duration;

use cfleet_api_types::{BrokerAccount, BrokerAccountId, Scope, TradingAccount, WatchSettings};
use cfleet_copy_engine::Guards;
use cfleet_types::Schedule;
use rust_decimal::Decimal;

use super::Freshness;
use super::accounts::PATIENCE;
use crate::decide::definition::Definition;
use crate::service::{Caller, Error, Result, Service};
use crate::store::{AccountRow, DayWindows};

impl Service {
    /// Watches a linked account, or replaces the settings of its watch.
    pub async fn watch_account(
        &self,
        caller: &Caller,
        login: &str,
        settings: WatchSettings,
    ) -> Result<TradingAccount> {
        let account = self.linked_account(caller, login).await?;
        self.permit(caller, Scope::Trade, format!("Watch the account {account}")).await?;
        self.check_watch(caller, &self.account_row(caller, account.id).await?, &settings).await?;
        self.store.watch_account(account.id, &settings).await?;
        self.trading_account(caller, &account.id.to_string(), Freshness::AtAGlance).await
    }

    /// Ends the watch on an account, and with it the guards. Its deals and its equity history stay.
    pub async fn unwatch_account(&self, caller: &Caller, login: &str) -> Result<()> {
        let account = self.linked_account(caller, login).await?;
        self.permit(caller, Scope::Trade, format!("Stop watching the account {account}")).await?;
        if self.account_row(caller, account.id).await?.is_watched
            && !self.store.unwatch_account(account.id).await?
        {
            return Err(Error::Conflict(format!(
                "Account {account} is locked out; wait for that to end, or reset its guards"
            )));
        }
        Ok(())
    }

    /// Lifts an account's lock-outs, and measures from its present funds. That restarts nothing.
    pub async fn reset_account_guards(&self, caller: &Caller, login: &str) -> Result<TradingAccount> {
        let account = self.linked_account(caller, login).await?;
        self.permit(caller, Scope::Trade, format!("Reset the guards of the account {account}")).await?;
        if !self.account_row(caller, account.id).await?.is_watched {
            return Err(Error::Conflict(format!("Account {account} is not watched")));
        }
        self.store.reset_account_guards(account.id).await?;
        self.trading_account(caller, &account.id.to_string(), Freshness::Stored).await
    }

    /// Refuses settings that are wrong, that the account cannot carry out, or that would flatten it at once.
    pub(in crate::service) async fn check_watch(
        &self,
        caller: &Caller,
        row: &AccountRow,
        WatchSettings { guards, .. }: &WatchSettings,
    ) -> Result<()> {
        guards.check()?;
        let defaults = Guards::default();
        let of_destinations = [
            ("keepCopiesOn", guards.keep_copies_on != defaults.keep_copies_on),
            ("maxRejections", guards.max_rejections.is_some()),
            ("breakerPause", guards.breaker_pause != defaults.breaker_pause),
        ];
        if let Some((field, _)) = of_destinations.into_iter().find(|(_, is_set)| *is_set) {
            return Err(Error::Invalid(format!("guards.{field}: is only for copy destinations")));
        }
        self.check_upgraded("Watching an account").await?;
        if guards.has_limits() && !self.may_close(&row.account).await? {
            return Err(Error::Invalid(format!(
                "guards: {} is linked for viewing only, so nothing could close its positions; link it for trading",
                row.account
            )));
        }
        let opening = self.opening_balance(caller, &row.account, guards).await?;
        self.check_guards_not_reached_from(
            opening,
            &row.account,
            row.guard_state.clone(),
            &row.guards,
            guards,
        )
        .await
    }

    /// Works out from its deals which balance the account's day began with, if these guards need that.
    async fn opening_balance(
        &self,
        caller: &Caller,
        account: &BrokerAccount,
        guards: &Guards,
    ) -> Result<Option<Decimal>> {
        if !guards.needs_opening_balance() {
            return Ok(None);
        }
        self.context.refresh_figures(vec![account.clone()], Duration::ZERO, PATIENCE).await;
        let row = self.account_row(caller, account.id).await?;
        let since = guards.day_around(row.now).start.max(row.guards_reset_at.unwrap_or_default());
        let sums = self
            .store
            .realized(&[DayWindows { account: account.id, starts: vec![since], up_to: row.balance_version }])
            .await?;
        Ok(row.balance.map(|balance| sums.iter().fold(balance, |rest, sum| rest.saturating_sub(sum.profit))))
    }

    /// Whether the account's link lets cfleet close positions. An account that may open none can often still do that.
    pub(super) async fn may_close(&self, account: &BrokerAccount) -> Result<bool> {
        if account.can_trade {
            return Ok(true);
        }
        let token = self.store.tokens_of(account.id).await?.tokens.access_token;
        Ok(self.context.brokers.allows_trading(&token).await?)
    }

    pub(in crate::service) async fn account_row(
        &self,
        caller: &Caller,
        id: BrokerAccountId,
    ) -> Result<AccountRow> {
        self.store
            .trading_accounts(caller.id(), Some(&[id]))
            .await?
            .pop()
            .ok_or_else(|| Error::no_such("linked account", id))
    }

    /// Refuses to start a run on an account that is being flattened, or is locked out.
    pub(in crate::service) async fn check_may_trade(&self, caller: &Caller, run: &Definition) -> Result<()> {
        let Some(cbot) = run.cbot.as_ref().filter(|cbot| cbot.backtest.is_none()) else { return Ok(()) };
        for account in self.store.linked_accounts_of(cbot.account_id).await? {
            self.check_account_open(caller, account, run.schedule.as_ref()).await?;
        }
        Ok(())
    }

    /// Refuses an account that is being flattened, or that is locked out when `schedule` next lets something trade.
    pub(in crate::service) async fn check_account_open(
        &self,
        caller: &Caller,
        id: BrokerAccountId,
        schedule: Option<&Schedule>,
    ) -> Result<()> {
        let AccountRow { account, flattenings, guard_state, now, .. } = self.account_row(caller, id).await?;
        let start = schedule.map_or(now, |schedule| schedule.current_or_next(now).start.max(now));
        if let Some(lock_out) = guard_state.lock_out(start) {
            return Err(Error::Conflict(format!("Nothing starts on account {account}. {lock_out}")));
        }
        if flattenings.iter().any(|flattening| flattening.run_id.is_none()) {
            return Err(Error::Conflict(format!(
                "Account {account} is being flattened; wait until it is flat, or cancel that"
            )));
        }
        Ok(())
    }
}
