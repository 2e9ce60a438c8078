//! Checks an account's present state before it gets new guards or a new destination.

use cfleet_api_types::{BrokerAccount, Destination, PageQuery, ProfileId};
use cfleet_copy_engine::{GuardState, Guards};
use cfleet_ctrader_open_api::Valuation;
use chrono::Utc;
use rust_decimal::Decimal;

use crate::brokers;
use crate::service::{Caller, Error, Result, Service};

impl Service {
    /// Refuses a new limit that is reached already, since a mistyped one would close all copies at once.
    pub(in crate::service) async fn check_guards_not_reached(
        &self,
        account: &BrokerAccount,
        guard_state: GuardState,
        old: &Guards,
        new: &Guards,
    ) -> Result<()> {
        self.check_guards_not_reached_from(None, account, guard_state, old, new).await
    }

    /// Does as [`Self::check_guards_not_reached`] does, for an account whose day may be known to have begun with
    /// `opening_balance`.
    pub(in crate::service) async fn check_guards_not_reached_from(
        &self,
        opening_balance: Option<Decimal>,
        account: &BrokerAccount,
        mut guard_state: GuardState,
        old: &Guards,
        new: &Guards,
    ) -> Result<()> {
        let changed = new.changed_from(old);
        let now = Utc::now();
        let is_flat_time = changed.flat_window(now).is_some_and(|window| window.contains(&now));
        if !changed.needs_equity() && !is_flat_time {
            return Ok(());
        }
        let session = self.session(account).await?;
        let Valuation { funds, profits } = session.valuation().await.map_err(brokers::Error::from)?;
        if is_flat_time && !profits.is_empty() {
            return Err(Error::Invalid(
                "guards.flatDuring: that time is now, and positions are open; close them first".into(),
            ));
        }
        if let Some(gap) = guard_state.balance_gap(funds) {
            let transfers = session.transfers(gap.since).await.map_err(brokers::Error::from)?;
            guard_state.allow_for_transfer(gap.net_amount(transfers), new, funds);
        }
        if let Some(opening) = opening_balance {
            guard_state.see_opening_balance(opening, new, funds, now);
        }
        let Some(breach) = guard_state.lock_outs_under(&changed, funds, now).pop() else { return Ok(()) };
        let advice = if breach.guard.has_baseline() {
            "; to measure from the present equity, reset the guards first"
        } else {
            ""
        };
        Err(Error::Invalid(format!(
            "guards.{}: is reached already: {} {}{advice}",
            breach.guard, breach.reason, account.currency
        )))
    }

    /// Refuses an account that is locked out, or has locked settings, in another profile. A second profile must not
    /// be a way round a lock.
    pub(in crate::service) async fn check_not_locked_elsewhere(
        &self,
        caller: &Caller,
        id: Option<ProfileId>,
        account: &BrokerAccount,
    ) -> Result<()> {
        self.check_account_open(caller, account.id, None).await?;
        let is_locked = |one: &Destination| {
            one.account.id == account.id
                && (one.settings_locked_until.is_some() || !one.watch.lock_outs.is_empty())
        };
        let profiles = self.profiles(caller, &PageQuery::LARGEST).await?.items;
        match profiles.iter().find(|other| Some(other.id) != id && other.destinations.iter().any(is_locked)) {
            Some(other) => Err(Error::Conflict(format!(
                "{account} is locked out, or has locked settings, in the profile {}",
                other.name
            ))),
            None => Ok(()),
        }
    }
}
