//! `cfleet`, the command line. It speaks only the public HTTP API.

mod accounts;
mod batch;
mod cbots;
mod chart;
mod client;
mod cluster;
mod compare;
mod confirm;
mod copy;
mod describe;
mod desk;
mod drift;
mod files;
mod flatten;
mod guards;
mod instances;
mod join_tokens;
mod login;
mod logs;
mod money;
mod names;
mod nodes;
mod notifications;
mod options;
mod output;
mod params;
mod pools;
mod progress;
mod rollouts;
mod second_factor;
mod selection;
mod shares;
mod status;
mod storage;
mod submit;
mod sweep;
#[cfg(test)]
mod tests;
mod tokens;
mod update;
mod users;
mod watch;
mod watched_accounts;

use std::io;
use std::process::ExitCode;

use cfleet_command_line::Manual;
use cfleet_types::{BaseUrl, Name};
use clap::{CommandFactory, Parser};

use crate::client::Client;

use crate::output::Output;

/// Runs cBots, backtests and copy trading on a cfleet cluster.
///
/// An instance is one run or one backtest. A command takes its name, or the first 4 or more characters of
/// its id. Durations are written like 30s, 15m, 8h or 7d.
///
/// If a command waits for work and that work fails, the command exits with the container's exit code, or 1.
///
/// Commands use the token that `cfleet login` saved, unless the environment variable CFLEET_TOKEN has one.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The coordinator's URL. The default is the one that `cfleet login` saved, or else
    /// `http://127.0.0.1:7400`
    #[arg(long, global = true, env = "CFLEET_URL", help_heading = "Global options")]
    url: Option<BaseUrl>,
    /// Work on the desk of the colleague with this e-mail address, who shares it with you
    #[arg(long, global = true, env = "CFLEET_DESK", value_name = "EMAIL", help_heading = "Global options")]
    desk: Option<Name>,
    /// Print JSON in place of tables
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

/// Every top-level command.
#[derive(clap::Subcommand)]
enum Command {
    /// Log in to a coordinator, and save the token for later commands
    Login(login::Login),
    #[command(flatten)]
    Request(Box<Request>),
    /// Show what applying a desk file would change, and which runs would restart. The exit code is 0 if nothing would
    /// change, 1 if something would, and 2 for an error
    Diff(desk::Arguments),
    /// Print the JSON Schema of a desk file, for an editor
    DeskSchema,
    #[command(flatten)]
    Manual(Manual),
}

/// The top-level commands that send requests with a token.
#[derive(clap::Subcommand)]
enum Request {
    /// Log out: revoke the token, and forget it
    Logout,
    /// Show the cluster's replicas, nodes, queue and copy profiles at a glance
    Status,
    /// Backtest a cBot on past prices, wait for the end, and print the result
    Backtest(submit::Backtest),
    /// Backtest a cBot with many sets of parameters, and rank the results. The subcommands manage sweeps that
    /// exist
    Sweep(Box<sweep::Arguments>),
    /// Set backtests side by side: what differs between them, their figures and their curves
    Compare(compare::Arguments),
    /// List your sweeps
    #[command(hide = true)]
    Sweeps,
    /// Start a cBot trading on an account, and wait until it trades. It runs until it is stopped
    Run(submit::Run),
    #[command(flatten)]
    Instance(instances::Command),
    #[command(flatten)]
    Batch(batch::Command),
    #[command(flatten)]
    Update(update::Command),
    #[command(flatten)]
    Desk(desk::Command),
    #[command(flatten)]
    Money(money::Command),
    /// Backtest a run's own revisions over the time in which they were live, and compare the trades
    Drift(drift::Arguments),
    /// Flatten every linked account, and stop the cBots on all other accounts
    Panic(flatten::Flags),
    /// Follow or cancel flattenings, which close positions. Without a subcommand, list them
    #[command(alias = "flattenings")]
    Flattening {
        #[command(subcommand)]
        command: Option<flatten::Command>,
    },
    /// Watch, pause or cancel rollouts, which update runs. Without a subcommand, list them
    #[command(alias = "rollouts")]
    Rollout {
        #[command(subcommand)]
        command: Option<rollouts::Command>,
    },
    /// Download or reset what a run has stored in its home folder
    #[command(subcommand)]
    Home(storage::HomeCommand),
    /// Show how much you store in the cluster, and make room. Without a subcommand, show the amounts
    Storage {
        #[command(subcommand)]
        command: Option<storage::StorageCommand>,
    },
    /// Manage nodes, the machines that run cBots. Without a subcommand, list them
    #[command(alias = "nodes")]
    Node {
        #[command(subcommand)]
        command: Option<nodes::Command>,
    },
    /// Store the accounts that cBots log in to, and watch, guard or flatten linked ones. Without a subcommand, list
    /// the stored accounts
    #[command(alias = "accounts")]
    Account {
        #[command(subcommand)]
        command: Option<accounts::Command>,
    },
    /// Upload and manage cBots. Without a subcommand, list them
    #[command(alias = "cbots")]
    Cbot {
        #[command(subcommand)]
        command: Option<cbots::Command>,
    },
    /// Read .cbotset files, and save sets of parameters
    #[command(subcommand)]
    Params(params::Command),
    /// Copy one account's trades to other accounts. Without a subcommand, list your copy profiles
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
    /// Share your desk, which is all your work, with colleagues. Without a subcommand, list the shares
    #[command(alias = "shares")]
    Share {
        #[command(subcommand)]
        command: Option<shares::Command>,
    },
    /// Make your login need a code from an authenticator app. Without a subcommand, say whether it does
    SecondFactor {
        #[command(subcommand)]
        command: Option<second_factor::Command>,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let is_diff = matches!(arguments.command, Command::Diff(_));
    let error = match run(arguments).await {
        Ok(code) => return code,
        Err(error) => error,
    };
    if is_diff {
        eprintln!("error: {error:#}");
        return ExitCode::from(desk::HAS_CHANGES + 1);
    }
    // A reader that closes the pipe early, as `head` does, is not a failure.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    error.downcast_ref::<watch::WorkFailed>().map_or(ExitCode::FAILURE, watch::WorkFailed::exit_code)
}

async fn run(Arguments { url, desk, json, command }: Arguments) -> anyhow::Result<ExitCode> {
    let out = Output { json };
    match command {
        Command::Login(login) => login.run(url, out).await?,
        Command::Manual(manual) => manual.write(Arguments::command())?,
        Command::DeskSchema => desk::print_schema()?,
        Command::Request(request) => send(*request, url, desk, out).await?,
        Command::Diff(arguments) => {
            if arguments.diff(&connect(url, desk).await?, out).await? {
                return Ok(desk::HAS_CHANGES.into());
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn connect(url: Option<BaseUrl>, desk: Option<Name>) -> anyhow::Result<Client> {
    let mut client = Client::configured(url)?;
    if let Some(desk) = desk {
        client.desk = Some(shares::find_desk(&client, &desk).await?);
    }
    Ok(client)
}

async fn send(request: Request, url: Option<BaseUrl>, desk: Option<Name>, out: Output) -> anyhow::Result<()> {
    // These commands only read a local file, so they must work without a login.
    match &request {
        Request::Params(params::Command::Show { file }) => return params::show(file, out),
        Request::Copy { command: Some(copy::Command::Symbols(copy::symbols::Command::Check { file })) } => {
            return copy::symbols::check(file, out);
        }
        _ => {}
    }
    // These commands are about the user, and must work while a required second factor is missing.
    let is_personal =
        matches!(request, Request::Logout | Request::SecondFactor { .. } | Request::Share { .. });
    let client = &connect(url, desk.filter(|_| !is_personal)).await?;
    match request {
        Request::Logout => login::log_out(client, out).await,
        Request::Status => status::show(client, out).await,
        Request::Backtest(backtest) => backtest.run(client, out).await,
        Request::Sweep(sweep) => sweep.run(client, out).await,
        Request::Compare(arguments) => arguments.run(client, out).await,
        Request::Sweeps => sweep::list(client, 50, out).await,
        Request::Params(command) => command.run(client, out).await,
        Request::Run(run) => run.run(client, out).await,
        Request::Instance(command) => command.run(client, out).await,
        Request::Batch(command) => command.run(client, out).await,
        Request::Update(command) => command.run(client, out).await,
        Request::Rollout { command } => command.unwrap_or(rollouts::Command::List).run(client, out).await,
        Request::Money(command) => command.run(client, out).await,
        Request::Drift(arguments) => arguments.run(client, out).await,
        Request::Panic(flags) => flags.panic(client, out).await,
        Request::Flattening { command } => command.unwrap_or(flatten::Command::List).run(client, out).await,
        Request::Desk(command) => command.run(client, out).await,
        Request::Home(command) => command.run(client, out).await,
        Request::Storage { command } => {
            command.unwrap_or(storage::StorageCommand::Show).run(client, out).await
        }
        Request::Node { command } => command.unwrap_or(nodes::Command::List).run(client, out).await,
        Request::Account { command } => command.unwrap_or(accounts::Command::List).run(client, out).await,
        Request::Cbot { command } => command.unwrap_or(cbots::Command::List).run(client, out).await,
        Request::Copy { command } => command.unwrap_or(copy::Command::List).run(client, out).await,
        Request::Notifications(command) => command.run(client, out).await,
        Request::Tokens(command) => command.run(client, out).await,
        Request::Users(command) => command.run(client, out).await,
        Request::Share { command } => command.unwrap_or(shares::Command::List).run(client, out).await,
        Request::SecondFactor { command } => {
            command.unwrap_or(second_factor::Command::Show).run(client, out).await
        }
        Request::Cluster(command) => command.run(client, out).await,
    }
}
