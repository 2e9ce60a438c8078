//! What starts and ends the machines of a pool.

mod aws;
mod command;

use std::time::Duration;

use anyhow::Result;
use cfleet_types::Name;

use crate::decide::pool::Machines;
use crate::settings::ProviderSettings;

impl ProviderSettings {
    /// Returns the machines that are being paid for, or `None` if only an outside autoscaler knows them.
    pub async fn list(&self) -> Result<Option<Machines>> {
        match self {
            Self::Aws(group) => aws::list(group).await.map(Some),
            Self::Command(program) => command::list(program).await.map(Some),
            Self::Metric => Ok(None),
        }
    }

    /// Asks for this many machines in all. It is never fewer than there are, so the provider chooses none to end.
    pub async fn resize(&self, size: u32) -> Result<()> {
        match self {
            Self::Aws(group) => aws::resize(group, size).await,
            Self::Command(program) => command::run(program, &["grow-to", &size.to_string()]).await.map(drop),
            Self::Metric => Ok(()),
        }
    }

    /// Ends one machine, without a replacement.
    pub async fn terminate(&self, machine: &Name) -> Result<()> {
        match self {
            Self::Aws(group) => aws::terminate(group, machine).await,
            Self::Command(program) => command::run(program, &["terminate", machine.as_str()]).await.map(drop),
            Self::Metric => Ok(()),
        }
    }

    /// Has the provider end all machines after this time, in place of any earlier such request.
    pub async fn empty_after(&self, time: Duration) -> Result<()> {
        match self {
            Self::Aws(group) => aws::empty_after(group, time).await,
            Self::Command(program) => {
                command::run(program, &["empty-after", &time.as_secs().to_string()]).await.map(drop)
            }
            Self::Metric => Ok(()),
        }
    }
}
