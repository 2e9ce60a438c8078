//! Starting, pausing, stopping and flattening a profile, or some of its destinations.

use std::time::Duration;

use anyhow::Result;
use cfleet_api_types::{Destination, Profile};
use cfleet_types::Name;

use super::accounts::Outcomes;
use super::destinations::among;
use super::{describe, find};
use crate::client::Client;
use crate::confirm::Confirmation;
use crate::output::{Output, cell, joined};
use crate::watch::Gauge;

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Steer {
    profile: Name,
    /// Do not wait for it to take effect
    #[arg(long, short)]
    detach: bool,
}

#[derive(clap::Args)]
pub struct SteerSome {
    #[command(flatten)]
    whole: Steer,
    /// Only these destinations. Each then keeps that state, whatever becomes of the profile's
    #[arg(value_delimiter = ',', value_name = "ACCOUNT")]
    accounts: Vec<Name>,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Steer {
    pub async fn run(self, action: &str, client: &Client, out: Output) -> Result<()> {
        let route = find(client, &self.profile).await?.1;
        let (mut profile, gauge): (Profile, _) =
            (client.post(&format!("{route}/{action}"), &()).await?, Gauge::new());
        while let Some(obstacle) = profile.wait_reason.clone().filter(|_| !self.detach) {
            gauge.say(obstacle);
            tokio::time::sleep(POLL).await;
            profile = client.get(&route, &()).await?;
        }
        drop(gauge);
        describe::profile(&profile, out)
    }
}

impl SteerSome {
    pub async fn run(self, action: &str, client: &Client, out: Output) -> Result<()> {
        if self.accounts.is_empty() {
            return self.whole.run(action, client, out).await;
        }
        let (profile, route) = find(client, &self.whole.profile).await?;
        self.accounts.iter().try_for_each(|account| among(&profile, account).map(drop))?;
        if action == "flatten" {
            let accounts = cell(joined(&self.accounts));
            self.confirmation
                .ask(&format!("This closes all copies of {} on {accounts} at market.", profile.name))?;
        }
        let route_of = |destination: &Destination| format!("{route}/destinations/{}", destination.id);
        let steer = async |account: &Name| {
            client.post(&format!("{}/{action}", route_of(&among(&profile, account)?)), &()).await
        };
        let (mut outcomes, gauge) = (Outcomes::of(&self.accounts, steer).await, Gauge::new());
        for destination in outcomes.changed.iter_mut().filter(|_| !self.whole.detach) {
            while let Some(obstacle) = &destination.wait_reason {
                gauge.say(format!("Account {}: {obstacle}", destination.account));
                tokio::time::sleep(POLL).await;
                *destination = client.get(&route_of(destination), &()).await?;
            }
        }
        drop(gauge);
        outcomes.show(out)
    }
}
