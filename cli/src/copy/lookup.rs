//! Finds the profile or the destination that the user named, and its route.

use anyhow::{Context, Result};
use cfleet_api_types::{Destination, Profile};
use cfleet_types::{Name, did_you_mean};

use crate::client::Client;
use crate::names::{at_most_one, is_id_prefix, is_number_or_id, is_same_name};

/// The route of the list of profiles.
pub const PROFILES: &str = "/api/copy/profiles";

/// The arguments that name one destination.
#[derive(clap::Args)]
pub struct DestinationName {
    /// The profile's name, or the start of its id
    profile: Name,
    /// The number of the destination account, which the profile copies to
    account: Name,
}

impl DestinationName {
    pub async fn find(&self, client: &Client) -> Result<Destination> {
        find_destination(&find_profile(client, &self.profile).await?, &self.account)
    }

    /// Finds the destination, and returns its route.
    pub async fn route(&self, client: &Client) -> Result<String> {
        let profile = find_profile(client, &self.profile).await?;
        Ok(destination_route(&profile, &find_destination(&profile, &self.account)?))
    }
}

/// Finds a profile by its name, or else by the start of its id.
pub async fn find_profile(client: &Client, typed: &Name) -> Result<Profile> {
    let mut profiles: Vec<Profile> = client.list_all(PROFILES).await?;
    let hint = did_you_mean(typed.as_str(), profiles.iter().map(|profile| profile.name.as_str()));
    let is_named = |profile: &Profile| is_same_name(&profile.name, typed);
    if profiles.iter().any(is_named) {
        profiles.retain(is_named);
    } else {
        profiles.retain(|profile| is_id_prefix(profile.id, typed));
    }
    at_most_one(profiles, "profile", typed)?.with_context(|| format!("there is no profile {typed}{hint}"))
}

/// Finds one of a profile's destinations by the number or the id of its account.
pub fn find_destination(profile: &Profile, account: &Name) -> Result<Destination> {
    let mut named = profile.destinations.clone();
    named.retain(|destination| is_number_or_id(&destination.account, account.as_str()));
    at_most_one(named, "destination", account)?
        .with_context(|| format!("{} does not copy to {account}", profile.name))
}

/// Finds the destination of every account. A command calls this first, so that a mistyped account changes
/// nothing.
pub fn find_destinations(profile: &Profile, accounts: &[Name]) -> Result<Vec<Destination>> {
    accounts.iter().map(|account| find_destination(profile, account)).collect()
}

pub fn profile_route(profile: &Profile) -> String {
    format!("{PROFILES}/{}", profile.id)
}

pub fn destination_route(profile: &Profile, destination: &Destination) -> String {
    format!("{}/destinations/{}", profile_route(profile), destination.id)
}
