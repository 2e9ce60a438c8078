//! What replicas record of themselves, and how a frozen one is kept from blocking the others.

use cfleet_api_types::Replica;
use cfleet_runtime::loops::LoopStatus;
use postgres_types::Json;
use uuid::Uuid;

use super::database::sql;
use super::{Result, Store};

/// Selects the replicas that are running. One that has crashed and come back has two rows for a while, of which this
/// takes the newer.
pub(super) const REPLICAS: &str = "
    select distinct on (details->>'name', details->>'url') details, loops from replicas
    where seen_at > now() - interval '15 seconds'
    order by details->>'name', details->>'url', seen_at desc";

/// A condition that is true while a replica of release 0.1.0 is running, which knows nothing of home folders.
pub(super) const HAS_FIRST_RELEASE: &str = "
    exists (select from replicas where seen_at > now() - interval '15 seconds' and details->>'version' like '0.1.%')";

impl Store {
    /// Records that a replica is running, with the latest status of its loops.
    pub async fn record_replica(&self, id: Uuid, replica: &Replica, loops: &[LoopStatus]) -> Result<()> {
        sql!(
            "insert into replicas (id, details, loops) values (@id, @details, @loops)
             on conflict (id) do update set seen_at = now(), loops = excluded.loops",
            id,
            details = Json(replica),
            loops = Json(loops),
        )
        .execute(&self.db)
        .await
    }

    /// Returns each running replica with what it last recorded of its loops.
    pub async fn replica_loops(&self) -> Result<Vec<(Replica, Vec<LoopStatus>)>> {
        let rows = sql!("{REPLICAS}" with [REPLICAS]).all(&self.db).await?;
        Ok(rows.into_iter().map(|(Json(replica), Json(loops))| (replica, loops)).collect())
    }

    pub async fn forget_replica(&self, id: Uuid) -> Result<()> {
        sql!("delete from replicas where id = @id", id).execute(&self.db).await
    }

    pub async fn replicas(&self) -> Result<Vec<Replica>> {
        let replicas = sql!("{REPLICAS}" with [REPLICAS]).column(&self.db).await?;
        Ok(replicas.into_iter().map(|Json(replica)| replica).collect())
    }

    /// Returns the ids of the replicas that are running.
    pub async fn replica_ids(&self) -> Result<Vec<Uuid>> {
        sql!("select id from replicas where seen_at > now() - interval '15 seconds'").column(&self.db).await
    }

    pub async fn has_replica_of_first_release(&self) -> Result<bool> {
        sql!("select {HAS_FIRST_RELEASE}" with [HAS_FIRST_RELEASE]).value(&self.db).await
    }

    /// Ends the connections of replicas that have frozen in the middle of a statement while others wait for their
    /// locks, and returns the names of those replicas.
    ///
    /// Postgres's own timeouts cover only a connection that is idle in its transaction.
    pub async fn disconnect_frozen_replicas(&self) -> Result<Vec<String>> {
        sql!(file "sql/replicas/disconnect_frozen_replicas.sql").prepared().column(&self.reserved).await
    }
}
