//! A profile's destinations, and their settings.

use std::sync::Arc;
use std::time::Duration;

use cfleet_api::{
    BrokerAccount, Destination, DestinationReport, NewDestination, PageQuery, Profile, ProfileId,
};
use cfleet_copy::paths::Flaw;
use cfleet_copy::symbols::{self, Sheet, Suggestion};
use cfleet_copy::{Catalog, DestinationId, Guards, Rules};
use cfleet_open_api::Account;
use cfleet_types::{Fingerprint, Name, Span};
use chrono::{DateTime, Utc};

use crate::copy;
use crate::service::gate::Door;
use crate::service::{Caller, Error, IdempotencyKey, Result, Service};
use crate::store::DestinationChange;

const MOST_DESTINATIONS: usize = 200;
/// Nobody can lift a lock, so a slip of the finger must not last for years.
const LONGEST_LOCK: Span = Span(Duration::from_secs(90 * 24 * 3600));
const USUAL_REPORT: Span = Span(Duration::from_secs(30 * 24 * 3600));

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
        let rules = self.settled(request.rules.clone(), source, &account).await?;
        self.check_room(&account, &Guards::default(), &rules.guards).await?;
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
        rules: Rules,
        based_on: Option<Fingerprint>,
    ) -> Result<Destination> {
        let (source, old) = self.destination_to(caller, id, which, "change the rules of").await?;
        let rules = self.settled(rules, &source, &old.account).await?;
        self.check_room(&old.account, &old.rules.guards, &rules.guards).await?;
        let current = self.destination(caller, id, which).await?.1.rules;
        if based_on.is_some_and(|read| read != current.fingerprint()) && rules != current {
            return Err(Error::Conflict("The rules have been changed meanwhile; load them again".into()));
        }
        self.change(id, which, DestinationChange::Rules(&rules)).await?;
        Ok(self.destination(caller, id, which).await?.1)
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
            DestinationChange::Symbols(&self.settled(sheet.over(rules), &source, &account).await?),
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
        self.gate.admit(Door::Broker, caller.address)?;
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
        duration: Span,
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
        last: Option<Span>,
    ) -> Result<DestinationReport> {
        self.destination(caller, id, which).await?;
        Ok(self.store.destination_report(which, last.unwrap_or(USUAL_REPORT).0).await?)
    }

    async fn change(&self, id: ProfileId, which: DestinationId, change: DestinationChange<'_>) -> Result<()> {
        self.store.change_destination(id, which, change).await?.map_err(locked)
    }

    /// As [`Self::destination`], if the caller may do this to it.
    async fn destination_to(
        &self,
        caller: &Caller,
        id: ProfileId,
        which: DestinationId,
        action: &str,
    ) -> Result<(BrokerAccount, Destination)> {
        let found = self.destination(caller, id, which).await?;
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
    async fn settled(&self, rules: Rules, source: &BrokerAccount, account: &BrokerAccount) -> Result<Rules> {
        rules.check()?;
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
        Ok(symbols::settle(rules, &original, &catalog)?)
    }

    /// A mistyped floor or ceiling would close all copies at once.
    async fn check_room(&self, account: &BrokerAccount, old: &Guards, new: &Guards) -> Result<()> {
        let floor = new.equity_floor.filter(|_| new.equity_floor != old.equity_floor);
        let ceiling = new.equity_ceiling.filter(|_| new.equity_ceiling != old.equity_ceiling);
        if floor.or(ceiling).is_none() {
            return Ok(());
        }
        let equity = self.session(account).await?.funds().await.map_err(copy::Error::from)?.equity;
        let breach = |field| {
            Err(Error::Invalid(format!(
                "guards.{field}: is reached already, with an equity of {equity} {}",
                account.currency
            )))
        };
        match (floor, ceiling) {
            (Some(floor), _) if equity <= floor => breach("equityFloor"),
            (_, Some(ceiling)) if equity >= ceiling => breach("equityCeiling"),
            _ => Ok(()),
        }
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
        Ok(self.session(account).await?.catalog().await.map_err(copy::Error::from)?)
    }

    pub(super) async fn session(&self, account: &BrokerAccount) -> Result<Account> {
        let token = self.store.tokens_of(account.id).await?.tokens.access_token;
        Ok(self.brokers.log_in(account, &token).await?.0)
    }
}

pub(super) fn locked(until: DateTime<Utc>) -> Error {
    Error::Conflict(format!("The destination's settings are locked until {}", until.format("%F %T UTC")))
}
