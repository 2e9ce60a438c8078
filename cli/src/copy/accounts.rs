//! Commands that act on several of a profile's destinations in turn.

use anyhow::{Error, Result, bail};
use cfleet_api_types::Destination;
use cfleet_types::Name;

use super::describe;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Accounts {
    pub profile: Name,
    /// The numbers of the linked accounts that are copied to
    #[arg(required = true, value_delimiter = ',', value_name = "ACCOUNT")]
    pub accounts: Vec<Name>,
}

/// One account's failure does not keep the others from being changed.
pub struct Outcomes {
    pub changed: Vec<Destination>,
    failures: Vec<(Name, Error)>,
}

impl Outcomes {
    pub async fn of(accounts: &[Name], change: impl AsyncFn(&Name) -> Result<Destination>) -> Self {
        let mut outcomes = Self { changed: Vec::new(), failures: Vec::new() };
        for (index, account) in accounts.iter().enumerate() {
            if accounts[..index].contains(account) {
                continue;
            }
            match change(account).await {
                Ok(destination) => outcomes.changed.push(destination),
                Err(error) => outcomes.failures.push((account.clone(), error)),
            }
        }
        outcomes
    }

    /// In JSON, the outcome for one account is an object, and that for several is a list.
    pub fn show(mut self, out: Output) -> Result<()> {
        let count = self.changed.len() + self.failures.len();
        if count == 1 {
            self.failures.pop().map_or(Ok(()), |(_, error)| Err(error))?;
            return self.changed.iter().try_for_each(|only| describe::destination(only, out));
        }
        if !self.changed.is_empty() {
            out.show(&self.changed, describe::destinations(&self.changed))?;
        }
        if self.failures.is_empty() {
            return Ok(());
        }
        let reasons = self.failures.iter().map(|(account, error)| format!("\n  {account}: {error:#}"));
        bail!(
            "{} of {count} accounts were left as they were:{}",
            self.failures.len(),
            String::from_iter(reasons)
        )
    }
}
