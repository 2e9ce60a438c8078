//! A profile's destinations, and their settings.

use std::time::Duration;

use cfleet_api_types::{
    BrokerAccount, Destination, DestinationReport, NewDestination, Profile, ProfileId, Scope,
};
use cfleet_copy_engine::paths::PathError;
use cfleet_copy_engine::symbols::{self, Sheet, Suggestion, Unlisted};
use cfleet_copy_engine::{DestinationId, Guards, Mode, Rules};
use cfleet_types::{Fingerprint, HumanDuration, Name};
use chrono::{DateTime, Utc};

use crate::decide::access::Need;
use crate::limits::RateLimitKey;
use crate::service::{Caller, Error, IdempotencyKey, Result, Service};
use crate::store::{ChangeRefusal, DestinationChange};

pub(in crate::service) const MOST_DESTINATIONS: usize = 200;
/// Nobody can lift a lock, so a slip of the finger must not last for years.
const LONGEST_LOCK: HumanDuration = HumanDuration(Duration::from_secs(90 * 24 * 3600));
/// The period that a destination's report covers unless the request names one.
const DEFAULT_REPORT_PERIOD: HumanDuration = HumanDuration(Duration::from_secs(30 * 24 * 3600));

impl Service {
    pub async fn add_destination(
        &self,
        caller: &Caller,
        id: ProfileId,
        request: NewDestination,
        key: Option<IdempotencyKey>,
    ) -> Result<Destination> {
        let profile =
            self.permit_on_profile(caller, id, &format!("add the destination {}", request.account)).await?;
        if profile.destinations.len() >= MOST_DESTINATIONS {
            return Err(Error::Conflict(format!(
                "The limit is {MOST_DESTINATIONS} destinations for a profile"
            )));
        }
        let source = &profile.source;
        let account = self.broker_account(caller, "account", request.account.as_str()).await?;
        let rules = self.checked_rules(caller, request.rules.clone(), source, &account).await?;
        let watch = self.store.inherited_guard_state(&profile, account.id).await?;
        self.check_guards_not_reached(&account, watch, &Guards::default(), &rules.guards).await?;
        self.check_not_locked_elsewhere(caller, Some(id), &account).await?;
        let destination = DestinationId(self.id_for(caller, key.as_ref(), &(id, request)).await?);
        match self.store.add_destination(&profile, destination, account.id, &rules).await? {
            Ok(()) => self.destination_alone(caller, id, destination).await,
            Err(PathError::SecondPath)
                if profile.destinations.iter().any(|known| known.account.id == account.id) =>
            {
                Err(Error::Conflict(format!("{account} is a destination of this profile already")))
            }
            Err(error) => Err(path_refusal(error, source, &account)),
        }
    }

    /// Replaces a destination's rules. Open copies keep the proportion and the side that they were opened with.
    ///
    /// `based_on` is the fingerprint of the rules that the caller edited. With it, the change is refused if someone
    /// else has changed them since.
    pub async fn set_rules(
        &self,
        caller: &Caller,
        id: ProfileId,
        destination_id: DestinationId,
        mut rules: Rules,
        based_on: Option<Fingerprint>,
    ) -> Result<Destination> {
        let (source, old) =
            self.permit_on_destination(caller, id, destination_id, "change the rules of").await?;
        // A client of the first version cannot see the newer rules, so it does not mean to take them away.
        if caller.is_of_first_version() {
            rules = rules.with_newer_rules_of(&old.rules);
        }
        let new = &self.checked_rules(caller, rules, &source, &old.account).await?;
        let seen = if caller.is_of_first_version() {
            old.rules.clone().in_first_release()
        } else {
            old.rules.clone()
        };
        // A repeat of a request that has gone through finds its own rules in place, and is no conflict.
        if based_on.is_some_and(|read| read != seen.fingerprint()) && *new != old.rules {
            return Err(refusal(ChangeRefusal::ChangedMeanwhile));
        }
        self.check_guards_not_reached(&old.account, old.watch, &old.rules.guards, &new.guards).await?;
        self.change(
            id,
            destination_id,
            DestinationChange::Rules { new, expected: based_on.map(|_| &old.rules) },
        )
        .await?;
        self.destination_alone(caller, id, destination_id).await
    }

    /// Pauses, flattens or starts one destination, and leaves the others as they are. A settings lock allows this.
    pub async fn set_destination_mode(
        &self,
        caller: &Caller,
        id: ProfileId,
        destination_id: DestinationId,
        mode: Mode,
    ) -> Result<Destination> {
        let Destination { account, state, .. } = self.destination_alone(caller, id, destination_id).await?;
        let profile = self.profile(caller, id).await?;
        let action = format!("Profile {}: set to {mode} the destination {account}", profile.name);
        self.permit(caller, Need::for_mode(state, mode), action).await?;
        if Need::for_mode(state, mode) == Need::Scope(Scope::Trade) {
            self.check_account_open(caller, account.id, None).await?;
        }
        if mode != Mode::Running {
            self.check_upgraded("Pausing or flattening one destination").await?;
        }
        if mode == Mode::Flattened && profile.state == Mode::Stopped {
            return Err(Error::Conflict(
                "The profile is stopped, so nothing would close the copies; pause it first".into(),
            ));
        }
        self.store.set_destination_mode(id, destination_id, mode).await?;
        self.report_colleague_change(caller, id, &format!("account {account}"), state, mode).await?;
        self.destination_alone(caller, id, destination_id).await
    }

    /// Replaces the destination's symbol map and multipliers with those of a CSV file.
    pub async fn import_symbols(
        &self,
        caller: &Caller,
        id: ProfileId,
        destination_id: DestinationId,
        csv: &[u8],
    ) -> Result<Destination> {
        let (source, Destination { account, rules, .. }) =
            self.permit_on_destination(caller, id, destination_id, "import the symbols of").await?;
        let sheet = Sheet::parse(csv).map_err(|invalid| Error::Invalid(format!("csv: {invalid}")))?;
        let rules = self.checked_rules(caller, sheet.over(rules), &source, &account).await?;
        self.change(id, destination_id, DestinationChange::Symbols(&rules)).await?;
        self.destination_alone(caller, id, destination_id).await
    }

    /// Guesses which of `account`'s symbols match those of the profile's source.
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

    /// Lifts the destination's lock-outs, and measures its peak and its day from the present equity.
    pub async fn reset_guards(
        &self,
        caller: &Caller,
        id: ProfileId,
        destination_id: DestinationId,
    ) -> Result<Destination> {
        self.permit_on_destination(caller, id, destination_id, "reset the guards of").await?;
        self.change(id, destination_id, DestinationChange::ResetGuards).await?;
        self.destination_alone(caller, id, destination_id).await
    }

    /// Keeps everyone from changing, resetting or removing the destination for `duration`.
    pub async fn lock_settings(
        &self,
        caller: &Caller,
        id: ProfileId,
        destination_id: DestinationId,
        duration: HumanDuration,
    ) -> Result<Destination> {
        self.permit_on_destination(
            caller,
            id,
            destination_id,
            &format!("lock for {duration} the settings of"),
        )
        .await?;
        if duration.0.is_zero() || duration > LONGEST_LOCK {
            return Err(Error::Invalid("duration: must be above zero, and at most 90 days".into()));
        }
        self.store.lock_settings(id, destination_id, duration.0).await?;
        self.destination_alone(caller, id, destination_id).await
    }

    /// Removes a destination. Its open copies are left as they are.
    pub async fn delete_destination(
        &self,
        caller: &Caller,
        id: ProfileId,
        destination_id: DestinationId,
    ) -> Result<()> {
        let (_, destination) =
            self.permit_on_destination(caller, id, destination_id, "remove the destination").await?;
        if destination.in_doubt > 0 {
            return Err(Error::Conflict(
                "The destination has an order in doubt; check that at the broker, and resolve it first"
                    .into(),
            ));
        }
        self.change(id, destination_id, DestinationChange::Delete).await
    }

    pub async fn destination_report(
        &self,
        caller: &Caller,
        id: ProfileId,
        destination_id: DestinationId,
        last: Option<HumanDuration>,
    ) -> Result<DestinationReport> {
        self.destination(caller, id, destination_id).await?;
        Ok(self.store.destination_report(destination_id, last.unwrap_or(DEFAULT_REPORT_PERIOD).0).await?)
    }

    async fn change(
        &self,
        id: ProfileId,
        destination_id: DestinationId,
        change: DestinationChange<'_>,
    ) -> Result<()> {
        self.store.change_destination(id, destination_id, change).await?.map_err(refusal)
    }

    /// Permits and audits `action`, and returns what [`Self::destination`] does. The destination has all of its
    /// rules, whatever the caller's API version.
    async fn permit_on_destination(
        &self,
        caller: &Caller,
        id: ProfileId,
        destination_id: DestinationId,
        action: &str,
    ) -> Result<(BrokerAccount, Destination)> {
        let latest_caller = caller.with_latest_version();
        let (source, destination) = self.destination(&latest_caller, id, destination_id).await?;
        self.permit_on_profile(caller, id, &format!("{action} {}", destination.account)).await?;
        Ok((source, destination))
    }

    /// Returns the destination without its profile's source account.
    async fn destination_alone(
        &self,
        caller: &Caller,
        id: ProfileId,
        destination_id: DestinationId,
    ) -> Result<Destination> {
        let (_, destination) = self.destination(caller, id, destination_id).await?;
        Ok(destination)
    }

    /// Returns the profile's source account, and one of its destinations.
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

    /// Checks the rules against both brokers, and returns them as they are to be stored.
    pub(in crate::service) async fn checked_rules(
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
        if rules.clone().in_first_release().guards != rules.guards {
            self.check_upgraded("guards: one of these").await?;
        }
        if !account.can_trade {
            return Err(Error::Invalid(format!(
                "account: {account} cannot take orders: it is linked for viewing only, is restricted, or \
                 needs guaranteed stops"
            )));
        }
        if rules.sizing.compares_funds() && source.currency != account.currency {
            let from = &source.currency;
            let to = &account.currency;
            return Err(Error::Invalid(format!(
                "sizing: funds in {from} and in {to} cannot be compared; use another sizing"
            )));
        }
        let (original, catalog) = tokio::try_join!(self.catalog(source), self.catalog(account))?;
        let unlisted = if caller.is_of_first_version() { Unlisted::Refuse } else { Unlisted::MapBySuffix };
        Ok(symbols::settle(rules, &original, &catalog, unlisted)?)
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

pub(in crate::service) fn path_refusal(
    error: PathError,
    source: &BrokerAccount,
    account: &BrokerAccount,
) -> Error {
    let harm = match error {
        PathError::Loop => "a loop",
        PathError::SecondPath => "a second path between two accounts, and double their trades",
    };
    Error::Conflict(format!("Copying {source} to {account} would make {harm}"))
}

pub(in crate::service) fn locked(until: DateTime<Utc>) -> Error {
    Error::Conflict(format!("The destination's settings are locked until {}", until.format("%F %T UTC")))
}
