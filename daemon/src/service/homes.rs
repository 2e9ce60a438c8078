//! Downloading and resetting what a run has stored in its home folder.

use cfleet_api_types::Scope;
use cfleet_types::{InstanceId, Kind};

use super::{Caller, Error, Result, Service};
use crate::limits::Reservation;
use crate::tracker::FIRST_RELEASE_IS_RUNNING;

impl Service {
    /// Returns the latest copy of the home folder, as a gzipped tar archive. The caller keeps the reservation for as
    /// long as the archive is in memory.
    pub async fn home(&self, caller: &Caller, id: InstanceId) -> Result<(Vec<u8>, Reservation)> {
        self.permit_on_home(caller, id, "Download").await?;
        let (stored_bytes, _) = self.store.home_size_and_digest(id).await?;
        let memory = self.context.memory.reserve(stored_bytes).await;
        let archive = self.store.home(id).await?.and_then(|home| home.archive);
        let empty = || Error::NotFound("The run's home folder is empty, or has not been saved yet".into());
        Ok((archive.ok_or_else(empty)?, memory))
    }

    pub async fn reset_home(&self, caller: &Caller, id: InstanceId) -> Result<()> {
        self.permit_on_home(caller, id, "Reset").await?;
        if !self.store.reset_home(id).await? {
            return Err(Error::Conflict(
                "The run has not ended, and would store its files again; stop it first".into(),
            ));
        }
        Ok(())
    }

    /// Permits an action on a home folder. A bot may keep keys and passwords there, so even reading it needs the
    /// right to trade.
    async fn permit_on_home(&self, caller: &Caller, id: InstanceId, verb: &str) -> Result<()> {
        let (kind, _) = self.kind_of(caller, id).await?;
        self.permit(caller, Scope::Trade, format!("{verb} the home folder of the {kind} {id}")).await?;
        if kind != Kind::Run {
            return Err(Error::NotFound("Only a run has a home folder".into()));
        }
        let (stored_bytes, _) = self.store.home_size_and_digest(id).await?;
        if stored_bytes == 0 && self.store.has_replica_of_first_release().await? {
            return Err(Error::Conflict(format!("{FIRST_RELEASE_IS_RUNNING}; finish the upgrade")));
        }
        Ok(())
    }
}
