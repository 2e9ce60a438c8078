//! Applies one change to several of a profile's destinations in turn, and reports how each went.

use anyhow::{Error, Result, bail};
use cfleet_api_types::Destination;
use cfleet_types::Name;

use super::describe;
use crate::output::Output;

/// The arguments that name one or more destinations of a profile.
#[derive(clap::Args)]
pub struct DestinationNames {
    /// The profile's name, or the start of its id
    pub profile: Name,
    /// The numbers of the destination accounts, which the profile copies to, separated by spaces or commas
    #[arg(required = true, value_delimiter = ',', value_name = "ACCOUNT")]
    pub accounts: Vec<Name>,
}

/// The result of a change for each account.
pub struct Outcomes {
    pub changed: Vec<Destination>,
    failures: Vec<(Name, Error)>,
}

impl Outcomes {
    /// Applies `change` once to each account. One account's failure does not keep the others from being changed.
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

    /// Prints the changed destinations, and fails if any change did. In JSON, the outcome for one account is an
    /// object, and that for several is a list.
    pub fn show(mut self, out: Output) -> Result<()> {
        let count = self.changed.len() + self.failures.len();
        if count == 1 {
            if let Some((_, error)) = self.failures.pop() {
                return Err(error);
            }
            return self.changed.iter().try_for_each(|destination| describe::destination(destination, out));
        }
        if !self.changed.is_empty() {
            out.show(&self.changed, describe::destinations(&self.changed))?;
        }
        if self.failures.is_empty() {
            return Ok(());
        }
        let reasons = self.failures.iter().map(|(account, error)| format!("\n  {account}: {error:#}"));
        bail!(
            "the change failed or got no answer for {} of {count} accounts:{}",
            self.failures.len(),
            String::from_iter(reasons)
        )
    }
}
