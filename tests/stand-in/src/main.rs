//! A stand-in for the cTrader CLI, for tests and the demo. It is not cTrader.
//!
//! It is strict about the documented command line and prints the documented lines. Whatever the
//! `.algo` file contains, it trades a moving-average cross on made-up prices. The parameter `Act`
//! makes it simulate one of the cTrader CLI's known failures; see [`Act`]. With `TradeMillis` it trades by
//! the clock instead, and a run then sends its orders to the simulated broker.

mod act;
mod backtest;
mod clock;
mod command;
mod market;
mod metadata;
mod orders;
mod output;
mod report;
mod run;
#[path = "../../broker/src/waves.rs"]
mod waves;

use std::process::ExitCode;
use std::thread::{park, sleep};
use std::time::Duration;

use crate::act::Act;
use crate::command::Command;
use crate::output::{log, log_connection, print_parameters};

const WRONG_PASSWORD: &str = "wrong-password";
const UNKNOWN_ACCOUNT: &str = "404";

/// An early end: the exit code, and the message that goes to stdout.
struct Exit(u8, String);

impl Exit {
    fn usage(message: impl Into<String>) -> Self {
        Self(
            1,
            format!("Error: {}\nUsage:\n  run <algo>\n  backtest <algo>\n  metadata <algo>", message.into()),
        )
    }
}

impl From<std::io::Error> for Exit {
    fn from(error: std::io::Error) -> Self {
        Self(1, format!("System.IO.IOException: {error}"))
    }
}

fn main() -> ExitCode {
    println!("cfleet console stand-in: this is not cTrader, and its prices are made up");
    let words: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match &words[..] {
        [command, algo] if command == "metadata" => metadata::print(algo),
        _ => Command::parse(words.into_iter()).and_then(|command| perform(&command)),
    };
    let Err(Exit(code, message)) = outcome else {
        return ExitCode::SUCCESS;
    };
    println!("{message}");
    code.into()
}

fn perform(command: &Command) -> Result<(), Exit> {
    let act = Act::named(command.parameters.get("Act").map(String::as_str))?;
    if act == Act::BadUsage {
        return Err(Exit::usage("Parameter acted-out is not allowed"));
    }
    print_parameters(command);
    // Linux has no sandbox, so the cBot gets full access all the same.
    if command.needs_full_access && !command.full_access {
        log("Warning", "The cBot asks for full access, and --full-access was not given.");
        sleep(Duration::from_secs(5));
    }
    if command.backtest.is_none() && command.parameters.values().any(String::is_empty) {
        return Err(Exit::usage("All custom parameters must have a value"));
    }
    log_connection(&format!("Establishing connection using {}...", command.ctid));
    if command.password == WRONG_PASSWORD {
        return Err(Exit(81, "Invalid ctid or password".into()));
    }
    if command.account == UNKNOWN_ACCOUNT {
        return Err(Exit(82, "Account cannot be found.".into()));
    }
    println!("Logged in.");
    match &command.backtest {
        Some(backtest) => backtest::perform(command, backtest, act),
        None => run::trade(command, act),
    }
}

fn hang() -> ! {
    loop {
        park();
    }
}
