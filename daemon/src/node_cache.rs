//! What costs a pass over all nodes, shared between requests. Only views go by it, never placement.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cfleet_api_types::{Node, NodeCounts};
use cfleet_runtime::lock;

use crate::store::{Result, Store};

/// Fewer nodes are quick enough to read for each request.
const MANY_NODES: i64 = 200;
const RENEWED_AFTER: Duration = Duration::from_secs(2);
const TOO_OLD_AFTER: Duration = Duration::from_secs(10);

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

pub struct NodeCache<T> {
    latest: Mutex<Option<(Instant, T)>>,
    is_renewing: AtomicBool,
}

impl<T: Cached> NodeCache<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { latest: Mutex::new(None), is_renewing: false.into() })
    }

    /// In a large cluster, this is as it was a moment ago.
    pub async fn get(self: &Arc<Self>, store: &Arc<Store>) -> Result<T> {
        let latest = lock(&self.latest).clone().filter(|(at, _)| at.elapsed() < TOO_OLD_AFTER);
        let Some((at, value)) = latest else { return self.take(store).await };
        if at.elapsed() > RENEWED_AFTER && !self.is_renewing.swap(true, Ordering::Relaxed) {
            let (cache, store) = (self.clone(), store.clone());
            tokio::spawn(async move {
                cache.take(&store).await.ok();
                cache.is_renewing.store(false, Ordering::Relaxed);
            });
        }
        Ok(value)
    }

    async fn take(&self, store: &Store) -> Result<T> {
        let (at, value) = (Instant::now(), T::read(store).await?);
        *lock(&self.latest) = (value.node_count() >= MANY_NODES).then(|| (at, value.clone()));
        Ok(value)
    }
}
