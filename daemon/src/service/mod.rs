//! The use cases and their authorization. Every front end goes through here.

mod auth;
mod caller;
mod cluster;
mod copy;
mod error;
mod gate;
mod homes;
mod inspection;
mod instances;
mod library;
mod logs;
mod nodes;
mod notifications;
mod parameter_sets;
mod registration;
mod storage;
mod submission;
mod survey;
mod sweeps;
mod users;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::{Node, NodeCounts, PageQuery};
use cfleet_runtime::loops::Loops;
use cfleet_types::{Fingerprint, UserId};
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

pub use self::auth::{check_new_password, hash_password};
pub use self::caller::Caller;
pub use self::error::{Error, Result};
use self::gate::Gate;
pub use self::registration::NodeCredential;
use self::survey::NodeCache;
pub use self::sweeps::ExportFormat;
use crate::agents::Agents;
use crate::copy::Brokers;
use crate::memory::MemoryBudget;
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::store::{PageCursor, Store};
use crate::tracker::Tracker;
use crate::turns::KeyedSemaphore;

/// Far longer than the deadlines of a pass's statements add up to.
const LONGEST_PASS: Duration = Duration::from_secs(3600);
/// For reading one item through the query of its list.
const ONE: PageCursor = PageCursor { before: i64::MAX, limit: 1 };
const DEFAULT_PAGE: u32 = 200;

cfleet_types::checked_text! {
    /// Makes a creation safe to repeat.
    IdempotencyKey, "an Idempotency-Key of 1 to 255 printable characters",
    |text| ((1..=255).contains(&text.len()) && !text.contains(char::is_control)).then(|| text.to_owned())
}

pub struct Service {
    pub replica_id: Uuid,
    pub settings: Arc<Settings>,
    pub store: Arc<Store>,
    pub agents: Arc<Agents>,
    pub tracker: Arc<Tracker>,
    pub brokers: Brokers,
    /// Token refreshes in flight, whose new pair must be stored before the process ends.
    pub refreshes: TaskTracker,
    pub metrics: Metrics,
    pub loops: Loops,
    pub gate: Gate,
    pub memory: MemoryBudget,
    /// These limit how many large bodies each user has on disk, and how many of those are being handled.
    pub uploads: KeyedSemaphore<UserId, 12>,
    pub large_requests: KeyedSemaphore<UserId, 2>,
    nodes: Arc<NodeCache<Arc<[Node]>>>,
    node_counts: Arc<NodeCache<NodeCounts>>,
    shutdown: CancellationToken,
}

impl Service {
    pub fn new(
        replica_id: Uuid,
        settings: Settings,
        store: Arc<Store>,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        let (agents, settings) = (Arc::new(Agents::new(settings.trust.clone())), Arc::new(settings));
        let memory = MemoryBudget::new();
        let tracker = Tracker::new(store.in_background(), agents.clone(), settings.clone(), memory.clone());
        let (brokers, refreshes) = (Brokers::new(settings.clone()), TaskTracker::new());
        let gate = Gate::new(settings.discovery.join_tokens.clone());
        let loops = Loops::new(LONGEST_PASS.max(settings.database.statement_timeout * 100));
        Arc::new(Self {
            replica_id,
            brokers,
            refreshes,
            settings,
            store,
            agents,
            tracker,
            metrics: Metrics::new(),
            loops,
            gate,
            memory,
            uploads: KeyedSemaphore::default(),
            large_requests: KeyedSemaphore::default(),
            nodes: NodeCache::new(),
            node_counts: NodeCache::new(),
            shutdown,
        })
    }

    /// The id for what `request` creates: the same each time that it comes with one key.
    async fn id_for(
        &self,
        caller: &Caller,
        key: Option<&IdempotencyKey>,
        request: &impl Serialize,
    ) -> Result<Uuid> {
        let Some(key) = key else { return Ok(Uuid::new_v4()) };
        let digest = Fingerprint::of_written(|hasher| serde_json::to_writer(hasher, request));
        let digest = digest.expect("requests have only text keys");
        self.store.id_for_key(caller.user.id, key.as_str(), digest).await?.ok_or(Error::KeyReused)
    }
}

fn window(page: &PageQuery) -> Result<PageCursor> {
    let limit = page.limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=PageQuery::MAX_LIMIT).contains(&limit) {
        return Err(Error::Invalid(format!("limit: must be from 1 to {}", PageQuery::MAX_LIMIT)));
    }
    let before = page.cursor.as_deref().map_or(Ok(i64::MAX), str::parse);
    let before =
        before.map_err(|_| Error::Invalid("cursor: must be the `next` of the page before".into()))?;
    Ok(PageCursor { before, limit: limit as usize })
}
