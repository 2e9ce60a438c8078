//! `cfleet copy symbols`: the maps from the source's symbols to a destination's.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cfleet_api_types::{SuggestionQuery, SymbolSheet};
use cfleet_copy_engine::symbols::{Mapping, Sheet, Suggestion};
use cfleet_types::{Blob, Name};
use rust_decimal::Decimal;

use super::describe;
use super::files::read_sheet;
use super::lookup::{DestinationName, find_profile, profile_route};
use crate::client::Client;
use crate::output::{Output, joined};

/// The subcommands of `cfleet copy symbols`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what cfleet reads in a symbol map. This needs no cluster
    Check {
        /// A CSV file with the columns Source, Destination and, optionally, VolumeMultiplier
        file: PathBuf,
    },
    /// Print a symbol map as CSV that is guessed from the two brokers' symbols, for you to check and import
    Suggest {
        /// The profile's name, or the start of its id
        profile: Name,
        /// The number of the linked account to copy to. It need not be a destination yet
        account: Name,
    },
    /// Print a destination's symbol map and multipliers as CSV
    Export(DestinationName),
    /// Replace a destination's symbol map and multipliers with those in a file
    Import {
        #[command(flatten)]
        destination: DestinationName,
        /// A CSV file with the columns Source, Destination and, optionally, VolumeMultiplier
        file: PathBuf,
    },
}

/// Prints what a symbol map's file contains.
pub fn check(file: &Path, out: Output) -> Result<()> {
    out.list(&read_sheet(file)?.0, "It maps nothing.", ["SOURCE", "DESTINATION", "MULTIPLIER"], |mapping| {
        [mapping.source.to_string(), mapping.destination.to_string(), mapping.volume_multiplier.to_string()]
    })
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Check { file } => check(&file, out),
            Self::Suggest { profile, account } => {
                let profile = find_profile(client, &profile).await?;
                let route = format!("{}/symbol-suggestions", profile_route(&profile));
                let suggestions: Vec<Suggestion> =
                    client.list(&route, &SuggestionQuery { account }, usize::MAX).await?;
                let sure = suggestions.iter().filter_map(|Suggestion { source, candidates }| {
                    let [candidate] = &candidates[..] else {
                        eprintln!("{source} is left out: it may be any of {}.", joined(candidates)?);
                        return None;
                    };
                    Some(Mapping {
                        source: source.clone(),
                        destination: candidate.clone(),
                        volume_multiplier: Decimal::ONE,
                    })
                });
                out.show(&suggestions, String::from_utf8_lossy(&Sheet(sure.collect()).to_file()))
            }
            Self::Export(destination) => {
                let sheet = Sheet::of(&destination.find(client).await?.rules);
                out.show(&sheet, String::from_utf8_lossy(&sheet.to_file()))
            }
            Self::Import { destination, file } => {
                let request = SymbolSheet { csv: Blob::new(read_sheet(&file)?.to_file())? };
                let route = format!("{}/symbols", destination.route(client).await?);
                describe::destination(&client.put(&route, &request).await?, out)
            }
        }
    }
}
