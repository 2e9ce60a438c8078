//! A user's storage quota.

use cfleet_api_types::{Scope, StorageUsage};
use cfleet_types::{HumanDuration, MIB};

use super::{Caller, Error, Result, Service};

impl Service {
    pub async fn storage(&self, caller: &Caller) -> Result<StorageUsage> {
        Ok(self.store.storage_usage(caller.id(), self.settings.storage.max_user_bytes).await?)
    }

    /// Deletes the outputs and files of ended instances. This needs the scope `trade`, since it also deletes the
    /// record of what runs have done.
    pub async fn clear_storage(&self, caller: &Caller, older_than: HumanDuration) -> Result<StorageUsage> {
        let action =
            format!("Delete the logs, reports and files of instances that ended {older_than} ago or earlier");
        self.permit(caller, Scope::Trade, action).await?;
        self.store.clear_storage(caller.id(), older_than.0).await?;
        let usage = self.storage(caller).await?;
        self.store.record_usage(caller.id(), usage).await?;
        Ok(usage)
    }

    /// Refuses what would add `bytes` to a user who has no room for them.
    pub(super) async fn check_quota(&self, caller: &Caller, bytes: usize) -> Result<()> {
        let Some(quota) = self.settings.storage.max_user_bytes else { return Ok(()) };
        let used = self.storage(caller).await?.total_bytes();
        if used + bytes as i64 <= quota {
            return Ok(());
        }
        let used = used / MIB as i64;
        let quota = quota / MIB as i64;
        Err(Error::Conflict(format!(
            "This would take you over your storage quota of {quota} MiB (`storage.max_user_mib`), of which you use \
             {used} MiB; make room with `cfleet storage clear`"
        )))
    }
}
