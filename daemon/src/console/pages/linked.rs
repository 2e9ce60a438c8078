//! The linked accounts behind a page's runs, with how each bot has done on them.

use std::collections::HashMap;
use std::time::Duration;

use cfleet_api_types::{AccountId, AccountPosition, BrokerAccountId, Instance, TradingAccount};
use maud::{Markup, html};
use rust_decimal::Decimal;

use crate::console::money;
use crate::console::view::View;
use crate::console::widgets::text;
use crate::service::{BotProfit, Freshness, Result};

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Linked {
    /// Every linked account. Only the figures of the watched ones are kept fresh.
    pub accounts: Vec<TradingAccount>,
    links: HashMap<AccountId, BrokerAccountId>,
    profits: HashMap<(BrokerAccountId, String), BotProfit>,
}

/// How a run stands on a watched account.
pub struct Standing<'a> {
    /// The day's realized profit, with that of the open positions.
    pub today: Decimal,
    pub open_positions: usize,
    pub trend: &'a [Decimal],
    pub currency: &'a str,
}

impl Linked {
    /// Reads the accounts, with the bots' profits of the present day.
    pub async fn read(view: &View) -> Result<Self> {
        Self::with_profits(view, Duration::ZERO).await
    }

    /// Reads the accounts, with the bots' profits of the last week.
    pub async fn with_trends(view: &View) -> Result<Self> {
        Self::with_profits(view, WEEK).await
    }

    async fn with_profits(view: &View, length: Duration) -> Result<Self> {
        let View { service, caller, .. } = view;
        let watched = service.listed_accounts(caller, false, Freshness::AtAGlance).await?;
        let (mut accounts, links, profits) = tokio::try_join!(
            service.listed_accounts(caller, true, Freshness::Stored),
            service.account_links(caller),
            service.bot_profits(&watched, length)
        )?;
        accounts.retain(|one| watched.iter().all(|other| other.account.id != one.account.id));
        accounts.splice(..0, watched);
        Ok(Self { accounts, links, profits })
    }

    pub fn watched(&self) -> impl Iterator<Item = &TradingAccount> + Clone {
        self.accounts.iter().filter(|one| one.watch.is_some() || !one.flattenings.is_empty())
    }

    fn account_of(&self, run: &Instance) -> Option<&TradingAccount> {
        self.linked_to(run.cbot.as_ref()?.account_id)
    }

    /// Returns the linked account that a stored login is for.
    pub fn linked_to(&self, login: AccountId) -> Option<&TradingAccount> {
        let id = self.links.get(&login)?;
        self.accounts.iter().find(|one| one.account.id == *id)
    }

    /// Renders the account that a cBot logs in to. Only the broker knows whether that is live, so it must be linked.
    pub fn account_cell(&self, run: &Instance) -> Markup {
        match (self.account_of(run), &run.cbot) {
            (Some(linked), _) => money::account(&linked.account),
            (None, Some(cbot)) => html! { (text(cbot.account)) " " span.kind { "not linked" } },
            (None, None) => html! {},
        }
    }

    pub fn standing(&self, run: &Instance) -> Option<Standing<'_>> {
        let account = self.account_of(run).filter(|one| one.watch.is_some() && one.today.is_some())?;
        let closed = self.profits.get(&(account.account.id, run.label().to_lowercase()));
        let open = positions_of(run, account);
        Some(Standing {
            today: floating(&open).saturating_add(closed.map_or(Decimal::ZERO, |closed| closed.today)),
            open_positions: open.len(),
            trend: closed.map_or(&[], |closed| &closed.trend),
            currency: &account.account.currency,
        })
    }
}

/// Returns the account's open positions that are attributed to the run.
pub fn positions_of<'a>(run: &Instance, account: &'a TradingAccount) -> Vec<&'a AccountPosition> {
    let label = run.label();
    let is_own = |one: &&AccountPosition| {
        one.attribution.as_ref().is_some_and(|owner| owner.is_of_run(run.id, &label))
    };
    account.positions.iter().filter(is_own).collect()
}

pub fn floating(positions: &[&AccountPosition]) -> Decimal {
    positions.iter().filter_map(|one| one.profit).fold(Decimal::ZERO, Decimal::saturating_add)
}
