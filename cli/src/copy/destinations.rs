//! The commands about a profile's destinations.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cfleet_api_types::{Destination, NewDestination, PreviewQuery, Profile, ReportQuery, SettingsLock};
use cfleet_copy_engine::{Rules, Side};
use cfleet_ctrader_cli::Symbol;
use cfleet_types::{HumanDuration, Name, Text};
use reqwest::Method;
use rust_decimal::Decimal;

use super::accounts::{Accounts, Outcomes};
use super::rules::{RuleFlags, read_rules};
use super::{describe, find};
use crate::client::Client;
use crate::confirm::Confirmation;
use crate::names::only;
use crate::output::{Output, cell, joined};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add one or more destinations to a profile, all with the same rules
    Add(Change),
    /// Change the rules of one or more destinations. A flag without its value takes that rule away
    Edit(Change),
    /// Take one or more destinations out of a profile. Their copies stay open
    Remove(Accounts),
    /// Print a destination's settings as JSON
    Export(Which),
    /// Replace them with a file's
    Import {
        #[command(flatten)]
        which: Which,
        file: PathBuf,
    },
    /// Show what each destination would do if the source traded now, and why
    Preview {
        profile: Name,
        symbol: Symbol,
        /// The source's [default: 1]
        #[arg(long)]
        lots: Option<Decimal>,
        /// Otherwise it buys
        #[arg(long)]
        sell: bool,
        #[arg(long, value_name = "PIPS")]
        stop: Option<Decimal>,
        #[arg(long, value_name = "PIPS")]
        target: Option<Decimal>,
        #[arg(long)]
        label: Option<Text>,
    },
    /// Show a destination's latency, slippage and skips
    Report {
        #[command(flatten)]
        which: Which,
        /// How far back to look [default: 30d]
        #[arg(long, value_name = "DURATION")]
        last: Option<HumanDuration>,
    },
    /// Lift a destination's lock-outs, and measure its peak and its day from the equity of now
    ResetGuards(Which),
    /// Keep a destination from being changed, reset or removed. Nobody can lift that
    Lock {
        #[command(flatten)]
        which: Which,
        /// Such as 8h or 7d
        duration: HumanDuration,
    },
}

#[derive(clap::Args)]
pub struct Change {
    #[command(flatten)]
    which: Accounts,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    flags: RuleFlags,
}

impl Change {
    /// Returns the profile and its route.
    async fn confirm(&self, client: &Client) -> Result<(Profile, String)> {
        let (profile, route) = find(client, &self.which.profile).await?;
        let meanings = self.flags.doubtful_limits().in_words("in the account's currency");
        if !meanings.is_empty() {
            self.confirmation.ask_on_terminal(&meanings.join(" "))?;
        }
        Ok((profile, route))
    }

    async fn add(self, client: &Client, out: Output) -> Result<()> {
        let route = format!("{}/destinations", self.confirm(client).await?.1);
        let rules = self.flags.over(Rules::default())?;
        let add = async |account: &Name| {
            client.create(&route, &NewDestination { account: account.clone(), rules: rules.clone() }).await
        };
        Outcomes::of(&self.which.accounts, add).await.show(out)
    }

    async fn edit(self, client: &Client, out: Output) -> Result<()> {
        let (profile, route) = self.confirm(client).await?;
        // A mistyped account changes nothing.
        self.which.accounts.iter().try_for_each(|account| among(&profile, account).map(drop))?;
        let edit = async |account: &Name| {
            let Destination { id, rules, .. } = among(&profile, account)?;
            let route = format!("{route}/destinations/{id}?basedOn={}", rules.fingerprint());
            client.put(&route, &self.flags.clone().over(rules)?).await
        };
        Outcomes::of(&self.which.accounts, edit).await.show(out)
    }
}

#[derive(clap::Args)]
pub struct Which {
    profile: Name,
    /// The number of the linked account that is copied to
    account: Name,
}

impl Which {
    /// With its route.
    pub async fn find(&self, client: &Client) -> Result<(Destination, String)> {
        let (profile, route) = find(client, &self.profile).await?;
        let destination = among(&profile, &self.account)?;
        let route = format!("{route}/destinations/{}", destination.id);
        Ok((destination, route))
    }
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let changed = match self {
            Self::Add(change) => return change.add(client, out).await,
            Self::Edit(change) => return change.edit(client, out).await,
            Self::Import { which, file } => {
                client.put(&which.find(client).await?.1, &read_rules(&file)?).await?
            }
            Self::ResetGuards(which) => {
                client.post(&format!("{}/reset-guards", which.find(client).await?.1), &()).await?
            }
            Self::Lock { which, duration } => {
                client
                    .post(&format!("{}/lock", which.find(client).await?.1), &SettingsLock { duration })
                    .await?
            }
            Self::Remove(which) => {
                let (profile, route) = find(client, &which.profile).await?;
                let found: Vec<_> =
                    which.accounts.iter().map(|account| among(&profile, account)).collect::<Result<_>>()?;
                for Destination { id, account, .. } in found {
                    let removal =
                        client.tell(Method::DELETE, &format!("{route}/destinations/{id}"), &()).await;
                    removal.with_context(|| format!("account {account}"))?;
                }
                let accounts = cell(joined(&which.accounts));
                return out.done(format!("Removed {accounts}. Any copies that are open there stay open."));
            }
            Self::Export(which) => return Output { json: true }.show(&which.find(client).await?.0.rules, ""),
            Self::Preview { profile, symbol, lots, sell, stop, target, label } => {
                let query = PreviewQuery {
                    symbol,
                    lots,
                    side: sell.then_some(Side::Sell),
                    stop_pips: stop,
                    target_pips: target,
                    label,
                };
                let route = format!("{}/preview", find(client, &profile).await?.1);
                return describe::forecasts(&client.list(&route, &query, usize::MAX).await?, out);
            }
            Self::Report { which, last } => {
                let route = format!("{}/report", which.find(client).await?.1);
                return describe::report(&client.get(&route, &ReportQuery { last }).await?, out);
            }
        };
        describe::destination(&changed, out)
    }
}

pub fn among(profile: &Profile, account: &Name) -> Result<Destination> {
    let mut named = profile.destinations.clone();
    named.retain(|destination| {
        [destination.account.to_string(), destination.account.id.to_string()].contains(&account.to_string())
    });
    only(named, "destination", account)?
        .with_context(|| format!("{} does not copy to {account}", profile.name))
}
