//! The use cases and their authorization. Every front end goes through here.

mod audit;
mod auth;
mod batches;
mod caller;
mod changes;
mod cluster;
mod comparison;
mod copy;
mod desk;
mod drift;
mod error;
mod homes;
mod inspection;
mod instances;
mod join_tokens;
mod library;
mod logs;
mod nodes;
mod notifications;
mod parameter_sets;
mod pools;
mod registration;
mod reports;
mod rollouts;
mod second_factors;
mod shares;
mod storage;
mod submission;
mod sweeps;
mod trading;
mod tunnels;
mod users;

use std::sync::Arc;

use cfleet_api_types::{NodeCounts, PageQuery};
use cfleet_types::{Fingerprint, UserId};
use serde::Serialize;
use uuid::Uuid;

pub use self::audit::OpenEntries;
pub use self::caller::Caller;
pub use self::error::{Error, Result};
pub use self::registration::NodeCredential;
pub use self::sweeps::ExportFormat;
pub use self::trading::{BotProfit, Freshness};
use crate::brokers::LinkedAccounts;
use crate::context::Context;
use crate::limits::{KeyedSemaphore, MemoryBudget};
use crate::node_cache::NodeCache;
use crate::passwords::HashingQueue;
use crate::settings::Settings;
use crate::store::{PageCursor, Store};

/// The cursor with which one item is read through the query of its list.
const SINGLE_ITEM: PageCursor = PageCursor { before: i64::MAX, limit: 1 };
const DEFAULT_PAGE: u32 = 200;

cfleet_types::checked_text! {
    /// A text that the client chooses, and that makes a request to create something safe to repeat.
    IdempotencyKey, "an Idempotency-Key of 1 to 255 printable characters",
    |text| ((1..=255).contains(&text.len()) && !text.contains(char::is_control)).then(|| text.to_owned())
}

/// Everything that a user or an agent can ask of the cluster. Each method checks its caller's rights.
///
/// Its fields are private, so that a front end cannot get around those checks.
pub struct Service {
    context: Arc<Context>,
    // Nearly every use case needs these two parts of the context.
    settings: Arc<Settings>,
    store: Arc<Store>,
    hashing: HashingQueue,
    body_limits: BodyLimits,
    node_counts: Arc<NodeCache<NodeCounts>>,
}

/// Bounds the large request and response bodies that the front ends handle at once.
pub struct BodyLimits {
    /// Limits how many large bodies each user has in temporary files.
    pub on_disk: KeyedSemaphore<UserId, 12>,
    /// Limits how many of each user's large bodies are being parsed and handled.
    pub in_progress: KeyedSemaphore<UserId, 2>,
    pub memory: MemoryBudget,
}

impl Service {
    pub fn new(context: Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            settings: context.settings.clone(),
            store: context.store.clone(),
            hashing: HashingQueue::new(),
            body_limits: BodyLimits {
                on_disk: KeyedSemaphore::default(),
                in_progress: KeyedSemaphore::default(),
                memory: context.memory.clone(),
            },
            node_counts: NodeCache::new(),
            context,
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn body_limits(&self) -> &BodyLimits {
        &self.body_limits
    }

    fn linked_accounts(&self) -> LinkedAccounts<'_> {
        LinkedAccounts { brokers: &self.context.brokers, store: &self.store }
    }

    /// Refuses a feature that a replica of the first release would ignore, while such a replica is running.
    async fn check_upgraded(&self, feature: &str) -> Result<()> {
        if self.store.has_replica_of_first_release().await? {
            return Err(Error::Conflict(format!(
                "{feature} needs release 0.2.0 on every replica; finish the upgrade first"
            )));
        }
        Ok(())
    }

    /// Returns the id for what `request` creates. The id is the same each time that the request comes with the same
    /// key, and creating one id twice is harmless.
    async fn id_for(
        &self,
        caller: &Caller,
        key: Option<&IdempotencyKey>,
        request: &impl Serialize,
    ) -> Result<Uuid> {
        let Some(key) = key else { return Ok(Uuid::new_v4()) };
        // The same request on another desk is another request.
        let digest = Fingerprint::of_written(|hasher| match &caller.share {
            Some(share) => serde_json::to_writer(hasher, &(share.desk_id, request)),
            None => serde_json::to_writer(hasher, request),
        });
        let digest = digest.expect("requests have only text keys");
        self.store.id_for_key(caller.user.id, key.as_str(), digest).await?.ok_or(Error::KeyReused)
    }
}

/// Checks a request's `limit` and `cursor`, and turns them into the store's form.
fn page_cursor(page: &PageQuery) -> Result<PageCursor> {
    let limit = page.limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=PageQuery::MAX_LIMIT).contains(&limit) {
        return Err(Error::Invalid(format!("limit: must be from 1 to {}", PageQuery::MAX_LIMIT)));
    }
    let before = page.cursor.as_deref().map_or(Ok(i64::MAX), str::parse);
    let before =
        before.map_err(|_| Error::Invalid("cursor: must be the `next` of the page before".into()))?;
    Ok(PageCursor { before, limit: limit as usize })
}
