//! The `run` command, after the login.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use crate::act::Act;
use crate::clock::ClockStrategy;
use crate::command::Command;
use crate::output::{log, log_connection, log_instance};
use crate::{Exit, market, orders};

const LOST: &str = "The connection has been lost. Reconnecting...";
const RESTORED: &str = "The connection has been restored.";

#[tokio::main(flavor = "current_thread")]
pub async fn trade(command: &Command, act: Act) -> Result<(), Exit> {
    let mut terminate = signal(SignalKind::terminate())?;
    println!("Starting cBot...");
    // An unknown symbol leaves the cTrader CLI running, with no error.
    if act == Act::NeverStart || !market::is_known(command.symbol.trim_end_matches(".b")) {
        terminate.recv().await;
        return Err(Exit(143, String::new()));
    }
    let starts = count_start()?;
    log_instance(command, "Info", "started.");
    log("Info", &format!("This is start number {starts}."));
    match act {
        Act::LoseConnection | Act::LoginLoop | Act::Blip => log_connection(LOST),
        Act::Quit => return Ok(()),
        Act::Crash | Act::CrashAndHang => log_instance(command, "Error", "crashed with error \"acted out\""),
        Act::StopItself | Act::StopItselfAndHang => println!("cBot stopped itself"),
        _ => {}
    }
    if matches!(act, Act::Crash | Act::StopItself) && command.exit_on_stop {
        return Ok(());
    }
    let strategy = ClockStrategy::of(command)?;
    let mut trading = pin!(async {
        match strategy {
            Some(strategy) => orders::trade(command, strategy).await,
            None => std::future::pending().await,
        }
    });
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            never = &mut trading => match never {},
            () = tokio::time::sleep(Duration::from_secs(1)) => {}
        }
        match act {
            Act::LoginLoop => {
                println!("Login failed. Retrying in 1 seconds...");
                log_connection(LOST);
                log_connection(RESTORED);
            }
            Act::Blip if Path::new("/mnt/work/back").exists() => log_connection(RESTORED),
            Act::CrashInHandler => {
                log("Error", "Crashed in OnTick event with NullReferenceException: acted out")
            }
            Act::LoseConnection
            | Act::Crash
            | Act::CrashAndHang
            | Act::StopItself
            | Act::StopItselfAndHang => {}
            _ => log("Info", "The stand-in saw a made-up tick."),
        }
    }
    if act == Act::DieOnSigterm {
        return Err(Exit(143, String::new()));
    }
    log_instance(command, "Info", "stopped by user.");
    Ok(())
}

/// Keeps a count where the desktop keeps a cBot's `LocalStorage`. That the image does the same is unconfirmed.
fn count_start() -> std::io::Result<u32> {
    let home = PathBuf::from(std::env::var_os("HOME").unwrap_or("/root".into()));
    let folder = home.join("cAlgo/LocalStorage/cBots/stand-in");
    let earlier = std::fs::read_to_string(folder.join("starts")).ok().and_then(|text| text.parse().ok());
    let starts = earlier.unwrap_or(0) + 1;
    std::fs::create_dir_all(&folder)?;
    std::fs::write(folder.join("starts"), starts.to_string())?;
    Ok(starts)
}
