//! Turns the console's exit codes and messages into reasons that a trader can act on.

/// What the console prints, and what it means.
const KNOWN_MESSAGES: [(&str, &str); 5] = [
    (
        "Additional AccessRights are required",
        "The cBot needs full access; start it with --full-access if you trust it",
    ),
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

/// The console's own lines. A cBot's `Print` goes out at level `Info`, and must not count.
fn console_lines(log: &str) -> impl DoubleEndedIterator<Item = &str> {
    log.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.contains("| Info |") && !line.starts_with('|'))
}

/// Why a backtest was cut short, if it was. Its summary, and even its report, are then worthless.
pub fn explain_abort(log: &str) -> Option<&'static str> {
    let says = |message: &str| console_lines(log).any(|line| line.contains(message));
    if says("aborted by timeout") {
        Some("cTrader aborted the backtest after it stalled; try a shorter range or m1 data")
    } else if !says("System.InvalidOperationException: Message expected") {
        None
    } else if says("Progress |") {
        Some("cTrader aborted the backtest; the broker may have no data for these dates")
    } else {
        Some("cTrader loaded no data for the symbol; check that the broker spells it this way")
    }
}

/// Whether the exit code says that the cTID, its password or the account is wrong.
pub fn is_login_failure(code: Option<i32>) -> bool {
    matches!(code, Some(81 | 82))
}

/// Why the console ended without doing its work, if the cause is a known one.
pub fn explain_exit(code: Option<i32>, log: &str) -> Option<String> {
    let known = match code {
        Some(81) => Some(WRONG_PASSWORD),
        Some(82) => Some(NO_SUCH_ACCOUNT),
        _ => console_lines(log)
            .find_map(|line| KNOWN_MESSAGES.iter().find(|(message, _)| line.contains(message)))
            .map(|known| known.1),
    };
    known.map(str::to_owned).or_else(|| {
        let last_words = console_lines(log).next_back().filter(|_| code == Some(1))?;
        Some(format!("cTrader refused to start: {}", last_words.chars().take(300).collect::<String>()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cbot_cannot_fake_a_failure_by_printing() {
        let log = "01/01/2025 00:00:00.000 | Info | order aborted by timeout; Account cannot be found\n";
        assert_eq!((explain_abort(log), explain_exit(Some(0), log)), (None, None));
    }

    #[test]
    fn the_same_exception_has_two_causes() {
        let exception = "System.InvalidOperationException: Message expected\n";
        assert!(explain_abort(exception).unwrap().contains("symbol"));
        assert!(
            explain_abort(&format!("Progress | Loading X, h1 | 1.00 % |\n{exception}"))
                .unwrap()
                .contains("dates")
        );
    }
}
