//! All of cfleet's SQL, a module for each subject. Postgres's clock decides every expiry.
//!
//! A short statement stands in its module, and a long one in `sql/<module>/`, with comments on the invariants that it
//! keeps. The module `database::statement` explains their placeholders.

mod accounts;
mod activity;
mod attempts;
mod audit;
mod cbots;
mod certificates;
mod cluster;
mod copy;
mod database;
mod degraded_nodes;
mod doctor;
mod drains;
mod drift;
mod events;
mod homes;
mod housekeeping;
mod idempotency;
mod instances;
mod join_tokens;
mod keyring;
mod liveness;
mod locks;
mod managed_items;
mod migrate;
mod nodes;
mod notification_rules;
mod notifications;
mod outputs;
mod paging;
mod parameter_sets;
mod pools;
mod queue;
mod registration;
mod replicas;
mod reseal;
mod returns;
mod revisions;
mod rollouts;
mod runs;
mod schedules;
mod second_factors;
mod set_aside;
mod shares;
mod signals;
mod snapshots;
mod starts;
mod status;
mod storage;
mod sweeps;
#[cfg(test)]
mod tests;
mod tokens;
mod trading;
mod users;
mod webhooks;

use std::sync::Arc;

use cfleet_types::Secret;

pub use self::accounts::Addition;
pub use self::attempts::{CLAIM_DURATION, TrackedAttempt};
pub use self::audit::{Action, Actor, AuditEntryId, AuditReader, Permission};
pub use self::certificates::SharedIdentities;
pub use self::copy::{
    AssignedDestination, Assignment, ChangeRefusal, DestinationChange, DestinationStatus, Grant, Lease,
    LeaseId, LeaseOverview, LeaseToken, ProfileRow, Report, StoredTokens, UnreadableLink,
};
use self::database::Database;
pub use self::database::{ConnectionState, Error, Result};
pub use self::events::EventReader;
pub use self::homes::{HomeCopy, StoredHome};
pub use self::instances::InstanceRow;
use self::keyring::Keyring;
use self::locks::Lock;
pub use self::migrate::OwnerSeed;
pub use self::nodes::ManualNode;
pub use self::outputs::{Output, OutputName, OutputReader};
pub use self::paging::PageCursor;
pub use self::pools::PoolClaim;
pub use self::rollouts::{CheckedRollout, NewStep};
pub use self::runs::{CurrentRun, StoredRun};
pub use self::second_factors::Proof;
pub use self::signals::{Signal, Signals};
pub use self::snapshots::Outcome;
use self::starts::StartBatchers;
pub use self::starts::StartSpec;
pub use self::sweeps::{MemberRow, StoredSweep, SweepCommand};
pub use self::tokens::Bearer;
pub use self::trading::{
    AccountRow, BotSums, DayWindows, FigureState, FlatteningOrder, NewFlattening, Reading, StoredDeal,
    StoredPosition, WatchAssignment, WatchToken,
};
pub use self::users::UserPatch;
pub use self::webhooks::Delivery;
use crate::settings::{self, DatabaseUrl};

/// A replica's access to Postgres. Its clones share the connections.
#[derive(Clone)]
pub struct Store {
    db: Database,
    /// A small second pool for heartbeats, leases and liveness, which must not wait behind other work.
    reserved: Database,
    /// The address of Postgres itself, for what cannot go through a pooler.
    direct_url: DatabaseUrl,
    keyring: Arc<Keyring>,
    starts: Arc<StartBatchers>,
    pub signals: Arc<Signals>,
}

impl Store {
    /// Opens the store once the database has been migrated, and has an owner if one is given.
    pub async fn open(
        settings: &settings::Database,
        keys: &[Secret],
        owner: Option<&OwnerSeed>,
    ) -> anyhow::Result<Self> {
        let store = Self::open_without_migrating(settings, keys);
        migrate::prepare(settings, &store.keyring, owner, cfleet_runtime::systemd::set_status).await?;
        Ok(store)
    }

    /// Opens the store without connecting yet, and so without any check of the schema or the keys.
    pub fn open_without_migrating(settings: &settings::Database, keys: &[Secret]) -> Self {
        let signals = Arc::new(Signals::new());
        let pool = |size| {
            Database::new(
                settings.url.clone(),
                size,
                settings.statement_timeout,
                signals.connection.subscribe(),
            )
        };
        Self {
            db: pool(settings.pool_size),
            reserved: pool(settings::Database::RESERVED_CONNECTIONS),
            direct_url: settings.direct_url.clone(),
            keyring: Arc::new(Keyring::new(keys)),
            starts: Arc::new(StartBatchers::new()),
            signals,
        }
    }

    /// Returns a store for work that comes in bursts and can wait. It leaves half of the connections to requests.
    pub fn in_background(&self) -> Self {
        Self { db: self.db.half(), ..self.clone() }
    }

    /// Relays notifications and watches the connection to Postgres, for ever.
    pub async fn listen(&self, replica: uuid::Uuid) {
        self.signals.listen(&self.direct_url, replica).await;
    }

    /// Subscribes to the state of the connection that listens, and that has this replica's advisory lock.
    pub fn connection_state(&self) -> tokio::sync::watch::Receiver<ConnectionState> {
        self.signals.connection.subscribe()
    }

    pub async fn until_listening(&self) {
        self.signals.connection.subscribe().wait_for(|state| state.is_up).await.ok();
    }

    /// Returns whether the connection that listens is up.
    pub fn is_connected(&self) -> bool {
        self.signals.connection.borrow().is_up
    }

    /// Fails unless the connection that listens is up and a statement gets through on the first try.
    pub async fn check_connection(&self) -> Result<()> {
        if !self.is_connected() {
            return Err(Error::Unavailable("the connection is down".into()));
        }
        self.db.ping().await
    }

    pub fn pool_status(&self) -> deadpool::Status {
        self.db.status()
    }
}
