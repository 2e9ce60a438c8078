//! Asking before something that cannot be undone.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

#[derive(clap::Args)]
pub struct Confirmation {
    /// Do not ask first. This is needed without a terminal
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    /// As [`Self::ask`], for a command that has always gone ahead without a terminal, and still does.
    pub fn ask_on_terminal(&self, consequence: &str) -> Result<()> {
        if io::stdin().is_terminal() { self.ask(consequence) } else { Ok(()) }
    }

    /// `consequence` is a sentence that says what the command is about to do.
    pub fn ask(&self, consequence: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(io::stdin().is_terminal(), "{consequence} Add --yes to go ahead");
        eprint!("{consequence} Go ahead? [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
        Ok(())
    }
}
