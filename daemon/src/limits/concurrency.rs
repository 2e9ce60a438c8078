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

const COLLECTIONS: usize = 16;
const COLLECTIONS_PER_NODE: usize = 2;
const LONGEST_TURN: Duration = Duration::from_secs(3);

/// Lets `N` at a time work on each key.
pub struct KeyedSemaphore<K, const N: usize>(Mutex<HashMap<K, Arc<Semaphore>>>);

impl<K, const N: usize> Default for KeyedSemaphore<K, N> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, const N: usize> KeyedSemaphore<K, N> {
    /// The turn lasts until this is dropped.
    pub async fn take(&self, key: K) -> impl Sized + use<K, N> {
        let semaphore = {
            let mut in_use = lock(&self.0);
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
    of_node: KeyedSemaphore<NodeId, COLLECTIONS_PER_NODE>,
    of_all: KeyedSemaphore<(), COLLECTIONS>,
}

impl Collections {
    /// Slow work goes on without its turn, so that nodes which hang do not hold up the others.
    pub async fn in_turn<T>(&self, node: NodeId, work: impl Future<Output = T>) -> T {
        let (_of_node, of_all) = (self.of_node.take(node).await, self.of_all.take(()).await);
        let mut work = pin!(work);
        if let Ok(outcome) = timeout(LONGEST_TURN, &mut work).await {
            return outcome;
        }
        drop(of_all);
        work.await
    }
}
