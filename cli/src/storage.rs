//! What a user keeps in the cluster: `cfleet home` and `cfleet storage`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cfleet_api_types::{ClearStorage, StorageUsage};
use cfleet_types::{HumanDuration, Name};
use indicatif::BinaryBytes;
use reqwest::Method;

use crate::client::{Client, download};
use crate::confirm::Confirmation;
use crate::files::write_private_file;
use crate::names::find_instance;
use crate::output::{Output, facts, short};

/// The subcommands of `cfleet home`.
#[derive(clap::Subcommand)]
pub enum HomeCommand {
    /// Save the latest copy of a run's home folder, which contains its cBot's LocalStorage and files
    Download {
        /// The run's name, or the start of its id
        run: Name,
        /// The .tar.gz file to write. The default is home-ID.tar.gz, where ID is the start of the run's id
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Empty the home folder of a run that has ended, so that it starts afresh
    Reset {
        /// The run's name, or the start of its id
        run: Name,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

/// The subcommands of `cfleet storage`.
#[derive(clap::Subcommand)]
pub enum StorageCommand {
    /// Show how much you store, and your quota
    Show,
    /// Delete the logs, reports and files of instances that have ended. Figures and home folders stay
    Clear {
        /// Clear only the instances that ended at least this long ago, such as 7d
        #[arg(long, value_name = "AGE")]
        older_than: HumanDuration,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl HomeCommand {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Download { run, output } => {
                let id = find_instance(client, &run).await?.id;
                let path = output.unwrap_or_else(|| format!("home-{}.tar.gz", short(id)).into());
                let archive = client.open(&format!("/api/instances/{id}/home"), &()).await?;
                download(archive, write_private_file(&path)?).await?;
                out.done(format!("Saved the home folder of {run} as {}.", path.display()))
            }
            Self::Reset { run, confirmation } => {
                let instance = find_instance(client, &run).await?;
                ensure!(instance.state.has_ended(), "{run} is {}; stop it first", instance.state);
                confirmation.ask(&format!(
                    "This deletes all that the run {run} has stored, such as its count of the day's losses."
                ))?;
                client.execute(Method::DELETE, &format!("/api/instances/{}/home", instance.id), &()).await?;
                out.done(format!("The home folder of {run} is empty."))
            }
        }
    }
}

impl StorageCommand {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let usage: StorageUsage = match self {
            Self::Show => client.get("/api/storage", &()).await?,
            Self::Clear { older_than, confirmation } => {
                confirmation.ask(&format!(
                    "This deletes the logs, reports and files of your instances that ended \
                     {older_than} ago or earlier."
                ))?;
                client.post("/api/storage/clear", &ClearStorage { older_than }).await?
            }
        };
        let size = |bytes: i64| Some(BinaryBytes(bytes.unsigned_abs()).to_string());
        let lines = [
            ("cBots and sets", size(usage.library_bytes)),
            ("Submitted files", size(usage.input_bytes)),
            ("Logs and reports", size(usage.output_bytes)),
            ("Home folders", size(usage.home_bytes)),
            ("Total", size(usage.total_bytes())),
            ("Quota", usage.quota_bytes.map_or(Some("none".into()), size)),
        ];
        out.show(&usage, facts(lines))
    }
}
