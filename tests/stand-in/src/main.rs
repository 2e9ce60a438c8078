//! A stand-in for the cTrader console, for tests and the demo. It is not cTrader.
//!
//! It is strict about the documented command line and prints the documented lines. Whatever the
//! `.algo` file holds, it trades a moving-average cross on made-up prices. The parameter `Act`
//! makes it act out one of the console's known failures; see [`Act`].

mod command;
mod market;
mod metadata;
mod report;

use std::process::ExitCode;
use std::thread::{park, sleep};
use std::time::Duration;

use chrono::Utc;
use command::{Backtest, Command};
use tokio::signal::unix::{SignalKind, signal};

const WRONG_PASSWORD: &str = "wrong-password";
const TIME: &str = "%d/%m/%Y %H:%M:%S%.3f";
const UNKNOWN_ACCOUNT: &str = "404";

/// A way to go wrong that the command line alone cannot cause.
#[derive(Clone, Copy, PartialEq)]
enum Act {
    Normal,
    NoData,
    Stall,
    Freeze,
    /// Loses its connection until the file `/mnt/work/back` appears.
    Blip,
    ZeroedReport,
    CutReport,
    NoReport,
    HangAfterReport,
    LoginLoop,
    LoseConnection,
    CrashInHandler,
    StopItself,
    DieOnSigterm,
}

impl Act {
    fn named(name: Option<&str>) -> Result<Self, Exit> {
        Ok(match name {
            None | Some("normal") => Self::Normal,
            Some("no-data") => Self::NoData,
            Some("stall") => Self::Stall,
            Some("freeze") => Self::Freeze,
            Some("blip") => Self::Blip,
            Some("zeroed-report") => Self::ZeroedReport,
            Some("cut-report") => Self::CutReport,
            Some("no-report") => Self::NoReport,
            Some("hang-after-report") => Self::HangAfterReport,
            Some("login-loop") => Self::LoginLoop,
            Some("lose-connection") => Self::LoseConnection,
            Some("crash-in-handler") => Self::CrashInHandler,
            Some("stop-itself") => Self::StopItself,
            Some("die-on-sigterm") => Self::DieOnSigterm,
            Some(other) => return Err(Exit::usage(format!("The stand-in cannot act out {other}"))),
        })
    }
}

/// An early end: the exit code, and the message that goes to stdout.
struct Exit(u8, String);

impl Exit {
    fn usage(message: impl Into<String>) -> Self {
        Self(1, message.into())
    }

    fn aborted() -> Self {
        Self(0, "{\"Equity\":,\nSystem.InvalidOperationException: Message expected".into())
    }
}

impl From<std::io::Error> for Exit {
    fn from(error: std::io::Error) -> Self {
        Self::usage(error.to_string())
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

fn log(level: &str, text: &str) {
    println!("{} | {level} | {text}", Utc::now().format(TIME));
}

/// The console's own news of its connection has no level.
fn tell(text: &str) {
    println!("{} | {text}", Utc::now().format(TIME));
}

fn perform(command: &Command) -> Result<(), Exit> {
    let act = Act::named(command.parameters.get("Act").map(String::as_str))?;
    println!("| Name | Value | Source |");
    for (name, value) in &command.parameters {
        println!("| {name} | {value} | cbotset |");
    }
    if command.needs_full_access && !command.full_access {
        return Err(Exit::usage("Additional AccessRights are required."));
    }
    if command.backtest.is_none() && command.parameters.values().any(String::is_empty) {
        return Err(Exit::usage("All custom parameters must have a value"));
    }
    log("Info", &format!("Logging in as {}...", command.ctid));
    if command.password == WRONG_PASSWORD {
        return Err(Exit(81, "Invalid ctid or password".into()));
    }
    if command.account == UNKNOWN_ACCOUNT {
        return Err(Exit(82, "Account cannot be found...".into()));
    }
    log("Info", "Logged in.");

    match &command.backtest {
        Some(backtest) => run_backtest(command, backtest, act)?,
        None => return trade(command, act),
    }
    if act == Act::HangAfterReport || !command.exit_on_stop {
        hang();
    }
    Ok(())
}

fn hang() -> ! {
    loop {
        park();
    }
}

fn run_backtest(command: &Command, backtest: &Backtest, act: Act) -> Result<(), Exit> {
    let bars = market::bars(&command.symbol, command.bar_length, backtest).ok_or_else(Exit::aborted)?;
    println!("Progress | Loading {}, {} | 100.00 % |", command.symbol, command.period);
    if act == Act::NoData || bars.is_empty() {
        return Err(Exit::aborted());
    }
    let pace = Duration::from_millis(command.number("StepMillis", 0.0)? as u64);
    for step in 0..10 {
        println!("Progress | Backtesting | {:.2} % |", f64::from(step) * 11.1);
        sleep(pace);
        if act == Act::Freeze && step == 4 {
            hang();
        }
    }
    if act == Act::Stall {
        return Err(Exit(0, "Backtesting was aborted by timeout".into()));
    }

    let mut outcome = market::cross_averages(&bars, command, backtest)?;
    if act == Act::ZeroedReport {
        outcome = market::Outcome::default();
    }
    let report = report::json(command, backtest, &outcome);
    let mut text = report.to_string();
    if act == Act::CutReport {
        text.truncate(text.floor_char_boundary(text.len() / 2));
    }
    if act != Act::NoReport {
        backtest.json_path.iter().try_for_each(|path| std::fs::write(path, &text))?;
        backtest.html_path.iter().try_for_each(|path| std::fs::write(path, report::html(&text)))?;
    }
    println!("{}", report::summary(&report));
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn trade(command: &Command, act: Act) -> Result<(), Exit> {
    let mut terminate = signal(SignalKind::terminate())?;
    let instance = format!("CBot instance [stand-in, {}, {}]", command.symbol, command.period);
    log("Info", &format!("{instance} started."));
    match act {
        Act::LoseConnection | Act::LoginLoop | Act::Blip => {
            tell("The connection has been lost. Reconnecting...")
        }
        Act::CrashInHandler => log("Error", "Crashed in OnTick event with NullReferenceException: acted out"),
        Act::StopItself => {
            log("Info", "cBot stopped itself");
            log("Info", &format!("{instance} stopped."));
            if command.exit_on_stop {
                return Ok(());
            }
        }
        _ => {}
    }
    while tokio::time::timeout(Duration::from_secs(1), terminate.recv()).await.is_err() {
        match act {
            Act::LoginLoop => {
                println!("Login failed. Retrying in 1 seconds...");
                tell("The connection has been lost. Reconnecting...");
                tell("The connection has been restored.");
            }
            Act::Blip if std::path::Path::new("/mnt/work/back").exists() => {
                tell("The connection has been restored.")
            }
            Act::LoseConnection | Act::StopItself => {}
            _ => log("Info", "The stand-in saw a made-up tick."),
        }
    }
    if act == Act::DieOnSigterm {
        return Err(Exit(143, String::new()));
    }
    log("Info", &format!("{instance} stopped by user."));
    Ok(())
}
