//! The commands about a profile's destinations.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cfleet_api_types::{NewDestination, PreviewQuery, Profile, ReportQuery, SettingsLock};
use cfleet_copy_engine::{Rules, Side};
use cfleet_ctrader_cli::Symbol;
use cfleet_types::{HumanDuration, Name, Text};
use reqwest::Method;
use rust_decimal::Decimal;

use super::batch::{DestinationNames, Outcomes};
use super::describe;
use super::files::read_rules;
use super::lookup::{
    DestinationName, destination_route, find_destination, find_destinations, find_profile, profile_route,
};
use super::rules::RuleFlags;
use crate::client::Client;
use crate::confirm::Confirmation;
use crate::output::{Output, cell, joined, warn};

/// The subcommands of `cfleet copy` that are about destinations.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Add one or more linked accounts to a profile as destinations, all with the same rules
    #[command(after_help = RULES_HELP)]
    Add(RuleChange),
    /// Change the rules of one or more destinations. Rules that you do not name stay as they are
    #[command(after_help = RULES_HELP)]
    Edit(RuleChange),
    /// Take one or more destinations out of a profile. Their copies stay open
    Remove(DestinationNames),
    /// Print all of a destination's rules and guards as JSON
    Export(DestinationName),
    /// Replace all of a destination's rules and guards with those in a file
    Import {
        #[command(flatten)]
        destination: DestinationName,
        /// A JSON file that `cfleet copy export` wrote
        file: PathBuf,
    },
    /// Show what each destination would do if the source made a market order now, and why. Nothing is sent
    Preview {
        /// The profile's name, or the start of its id
        profile: Name,
        /// The symbol of the source's order, by the source's name, such as EURUSD
        symbol: Symbol,
        /// The size of the source's order, in lots. The default is 1
        #[arg(long)]
        lots: Option<Decimal>,
        /// Suppose that the source sells. By default, it buys
        #[arg(long)]
        sell: bool,
        /// The distance of the order's stop loss, in pips. By default, it has none
        #[arg(long, value_name = "PIPS")]
        stop: Option<Decimal>,
        /// The distance of the order's take profit, in pips. By default, it has none
        #[arg(long, value_name = "PIPS")]
        target: Option<Decimal>,
        /// The order's label, for destinations that copy only some labels. By default, it has none
        #[arg(long)]
        label: Option<Text>,
    },
    /// Show how well a destination has copied: its latency, its slippage, and why trades were skipped
    Report {
        #[command(flatten)]
        destination: DestinationName,
        /// How far back to look, such as 7d. The default is 30d
        #[arg(long, value_name = "DURATION")]
        last: Option<HumanDuration>,
    },
    /// Lift a destination's lock-outs. Its drawdown and daily loss are then measured from its present equity
    ResetGuards(DestinationName),
    /// Keep a destination from being edited, reset or removed for a time. Nobody can lift the lock, but pausing
    /// and flattening still work
    Lock {
        #[command(flatten)]
        destination: DestinationName,
        /// How long the lock lasts, such as 8h or 7d, and at most 90d
        duration: HumanDuration,
    },
}

const RULES_HELP: &str = "\
A list replaces the old list. A flag without its value takes that rule away.
A switch is turned off with =false, as in --shadow=false.
Lots are the destination's lots, and symbols go by the source's names.
A guard that locks the destination out closes all its copies, and keeps new ones from opening.";

/// The arguments of `cfleet copy add` and `cfleet copy edit`.
#[derive(clap::Args)]
pub struct RuleChange {
    #[command(flatten)]
    destinations: DestinationNames,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    flags: RuleFlags,
}

impl RuleChange {
    /// Finds the profile, and asks the user about any limit that looks like a percentage without its sign.
    async fn find_and_confirm(&self, client: &Client) -> Result<Profile> {
        let profile = find_profile(client, &self.destinations.profile).await?;
        let meanings = self.flags.doubtful_limits().in_words("in the account's currency");
        if !meanings.is_empty() {
            self.confirmation.ask_on_terminal(&meanings.join(" "))?;
        }
        Ok(profile)
    }

    async fn add(self, client: &Client, out: Output) -> Result<()> {
        let profile = self.find_and_confirm(client).await?;
        let route = format!("{}/destinations", profile_route(&profile));
        let rules = self.flags.apply_to(Rules::default())?;
        let add = async |account: &Name| {
            client.create(&route, &NewDestination { account: account.clone(), rules: rules.clone() }).await
        };
        Outcomes::of(&self.destinations.accounts, add).await.show(out)
    }

    async fn edit(self, client: &Client, out: Output) -> Result<()> {
        let profile = self.find_and_confirm(client).await?;
        find_destinations(&profile, &self.destinations.accounts)?;
        let edit = async |account: &Name| {
            let destination = find_destination(&profile, account)?;
            // With `basedOn`, the edit is refused if someone has changed the rules since they were read.
            let based_on = destination.rules.fingerprint();
            let route = format!("{}?basedOn={based_on}", destination_route(&profile, &destination));
            client.put(&route, &self.flags.clone().apply_to(destination.rules)?).await
        };
        warn(&self.flags.removed_guards());
        Outcomes::of(&self.destinations.accounts, edit).await.show(out)
    }
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Add(change) => change.add(client, out).await,
            Self::Edit(change) => change.edit(client, out).await,
            Self::Remove(destinations) => remove(client, &destinations, out).await,
            Self::Export(destination) => {
                Output { json: true }.show(&destination.find(client).await?.rules, "")
            }
            Self::Import { destination, file } => {
                let route = destination.route(client).await?;
                describe::destination(&client.put(&route, &read_rules(&file)?).await?, out)
            }
            Self::ResetGuards(destination) => {
                let route = format!("{}/reset-guards", destination.route(client).await?);
                describe::destination(&client.post(&route, &()).await?, out)
            }
            Self::Lock { destination, duration } => {
                let route = format!("{}/lock", destination.route(client).await?);
                describe::destination(&client.post(&route, &SettingsLock { duration }).await?, out)
            }
            Self::Preview { profile, symbol, lots, sell, stop, target, label } => {
                let query = PreviewQuery {
                    symbol,
                    lots,
                    side: sell.then_some(Side::Sell),
                    stop_pips: stop,
                    target_pips: target,
                    label,
                };
                let route = format!("{}/preview", profile_route(&find_profile(client, &profile).await?));
                describe::previews(&client.list(&route, &query, usize::MAX).await?, out)
            }
            Self::Report { destination, last } => {
                let route = format!("{}/report", destination.route(client).await?);
                describe::report(&client.get(&route, &ReportQuery { last }).await?, out)
            }
        }
    }
}

async fn remove(client: &Client, names: &DestinationNames, out: Output) -> Result<()> {
    let profile = find_profile(client, &names.profile).await?;
    for destination in find_destinations(&profile, &names.accounts)? {
        let removal = client.execute(Method::DELETE, &destination_route(&profile, &destination), &()).await;
        removal.with_context(|| format!("account {}", destination.account))?;
    }
    let accounts = cell(joined(&names.accounts));
    out.done(format!("Removed {accounts}. Any copies that are open there stay open."))
}
