//! Shares between requests the values that take a pass over all nodes to read. Only views use this cache, and
//! placement never does.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cfleet_api_types::{Node, NodeCounts};
use cfleet_runtime::lock;

use crate::store::{Result, Store};

/// A cluster with fewer nodes is not cached, because it is quick enough to read for each request.
const MANY_NODES: i64 = 200;
/// An older value is still returned, but is read again in the background.
const RENEWED_AFTER: Duration = Duration::from_secs(2);
/// An older value is not returned, so the request waits for a new one.
const TOO_OLD_AFTER: Duration = Duration::from_secs(10);

/// A value that is read from all nodes.
pub trait Cached: Clone + Send + 'static {
    fn read(store: &Store) -> impl Future<Output = Result<Self>> + Send;
    fn node_count(&self) -> i64;
}

impl Cached for Arc<[Node]> {
    async fn read(store: &Store) -> Result<Self> {
        Ok(store.nodes().await?.into())
    }

    fn node_count(&self) -> i64 {
        self.len() as i64
    }
}

impl Cached for NodeCounts {
    async fn read(store: &Store) -> Result<Self> {
        store.node_counts().await
    }

    fn node_count(&self) -> i64 {
        self.ready + self.closed + self.ailing + self.unreachable
    }
}

/// The latest value of type `T`, and when the reading of it began.
pub struct NodeCache<T> {
    latest: Mutex<Option<(Instant, T)>>,
    is_renewing: AtomicBool,
}

impl<T: Cached> NodeCache<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { latest: Mutex::new(None), is_renewing: false.into() })
    }

    /// Returns the value. In a large cluster it may be a few seconds old.
    pub async fn get(self: &Arc<Self>, store: &Arc<Store>) -> Result<T> {
        let latest = lock(&self.latest).clone().filter(|(at, _)| at.elapsed() < TOO_OLD_AFTER);
        let Some((at, value)) = latest else { return self.refresh(store).await };
        if at.elapsed() > RENEWED_AFTER && !self.is_renewing.swap(true, Ordering::Relaxed) {
            let cache = self.clone();
            let store = store.clone();
            tokio::spawn(async move {
                cache.refresh(&store).await.ok();
                cache.is_renewing.store(false, Ordering::Relaxed);
            });
        }
        Ok(value)
    }

    /// Reads the value from Postgres, and keeps it if the cluster is large.
    async fn refresh(&self, store: &Store) -> Result<T> {
        let at = Instant::now();
        let value = T::read(store).await?;
        *lock(&self.latest) = if value.node_count() >= MANY_NODES { Some((at, value.clone())) } else { None };
        Ok(value)
    }
}
