//! Parameter files, and the sets that are saved under a name.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cfleet_api_types::{ParameterSet, SavedParameterSet};
use cfleet_ctrader_cli::{CbotSet, ParameterName};
use cfleet_types::Name;
use reqwest::Method;

use crate::cbots::{find_cbot, upload};
use crate::client::{Client, segment};
use crate::files::{has_extension, read_file, write_file};
use crate::output::{Output, cell, facts, joined, table, text, time};

/// The subcommands of `cfleet params`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the symbol, period and parameters that cfleet reads in a .cbotset file. This needs no cluster
    Show {
        /// The .cbotset file, as cTrader saves it
        file: PathBuf,
    },
    /// List the parameter sets that are saved for a cBot
    #[command(alias = "ls")]
    List {
        /// The name of an uploaded cBot
        cbot: Name,
    },
    /// Save a .cbotset file in the cluster, for use with --set. It replaces a set of the same name
    Save {
        /// The cBot that the set is for: an .algo file, which is then uploaded, or the name of an uploaded cBot
        cbot: String,
        /// The name to give the set
        name: Name,
        /// The .cbotset file, as cTrader saves it
        file: PathBuf,
        /// Mask the value of this parameter in logs, and never show it again. Separate several names with commas
        #[arg(long = "secret", value_name = "PARAMETER", value_delimiter = ',')]
        secrets: Vec<ParameterName>,
    },
    /// Write a saved set as a .cbotset file, without its secret parameters
    Export {
        /// The name of the cBot that the set is saved for
        cbot: Name,
        /// The name of the set
        name: Name,
        /// The file to write. The default is standard output
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Delete a saved set
    #[command(alias = "rm")]
    Delete {
        /// The name of the cBot that the set is saved for
        cbot: Name,
        /// The name of the set
        name: Name,
    },
}

/// Prints what a `.cbotset` file contains.
pub fn show(file: &Path, out: Output) -> Result<()> {
    let set = read_cbotset(file)?;
    let chart = facts([("Symbol", text(set.symbol.as_ref())), ("Period", text(set.period.as_ref()))]);
    let values = table(set.parameters.iter().map(|(name, value)| [name.to_string(), value.to_owned()]));
    out.show(&set, format!("{chart}\n\n{values}").trim_start())
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let sets_of = |id| format!("/api/cbots/{id}/parameter-sets");
        let route = async |cbot, name| {
            anyhow::Ok(format!("{}/{}", sets_of(find_cbot(client, cbot).await?.id), segment(name)))
        };
        match &self {
            Self::Show { file } => show(file, out),
            Self::List { cbot } => {
                let sets = client.list_all(&sets_of(find_cbot(client, cbot).await?.id)).await?;
                let header = ["NAME", "SYMBOL", "PERIOD", "PARAMETERS", "SECRET", "SAVED"];
                out.list(&sets, "No sets yet. Save one with `cfleet params save`.", header, row)
            }
            Self::Save { cbot, name, file, secrets } => {
                let CbotSet { symbol, period, parameters } = read_cbotset(file)?;
                let set = ParameterSet {
                    symbol,
                    period,
                    parameters,
                    secret_parameters: secrets.iter().cloned().collect(),
                };
                let cbot = if has_extension(cbot, "algo") {
                    upload(client, Path::new(cbot), None).await?
                } else {
                    find_cbot(client, &cbot.parse()?).await?
                };
                let saved: SavedParameterSet =
                    client.put(&format!("{}/{}", sets_of(cbot.id), segment(name)), &set).await?;
                out.show(&saved, format!("Saved {name} for {}.", cbot.name))
            }
            Self::Export { cbot, name, output } => {
                let saved: SavedParameterSet = client.get(&route(cbot, name).await?, &()).await?;
                export(saved.set, output.as_deref())
            }
            Self::Delete { cbot, name } => {
                client.execute(Method::DELETE, &route(cbot, name).await?, &()).await?;
                out.done(format!("Deleted {name}."))
            }
        }
    }
}

fn row(SavedParameterSet { name, saved_at, set }: &SavedParameterSet) -> [String; 6] {
    let count = set.parameters.iter().count() + set.secret_parameters.len();
    [
        name.to_string(),
        cell(set.symbol.as_ref()),
        cell(set.period.as_ref()),
        count.to_string(),
        cell(secrets(set)),
        time(*saved_at),
    ]
}

fn secrets(set: &ParameterSet) -> Option<String> {
    joined(&set.secret_parameters)
}

/// Writes a set as a `.cbotset` file, and names the secret parameters that are missing from it.
pub fn export(set: ParameterSet, output: Option<&Path>) -> Result<()> {
    if let Some(names) = secrets(&set) {
        eprintln!("Left out, as secret: {names}");
    }
    let ParameterSet { symbol, period, parameters, .. } = set;
    Ok(write_file(output)?.write_all(CbotSet { symbol, period, parameters }.to_file().as_bytes())?)
}

pub fn read_cbotset(path: &Path) -> Result<CbotSet> {
    CbotSet::parse(&read_file(path, CbotSet::MAX_LEN)?).with_context(|| path.display().to_string())
}
