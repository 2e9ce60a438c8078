//! Asking before something that cannot be undone.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

/// The `--yes` flag of a command that asks before it acts.
#[derive(clap::Args)]
pub struct Confirmation {
    /// Go ahead without asking for confirmation, as a script must
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    /// Asks as [`Self::ask`] does, but goes ahead without a terminal, so that existing scripts keep working.
    pub fn ask_on_terminal(&self, consequence: &str) -> Result<()> {
        if io::stdin().is_terminal() { self.ask(consequence) } else { Ok(()) }
    }

    /// Fails unless the user agrees. `consequence` is a sentence that says what the command is about to do.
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
