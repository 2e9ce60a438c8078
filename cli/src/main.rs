//! `cfleet`, the command line. It speaks only the public HTTP API.

mod accounts;
mod cbots;
mod client;
mod cluster;
mod confirm;
mod copy;
mod describe;
mod files;
mod instances;
mod login;
mod names;
mod nodes;
mod notifications;
mod options;
mod output;
mod params;
mod status;
mod storage;
mod submit;
mod sweep;
mod tokens;
mod users;
mod watch;

use std::io;
use std::process::ExitCode;

use cfleet_api_types::NewInstance;
use cfleet_command_line::Manual;
use cfleet_types::BaseUrl;
use clap::{CommandFactory, Parser};

use crate::client::Client;
use crate::options::{BacktestFlags, RunFlags};
use crate::output::Output;

/// Runs cBots and backtests on a cfleet cluster.
///
/// An instance is named by its name or the start of its id. A command that waits for work exits
/// with that work's failure: the container's exit code, or 1.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The coordinator; by default the one that `cfleet login` saved. CFLEET_TOKEN gives its token
    #[arg(long, global = true, env = "CFLEET_URL", help_heading = "Global options")]
    url: Option<BaseUrl>,
    /// Print JSON in place of tables
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Log in, and save the token for later commands
    Login(login::Login),
    #[command(flatten)]
    Request(Box<Request>),
    #[command(flatten)]
    Manual(Manual),
}

#[derive(clap::Subcommand)]
enum Request {
    /// Revoke and forget the saved token
    Logout,
    /// Show replicas, nodes, the queue and copy profiles at a glance
    Status,
    /// Backtest a cBot, wait, and print the result
    Backtest {
        #[command(flatten)]
        work: submit::Work,
        #[command(flatten, next_help_heading = "Backtest")]
        flags: BacktestFlags,
    },
    /// Backtest many sets of parameters, and rank them
    Sweep(Box<sweep::Arguments>),
    /// List sweeps
    #[command(hide = true)]
    Sweeps,
    /// Start a cBot trading, and wait until it trades
    Run {
        #[command(flatten)]
        work: submit::Work,
        #[command(flatten, next_help_heading = "Run")]
        flags: RunFlags,
        /// Take the name of an ended run whose container is not confirmed dead. The bot may then trade twice
        #[arg(long, requires = "name", help_heading = "Run")]
        force: bool,
    },
    #[command(flatten)]
    Instance(instances::Command),
    /// Download or reset what a run has stored in its home folder
    #[command(subcommand)]
    Home(storage::HomeCommand),
    /// Show how much you store, and make room
    Storage {
        #[command(subcommand)]
        command: Option<storage::StorageCommand>,
    },
    /// List and manage nodes
    #[command(alias = "nodes")]
    Node {
        #[command(subcommand)]
        command: Option<nodes::Command>,
    },
    /// List and store trading accounts
    #[command(alias = "accounts")]
    Account {
        #[command(subcommand)]
        command: Option<accounts::AccountCommand>,
    },
    /// List and upload cBots
    #[command(alias = "cbots")]
    Cbot {
        #[command(subcommand)]
        command: Option<cbots::CbotCommand>,
    },
    /// Read .cbotset files, and save sets of parameters
    #[command(subcommand)]
    Params(params::Command),
    /// Copy one account's trades to others
    Copy {
        #[command(subcommand)]
        command: Option<copy::Command>,
    },
    #[command(flatten)]
    Cluster(cluster::Command),
    #[command(flatten)]
    Notifications(notifications::Command),
    #[command(flatten)]
    Tokens(tokens::Command),
    #[command(flatten)]
    Users(users::Command),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()).await else { return ExitCode::SUCCESS };
    // As when the output goes to `head`.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    error.downcast_ref::<watch::WorkFailed>().map_or(ExitCode::FAILURE, watch::WorkFailed::exit_code)
}

async fn run(Arguments { url, json, command }: Arguments) -> anyhow::Result<()> {
    let out = Output { json };
    let request = match command {
        Command::Login(login) => return login.run(url, out).await,
        Command::Manual(manual) => return manual.write(Arguments::command()),
        Command::Request(request) => *request,
    };
    // These need no cluster.
    match &request {
        Request::Params(params::Command::Show { file }) => return params::show(file, out),
        Request::Copy { command: Some(copy::Command::Symbols(copy::symbols::Command::Check { file })) } => {
            return copy::symbols::check(file, out);
        }
        _ => {}
    }
    let client = &Client::configured(url)?;
    match request {
        Request::Logout => login::log_out(client, out).await,
        Request::Status => status::show(client, out).await,
        Request::Backtest { work, flags } => work.submit(flags.request(), client, out).await,
        Request::Sweep(sweep) => sweep.run(client, out).await,
        Request::Sweeps => sweep::list(client, 50, out).await,
        Request::Params(command) => command.run(client, out).await,
        Request::Run { work, flags, force } => {
            let request = NewInstance { force: force.then_some(true), ..flags.request() };
            work.submit(request, client, out).await
        }
        Request::Instance(command) => command.run(client, out).await,
        Request::Home(command) => command.run(client, out).await,
        Request::Storage { command } => {
            command.unwrap_or(storage::StorageCommand::Show).run(client, out).await
        }
        Request::Node { command } => command.unwrap_or(nodes::Command::List).run(client, out).await,
        Request::Account { command } => {
            command.unwrap_or(accounts::AccountCommand::List).run(client, out).await
        }
        Request::Cbot { command } => command.unwrap_or(cbots::CbotCommand::List).run(client, out).await,
        Request::Copy { command } => command.unwrap_or(copy::Command::List).run(client, out).await,
        Request::Notifications(command) => command.run(client, out).await,
        Request::Tokens(command) => command.run(client, out).await,
        Request::Users(command) => command.run(client, out).await,
        Request::Cluster(command) => command.run(client, out).await,
    }
}
