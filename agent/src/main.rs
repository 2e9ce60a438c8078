use std::path::PathBuf;
use std::process::ExitCode;

use cfleet_agent::{Agent, Settings};
use cfleet_service::process;
use cfleet_service::settings::Reader;
use clap::Parser;

/// Runs cfleet's containers on this Docker host.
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
    /// Serve the node protocol, and register with the coordinators in `main_url`
    Serve,
}

fn main() -> ExitCode {
    let Arguments { config, command: Command::Serve } = Arguments::parse();
    process::run(async |shutdown| {
        let mut reader = Reader::load(&Settings::SOURCES, config.as_deref())?;
        let settings = reader.complete(Settings::read)?;
        process::start_logging(settings.log_level, &reader);
        let agent = Agent::open(settings).await?;
        process::announce_ready();
        agent.serve(shutdown).await;
        Ok(())
    })
}
