//! `cfleet copy …`

mod accounts;
mod describe;
mod destinations;
mod links;
mod rules;
mod steering;
pub mod symbols;

use anyhow::{Context, Result};
use cfleet_api_types::{JournalFilter, NewProfile, Profile};
use cfleet_copy_engine::Status;
use cfleet_types::{Name, did_you_mean};
use reqwest::Method;

use self::steering::{Steer, SteerSome};
use crate::client::Client;
use crate::names::{only, starts};
use crate::output::Output;

const PROFILES: &str = "/api/copy/profiles";

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Link(links::Command),
    /// List the profiles
    #[command(alias = "ls")]
    List,
    /// Show a profile and its destinations
    Show { profile: Name },
    /// Make a profile, stopped
    Create {
        name: Name,
        /// The number of the linked account to copy from
        #[arg(long)]
        source: Name,
    },
    #[command(flatten)]
    Destination(Box<destinations::Command>),
    /// Suggest, check, export and import symbol maps
    #[command(subcommand)]
    Symbols(symbols::Command),
    /// Copy what the source does from now on
    Start(SteerSome),
    /// Open nothing new, and still mirror closes and stops
    Pause(SteerSome),
    /// Stop mirroring, and leave positions as they are
    Stop(Steer),
    /// Close all copies, and open nothing until the next start
    Flatten(SteerSome),
    /// Show what was copied or skipped, and why
    Journal {
        profile: Name,
        /// Only this destination's entries
        #[arg(long)]
        account: Option<Name>,
        /// Such as copied, skipped, rejected or inDoubt
        #[arg(long)]
        status: Option<Status>,
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
    },
    /// Give up waiting for an order in doubt, after checking at the broker. Only a partial close is then sent again
    Resolve { profile: Name, entry: i64 },
    /// Delete a stopped profile and its journal
    #[command(alias = "rm")]
    Delete { profile: Name },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Link(command) => command.run(client, out).await,
            Self::List => describe::profiles(&client.list(PROFILES, &(), usize::MAX).await?, out),
            Self::Show { profile } => describe::profile(&find(client, &profile).await?.0, out),
            Self::Create { name, source } => {
                let profile: Profile = client.create(PROFILES, &NewProfile { name, source }).await?;
                out.show(
                    &profile,
                    format!("Made {}. Give it a destination with `cfleet copy add`.", profile.name),
                )
            }
            Self::Destination(command) => command.run(client, out).await,
            Self::Symbols(command) => command.run(client, out).await,
            Self::Start(steer) => steer.run("start", client, out).await,
            Self::Pause(steer) => steer.run("pause", client, out).await,
            Self::Stop(steer) => steer.run("stop", client, out).await,
            Self::Flatten(steer) => steer.run("flatten", client, out).await,
            Self::Journal { profile, account, status, limit } => {
                let (profile, route) = find(client, &profile).await?;
                let destination_id = account
                    .map(|account| destinations::among(&profile, &account))
                    .transpose()?
                    .map(|found| found.id);
                let mut entries = client
                    .list(
                        &format!("{route}/journal"),
                        &JournalFilter { destination_id, status, ..Default::default() },
                        limit,
                    )
                    .await?;
                entries.reverse();
                describe::journal(&entries, out)
            }
            Self::Resolve { profile, entry } => {
                client
                    .tell(
                        Method::POST,
                        &format!("{}/journal/{entry}/resolve", find(client, &profile).await?.1),
                        &(),
                    )
                    .await?;
                out.done(format!(
                    "Dismissed entry {entry}. An open is not sent again, and is adopted if it does appear. \
     A partial close is made up for."
                ))
            }
            Self::Delete { profile } => {
                client.tell(Method::DELETE, &find(client, &profile).await?.1, &()).await?;
                out.done(format!("Deleted {profile}. Any copies that it made stay open."))
            }
        }
    }
}

/// With its route.
async fn find(client: &Client, called: &Name) -> Result<(Profile, String)> {
    let mut profiles: Vec<Profile> = client.list(PROFILES, &(), usize::MAX).await?;
    let hint = did_you_mean(called.as_str(), profiles.iter().map(|profile| profile.name.as_str()));
    let is_named = |profile: &Profile| crate::names::is_called(&profile.name, called);
    let by_name = profiles.iter().any(is_named);
    profiles.retain(|profile| if by_name { is_named(profile) } else { starts(profile.id, called) });
    let profile =
        only(profiles, "profile", called)?.with_context(|| format!("there is no profile {called}{hint}"))?;
    let route = format!("{PROFILES}/{}", profile.id);
    Ok((profile, route))
}
