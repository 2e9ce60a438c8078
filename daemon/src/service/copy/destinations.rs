//! A profile's destinations, and their settings.

use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::{
    ApiVersion, BrokerAccount, Destination, DestinationReport, NewDestination, PageQuery, Profile, ProfileId,
};
use cfleet_copy_engine::paths::Flaw;
use cfleet_copy_engine::symbols::{self, Sheet, Suggestion, Unlisted};
use cfleet_copy_engine::{Catalog, DestinationId, Guard, Guards, Mode, Rules, Watch};
use cfleet_ctrader_open_api::Account;
use cfleet_types::{Fingerprint, HumanDuration, Name};
use chrono::{DateTime, Utc};

use crate::brokers;
use crate::limits::RateLimitKey;
use crate::service::{Caller, Error, IdempotencyKey, Result, Service};
use crate::store::{ChangeRefusal, DestinationChange};

const MOST_DESTINATIONS: usize = 200;
/// Nobody can lift a lock, so a slip of the finger must not last for years.
const LONGEST_LOCK: HumanDuration = HumanDuration(Duration::from_secs(90 * 24 * 3600));
const USUAL_REPORT: HumanDuration = HumanDuration(Duration::from_secs(30 * 24 * 3600));

impl Service {
    pub async fn add_destination(
        &self,
        caller: &Caller,
        id: ProfileId,
        request: NewDestination,
        key: Option<IdempotencyKey>,
    ) -> Result<Destination> {
        let profile =
            self.profile_to(caller, id, &format!("add the destination {}", request.account)).await?;
        if profile.destinations.len() >= MOST_DESTINATIONS {
            return Err(Error::Conflict(format!(
                "The limit is {MOST_DESTINATIONS} destinations for a profile"
            )));
        }
        let (source, account) =
            (&profile.source, self.broker_account(caller, "account", request.account.as_str()).await?);
        let rules = self.settled(caller, request.rules.clone(), source, &account).await?;
        let watch = self.store.inherited_watch(&profile, account.id).await?;
        self.check_room(&account, watch, &Guards::default(), &rules.guards).await?;
        self.check_not_barred(caller, id, &account).await?;
        let destination = DestinationId(self.id_for(caller, key.as_ref(), &(id, request)).await?);
        match self.store.add_destination(&profile, destination, account.id, &rules).await? {
            Ok(()) => self.destination(caller, id, destination).await.map(|(_, destination)| destination),
            Err(Flaw::Loop) => {
                Err(Error::Conflict(format!("Copying {source} to {account} would make a loop")))
            }
            Err(Flaw::SecondPath)
                if profile.destinations.iter().any(|known| known.account.id == account.id) =>
            {
                Err(Error::Conflict(format!("{account} is a destination of this profile already")))
            }
            Err(Flaw::SecondPath) => Err(Error::Conflict(format!(
                "Copying {source} to {account} would make a second path between two accounts, and double their trades"
            ))),
        }
    }

    /// Open copies keep the proportion and the side that they were opened with.
    pub async fn set_rules(
        &self,
        caller: &Caller,
        id: ProfileId,
        which: DestinationId,
        mut rules: Rules,
        based_on: Option<Fingerprint>,
    ) -> Result<Destination> {
        let (source, old) = self.destination_to(caller, id, which, "change the rules of").await?;
        // A client of the first version cannot see the newer rules, so it does not mean to take them away.
        if caller.version == ApiVersion::FIRST {
            rules.close_beyond_stop = rules.close_beyond_stop.or(old.rules.close_beyond_stop);
        }
        let new = &self.settled(caller, rules, &source, &old.account).await?;
        let seen = if caller.version == ApiVersion::FIRST {
            old.rules.clone().in_first_release()
        } else {
            old.rules.clone()
        };
        if based_on.is_some_and(|read| read != seen.fingerprint()) && *new != old.rules {
            return Err(refusal(ChangeRefusal::ChangedMeanwhile));
        }
        self.check_room(&old.account, old.watch, &old.rules.guards, &new.guards).await?;
        self.change(id, which, DestinationChange::Rules { new, expected: based_on.map(|_| &old.rules) })
            .await?;
        Ok(self.destination(caller, id, which).await?.1)
    }

    /// Pauses, flattens or starts one destination, and leaves the others as they are. A settings lock allows this.
    pub async fn set_destination_mode(
        &self,
        caller: &Caller,
        id: ProfileId,
        which: DestinationId,
        mode: Mode,
    ) -> Result<Destination> {
        self.destination_to(caller, id, which, &format!("set to {mode} the destination")).await?;
        if mode != Mode::Running {
            self.check_upgraded("Pausing or flattening one destination").await?;
        }
        if mode == Mode::Flattened && self.profile(caller, id).await?.state == Mode::Stopped {
            return Err(Error::Conflict(
                "The profile is stopped, so nothing would close the copies; pause it first".into(),
            ));
        }
        self.store.set_destination_mode(id, which, mode).await?;
        Ok(self.destination(caller, id, which).await?.1)
    }

    async fn check_upgraded(&self, feature: &str) -> Result<()> {
        if self.store.has_replica_of_first_release().await? {
            return Err(Error::Conflict(format!(
                "{feature} needs release 0.2.0 on every replica; finish the upgrade first"
            )));
        }
        Ok(())
    }

    /// The file takes the place of the map and the multipliers.
    pub async fn import_symbols(
        &self,
        caller: &Caller,
        id: ProfileId,
        which: DestinationId,
        csv: &[u8],
    ) -> Result<Destination> {
        let (source, Destination { account, rules, .. }) =
            self.destination_to(caller, id, which, "import the symbols of").await?;
        let sheet = Sheet::parse(csv).map_err(|flaw| Error::Invalid(format!("csv: {flaw}")))?;
        self.change(
            id,
            which,
            DestinationChange::Symbols(&self.settled(caller, sheet.over(rules), &source, &account).await?),
        )
        .await?;
        Ok(self.destination(caller, id, which).await?.1)
    }

    pub async fn suggest_symbols(
        &self,
        caller: &Caller,
        id: ProfileId,
        account: &Name,
    ) -> Result<Vec<Suggestion>> {
        let source = self.profile(caller, id).await?.source;
        let account = self.broker_account(caller, "account", account.as_str()).await?;
        self.context.rate_limiter.admit(RateLimitKey::Broker, caller.address)?;
        let (original, catalog) = tokio::try_join!(self.catalog(&source), self.catalog(&account))?;
        Ok(symbols::suggest(&original, &catalog))
    }

    /// Lifts its lock-outs, and has its peak and its day start from the equity of now.
    pub async fn reset_guards(
        &self,
        caller: &Caller,
        id: ProfileId,
        which: DestinationId,
    ) -> Result<Destination> {
        self.destination_to(caller, id, which, "reset the guards of").await?;
        self.change(id, which, DestinationChange::ResetGuards).await?;
        Ok(self.destination(caller, id, which).await?.1)
    }

    pub async fn lock_settings(
        &self,
        caller: &Caller,
        id: ProfileId,
        which: DestinationId,
        duration: HumanDuration,
    ) -> Result<Destination> {
        self.destination_to(caller, id, which, &format!("lock for {duration} the settings of")).await?;
        if duration.0.is_zero() || duration > LONGEST_LOCK {
            return Err(Error::Invalid("duration: must be above zero, and at most 90 days".into()));
        }
        self.store.lock_settings(id, which, duration.0).await?;
        Ok(self.destination(caller, id, which).await?.1)
    }

    /// Its copies are left as they are.
    pub async fn delete_destination(
        &self,
        caller: &Caller,
        id: ProfileId,
        which: DestinationId,
    ) -> Result<()> {
        if self.destination_to(caller, id, which, "remove the destination").await?.1.in_doubt > 0 {
            return Err(Error::Conflict(
                "It has an order in doubt; check that at the broker, and resolve it first".into(),
            ));
        }
        self.change(id, which, DestinationChange::Delete).await
    }

    pub async fn destination_report(
        &self,
        caller: &Caller,
        id: ProfileId,
        which: DestinationId,
        last: Option<HumanDuration>,
    ) -> Result<DestinationReport> {
        self.destination(caller, id, which).await?;
        Ok(self.store.destination_report(which, last.unwrap_or(USUAL_REPORT).0).await?)
    }

    async fn change(&self, id: ProfileId, which: DestinationId, change: DestinationChange<'_>) -> Result<()> {
        self.store.change_destination(id, which, change).await?.map_err(refusal)
    }

    /// As [`Self::destination`] with all of its rules, whatever the caller's version, if the caller may do this to it.
    async fn destination_to(
        &self,
        caller: &Caller,
        id: ProfileId,
        which: DestinationId,
        action: &str,
    ) -> Result<(BrokerAccount, Destination)> {
        let found = self.destination(&caller.clone().with_version(ApiVersion::LATEST), id, which).await?;
        self.profile_to(caller, id, &format!("{action} {}", found.1.account)).await.map(|_| found)
    }

    /// With its source.
    pub async fn destination(
        &self,
        caller: &Caller,
        id: ProfileId,
        wanted: DestinationId,
    ) -> Result<(BrokerAccount, Destination)> {
        let Profile { source, destinations, .. } = self.profile(caller, id).await?;
        let found = destinations.into_iter().find(|destination| destination.id == wanted);
        Ok((source, found.ok_or_else(|| Error::no_such("destination", wanted))?))
    }

    /// Checks the rules against both brokers.
    async fn settled(
        &self,
        caller: &Caller,
        rules: Rules,
        source: &BrokerAccount,
        account: &BrokerAccount,
    ) -> Result<Rules> {
        let rules = rules.without_new_defaults();
        rules.check()?;
        if rules.close_beyond_stop.is_some() {
            self.check_upgraded("closeBeyondStop: this rule").await?;
        }
        if !account.can_trade {
            return Err(Error::Invalid(format!(
                "account: {account} cannot take orders: it is linked for viewing only, is restricted, or needs guaranteed stops"
            )));
        }
        if rules.sizing.compares_funds() && source.currency != account.currency {
            let (from, to) = (&source.currency, &account.currency);
            return Err(Error::Invalid(format!(
                "sizing: funds in {from} and in {to} cannot be compared; use another sizing"
            )));
        }
        let (original, catalog) = tokio::try_join!(self.catalog(source), self.catalog(account))?;
        let unlisted =
            if caller.version == ApiVersion::FIRST { Unlisted::Refuse } else { Unlisted::MapBySuffix };
        Ok(symbols::settle(rules, &original, &catalog, unlisted)?)
    }

    /// Refuses a new limit that is reached already, since a mistyped one would close all copies at once.
    async fn check_room(
        &self,
        account: &BrokerAccount,
        mut watch: Watch,
        old: &Guards,
        new: &Guards,
    ) -> Result<()> {
        let changed = Guards {
            equity_floor: new.equity_floor.filter(|_| new.equity_floor != old.equity_floor),
            equity_ceiling: new.equity_ceiling.filter(|_| new.equity_ceiling != old.equity_ceiling),
            daily_loss: new.daily_loss.filter(|_| new.daily_loss != old.daily_loss),
            drawdown: new.drawdown.filter(|_| new.drawdown != old.drawdown),
            daily_profit: None,
            ..new.clone()
        };
        if !changed.watch_equity() {
            return Ok(());
        }
        let session = self.session(account).await?;
        let funds = session.funds().await.map_err(brokers::Error::from)?;
        if let Some(gap) = watch.balance_gap(funds) {
            let transfers = session.transfers(gap.since).await.map_err(brokers::Error::from)?;
            watch.allow_for_transfer(gap.net_amount(transfers), new, funds);
        }
        let Some(breach) = watch.lock_outs_under(&changed, funds, Utc::now()).pop() else { return Ok(()) };
        let is_measured = matches!(breach.guard, Guard::DailyLoss | Guard::Drawdown);
        let advice =
            if is_measured { "; to measure from the present equity, reset the guards first" } else { "" };
        Err(Error::Invalid(format!(
            "guards.{}: is reached already: {} {}{advice}",
            breach.guard, breach.reason, account.currency
        )))
    }

    /// A second profile must not be the way round a lock.
    async fn check_not_barred(&self, caller: &Caller, id: ProfileId, account: &BrokerAccount) -> Result<()> {
        let bars = |one: &Destination| {
            one.account.id == account.id
                && (one.settings_locked_until.is_some() || !one.watch.lock_outs.is_empty())
        };
        let profiles = self.profiles(caller, &PageQuery::LARGEST).await?.items;
        match profiles.iter().find(|other| other.id != id && other.destinations.iter().any(bars)) {
            Some(other) => Err(Error::Conflict(format!(
                "{account} is locked out, or has locked settings, in the profile {}",
                other.name
            ))),
            None => Ok(()),
        }
    }

    async fn catalog(&self, account: &BrokerAccount) -> Result<Arc<Catalog>> {
        Ok(self.session(account).await?.catalog().await.map_err(brokers::Error::from)?)
    }

    pub(super) async fn session(&self, account: &BrokerAccount) -> Result<Account> {
        let token = self.store.tokens_of(account.id).await?.tokens.access_token;
        Ok(self.context.brokers.log_in(account, &token).await?.0)
    }
}

fn refusal(refusal: ChangeRefusal) -> Error {
    match refusal {
        ChangeRefusal::LockedUntil(until) => locked(until),
        ChangeRefusal::ChangedMeanwhile => {
            Error::Conflict("The rules have been changed meanwhile; load them again".into())
        }
    }
}

pub(super) fn locked(until: DateTime<Utc>) -> Error {
    Error::Conflict(format!("The destination's settings are locked until {}", until.format("%F %T UTC")))
}
