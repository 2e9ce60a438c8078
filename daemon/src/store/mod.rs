//! All of cfleet's SQL, a module for each subject. Postgres's clock decides every expiry.

mod accounts;
mod ailments;
mod attempts;
mod audit;
mod cbots;
mod checkup;
mod cluster;
mod copy;
mod database;
mod drains;
mod events;
mod homes;
mod housekeeping;
mod idempotency;
mod instances;
mod keyring;
mod liveness;
mod migrate;
mod nodes;
mod notifications;
mod outputs;
mod parameter_sets;
mod pulses;
mod queue;
mod registration;
mod reseal;
mod signals;
mod snapshots;
mod starts;
mod status;
mod storage;
mod sweeps;
#[cfg(test)]
mod tests;
mod tokens;
mod users;
mod webhooks;

use std::sync::Arc;

use cfleet_api_types::Page;
use cfleet_types::Secret;
use tokio_postgres::Row;

pub use self::accounts::Addition;
pub use self::attempts::{CLAIM, Tracked};
pub use self::audit::{Action, Actor};
pub use self::copy::{
    AssignedDestination, Assignment, ChangeRefusal, DestinationChange, DestinationStatus, Grant, Lease,
    LeaseOverview, LeaseToken, ProfileRow, Report, StoredTokens, UnreadableLink,
};
pub use self::database::{ConnectionState, Error, Result};
use self::database::{Database, FromRow, Param, Session, prepared};

pub use self::homes::{HomeCopy, StoredHome};
pub use self::instances::InstanceRow;
use self::keyring::Keyring;
pub use self::migrate::OwnerSeed;
pub use self::nodes::ManualNode;
pub use self::outputs::{Output, OutputName, OutputReader};
pub use self::signals::{Signal, Signals};
pub use self::snapshots::Outcome;
pub use self::starts::StartSpec;
use self::starts::Starts;
pub use self::sweeps::{MemberRow, Ranking, StoredSweep, SweepCommand};
pub use self::tokens::Bearer;
pub use self::users::UserPatch;
pub use self::webhooks::Delivery;
use crate::settings::{self, DatabaseUrl};

/// Advisory lock keys: "cfleet" in ASCII, then a number.
#[repr(i64)]
enum Lock {
    Migration = 0x6366_6c65_6574_0001,
    /// Held while placing work, and while changing whether a node takes any.
    Placement = 0x6366_6c65_6574_0002,
    /// Held while changing which accounts exist, and which copies which.
    CopyPaths = 0x6366_6c65_6574_0003,
    /// Held while turning news into notifications.
    PendingEvent = 0x6366_6c65_6574_0004,
}

impl Lock {
    /// Until the transaction ends.
    async fn take(self, session: &Session) -> Result<()> {
        session.execute(prepared("select pg_advisory_xact_lock($1)"), &[&(self as i64)]).await.map(drop)
    }
}

#[derive(Clone)]
pub struct Store {
    db: Database,
    reserved: Database,
    direct_url: DatabaseUrl,
    keyring: Arc<Keyring>,
    starts: Arc<Starts>,
    pub signals: Arc<Signals>,
}

impl Store {
    /// Migrates the database first.
    pub async fn open(
        settings: &settings::Database,
        keys: &[Secret],
        owner: Option<&OwnerSeed>,
    ) -> anyhow::Result<Self> {
        let store = Self::open_without_migrating(settings, keys);
        migrate::prepare(settings, &store.keyring, owner).await.map(|()| store)
    }

    pub fn open_without_migrating(settings: &settings::Database, keys: &[Secret]) -> Self {
        let (keyring, signals) = (Arc::new(Keyring::new(keys)), Arc::new(Signals::new()));
        let pool = |size| {
            Database::new(settings.url.clone(), size, settings.statement_timeout, signals.link.subscribe())
        };
        let (db, reserved) = (pool(settings.pool_size), pool(settings::Database::RESERVED_CONNECTIONS));
        let starts = Arc::new(Starts::new());
        Self { db, reserved, direct_url: settings.direct_url.clone(), keyring, starts, signals }
    }

    /// For work that comes in bursts and can wait. It leaves half of the connections to requests.
    pub fn in_background(&self) -> Self {
        Self { db: self.db.half(), ..self.clone() }
    }

    /// Relays notifications and watches the link to Postgres, for ever.
    pub async fn listen(&self, replica: uuid::Uuid) {
        self.signals.listen(&self.direct_url, replica).await;
    }

    /// The state of the connection that listens, and that holds this replica's advisory lock.
    pub fn link(&self) -> tokio::sync::watch::Receiver<ConnectionState> {
        self.signals.link.subscribe()
    }

    pub async fn until_listening(&self) {
        self.signals.link.subscribe().wait_for(|link| link.is_up).await.ok();
    }

    pub fn is_linked(&self) -> bool {
        self.signals.link.borrow().is_up
    }

    pub async fn check_link(&self) -> Result<()> {
        if !self.is_linked() {
            return Err(Error::Unavailable("the connection is down".into()));
        }
        self.db.ping().await
    }

    /// Once this returns, no replica places work by what was there before.
    async fn between_placements(&self, sql: &str, params: &[&dyn Param]) -> Result<()> {
        let write = |session: Session| async move {
            Lock::Placement.take(&session).await?;
            session.execute(sql, params).await.map(drop)
        };
        self.db.transaction(write).await.inspect(|()| self.signals.wake_queue())
    }

    /// Ends the connections of replicas that have frozen in the middle of a statement while others wait for their
    /// locks.
    ///
    /// Postgres's own timeouts cover only a connection that is idle in its transaction.
    pub async fn disconnect_frozen_replicas(&self) -> Result<Vec<String>> {
        let sql = "
            with frozen as materialized (
                select pid, application_name from pg_stat_activity
                where datname = current_database() and usename = current_user and state = 'active'
                  and wait_event in ('ClientWrite', 'ClientRead') and query_start < now() - interval '3 seconds'
                  and (application_name like 'cfleetd %' or application_name = current_setting('application_name'))
            ), blocking as materialized (
                select * from frozen where exists (
                    select from pg_stat_activity waiter
                    where wait_event_type = 'Lock' and frozen.pid = any(pg_blocking_pids(waiter.pid)))
            )
            select application_name from blocking where pg_terminate_backend(pid)";
        self.reserved.column(sql, &[]).await
    }

    pub fn pool_status(&self) -> deadpool::Status {
        self.db.status()
    }
}

/// A stretch of a list that is ordered by a number, newest first.
#[derive(Debug, Clone, Copy)]
pub struct PageCursor {
    pub before: i64,
    pub limit: usize,
}

impl PageCursor {
    /// One row more than is shown tells whether there is a next page.
    fn fetch_limit(self) -> i64 {
        self.limit as i64 + 1
    }

    /// The rows need a column `seq`.
    fn page<T: FromRow>(self, rows: Vec<Row>) -> Result<Page<T>> {
        self.page_with(rows, T::from_row)
    }

    fn page_with<T>(self, rows: Vec<Row>, read: impl Fn(&Row) -> Result<T>) -> Result<Page<T>> {
        let shown = &rows[..rows.len().min(self.limit)];
        let last = shown.last().filter(|_| rows.len() > self.limit);
        let next = last.map(|row| row.try_get::<_, i64>("seq")).transpose()?.map(|seq| seq.to_string());
        Ok(Page { items: shown.iter().map(read).collect::<Result<_>>()?, next })
    }
}
