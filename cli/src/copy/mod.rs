//! `cfleet copy`: copy trading. This file has the commands about whole profiles.

mod batch;
mod describe;
mod destinations;
mod files;
mod links;
mod lookup;
pub mod rules;
mod state_changes;
pub mod symbols;

use anyhow::Result;
use cfleet_api_types::{JournalFilter, NewProfile, Profile};
use cfleet_copy_engine::Status;
use cfleet_types::Name;
use reqwest::Method;

use self::lookup::{PROFILES, find_destination, find_profile, profile_route};
use self::state_changes::{Action, ProfileOrDestinations, WholeProfile};
use crate::client::Client;
use crate::output::Output;

/// The subcommands of `cfleet copy`.
#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Link(links::Command),
    /// List your copy profiles
    #[command(alias = "ls")]
    List,
    /// Show a profile and its destinations
    Show {
        /// The profile's name, or the start of its id
        profile: Name,
    },
    /// Show one row for each of a profile's followers: whether it is in sync, its equity, today's profit and its
    /// headroom
    Status {
        /// The profile's name, or the start of its id. It can be left out if you have only one
        profile: Option<Name>,
    },
    /// Make a profile, which copies one source account to its destinations. It copies nothing until you start it
    Create {
        /// The name to give the profile
        name: Name,
        /// The number of the account to copy from, which `cfleet copy link` must have linked
        #[arg(long)]
        source: Name,
    },
    #[command(flatten)]
    Destination(Box<destinations::Command>),
    /// Manage symbol maps, which give a destination's names for the source's symbols
    #[command(subcommand)]
    Symbols(symbols::Command),
    /// Copy the source's trades from now on
    Start(ProfileOrDestinations),
    /// Open no new copies. Open copies still follow the source's closes and stops
    Pause(ProfileOrDestinations),
    /// Stop copying. Open copies stay open, and no longer follow the source
    Stop(WholeProfile),
    /// Close all copies at market, and open nothing until the next start
    Flatten(ProfileOrDestinations),
    /// Show what a profile has copied or skipped, and why
    Journal {
        /// The profile's name, or the start of its id
        profile: Name,
        /// Show only the entries of the destination with this account number
        #[arg(long)]
        account: Option<Name>,
        /// Show only the entries with this status: sending, copied, skipped, rejected, shadow, unsent, inDoubt,
        /// dismissed, replacing or withdrawn
        #[arg(long)]
        status: Option<Status>,
        /// The largest number of entries to show, counted from the newest
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
    },
    /// Stop waiting for an order in doubt, once you have checked at the broker that it does not exist. A partial
    /// close is then sent again, and other orders are not
    Resolve {
        /// The profile's name, or the start of its id
        profile: Name,
        /// The order's number in the column ENTRY of `cfleet copy journal`
        entry: i64,
    },
    /// Delete a stopped profile and its journal. Its copies stay open
    #[command(alias = "rm")]
    Delete {
        /// The profile's name, or the start of its id
        profile: Name,
    },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Link(command) => command.run(client, out).await,
            Self::List => describe::profiles(&client.list_all(PROFILES).await?, out),
            Self::Show { profile } => describe::profile(&find_profile(client, &profile).await?, out),
            Self::Status { profile } => {
                let profile = match profile {
                    Some(name) => find_profile(client, &name).await?,
                    None => match <[Profile; 1]>::try_from(client.list(PROFILES, &(), 2).await?) {
                        Ok([only]) => only,
                        Err(_) => anyhow::bail!("name a profile from `cfleet copy list`"),
                    },
                };
                describe::followers(
                    &client.list_all(&format!("{}/status", profile_route(&profile))).await?,
                    out,
                )
            }
            Self::Create { name, source } => {
                let profile: Profile = client.create(PROFILES, &NewProfile { name, source }).await?;
                out.show(
                    &profile,
                    format!("Made {}. Give it a destination with `cfleet copy add`.", profile.name),
                )
            }
            Self::Destination(command) => command.run(client, out).await,
            Self::Symbols(command) => command.run(client, out).await,
            Self::Start(target) => target.run(Action::Start, client, out).await,
            Self::Pause(target) => target.run(Action::Pause, client, out).await,
            Self::Stop(target) => target.run(Action::Stop, client, out).await,
            Self::Flatten(target) => target.run(Action::Flatten, client, out).await,
            Self::Journal { profile, account, status, limit } => {
                let profile = find_profile(client, &profile).await?;
                let destination_id = match account {
                    Some(account) => Some(find_destination(&profile, &account)?.id),
                    None => None,
                };
                let filter = JournalFilter { destination_id, status, ..Default::default() };
                let route = format!("{}/journal", profile_route(&profile));
                let mut entries = client.list(&route, &filter, limit).await?;
                entries.reverse();
                describe::journal(&entries, out)
            }
            Self::Resolve { profile, entry } => {
                let route = profile_route(&find_profile(client, &profile).await?);
                client.execute(Method::POST, &format!("{route}/journal/{entry}/resolve"), &()).await?;
                out.done(format!(
                    "Dismissed entry {entry}. An open is not sent again, and is adopted if it does appear. \
                     A partial close is made up for."
                ))
            }
            Self::Delete { profile } => {
                let route = profile_route(&find_profile(client, &profile).await?);
                client.execute(Method::DELETE, &route, &()).await?;
                out.done(format!("Deleted {profile}. Any copies that it made stay open."))
            }
        }
    }
}
