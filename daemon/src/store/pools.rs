//! What the scaler reads and stores. A claim lets one replica at a time call a pool's provider.

use std::collections::HashMap;
use std::time::Duration;

use cfleet_api_types::{PoolChange, SweepId};
use cfleet_types::{Label, Name, PoolName};
use chrono::{DateTime, Utc};
use postgres_types::Json;
use uuid::Uuid;

use super::database::{Interval, from_row, sql};
use super::queue::read_lanes;
use super::{Result, Store};
use crate::decide::pool::{PoolNode, PoolState, Queue};
use crate::settings::UserLimits;

/// This many of each lane's queued backtests are read.
const QUEUE_DEPTH: i32 = 10_000;

from_row!(PoolChange { at, size, reason });
from_row!(PoolNode {
    id,
    name,
    intake,
    is_reachable,
    problem,
    has_containers,
    has_worked,
    is_outsider,
    is_evicting
});

/// The right to make one pass over a pool.
pub struct PoolClaim {
    id: Uuid,
    pub state: PoolState,
    /// When the claim was made, by Postgres's clock.
    pub now: DateTime<Utc>,
}

impl Store {
    /// Claims the pool for `duration`, unless its next pass is not due or another replica is making one.
    pub async fn claim_pool(&self, name: &PoolName, duration: Duration) -> Result<Option<PoolClaim>> {
        let id = Uuid::new_v4();
        let row = sql!(
            "insert into pools (name, claim, due_at) values (@name, @id, now() + @duration)
             on conflict (name) do update set claim = @id, due_at = excluded.due_at
             -- A second try finds the claim of the first.
             where pools.due_at <= now() or pools.claim = @id
             returning state, now()",
            name,
            id,
            duration = Interval(duration),
        );
        Ok(row.first(&self.db).await?.map(|(Json(state), now)| PoolClaim { id, state, now }))
    }

    /// Stores what a pass has found and done, and makes the next one due after `interval`.
    pub async fn release_pool(&self, name: &PoolName, claim: &PoolClaim, interval: Duration) -> Result<()> {
        sql!(
            file "sql/pools/release.sql",
            name,
            claim = claim.id,
            state = Json(&claim.state),
            changes = Json(&claim.state.changes),
            alerts = claim.state.alerts,
            interval = Interval(interval),
        )
        .execute(&self.db)
        .await
    }

    /// Forgets the pools that are not in these settings and that no replica has sized for a minute. It reports those
    /// that still had machines.
    pub async fn forget_other_pools(&self, configured: &[&PoolName]) -> Result<()> {
        sql!(file "sql/pools/forget_others.sql", configured).execute(&self.db).await
    }

    pub async fn pool_states(&self) -> Result<HashMap<PoolName, PoolState>> {
        let rows = sql!("select name, state from pools").all(&self.db).await?;
        Ok(rows.into_iter().map(|(name, Json(state))| (name, state)).collect())
    }

    /// Returns the pool's latest changes of size, newest first.
    pub async fn pool_changes(&self, name: &PoolName, limit: i64) -> Result<Vec<PoolChange>> {
        sql!(
            "select at, size, reason from pool_changes where pool = @name order by seq desc limit @limit",
            name,
            limit
        )
        .all(&self.db)
        .await
    }

    /// Returns the pool's nodes, and any other node that has the name of one of its machines.
    pub async fn pool_nodes(&self, name: &PoolName, machines: &[&Name]) -> Result<Vec<PoolNode>> {
        sql!(
            "select id, name, intake, unreachable_since is null as is_reachable, is_evicting,
                    coalesce(problem, fault) as problem, pool is distinct from @name as is_outsider,
                    exists (select from attempts where node_id = nodes.id and container <> {ContainerState::Removed})
                        as has_containers,
                    exists (select from attempts where node_id = nodes.id) as has_worked
             from nodes where (pool = @name or name = any(@machines)) and deleted_at is null",
            name, machines
        )
        .all(&self.db)
        .await
    }

    /// Reads the work that waits for nodes with no other labels than these.
    pub async fn queue(&self, labels_on_offer: &[&Label], limits: UserLimits) -> Result<Queue> {
        let groups = read_lanes(&self.db, QUEUE_DEPTH, labels_on_offer).await?;
        let unqueued: Vec<(SweepId, i32)> =
            sql!("select id, candidates - fed from sweeps where ended_at is null").all(&self.db).await?;
        let unqueued = unqueued.into_iter().map(|(id, count)| (id, count.try_into().unwrap_or(0))).collect();
        Ok(Queue { groups, unqueued, limits })
    }
}
