//! Profiles and their journal.

use cfleet_api_types::{
    Destination, JournalEntry, JournalFilter, NewProfile, Page, PageQuery, Profile, ProfileId, Scope,
    Versioned,
};
use cfleet_copy_engine::Mode;
use chrono::{SecondsFormat, Utc};

use super::destinations::locked;
use crate::decide::access::Need;
use crate::service::{Caller, Error, IdempotencyKey, Result, SINGLE_ITEM, Service, page_cursor};
use crate::store::{DestinationStatus, ProfileRow};

impl Service {
    pub async fn profiles(&self, caller: &Caller, page: &PageQuery) -> Result<Page<Profile>> {
        let Page { items, next } = self.store.profiles(caller.id(), None, page_cursor(page)?).await?;
        Ok(Page { items: items.into_iter().map(explained).collect(), next }.in_version(caller.version))
    }

    pub async fn profile(&self, caller: &Caller, id: ProfileId) -> Result<Profile> {
        self.store
            .profiles(caller.id(), Some(id), SINGLE_ITEM)
            .await?
            .items
            .pop()
            .map(|row| explained(row).in_version(caller.version))
            .ok_or_else(|| Error::no_such("profile", id))
    }

    pub async fn add_profile(
        &self,
        caller: &Caller,
        request: NewProfile,
        key: Option<IdempotencyKey>,
    ) -> Result<Profile> {
        self.permit(caller, Scope::Trade, format!("Make the profile {}", request.name)).await?;
        let source = self.broker_account(caller, "source", request.source.as_str()).await?;
        let id = ProfileId(self.id_for(caller, key.as_ref(), &request).await?);
        self.store.add_profile(caller.id(), id, &request.name, source.id).await?;
        match self.profile(caller, id).await {
            Err(Error::NotFound(_)) => {
                Err(Error::Conflict(format!("name: there is a profile called {} already", request.name)))
            }
            added => added,
        }
    }

    pub async fn delete_profile(&self, caller: &Caller, id: ProfileId) -> Result<()> {
        let profile = self.permit_on_profile(caller, id, "delete it").await?;
        if let Some(until) = profile.destinations.iter().filter_map(|one| one.settings_locked_until).max() {
            return Err(locked(until));
        }
        if !self.store.delete_profile(id).await? {
            return Err(Error::Conflict(
                "The profile is not stopped, or has an unsettled order; resolve that, and stop it first"
                    .into(),
            ));
        }
        Ok(())
    }

    pub async fn set_mode(&self, caller: &Caller, id: ProfileId, mode: Mode) -> Result<Profile> {
        let Profile { name, state, source, .. } = self.profile(caller, id).await?;
        self.permit(caller, Need::for_mode(state, mode), format!("Profile {name}: set it to {mode}")).await?;
        if Need::for_mode(state, mode) == Need::Scope(Scope::Trade) {
            self.check_account_open(caller, source.id, None).await?;
        }
        self.store.set_mode(id, mode).await?;
        self.report_colleague_change(caller, id, "it", state, mode).await?;
        self.profile(caller, id).await
    }

    /// Notifies the desk if a colleague has stopped, paused or flattened `what`.
    pub(super) async fn report_colleague_change(
        &self,
        caller: &Caller,
        id: ProfileId,
        what: &str,
        from: Mode,
        to: Mode,
    ) -> Result<()> {
        if caller.share.is_some() && to != from && to != Mode::Running {
            self.store
                .report_colleague_change(id, &format!("{} has set {what} to {to}", caller.user.email))
                .await?;
        }
        Ok(())
    }

    pub async fn journal(
        &self,
        caller: &Caller,
        id: ProfileId,
        filter: &JournalFilter,
        page: &PageQuery,
    ) -> Result<Page<JournalEntry>> {
        self.profile(caller, id).await?;
        Ok(self.store.journal(id, filter, page_cursor(page)?).await?)
    }

    /// Gives up waiting for the broker's answer to an order that is in doubt.
    pub async fn resolve_entry(&self, caller: &Caller, id: ProfileId, entry: i64) -> Result<()> {
        self.permit_on_profile(caller, id, &format!("resolve the journal entry {entry}")).await?;
        if !self.store.dismiss_entry(id, entry).await? {
            return Err(Error::Conflict(format!("The profile has no entry {entry} in doubt")));
        }
        Ok(())
    }

    /// Permits and audits `action`, and returns the profile.
    pub(super) async fn permit_on_profile(
        &self,
        caller: &Caller,
        id: ProfileId,
        action: &str,
    ) -> Result<Profile> {
        let profile = self.profile(caller, id).await?;
        self.permit(caller, Scope::Trade, format!("Profile {}: {action}", profile.name)).await?;
        Ok(profile)
    }
}

/// Completes a stored profile with what its host has reported, and with why it and its destinations wait.
fn explained(
    ProfileRow { mut profile, report, is_cluster_held, is_host_overdue, hosting_problem }: ProfileRow,
) -> Profile {
    // The last report of a host that has gone silent may no longer be true.
    let report = if is_host_overdue { None } else { report };
    for destination in &mut profile.destinations {
        destination.rules_fingerprint = Some(destination.rules.fingerprint());
        destination.watch.lock_outs.retain(|lock_out| lock_out.is_in_force(Utc::now()));
        let status = report.as_ref().and_then(|report| report.destinations.get(&destination.id).cloned());
        let DestinationStatus { open_copies, positions, problem } = status.unwrap_or_default();
        destination.open_copies = open_copies;
        destination.positions = positions;
        destination.problem = problem.or(destination.problem.take());
    }
    profile.positions = report.as_ref().and_then(|report| report.positions.clone());
    profile.wait_reason = match (profile.state, &profile.host, report) {
        (Mode::Stopped, None, _) => None,
        (_, Some(host), _) if is_host_overdue => profile.lease_expires_at.map(|end| {
            format!(
                "Its host, {host}, has gone quiet; its lease ends at {}",
                end.to_rfc3339_opts(SecondsFormat::Secs, true)
            )
        }),
        (Mode::Stopped, Some(_), _) => Some("Its host is settling orders in flight".into()),
        _ if is_cluster_held => {
            Some("Copying is held; an admin resumes it with `cfleet cluster resume`".into())
        }
        (_, _, None) if hosting_problem.is_some() => hosting_problem,
        (_, None, _) => Some("Waiting for a host, which is a replica with `copy.enabled` and room".into()),
        (_, Some(host), None) => Some(format!("Waiting for its host, {host}")),
        (Mode::Flattened, ..) => profile
            .destinations
            .iter()
            .find_map(|one| Some(format!("Account {}: {}", one.account, why_not_flat(one)?))),
        (_, _, Some(report)) => report.source_problem.map(|problem| format!("The source: {problem}")),
    };
    let state = profile.state;
    let unhosted = if profile.positions.is_none() { profile.wait_reason.clone() } else { None };
    for destination in &mut profile.destinations {
        let is_flattened = [state, destination.state].contains(&Mode::Flattened);
        destination.wait_reason = match destination.open_copies {
            _ if state == Mode::Stopped => None,
            None => destination.problem.clone().or(unhosted.clone()).or(Some("Waiting for its host".into())),
            Some(_) if is_flattened => why_not_flat(destination),
            Some(_) => None,
        };
    }
    profile
}

/// Says why a destination that is being flattened may still have open copies.
fn why_not_flat(Destination { open_copies, in_doubt, problem, .. }: &Destination) -> Option<String> {
    let open = open_copies.filter(|count| *count > 0).map(|count| format!("Closing {count}"));
    let doubt = (*in_doubt > 0).then(|| "An order is in doubt; see the journal, and resolve it".to_owned());
    problem.clone().or(open).or(doubt)
}
