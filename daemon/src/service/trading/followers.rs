//! How the destinations of a copy profile stand, each in one row.

use cfleet_api_types::{ApiVersion, Destination, Follower, Page, Profile, ProfileId};
use cfleet_copy_engine::Mode;

use super::Freshness;
use super::accounts::describe;
use crate::service::{Caller, Result, Service};

impl Service {
    pub async fn followers(
        &self,
        caller: &Caller,
        id: ProfileId,
        freshness: Freshness,
    ) -> Result<Page<Follower>> {
        let profile = self.profile(&caller.clone().with_version(ApiVersion::LATEST), id).await?;
        let ids = Vec::from_iter(profile.destinations.iter().map(|one| one.account.id));
        let rows = self
            .refreshed(caller, self.store.trading_accounts(caller.id(), Some(&ids)).await?, freshness)
            .await?;
        let destination_of = |id| profile.destinations.iter().find(|one| one.account.id == id);
        let (rows, destinations): (Vec<_>, Vec<_>) =
            rows.into_iter().filter_map(|row| destination_of(row.account.id).map(|one| (row, one))).unzip();
        // The destination's own day counts, unless only the account's watch has limits.
        let days = rows.iter().zip(&destinations).map(|(row, one)| {
            (
                row,
                if row.is_watched && !one.rules.guards.has_limits() {
                    &row.guards
                } else {
                    &one.rules.guards
                },
            )
        });
        let todays = self.todays(&Vec::from_iter(days)).await?;
        let listed = todays.len();
        let follower = |((row, destination), today): ((_, &Destination), _)| {
            let account = describe(row, today, freshness, listed);
            let own =
                account.equity.map(|equity| destination.watch.headroom(&destination.rules.guards, equity));
            let mut headroom = own.unwrap_or_default();
            headroom.extend(account.watch.iter().flat_map(|watch| watch.headroom.clone()));
            headroom.sort_by_key(|headroom| headroom.amount);
            Follower {
                destination_id: destination.id,
                out_of_sync: account
                    .lock_out()
                    .map(ToString::to_string)
                    .or_else(|| why_out_of_sync(&profile, destination)),
                open_copies: destination.open_copies,
                equity: account.equity,
                today,
                headroom,
                staleness: account.staleness(),
                account: account.account,
            }
        };
        Ok(Page { items: rows.into_iter().zip(destinations).zip(todays).map(follower).collect(), next: None })
    }
}

fn why_out_of_sync(profile: &Profile, destination: &Destination) -> Option<String> {
    if profile.state != Mode::Running {
        return Some(format!("The profile is {}", profile.state));
    }
    if let Some(reason) =
        destination.trouble().or(destination.wait_reason.clone()).or(profile.wait_reason.clone())
    {
        return Some(reason);
    }
    if let Some(state) = destination.own_state() {
        return Some(format!("It is {state}, and copies nothing new until it is started"));
    }
    if destination.in_doubt > 0 {
        return Some("An order is in doubt; see the journal".into());
    }
    if destination.rules.shadow {
        return Some("It is in shadow mode, and sends nothing".into());
    }
    let (originals, copies) = profile.positions.as_ref().zip(destination.positions.as_ref())?;
    let copied = originals
        .iter()
        .filter(|one| copies.iter().any(|copy| copy.source_position == one.source_position))
        .count();
    if copied < originals.len() {
        Some(format!("It has {copied} of the source's {} trades; the journal says why", originals.len()))
    } else {
        (copies.len() > copied).then(|| "It has a copy of a trade that the source has closed".into())
    }
}
