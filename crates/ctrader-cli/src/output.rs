//! What a cBot is doing, as far as the output of the cTrader CLI shows.

use cfleet_types::{Activity, Kind, keyword};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::line::Line;

/// For how many further lines a sign of the cBot's end counts. A cBot can print anything, so a sign that is followed
/// by more than this was not real.
const LINES_AFTER_ENDING: u16 = 1000;

keyword! {
    /// Why the cTrader CLI says that its cBot has ended. Where it gives several reasons, the first in this list
    /// counts.
    Ending {
        /// The cBot called `Stop()`.
        StoppedItself = "stoppedItself",
        /// The cTrader CLI was sent SIGTERM.
        Signalled = "signalled",
        /// An error has ended the cBot.
        Crashed = "crashed",
    }
}

/// What the output of the cTrader CLI has shown so far. It is updated line by line with [`Self::after`].
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct OutputState {
    /// What the cBot is doing after the latest line.
    pub activity: Activity,
    /// How far a backtest has come with loading or backtesting, from 0 to 100. It is absent before its first line of
    /// progress, and for a run.
    pub percent: Option<Decimal>,
    /// How often a backtest has advanced, or a run has changed between trading and not trading. While this number
    /// stays the same, the cBot has made no progress.
    pub steps: u64,
    /// How often one of the cBot's event handlers has thrown an exception.
    #[serde(default)]
    pub handler_crashes: u32,
    /// Whether the line that says that the cBot has started is yet to come.
    #[serde(default)]
    is_awaiting_start: bool,
    /// The latest sign of an end, and how many lines have come since.
    #[serde(default)]
    ending: Option<(Ending, u16)>,
}

impl Default for OutputState {
    fn default() -> Self {
        Self {
            activity: Activity::Connecting,
            percent: None,
            steps: 0,
            handler_crashes: 0,
            is_awaiting_start: true,
            ending: None,
        }
    }
}

impl OutputState {
    /// Reads a whole log from its start.
    pub fn of(kind: Kind, log: &str) -> Self {
        log.lines().fold(Self::default(), |state, line| state.after(kind, line))
    }

    /// Returns why the cBot has ended, if the latest lines say that it has.
    pub fn ending(self) -> Option<Ending> {
        self.ending.map(|(ending, _)| ending)
    }

    /// Returns the state after some lines were lost. The cBot then counts as started and logged in, since only a cBot
    /// that is at work prints so much, and the lost lines may have announced its start.
    pub fn after_gap(self, kind: Kind) -> Self {
        Self { is_awaiting_start: false, ..self }.after(kind, "Logged in.")
    }

    /// Returns the state after one more line of output.
    pub fn after(self, kind: Kind, text: &str) -> Self {
        let line = Line::parse(text);
        let ending = self.ending_after(line);
        let (activity, percent) = match kind {
            Kind::Run if matches!(ending, Some((Ending::StoppedItself | Ending::Crashed, _))) => {
                (Activity::Ended, None)
            }
            // So many lines have followed the sign of an end that the cBot must have printed it itself.
            Kind::Run if self.activity == Activity::Ended => (Activity::Trading, None),
            Kind::Run => (self.activity_after(line), None),
            Kind::Backtest => match (progress(text), self.activity_after(line)) {
                (Some((activity, percent)), _) => (activity, Some(percent)),
                _ if self.activity.is_working() => (self.activity, self.percent),
                (None, Activity::Starting | Activity::Trading) => (Activity::Loading, None),
                (None, trouble) => (trouble, None),
            },
        };
        let has_changed = activity != self.activity || percent != self.percent;
        // A change from one trouble to another is no step. Otherwise a loop of failed logins would look like progress,
        // and never count as unhealthy.
        let is_step = has_changed && (activity.is_working() || self.activity.is_working());
        Self {
            activity,
            percent,
            steps: self.steps + u64::from(is_step),
            handler_crashes: self.handler_crashes.saturating_add(handler_crash(text).is_some().into()),
            is_awaiting_start: self.is_awaiting_start && !is_start(line),
            ending,
        }
    }

    /// Returns the sign of an end that counts after this line, with the number of lines since that sign.
    fn ending_after(self, line: Line) -> Option<(Ending, u16)> {
        let earlier = match self.ending {
            Some((ending, lines)) if lines < LINES_AFTER_ENDING => Some((ending, lines + 1)),
            _ => None,
        };
        let in_this_line = ending(line).map(|ending| (ending, 0));
        earlier.into_iter().chain(in_this_line).min()
    }

    /// Returns the activity that follows from a line about the login, the connection or the cBot's start.
    fn activity_after(self, line: Line) -> Activity {
        let logged_in = if self.is_awaiting_start { Activity::Starting } else { Activity::Trading };
        match self.activity {
            _ if is_start(line) => Activity::Trading,
            _ if line.text == "Logged in." => logged_in,
            // The later lines of a `Print` have no level, so these two words alone do not end trading.
            before if before != Activity::Trading && line.cli_says("Login failed") => Activity::FailingLogin,
            _ if line.cli_says("Login failed. Retrying")
                || line.cli_says("All login retry attempts failed") =>
            {
                Activity::FailingLogin
            }
            Activity::Starting | Activity::Trading if line.cli_says("The connection has been lost") => {
                Activity::Reconnecting
            }
            // After a failed login the cTrader CLI says this too, and yet the cBot gets no prices.
            Activity::Reconnecting if line.text == "The connection has been restored." => logged_in,
            before => before,
        }
    }
}

/// Returns what the cTrader CLI says of an exception in an event handler, if the line is about one.
pub fn handler_crash(line: &str) -> Option<&str> {
    let line = Line::parse(line);
    (line.level == "Error" && line.text.starts_with("Crashed in ")).then_some(line.text)
}

fn is_start(line: Line) -> bool {
    line.text.starts_with("CBot instance [") && line.text.ends_with("] started.")
}

fn ending(line: Line) -> Option<Ending> {
    match line.about_instance() {
        Some("stopped by user.") => Some(Ending::Signalled),
        Some(message) if !line.may_be_printed() && message.starts_with("crashed with error") => {
            Some(Ending::Crashed)
        }
        _ => line.cli_says("cBot stopped itself").then_some(Ending::StoppedItself),
    }
}

/// Reads a line such as `Progress | Backtesting | 56.78 % |`.
fn progress(line: &str) -> Option<(Activity, Decimal)> {
    let mut fields = line.split('|').map(str::trim);
    if fields.next()? != "Progress" {
        return None;
    }
    let activity =
        if fields.next()?.starts_with("Loading") { Activity::Loading } else { Activity::Backtesting };
    Some((activity, fields.next()?.strip_suffix('%')?.trim().parse().ok()?))
}

#[cfg(test)]
mod tests {
    use Activity::*;

    use super::*;

    /// Reads each line of the script in turn, and checks the activity and the number of steps after it.
    fn follow(kind: Kind, script: &[(&str, Activity, u64)]) {
        script.iter().fold(OutputState::default(), |before, (line, activity, steps)| {
            let after = before.after(kind, &line.replace("TIME", "31/01/2025 09:30:00.123"));
            assert_eq!(after.activity, *activity, "{line}");
            assert_eq!(after.steps, *steps, "{line}");
            after
        });
    }

    #[test]
    fn a_run_is_trading_only_once_it_has_started_and_while_it_is_logged_in() {
        follow(
            Kind::Run,
            &[
                ("| Note | Login failed | cbotset |", Connecting, 0),
                ("TIME | The connection has been established.", Connecting, 0),
                ("Logged in.\r\n", Starting, 0),
                ("The connection has been lost. Reconnecting...", Reconnecting, 0),
                ("The connection has been restored.", Starting, 0),
                ("Info | CBot instance [a [b], EURUSD, h1] started.", Trading, 1),
                ("TIME | Info | Login failed", Trading, 1),
                ("Login failed", Trading, 1),
                ("TIME | The connection has been lost. Reconnecting...", Reconnecting, 2),
                ("TIME | The connection has been restored.", Trading, 3),
                ("TIME | Warning | The connection has been lost. Reconnecting...", Reconnecting, 4),
                ("Login failed. Retrying in 4 seconds...", FailingLogin, 4),
                ("TIME | The connection has been lost. Reconnecting...", FailingLogin, 4),
                ("TIME | The connection has been restored.", FailingLogin, 4),
                ("TIME | Info | Logged in.", Trading, 5),
                ("Info | cBot stopped itself", Trading, 5),
                ("cBot stopped itself", Ended, 6),
                ("TIME | Info | Logged in.", Ended, 6),
            ],
        );
    }

    #[test]
    fn a_cbots_own_stop_outweighs_a_signal_and_an_old_sign_does_not_count() {
        let ending = |log: &str| OutputState::of(Kind::Run, log).ending();
        let signalled = "Info | CBot instance [a, EURUSD, h1] stopped by user.\n";
        assert_eq!(ending(signalled), Some(Ending::Signalled));
        assert_eq!(ending(&format!("cBot stopped itself\n{signalled}")), Some(Ending::StoppedItself));
        assert_eq!(ending("Info | cBot stopped itself"), None);
        assert_eq!(ending(&format!("{signalled}{}", "Info | tick\n".repeat(1001))), None);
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
