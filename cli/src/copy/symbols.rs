//! `cfleet copy symbols …`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cfleet_api_types::{SuggestionQuery, SymbolSheet};
use cfleet_copy_engine::symbols::{Mapping, Sheet, Suggestion};
use cfleet_types::{Blob, Name};
use rust_decimal::Decimal;

use super::destinations::Which;
use super::{describe, find};
use crate::client::Client;
use crate::files::read_file;
use crate::output::{Output, joined};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what cfleet reads in a CSV of Source,Destination,VolumeMultiplier. This needs no cluster
    Check { file: PathBuf },
    /// Print a map that is guessed from the two brokers' lists, for you to check and import
    Suggest {
        profile: Name,
        /// It need not be a destination yet
        account: Name,
    },
    /// Print a destination's map and multipliers as CSV
    Export(Which),
    /// Replace them with a file's
    Import {
        #[command(flatten)]
        which: Which,
        file: PathBuf,
    },
}

pub fn read_sheet(file: &Path) -> Result<Sheet> {
    Sheet::parse(&read_file(file, Sheet::MAX_LEN)?).with_context(|| file.display().to_string())
}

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
                let route = format!("{}/symbol-suggestions", find(client, &profile).await?.1);
                let suggestions: Vec<Suggestion> =
                    client.list(&route, &SuggestionQuery { account }, usize::MAX).await?;
                let sure = suggestions.iter().filter_map(|Suggestion { source, candidates }| {
                    let [only] = &candidates[..] else {
                        eprintln!("{source} is left out: it may be any of {}.", joined(candidates)?);
                        return None;
                    };
                    Some(Mapping {
                        source: source.clone(),
                        destination: only.clone(),
                        volume_multiplier: Decimal::ONE,
                    })
                });
                out.show(&suggestions, String::from_utf8_lossy(&Sheet(sure.collect()).to_file()))
            }
            Self::Export(which) => {
                let sheet = Sheet::of(&which.find(client).await?.0.rules);
                out.show(&sheet, String::from_utf8_lossy(&sheet.to_file()))
            }
            Self::Import { which, file } => {
                let request = SymbolSheet { csv: Blob::new(read_sheet(&file)?.to_file())? };
                describe::destination(
                    &client.put(&format!("{}/symbols", which.find(client).await?.1), &request).await?,
                    out,
                )
            }
        }
    }
}
