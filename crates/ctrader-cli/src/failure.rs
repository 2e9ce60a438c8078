//! Turns the exit codes and messages of the cTrader CLI into reasons that a trader can act on.

use crate::line::Line;

/// Messages that the cTrader CLI prints, each with what it means.
const KNOWN_MESSAGES: [(&str, &str); 5] = [
    ("Additional AccessRights are required", "The cBot declares full access; start it with --full-access"),
    (
        "All custom parameters must have a value",
        "A text parameter of the cBot is empty; give each one a value",
    ),
    (
        "Unable to determine destination for argument value",
        "cTrader could not find the cBot or its parameter file",
    ),
    ("Invalid ctid or password", WRONG_PASSWORD),
    ("Account cannot be found", NO_SUCH_ACCOUNT),
];
const WRONG_PASSWORD: &str = "cTrader refused the cTID or its password; correct the stored password";
const NO_SUCH_ACCOUNT: &str = "cTrader cannot find the account under this cTID; check its number and broker";
const MAX_QUOTE_CHARS: usize = 300;

/// Yields the lines that cannot be a cBot's `Print` or the value of a parameter.
fn cli_lines(log: &str) -> impl DoubleEndedIterator<Item = &str> {
    let lines = log.lines().map(Line::parse).filter(|line| !line.may_be_printed());
    lines.map(|line| line.text).filter(|text| !text.is_empty() && !text.starts_with('|'))
}

fn cli_log_contains(log: &str, message: &str) -> bool {
    cli_lines(log).any(|line| line.contains(message))
}

fn quote(text: &str) -> String {
    text.chars().take(MAX_QUOTE_CHARS).collect()
}

/// Whether cTrader gave up on a backtest that stalled. Its report is then worthless, and a second try can work.
pub fn has_timed_out(log: &str) -> bool {
    cli_log_contains(log, "aborted by timeout")
}

/// Whether the exit code says that the cTID, its password or the account is wrong.
pub fn is_login_failure(code: Option<i32>) -> bool {
    matches!(code, Some(81 | 82))
}

/// Whether the exit code says that a token expired, which a new login fixes.
pub fn is_expired_token(code: Option<i32>) -> bool {
    code == Some(85)
}

/// Why a backtest did not reach the end of its dates, if it did not. This completes "It ended early: …".
pub fn explain_early_end(log: &str) -> Option<String> {
    log.lines().map(Line::parse).find_map(|line| {
        let message = line.about_instance().unwrap_or(line.text);
        if message.starts_with("Backtesting STOPPED because Margin Level") {
            Some("the margin level fell below the stop-out level".to_owned())
        } else if message.trim_start_matches("Backtesting ").starts_with("aborted because account equity") {
            Some("the account's equity fell to zero".to_owned())
        } else if line.cli_says("cBot stopped itself") {
            Some("the cBot stopped itself".to_owned())
        } else {
            fatal_crash(line).map(|crash| format!("the cBot {crash}"))
        }
    })
}

/// Returns the words `crashed with error "…"`, if the line says that the cBot ended that way.
fn fatal_crash(line: Line) -> Option<String> {
    line.about_instance()
        .filter(|message| !line.may_be_printed() && message.starts_with("crashed with error"))
        .map(quote)
}

/// Why a backtest left no report, if the cTrader CLI says.
pub fn explain_missing_report(log: &str) -> Option<String> {
    if let Some(cause) = explain_early_end(log) {
        return Some(format!("The backtest ended early, without a report: {cause}"));
    }
    if !cli_log_contains(log, "System.InvalidOperationException: Message expected") {
        return None;
    }
    // The exception has two causes, which differ only in whether any data was loaded before it.
    let reason = if cli_log_contains(log, "Progress | Loading") {
        "cTrader aborted the backtest; the broker may have no data for these dates"
    } else {
        "cTrader loaded no data for the symbol; check its spelling against the broker's"
    };
    Some(reason.to_owned())
}

/// Why the cTrader CLI ended without doing its work, if its exit code or its log says.
pub fn explain_exit(code: Option<i32>, log: &str) -> Option<String> {
    let known = match code {
        Some(81) => Some(WRONG_PASSWORD),
        Some(82) => Some(NO_SUCH_ACCOUNT),
        _ if is_expired_token(code) => Some("cTrader's login had expired"),
        _ => cli_lines(log)
            .find_map(|line| KNOWN_MESSAGES.iter().find(|(message, _)| line.contains(message)))
            .map(|(_, reason)| *reason),
    };
    if let Some(reason) = known {
        return Some(reason.to_owned());
    }
    if let Some(crash) = log.lines().rev().map(Line::parse).find_map(fatal_crash) {
        return Some(format!("The cBot {crash}"));
    }
    if code == Some(1) {
        return last_error_line(log).map(|line| format!("cTrader gave up: {}", quote(line)));
    }
    None
}

/// Returns the line that most likely says what went wrong. A usage block or an exception's frames may follow it.
fn last_error_line(log: &str) -> Option<&str> {
    let lines = || cli_lines(log).filter(|line| !line.starts_with("at ") && !line.starts_with("---"));
    lines().rfind(|line| line.starts_with("Error:")).or_else(|| lines().next_back())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cbot_cannot_fake_a_failure_by_printing() {
        let log = "01/01/2025 00:00:00.000 | Info | order aborted by timeout; Account cannot be found\n\
                   Info | cBot stopped itself\nInfo | CBot instance [a, b, c] crashed with error \"x\"";
        assert!(!has_timed_out(log));
        assert_eq!(explain_early_end(log), None);
        assert_eq!(explain_exit(Some(0), log), None);
    }

    #[test]
    fn the_same_exception_has_two_causes() {
        let explain = |progress: &str| {
            explain_missing_report(&format!("{progress}\nSystem.InvalidOperationException: Message expected"))
                .unwrap()
        };
        assert!(explain("").contains("spelling"));
        assert!(explain("Progress | Backtesting | 0.00 % |").contains("spelling"));
        assert!(explain("Progress | Loading X, h1 | 1.00 % |").contains("dates"));
    }

    #[test]
    fn the_error_is_quoted_and_not_what_follows_it() {
        for (log, quoted) in [
            ("Error: No such flag\nUsage:\n  dotnet periods", "Error: No such flag"),
            ("System.FormatException: bad\n   at A.B()\n   at C.D()", "System.FormatException: bad"),
            ("Error | CBot instance [a, b, c] crashed with error \"x\"\nBye", "crashed with error \"x\""),
        ] {
            assert!(explain_exit(Some(1), log).unwrap().ends_with(quoted), "{log}");
        }
    }

    #[test]
    fn each_early_end_has_its_cause() {
        for (line, cause) in [
            ("Info | CBot instance [a, b, c] Backtesting STOPPED because Margin Level dropped", "stop-out"),
            ("Info | CBot instance [a, b, c] aborted because account equity have dropped to 0.", "zero"),
            ("cBot stopped itself", "itself"),
            ("Error | CBot instance [a, b, c] crashed with error \"x\"", "crashed"),
        ] {
            assert!(explain_early_end(line).unwrap().contains(cause), "{line}");
        }
        assert_eq!(explain_early_end("Info | CBot instance [a, b, c] stopped."), None);
    }
}
