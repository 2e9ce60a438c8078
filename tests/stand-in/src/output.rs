//! Prints lines in the formats of the cTrader CLI.

use chrono::Utc;

use crate::command::Command;

const TIME: &str = "%d/%m/%Y %H:%M:%S%.3f";
const VALUE_WIDTH: usize = 25;

pub fn log(level: &str, text: &str) {
    println!("{} | {level} | {text}", Utc::now().format(TIME));
}

/// Prints one of the cTrader CLI's lines about its connection, which have no level.
pub fn log_connection(text: &str) {
    println!("{} | {text}", Utc::now().format(TIME));
}

/// Prints a line about the cBot as a whole, which has no time.
pub fn log_instance(command: &Command, level: &str, message: &str) {
    println!("{level} | CBot instance [stand-in, {}, {}] {message}", command.symbol, command.period);
}

pub fn log_progress(task: &str, percent: f64) {
    println!("Progress | {task} | {percent:.2} % |");
}

/// A value that is too long for its column is shortened. Where the real cTrader CLI cuts it is unconfirmed.
pub fn print_parameters(command: &Command) {
    let rows = command.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str(), "cbotset"));
    for (name, value, source) in [("Name", "Value", "Source")].into_iter().chain(rows) {
        let value = if value.chars().count() > VALUE_WIDTH {
            format!("{value:.width$}...", width = VALUE_WIDTH - 3)
        } else {
            value.to_owned()
        };
        println!("| {name:20} | {value:VALUE_WIDTH$} | {source:20} |");
    }
}
