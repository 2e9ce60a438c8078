//! The figures of linked accounts.

use std::time::Duration;

use cfleet_api_types::{
    AccountWatch, BrokerAccount, BrokerAccountId, CbotDetails, ClosedTrade, EquitySample, HistoryQuery, Page,
    PageQuery, Today, TradeFilter, TradingAccount, TradingAccountFilter,
};
use cfleet_copy_engine::Guards;
use cfleet_types::between;
use rust_decimal::Decimal;

use crate::decide::history::HistoryCursor;
use crate::service::{Caller, Error, Result, Service, page_cursor};
use crate::store::{AccountRow, DayWindows};

/// The broker is asked if the stored figures are older than this.
pub(super) const MAX_AGE: Duration = Duration::from_secs(5);
/// How long a request waits for the broker before it answers with the stored figures.
pub(super) const PATIENCE: Duration = Duration::from_secs(8);
/// A page that reloads itself accepts older figures, and waits for the broker only if they are stale.
const MAX_AGE_AT_A_GLANCE: Duration = Duration::from_secs(15);
const PATIENCE_AT_A_GLANCE: Duration = Duration::from_millis(1500);
/// A host reads its account every minute, so figures that are older than this have something wrong with them.
const STALE_AFTER: Duration = Duration::from_secs(90);
/// Accounts take turns to be read, so each one in a long list lets the figures of all be this much older.
const AGE_PER_ACCOUNT: Duration = Duration::from_millis(500);
const DEFAULT_HISTORY: Duration = Duration::from_secs(7 * 24 * 3600);
const LONGEST_HISTORY: Duration = Duration::from_secs(3660 * 24 * 3600);

/// How fresh the figures of an answer are to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    /// No broker is asked.
    Stored,
    /// They are for a page that reloads itself.
    AtAGlance,
    Current,
}

impl Service {
    /// Returns one linked account, by its number or id.
    pub async fn trading_account(
        &self,
        caller: &Caller,
        login: &str,
        freshness: Freshness,
    ) -> Result<TradingAccount> {
        let id = self.linked_account(caller, login).await?.id;
        self.trading_accounts_among(caller, &[id], freshness)
            .await?
            .pop()
            .ok_or_else(|| Error::no_such("linked account", login))
    }

    /// Lists the accounts that are watched or being flattened, or all that are linked.
    pub async fn trading_accounts(
        &self,
        caller: &Caller,
        filter: &TradingAccountFilter,
    ) -> Result<Page<TradingAccount>> {
        let freshness = if filter.stored == Some(true) { Freshness::Stored } else { Freshness::Current };
        Ok(Page {
            items: self.listed_accounts(caller, filter.all == Some(true), freshness).await?,
            next: None,
        })
    }

    pub async fn listed_accounts(
        &self,
        caller: &Caller,
        all: bool,
        freshness: Freshness,
    ) -> Result<Vec<TradingAccount>> {
        let mut rows = self.store.trading_accounts(caller.id(), None).await?;
        rows.retain(|row| all || row.is_watched || !row.flattenings.is_empty());
        self.with_todays_profit(self.refreshed(caller, rows, freshness).await?, freshness).await
    }

    pub(in crate::service) async fn trading_accounts_among(
        &self,
        caller: &Caller,
        ids: &[BrokerAccountId],
        freshness: Freshness,
    ) -> Result<Vec<TradingAccount>> {
        let rows = self.store.trading_accounts(caller.id(), Some(ids)).await?;
        self.with_todays_profit(self.refreshed(caller, rows, freshness).await?, freshness).await
    }

    /// Returns the linked account that a cBot trades on, unless there is none or its number is ambiguous.
    pub async fn trading_account_of(
        &self,
        caller: &Caller,
        cbot: &CbotDetails,
        freshness: Freshness,
    ) -> Result<Option<TradingAccount>> {
        let ids = self.store.linked_accounts_of(cbot.account_id).await?;
        Ok(if ids.len() == 1 {
            self.trading_accounts_among(caller, &ids, freshness).await?.pop()
        } else {
            None
        })
    }

    pub async fn closed_trades(
        &self,
        caller: &Caller,
        login: &str,
        filter: &TradeFilter,
        page: &PageQuery,
    ) -> Result<Page<ClosedTrade>> {
        let account = self.linked_account(caller, login).await?;
        if let Some(run) = filter.run {
            self.kind_of(caller, run).await?;
        }
        Ok(self.store.closed_trades(account.id, filter.run, page_cursor(page)?).await?)
    }

    pub async fn equity_history(
        &self,
        caller: &Caller,
        login: &str,
        query: &HistoryQuery,
    ) -> Result<Page<EquitySample>> {
        let account = self.linked_account(caller, login).await?;
        let last = query.last.map_or(DEFAULT_HISTORY, |last| last.0).min(LONGEST_HISTORY);
        Ok(Page { items: self.store.equity_history(account.id, last).await?, next: None })
    }

    /// Finds any linked account by its number or id.
    pub(in crate::service) async fn linked_account(
        &self,
        caller: &Caller,
        login: &str,
    ) -> Result<BrokerAccount> {
        match <[_; 1]>::try_from(self.store.find_broker_accounts(caller.id(), login.trim()).await?) {
            Ok([account]) => Ok(account),
            Err(none) if none.is_empty() => Err(Error::NotFound(format!(
                "There is no linked account {login}; link it first, as `cfleet copy link` does"
            ))),
            Err(_) => Err(Error::Conflict(format!(
                "Several linked accounts have the number {login}; use the id of one"
            ))),
        }
    }

    /// Has the broker asked about those of the accounts whose figures are too old, and returns all as they then are.
    pub(super) async fn refreshed(
        &self,
        caller: &Caller,
        rows: Vec<AccountRow>,
        freshness: Freshness,
    ) -> Result<Vec<AccountRow>> {
        let (max_age, patience) = match freshness {
            Freshness::Stored => return Ok(rows),
            Freshness::AtAGlance => {
                let is_stale =
                    |row| age_of(row).is_none_or(|age| age > STALE_AFTER.max(age_among(rows.len())));
                let patience = if rows.iter().any(is_stale) { PATIENCE_AT_A_GLANCE } else { Duration::ZERO };
                (MAX_AGE_AT_A_GLANCE.max(age_among(rows.len())), patience)
            }
            Freshness::Current => (MAX_AGE, PATIENCE),
        };
        let is_outdated = |row: &&AccountRow| {
            age_of(row).is_none_or(|age| age > max_age)
                || row.history.is_some_and(HistoryCursor::lacks_a_deal)
        };
        let outdated = Vec::from_iter(rows.iter().filter(is_outdated).map(|row| row.account.clone()));
        if outdated.is_empty() {
            return Ok(rows);
        }
        self.context.refresh_figures(outdated, max_age, patience).await;
        if patience.is_zero() {
            return Ok(rows);
        }
        let ids = Vec::from_iter(rows.iter().map(|row| row.account.id));
        Ok(self.store.trading_accounts(caller.id(), Some(&ids)).await?)
    }

    /// Returns each account's profit in the present day, which these guards define.
    pub(super) async fn todays(&self, accounts: &[(&AccountRow, &Guards)]) -> Result<Vec<Option<Today>>> {
        let window = |(row, guards): &(&AccountRow, &Guards)| DayWindows {
            account: row.account.id,
            starts: vec![guards.day_around(row.now).start],
            up_to: row.balance_version,
        };
        let windows = Vec::from_iter(accounts.iter().map(window));
        let sums = self.store.realized(&windows).await?;
        let today = |((row, _), window): (&(&AccountRow, &Guards), &DayWindows)| {
            let (equity, balance) = row.equity.zip(row.balance)?;
            let own = sums.iter().filter(|sum| sum.account == row.account.id);
            let realized =
                own.fold(Decimal::new(0, balance.scale()), |total, sum| total.saturating_add(sum.profit));
            Some(Today { realized, floating: equity - balance, since: *window.starts.first()? })
        };
        Ok(accounts.iter().zip(&windows).map(today).collect())
    }

    async fn with_todays_profit(
        &self,
        rows: Vec<AccountRow>,
        freshness: Freshness,
    ) -> Result<Vec<TradingAccount>> {
        let todays = self.todays(&Vec::from_iter(rows.iter().map(|row| (row, &row.guards)))).await?;
        let listed = rows.len();
        Ok(rows.into_iter().zip(todays).map(|(row, today)| describe(row, today, freshness, listed)).collect())
    }
}

fn age_of(row: &AccountRow) -> Option<Duration> {
    row.read_at.map(|at| between(at, row.now))
}

/// Returns how old figures may be for no other reason than that so many accounts take turns.
fn age_among(accounts: usize) -> Duration {
    AGE_PER_ACCOUNT.saturating_mul(accounts.try_into().unwrap_or(u32::MAX))
}

/// Describes an account that is one of `listed` in an answer.
pub(super) fn describe(
    row: AccountRow,
    today: Option<Today>,
    freshness: Freshness,
    listed: usize,
) -> TradingAccount {
    let age = age_of(&row);
    let too_old =
        if freshness == Freshness::Current { MAX_AGE + PATIENCE } else { STALE_AFTER.max(age_among(listed)) };
    let silence = if freshness == Freshness::Stored {
        "The broker has not been asked lately"
    } else {
        "The broker has yet to answer"
    };
    let has_missed_refresh = freshness == Freshness::Current && age.is_some_and(|age| age > PATIENCE);
    let unexplained = (has_missed_refresh || age.is_none_or(|age| age > too_old)).then(|| silence.to_owned());
    let watch = row.is_watched.then(|| AccountWatch {
        headroom: row.equity.map(|equity| row.guard_state.headroom(&row.guards, equity)).unwrap_or_default(),
        lock_out: row.guard_state.lock_out(row.now).cloned(),
        guards: row.guards,
        daily_summary: row.daily_summary,
        host: row.host,
        wait_reason: row.wait_reason,
    });
    TradingAccount {
        account: row.account,
        balance: row.balance,
        equity: row.equity,
        today,
        positions: row.positions,
        read_at: row.read_at,
        age_seconds: age.map(|age| age.as_secs()),
        problem: row.problem.or(unexplained),
        history_from: row.history.map(|history| history.first),
        watch,
        flattenings: row.flattenings,
        bots: row.bots,
        copied_by: row.copied_by,
        followers: row.followers,
    }
}
