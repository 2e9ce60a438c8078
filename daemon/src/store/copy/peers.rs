//! Which supervisors' replicas are still connected to Postgres, and which profiles no living replica hosts.

use std::time::Duration;

use uuid::Uuid;

use super::{END_LEASE, IS_WANTED, REPLICA_LOCKS};
use crate::decide::takeover::Peer;
use crate::store::database::{Interval, from_row, sql};
use crate::store::signals::REPLICA_LOCK_CLASS;
use crate::store::{Result, Store};

from_row!(Peer { id, is_connected, has_server_changed, is_predecessor });

impl Store {
    /// Returns the other supervisors whose death would show as the end of their replica's advisory lock.
    pub async fn copy_peers(&self, supervisor: Uuid) -> Result<Vec<Peer>> {
        sql!(file "../sql/copy_peers/list.sql" with [REPLICA_LOCKS], supervisor, lock_class = REPLICA_LOCK_CLASS)
            .prepared()
            .all(&self.reserved)
            .await
    }

    /// Frees the profiles of a supervisor whose replica is not connected, and returns its name if it had any.
    pub async fn depose_supervisor(&self, supervisor: Uuid) -> Result<Option<String>> {
        let name = sql!(
            file "../sql/copy_peers/depose.sql" with [END_LEASE],
            supervisor,
            lock_class = REPLICA_LOCK_CLASS,
        )
        .optional_value(&self.reserved)
        .await?;
        self.signals.wake_copy();
        Ok(name)
    }

    /// Notifies users of the profiles that have had no living host for `delay`, if no replica has done that.
    pub async fn report_copy_outage(&self, delay: Duration) -> Result<()> {
        sql!(file "../sql/copy_peers/report_outage.sql" with [IS_WANTED], delay = Interval(delay))
            .execute(&self.reserved)
            .await
    }

    /// Notifies users of the profiles that have had no living host for `tolerance`, and of those that have one again.
    ///
    /// A host counts as living while its replica has been seen within `tolerance`.
    pub async fn report_unattended_profiles(&self, tolerance: Duration) -> Result<()> {
        sql!(file "../sql/copy_peers/report_unattended.sql" with [IS_WANTED], tolerance = Interval(tolerance))
            .prepared()
            .execute(&self.db)
            .await
    }
}
