//! Questions on the terminal.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use cfleet_types::Secret;

/// Asks for a secret without echoing it, or reads one line if standard input is not a terminal.
///
/// A secret is never taken as an argument, because `ps` and sudo's log would show it.
pub fn ask_secret(what: &str) -> Result<Secret> {
    let line = if io::stdin().is_terminal() {
        rpassword::prompt_password(format!("{what}: "))?
    } else {
        let first_line = io::stdin().lines().next();
        first_line.with_context(|| format!("{what}: a line was expected on standard input"))??
    };
    Ok(line.as_str().into())
}
