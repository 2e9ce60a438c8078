//! Limits on how much is done at once.

use std::collections::HashMap;
use std::hash::Hash;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cfleet_runtime::lock;
use cfleet_types::NodeId;
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// How many exited backtests a replica collects the output of at once.
const COLLECTIONS: usize = 16;
const COLLECTIONS_PER_NODE: usize = 2;
/// How long one collection may count against the replica's limit.
const LONGEST_PERMIT: Duration = Duration::from_secs(3);

/// A semaphore with `N` permits for each key.
pub struct KeyedSemaphore<K, const N: usize>(Mutex<HashMap<K, Arc<Semaphore>>>);

impl<K, const N: usize> Default for KeyedSemaphore<K, N> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, const N: usize> KeyedSemaphore<K, N> {
    /// Waits for one of the key's permits, which is given back when the returned value is dropped.
    pub async fn take(&self, key: K) -> impl Sized + use<K, N> {
        let semaphore = {
            let mut in_use = lock(&self.0);
            // Keys that nobody uses are dropped only when the map would otherwise have to grow.
            if in_use.len() == in_use.capacity() {
                in_use.retain(|_, semaphore| Arc::strong_count(semaphore) > 1);
            }
            in_use.entry(key).or_insert_with(|| Semaphore::new(N).into()).clone()
        };
        semaphore.acquire_owned().await
    }
}

/// Bounds the logs and reports that are in memory when many backtests exit at once.
#[derive(Default)]
pub struct Collections {
    per_node: KeyedSemaphore<NodeId, COLLECTIONS_PER_NODE>,
    overall: KeyedSemaphore<(), COLLECTIONS>,
}

impl Collections {
    /// Runs `work` once both the node and the replica have room for it. Slow work gives back the replica's permit and
    /// carries on, so that nodes which hang do not delay the others.
    pub async fn run_limited<T>(&self, node: NodeId, work: impl Future<Output = T>) -> T {
        let _node_permit = self.per_node.take(node).await;
        let overall = self.overall.take(()).await;
        let mut work = pin!(work);
        if let Ok(outcome) = timeout(LONGEST_PERMIT, &mut work).await {
            return outcome;
        }
        drop(overall);
        work.await
    }
}
