//! The commands about a profile's destinations.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cfleet_api::{Destination, NewDestination, PreviewQuery, Profile, ReportQuery, SettingsLock};
use cfleet_copy::{Rules, Side};
use cfleet_ctrader::Symbol;
use cfleet_types::{Name, Span, Text};
use reqwest::Method;
use rust_decimal::Decimal;

use super::rules::{RuleFlags, read_rules};
use super::{describe, find};
use crate::client::Client;
use crate::names::only;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a destination to a profile
    Add {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        flags: RuleFlags,
    },
    /// Change a destination's rules. A flag without its value takes that rule away
    Edit {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        flags: RuleFlags,
    },
    /// Take a destination out of a profile. Its copies stay open
    Remove(Which),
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
        last: Option<Span>,
    },
    /// Lift a destination's lock-outs, and measure its peak and its day from the equity of now
    ResetGuards(Which),
    /// Keep a destination from being changed, reset or removed. Nobody can lift that
    Lock {
        #[command(flatten)]
        which: Which,
        /// Such as 8h or 7d
        duration: Span,
    },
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
        let destination = among(profile, &self.account)?;
        let route = format!("{route}/destinations/{}", destination.id);
        Ok((destination, route))
    }
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let changed = match self {
            Self::Add { which: Which { profile, account }, flags } => {
                let request = NewDestination { account, rules: flags.over(Rules::default())? };
                client.create(&format!("{}/destinations", find(client, &profile).await?.1), &request).await?
            }
            Self::Edit { which, flags } => {
                let (destination, route) = which.find(client).await?;
                let route = format!("{route}?basedOn={}", destination.rules.fingerprint());
                client.put(&route, &flags.over(destination.rules)?).await?
            }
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
                client.tell(Method::DELETE, &which.find(client).await?.1, &()).await?;
                return out.done(format!("Removed {}. Any copies that it has stay open.", which.account));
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

pub fn among(mut profile: Profile, account: &Name) -> Result<Destination> {
    profile.destinations.retain(|destination| {
        [destination.account.to_string(), destination.account.id.to_string()].contains(&account.to_string())
    });
    only(profile.destinations, "destination", account)?
        .with_context(|| format!("{} does not copy to {account}", profile.name))
}
