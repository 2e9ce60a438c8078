//! Questions on the terminal.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use cfleet_types::Secret;

/// A secret is never an argument, which `ps` and sudo's log would show.
pub fn ask_secret(what: &str) -> Result<Secret> {
    let line = match io::stdin().is_terminal() {
        true => rpassword::prompt_password(format!("{what}: "))?,
        false => {
            io::stdin().lines().next().with_context(|| format!("{what}: expected on standard input"))??
        }
    };
    Ok(line.as_str().into())
}
