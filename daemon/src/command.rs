//! The command line of `cfleetd`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cfleet_command_line::Manual;
use cfleet_runtime::installation::Installation;
use cfleet_runtime::process::{self, Reloads};
use cfleet_runtime::settings::Reader;
use cfleet_runtime::{logging, systemd};
use clap::{CommandFactory, Parser};
use tokio_util::sync::CancellationToken;

use crate::replica::{self, Replica, ServeMode};
use crate::settings::Settings;
use crate::store::{Actor, Store};
use crate::{dev, setup};

/// The settings that a reload applies. All others need a restart.
const RELOADABLE: &[&str] =
    &["log_level", "tls.cert_file", "tls.key_file", "discovery.join_token", "discovery.other_join_token"];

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
    /// Write the settings of a new cluster or of another replica, and start it
    Init(setup::Init),
    /// Serve the API, and place and watch work
    Serve {
        /// Hold all placement and copying until `cfleet cluster resume`, for example after restoring the database
        #[arg(long)]
        hold: bool,
    },
    /// Serve the Model Context Protocol, for assistants that have an API token
    Mcp,
    /// Run a private Postgres, a coordinator and an agent on this machine, with no configuration
    Dev {
        /// The folder in which everything is kept between starts
        #[arg(long, value_name = "DIR")]
        data_dir: Option<PathBuf>,
    },
    #[command(flatten)]
    AdminCommand(AdminCommand),
    #[command(flatten)]
    Manual(Manual),
}

/// The commands that run as the service's user, with the service's settings.
#[derive(clap::Subcommand)]
enum AdminCommand {
    /// Print the commands that add a node or a replica. They contain secrets
    Invite,
    /// Check Postgres, the pools, names, leases, clocks, certificates and nodes
    Doctor,
    /// Check that the settings are valid, without connecting to anything
    Check,
    /// Hold all placement and copying until `cfleet cluster resume`, without starting a replica
    Hold,
    /// Give the owner a new password, and revoke the owner's logins and tokens
    ResetOwner {
        /// Also change the owner's e-mail address
        #[arg(long)]
        email: Option<cfleet_types::Name>,
    },
    /// Encrypt everything under `secret_key`, so that `other_secret_key` can be removed
    Reseal,
    /// Show or replace the self-signed certificate that all replicas share
    #[command(subcommand)]
    Certificate(setup::CertificateCommand),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    cfleet_runtime::allocator::return_large_blocks();
    let Arguments { config, command } = Arguments::parse();
    let config = config.as_deref();
    let installation = || Installation::find("cfleetd", &Settings::SOURCES, config);
    match command {
        Command::Init(init) => process::run_command(async { init.run(&installation()?) }),
        Command::Serve { hold } => {
            let placement = if hold { Placement::Hold } else { Placement::Unchanged };
            process::run(async |shutdown| serve(config, ServeMode::Coordinator, placement, shutdown).await)
        }
        Command::Mcp => {
            process::run(async |shutdown| serve(config, ServeMode::Mcp, Placement::Unchanged, shutdown).await)
        }
        Command::Dev { data_dir } => process::run(async |shutdown| {
            anyhow::ensure!(config.is_none(), "`cfleetd dev` takes its settings from the environment only");
            dev::run(data_dir, shutdown).await
        }),
        Command::AdminCommand(command) => {
            process::run_command(async { command.run(&installation()?, config).await })
        }
        Command::Manual(manual) => process::run_command(async { manual.write(Arguments::command()) }),
    }
}

impl AdminCommand {
    async fn run(self, installation: &Installation, config: Option<&Path>) -> anyhow::Result<()> {
        installation.switch_to_service_user()?;
        let (settings, mut reader) = load(config)?;
        logging::start(tracing::Level::WARN, &reader);
        match self {
            Self::Invite => setup::invite(&settings, &mut reader).await?,
            Self::Doctor => setup::doctor(installation, &settings).await?,
            Self::Check => {}
            Self::Certificate(command) => {
                command.run(&settings, &replica::open_store(&settings).await?).await?
            }
            Self::ResetOwner { email } => setup::reset_owner(&settings, email.as_ref()).await?,
            Self::Hold => {
                hold_cluster(&replica::open_store(&settings).await?).await?;
                println!("Placement and copying are held until `cfleet cluster resume`.");
            }
            Self::Reseal => {
                let store = Store::open(&settings.database, &settings.secret_keys, None).await?;
                let count =
                    store.audited(Actor::default(), "Encrypt all secrets anew", store.reseal()).await?;
                println!("Encrypted {count} values anew. Everything is now under `secret_key`.");
            }
        }
        Ok(())
    }
}

fn load(config: Option<&Path>) -> anyhow::Result<(Settings, Reader)> {
    let mut reader = Reader::load(&Settings::SOURCES, config)?;
    Ok((reader.complete(Settings::read)?, reader))
}

/// What a replica does about the cluster's hold before it begins to serve.
#[derive(Clone, Copy, PartialEq)]
enum Placement {
    Hold,
    Unchanged,
}

/// Holds placement and copying on behalf of whoever runs this command on the coordinator's machine.
async fn hold_cluster(store: &Store) -> anyhow::Result<()> {
    Ok(store.audited(Actor::default(), "Hold placement", store.set_held(true)).await?)
}

/// Runs a replica until shutdown, and meanwhile reloads settings on request and reports to systemd.
async fn serve(
    config: Option<&Path>,
    mode: ServeMode,
    placement: Placement,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let (settings, reader) = load(config)?;
    logging::start(settings.log_level, &reader);
    let reloads = Reloads::listen(reader)?;
    let opening = systemd::extending_start(Replica::open(settings, mode, shutdown.clone()));
    let Some(replica) = shutdown.run_until_cancelled(opening).await.transpose()? else { return Ok(()) };
    let context = replica.context.clone();
    let url = replica.url();
    if placement == Placement::Hold {
        hold_cluster(&context.store).await?;
        tracing::warn!("placement is held until `cfleet cluster resume`");
    }
    let reload = || {
        let (settings, reader) = load(config)?;
        if let Some(served) = &context.certificates.served {
            served.reload(&context.settings.tls, &settings.tls)?;
        }
        context.node_secrets.set_join_tokens(settings.discovery.join_tokens);
        logging::set_level(settings.log_level);
        Ok(reader)
    };
    let status = || format!("Serving on {url}; {}", context.status_line());
    tokio::select! {
        outcome = replica.serve() => outcome,
        never = reloads.serve(RELOADABLE, reload) => match never {},
        never = systemd::report_health(&context.loops, status) => match never {},
    }
}
