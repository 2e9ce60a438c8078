//! What a cBot is doing, by the console's own word.

use cfleet_types::{Activity, Kind};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

/// What the console's output has said so far.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub activity: Activity,
    /// Of loading or backtesting.
    pub percent: Option<Decimal>,
    /// Counts a backtest's advances, and a run's turns between trading and not.
    pub steps: u64,
}

impl Default for Reading {
    fn default() -> Self {
        Self { activity: Activity::Connecting, percent: None, steps: 0 }
    }
}

impl Reading {
    /// The lines that are lost may have told of a login, so the cBot gets the benefit of the doubt.
    pub fn after_gap(self, kind: Kind) -> Self {
        self.after(kind, "Logged in.")
    }

    pub fn after(self, kind: Kind, line: &str) -> Self {
        let (activity, percent) = match kind {
            Kind::Run => (run_after(self.activity, line), None),
            Kind::Backtest => match (progress(line), run_after(self.activity, line)) {
                (Some((activity, percent)), _) => (activity, Some(percent)),
                _ if self.activity.is_past_login() => return self,
                (None, Activity::Trading) => (Activity::Loading, None),
                (None, trouble) => (trouble, None),
            },
        };
        // Going round between troubles is no step, or a loop of failed logins would never grow old.
        let is_step = (activity, percent) != (self.activity, self.percent)
            && (activity.is_past_login() || self.activity.is_past_login());
        Self { activity, percent, steps: self.steps + u64::from(is_step) }
    }
}

/// Reads a line such as `Progress | Backtesting | 56.78 % |`.
fn progress(line: &str) -> Option<(Activity, Decimal)> {
    let mut fields = line.split('|').map(str::trim);
    fields.next().filter(|first| *first == "Progress")?;
    let activity =
        if fields.next()?.starts_with("Loading") { Activity::Loading } else { Activity::Backtesting };
    Some((activity, fields.next()?.strip_suffix('%')?.trim().parse().ok()?))
}

fn run_after(before: Activity, line: &str) -> Activity {
    let (level, text) = level_and_text(line);
    // A cBot's `Print` has the level `Info`, so it cannot raise an alarm.
    let console_says = |start: &str| level != "Info" && text.starts_with(start);
    match before {
        _ if text == "Logged in." || text.starts_with("CBot instance [") && text.ends_with("] started.") => {
            Activity::Trading
        }
        // The later lines of a `Print` have no level, so these two words alone do not end trading.
        _ if before != Activity::Trading && console_says("Login failed") => Activity::FailingLogin,
        _ if console_says("Login failed. Retrying") || console_says("All login retry attempts failed") => {
            Activity::FailingLogin
        }
        Activity::Trading if console_says("The connection has been lost") => Activity::Reconnecting,
        // After a failed login the console says this too, and yet the cBot gets no prices.
        Activity::Reconnecting if text == "The connection has been restored." => Activity::Trading,
        _ => before,
    }
}

/// A line is `time | level | text`, and may lack the level or both.
fn level_and_text(line: &str) -> (&str, &str) {
    let is_time =
        |text: &str| text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(char::is_alphabetic);
    let rest =
        line.split_once(" | ").filter(|(first, _)| is_time(first)).map_or(line, |(_, rest)| rest).trim();
    rest.split_once(" | ")
        .filter(|(level, _)| ["Info", "Trade", "Warning", "Error"].contains(level))
        .unwrap_or(("", rest))
}

#[cfg(test)]
mod tests {
    use Activity::*;

    use super::*;

    fn follow(kind: Kind, script: &[(&str, Activity, u64)]) {
        script.iter().fold(Reading::default(), |before, (line, activity, steps)| {
            let after = before.after(kind, &line.replace("TIME", "31/01/2025 09:30:00.123"));
            assert_eq!((after.activity, after.steps), (*activity, *steps), "{line}");
            after
        });
    }

    #[test]
    fn a_run_is_trading_only_while_it_is_logged_in() {
        follow(
            Kind::Run,
            &[
                ("| Note | Login failed | cbotset |", Connecting, 0),
                ("TIME | The connection has been established.", Connecting, 0),
                ("Logged in.\r\n", Trading, 1),
                ("TIME | Info | Login failed", Trading, 1),
                ("Login failed", Trading, 1),
                ("TIME | The connection has been lost. Reconnecting...", Reconnecting, 2),
                ("TIME | The connection has been restored.", Trading, 3),
                ("TIME | Warning | The connection has been lost. Reconnecting...", Reconnecting, 4),
                ("Login failed. Retrying in 4 seconds...", FailingLogin, 4),
                ("TIME | The connection has been lost. Reconnecting...", FailingLogin, 4),
                ("TIME | The connection has been restored.", FailingLogin, 4),
                ("TIME | Info | Logged in.", Trading, 5),
            ],
        );
    }

    #[test]
    fn a_backtest_advances_only_when_its_progress_changes() {
        follow(
            Kind::Backtest,
            &[
                ("Login failed", FailingLogin, 0),
                ("Logged in.", Loading, 1),
                ("Progress | Loading EURUSD, h1 | 12.34 % |", Loading, 2),
                ("Progress | Backtesting | 12.34 % |", Backtesting, 3),
                ("Progress | Backtesting | 12.34 % |", Backtesting, 3),
                ("TIME | Info | Progress | mine | 5 % |", Backtesting, 3),
                ("Logged in.", Backtesting, 3),
                ("Progress | Backtesting | 12.35 % |", Backtesting, 4),
            ],
        );
    }
}
