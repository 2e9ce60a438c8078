//! `cfleetd`, the coordinator. `docs/architecture.md` is the map.

mod agents;
mod api;
mod copy;
mod decide;
mod dev;
mod metrics;
mod replica;
mod service;
mod settings;
mod store;
mod tasks;
mod tracker;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cfleet_service::process;
use cfleet_service::settings::Reader;
use clap::Parser;
use tokio_util::sync::CancellationToken;

use crate::replica::Replica;
use crate::settings::Settings;
use crate::store::Store;

/// Coordinates a cfleet cluster. Any number of replicas may share one Postgres.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The settings file [default: /etc/cfleet/cfleetd.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Serve the API, and place and watch work
    Serve {
        /// Hold all placement until `cfleet cluster resume`, as after restoring the database
        #[arg(long)]
        hold: bool,
    },
    /// Run a private Postgres, a coordinator and an agent on this machine, with no configuration
    Dev {
        /// Where everything is kept between starts
        #[arg(long, value_name = "DIR")]
        data_dir: Option<PathBuf>,
    },
    /// Encrypt everything under `secret_key`, so that `other_secret_key` can be removed
    Reseal,
}

fn main() -> ExitCode {
    let Arguments { config, command } = Arguments::parse();
    process::run(async |shutdown| match command {
        Command::Serve { hold } => serve(load(config.as_deref())?, hold, shutdown).await,
        Command::Dev { data_dir } => {
            anyhow::ensure!(config.is_none(), "`cfleetd dev` takes its settings from the environment only");
            dev::run(data_dir, shutdown).await
        }
        Command::Reseal => {
            let settings = load(config.as_deref())?;
            let count = Store::open(&settings.database, &settings.secret_keys, None).await?.reseal().await?;
            println!("Encrypted {count} values anew. Everything is now under `secret_key`.");
            Ok(())
        }
    })
}

fn load(config: Option<&Path>) -> anyhow::Result<Settings> {
    let mut reader = Reader::load(&Settings::SOURCES, config)?;
    let settings = reader.complete(Settings::read)?;
    process::start_logging(settings.log_level, &reader);
    Ok(settings)
}

async fn serve(settings: Settings, hold: bool, shutdown: CancellationToken) -> anyhow::Result<()> {
    let opened = shutdown.run_until_cancelled(Replica::open(settings, shutdown.clone())).await;
    let Some(replica) = opened.transpose()? else { return Ok(()) };
    if hold {
        replica.service.store.set_held(true).await?;
        tracing::warn!("placement is held until `cfleet cluster resume`");
    }
    process::announce_ready();
    replica.serve().await
}
