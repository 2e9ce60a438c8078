//! Starting, pausing, stopping and flattening a profile, or some of its destinations.

use std::time::Duration;

use anyhow::Result;
use cfleet_api_types::Profile;
use cfleet_copy_engine::Mode;
use cfleet_types::Name;

use super::batch::Outcomes;
use super::describe;
use super::lookup::{destination_route, find_destination, find_destinations, find_profile, profile_route};
use crate::client::Client;
use crate::confirm::Confirmation;
use crate::output::{Output, cell, joined, warn};
use crate::progress::Progress;

const POLL: Duration = Duration::from_millis(200);

/// A change of the state of a profile or a destination.
#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Start,
    Pause,
    Stop,
    Flatten,
}

impl Action {
    fn route_segment(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Pause => "pause",
            Self::Stop => "stop",
            Self::Flatten => "flatten",
        }
    }
}

/// The arguments of an action on a whole profile.
#[derive(clap::Args)]
pub struct WholeProfile {
    /// The profile's name, or the start of its id
    profile: Name,
    /// Return at once, without waiting for the change to take effect
    #[arg(long, short)]
    detach: bool,
}

/// The arguments of an action that can be limited to some of a profile's destinations.
#[derive(clap::Args)]
pub struct ProfileOrDestinations {
    #[command(flatten)]
    whole: WholeProfile,
    /// Change only the destinations with these account numbers. Each keeps that state of its own, and follows
    /// the stricter of it and the profile's. The default is to change the profile itself
    #[arg(value_delimiter = ',', value_name = "ACCOUNT")]
    accounts: Vec<Name>,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl WholeProfile {
    pub async fn run(self, action: Action, client: &Client, out: Output) -> Result<()> {
        let route = profile_route(&find_profile(client, &self.profile).await?);
        let mut profile: Profile = client.post(&format!("{route}/{}", action.route_segment()), &()).await?;
        if !self.detach {
            let progress = Progress::new();
            while let Some(reason) = &profile.wait_reason {
                progress.set_message(reason.clone());
                tokio::time::sleep(POLL).await;
                profile = client.get(&route, &()).await?;
            }
        }
        if action == Action::Start {
            warn(&Vec::from_iter(profile.destinations.iter().filter(|one| one.state != Mode::Running).map(|one| {
                format!(
                    "Account {0} is still {1}, and gets no new copies; start it with `cfleet copy start {2} {0}`",
                    one.account, one.state, profile.name
                )
            })));
        }
        describe::profile(&profile, out)
    }
}

impl ProfileOrDestinations {
    pub async fn run(self, action: Action, client: &Client, out: Output) -> Result<()> {
        if self.accounts.is_empty() {
            if action == Action::Flatten {
                let consequence = format!(
                    "This closes all copies of {} on every destination at market.",
                    self.whole.profile
                );
                self.confirmation.ask_on_terminal(&consequence)?;
            }
            return self.whole.run(action, client, out).await;
        }
        let profile = find_profile(client, &self.whole.profile).await?;
        find_destinations(&profile, &self.accounts)?;
        if action == Action::Flatten {
            let accounts = cell(joined(&self.accounts));
            self.confirmation
                .ask(&format!("This closes all copies of {} on {accounts} at market.", profile.name))?;
        }
        let change = async |account: &Name| {
            let route = destination_route(&profile, &find_destination(&profile, account)?);
            client.post(&format!("{route}/{}", action.route_segment()), &()).await
        };
        let mut outcomes = Outcomes::of(&self.accounts, change).await;
        if !self.whole.detach {
            let progress = Progress::new();
            for destination in &mut outcomes.changed {
                while let Some(reason) = &destination.wait_reason {
                    progress.set_message(format!("Account {}: {reason}", destination.account));
                    tokio::time::sleep(POLL).await;
                    *destination = client.get(&destination_route(&profile, destination), &()).await?;
                }
            }
        }
        outcomes.show(out)
    }
}
