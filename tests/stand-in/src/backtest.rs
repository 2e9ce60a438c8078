//! The `backtest` command, after the login.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use crate::act::Act;
use crate::clock::ClockStrategy;
use crate::command::{Backtest, Command};
use crate::output::{log, log_instance, log_progress};
use crate::{Exit, hang, market, report};

const EXCEPTION: &str = "Message expected\nSystem.InvalidOperationException: Message expected";

pub fn perform(command: &Command, backtest: &Backtest, act: Act) -> Result<(), Exit> {
    let aborted = || Exit(1, format!("{{\n\t\"Equity\":,\n\t\"NetProfit\":-\n}}\n{EXCEPTION}"));
    let Some(mut bars) = market::bars(&command.symbol, command.bar_length, backtest) else {
        log_progress("Backtesting", 0.0);
        return Err(aborted());
    };
    log_progress(&format!("Loading {}, {}", command.symbol, command.period), 100.0);
    let by_clock = ClockStrategy::of(command)?;
    if act == Act::NoData || bars.is_empty() && by_clock.is_none() {
        return Err(aborted());
    }
    log_instance(command, "Info", "started.");
    if act == Act::CrashInHandler {
        log("Error", "Crashed in OnBar event with NullReferenceException: acted out");
    }
    let pace = Duration::from_millis(command.number("StepMillis", 0.0)? as u64);
    for step in 0..if act == Act::StopOut { 1 } else { 10 } {
        log_progress("Backtesting", f64::from(step) * 11.1);
        sleep(pace);
        if act == Act::Freeze && step == 4 {
            hang();
        }
    }
    if act == Act::Stall || act == Act::ColdCache && !warm_cache(backtest)? {
        log_instance(command, "Error", "aborted by timeout.");
        return Err(Exit(1, EXCEPTION.into()));
    }
    if act == Act::StopOut {
        bars.truncate(bars.len() / 10);
        log_instance(
            command,
            "Info",
            "Backtesting STOPPED because Margin Level dropped below Stop Out Level.",
        );
    } else {
        log_instance(command, "Info", "stopped.");
    }

    let outcome = match (act, by_clock) {
        (Act::ZeroedReport, _) => market::Outcome::default(),
        (_, Some(strategy)) => strategy.backtest(backtest),
        _ => market::cross_averages(&bars, command, backtest)?,
    };
    let report = report::json(command, backtest, &outcome);
    let mut text = report.to_string();
    if act == Act::CutReport {
        text.truncate(text.floor_char_boundary(text.len() / 2));
    }
    if act != Act::NoReport {
        backtest.json_path.iter().try_for_each(|path| std::fs::write(path, &text))?;
        backtest.html_path.iter().try_for_each(|path| std::fs::write(path, report::html(&text)))?;
        backtest.monte_carlo.iter().try_for_each(|(path, result)| std::fs::write(path, result))?;
    }
    println!("{}", report::summary(&report));
    if act == Act::ThrowAfterReport {
        println!("{EXCEPTION}");
    }
    if matches!(act, Act::HangAfterReport | Act::ThrowAfterReport) || !command.exit_on_stop {
        hang();
    }
    Ok(())
}

/// Fills the cache of market data, and returns whether it had been filled already.
fn warm_cache(backtest: &Backtest) -> std::io::Result<bool> {
    let Some(folder) = &backtest.cache_path else { return Ok(false) };
    let mark = Path::new(folder).join("stand-in-ticks");
    let was_warm = mark.exists();
    std::fs::write(mark, "").map(|()| was_warm)
}
