//! Shows the pools of nodes. Nothing here changes one, since pools are set only in the replicas' settings.

use cfleet_api_types::{Page, Pool};
use rust_decimal::Decimal;

use super::{Caller, Result, Service};
use crate::decide::access::NodeAccess;
use crate::settings::PoolSettings;
use crate::store;

/// How many of a pool's latest changes are shown.
const CHANGES: i64 = 200;

impl Service {
    pub async fn pools(&self, caller: &Caller) -> Result<Page<Pool>> {
        self.require_nodes(caller, NodeAccess::Monitor)?;
        let mut items = self.pool_states().await?;
        for pool in &mut items {
            pool.changes = self.store.pool_changes(&pool.name, CHANGES).await?;
        }
        Ok(Page { items, next: None })
    }

    /// Returns the pools without their changes.
    pub(super) async fn pool_states(&self) -> store::Result<Vec<Pool>> {
        if self.settings.pools.is_empty() {
            return Ok(Vec::new());
        }
        let mut states = self.store.pool_states().await?;
        let describe = |PoolSettings { name, limits, provider, .. }: &PoolSettings| {
            let state = states.remove(name).unwrap_or_default();
            let hours =
                |time: std::time::Duration| (Decimal::from(time.as_secs()) / Decimal::from(3600)).round_dp(2);
            Pool {
                name: name.clone(),
                provider: provider.kind(),
                min_nodes: limits.min_nodes,
                max_nodes: limits.max_nodes,
                size: state.size(),
                joined: state.joined(),
                wanted: state.wanted,
                node_hours_today: hours(state.used_today).normalize(),
                max_node_hours_a_day: hours(limits.max_daily_use).normalize(),
                problem: state.problem(limits),
                changes: Vec::new(),
            }
        };
        Ok(self.settings.pools.iter().map(describe).collect())
    }
}
