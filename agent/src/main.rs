//! The command line of `cfleet-agent`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use cfleet_agent::{Agent, Settings, setup};
use cfleet_command_line::Manual;
use cfleet_runtime::process::{self, Reloads};
use cfleet_runtime::settings::Reader;
use cfleet_runtime::{logging, systemd};
use clap::{CommandFactory, Parser};
use tokio_util::sync::CancellationToken;

/// The settings that SIGHUP puts into effect without a restart.
const RELOADABLE: &[&str] =
    &["log_level", "tls.cert_file", "tls.key_file", "jwt_secret", "previous_jwt_secret"];

/// Runs cfleet's containers on this machine, with Docker.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The settings file [default: /etc/cfleet/agent.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check this machine, write its settings, and start it as a node of a cluster
    Join(setup::Join),
    /// Serve the node protocol, and register with the coordinators in `main_url`
    Serve,
    /// Check Docker, the disk, the certificate, the clock, and the way to the coordinators and back
    Doctor,
    /// Stop a run on this node for good, also while no coordinator can be reached
    Stop {
        /// The run's name, the start of its id, or its container's name
        name: cfleet_types::Name,
    },
    /// Check only that the settings are valid
    Check,
    #[command(flatten)]
    Manual(Manual),
}

fn main() -> ExitCode {
    let Arguments { config, command } = Arguments::parse();
    let config = config.as_deref();
    if let Command::Serve = command {
        return process::run(async |shutdown| serve(config, shutdown).await);
    }
    process::run_command(async {
        let installation = setup::installation(config)?;
        match command {
            Command::Join(join) => join.run(&installation).await,
            Command::Manual(manual) => manual.write(Arguments::command()),
            Command::Doctor => {
                installation.switch_to_service_user()?;
                setup::doctor(&installation, &load(config)?.0).await
            }
            Command::Stop { name } => {
                installation.switch_to_service_user()?;
                setup::stop(&load(config)?.0, &name).await
            }
            Command::Check | Command::Serve => {
                installation.switch_to_service_user()?;
                load(config)?;
                Ok(())
            }
        }
    })
}

fn load(config: Option<&Path>) -> anyhow::Result<(Settings, Reader)> {
    let mut reader = Reader::load(&Settings::SOURCES, config)?;
    Ok((reader.complete(Settings::read)?, reader))
}

async fn serve(config: Option<&Path>, shutdown: CancellationToken) -> anyhow::Result<()> {
    let (settings, reader) = load(config)?;
    logging::start(settings.log_level, &reader);
    let reloads = Reloads::listen(reader)?;
    let agent = Agent::open(settings).await?;
    let controls = agent.controls();
    let reload = || {
        let (settings, reader) = load(config)?;
        controls.reload(&settings)?;
        Ok(reader)
    };
    tokio::select! {
        () = agent.serve(shutdown) => Ok(()),
        never = reloads.serve(RELOADABLE, reload) => match never {},
        never = systemd::report_health(controls.loops(), || controls.status()) => match never {},
    }
}
