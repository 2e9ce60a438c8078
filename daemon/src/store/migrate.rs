//! Brings the schema up to date and seeds the owner, one replica at a time.
//!
//! The replica that has the lock is inside a transaction from before it takes the lock until it releases it. So a
//! pooler keeps it on one server connection, and closes that if the replica dies. The other replicas poll, and between
//! polls they are in no transaction that could stall the migration.

use std::time::Duration;

use anyhow::ensure;
use cfleet_runtime::settings::SettingsError;
use cfleet_types::{HumanDuration, Name, UserId};
use tokio::time::{Instant, sleep};
use tokio_postgres::Client;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::database::{Executor, from_row, sql};
use super::keyring::Keyring;
use super::{Error, Lock};
use crate::settings;

/// One step in the history of the schema. It is never changed once it has been released.
pub(super) struct Migration {
    pub sql: &'static str,
    /// The oldest schema version whose release still works once this is applied.
    oldest_compatible: i32,
}

/// A migration's version is its position, from 1.
pub(super) const MIGRATIONS: &[Migration] = &[
    Migration { sql: include_str!("../../../migrations/0001_core.sql"), oldest_compatible: 1 },
    Migration { sql: include_str!("../../../migrations/0002_copy.sql"), oldest_compatible: 2 },
    Migration { sql: include_str!("../../../migrations/0003_replicas.sql"), oldest_compatible: 2 },
    Migration { sql: include_str!("../../../migrations/0004_sweeps.sql"), oldest_compatible: 4 },
    Migration { sql: include_str!("../../../migrations/0005_users.sql"), oldest_compatible: 5 },
    Migration { sql: include_str!("../../../migrations/0006_guards.sql"), oldest_compatible: 6 },
    Migration { sql: include_str!("../../../migrations/0007_counts.sql"), oldest_compatible: 7 },
    Migration { sql: include_str!("../../../migrations/0008_liveness.sql"), oldest_compatible: 7 },
    Migration { sql: include_str!("../../../migrations/0009_copy_safety.sql"), oldest_compatible: 7 },
    Migration { sql: include_str!("../../../migrations/0010_loop_statuses.sql"), oldest_compatible: 7 },
    Migration { sql: include_str!("../../../migrations/0011_notification_rules.sql"), oldest_compatible: 7 },
    Migration { sql: include_str!("../../../migrations/0012_revisions.sql"), oldest_compatible: 7 },
    Migration { sql: include_str!("../../../migrations/0013_shared_desks.sql"), oldest_compatible: 7 },
    Migration { sql: include_str!("../../../migrations/0014_watched_accounts.sql"), oldest_compatible: 7 },
    Migration { sql: include_str!("../../../migrations/0015_pools.sql"), oldest_compatible: 7 },
    Migration { sql: include_str!("../../../migrations/0016_research.sql"), oldest_compatible: 7 },
    Migration { sql: include_str!("../../../migrations/0017_list_indexes.sql"), oldest_compatible: 7 },
    Migration { sql: include_str!("../../../migrations/0018_stretches.sql"), oldest_compatible: 7 },
    Migration { sql: include_str!("../../../migrations/0019_burst_indexes.sql"), oldest_compatible: 7 },
];

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// These timeouts take the lock away from a replica that has frozen, or that is waiting for a table.
const TIMEOUTS: &str =
    "set local idle_in_transaction_session_timeout = '30s'; set local lock_timeout = '30s'";

/// The first user, who is created if the database has no owner yet.
pub struct OwnerSeed {
    pub email: Name,
    pub password_hash: String,
}

/// Shows a line on what the start-up is doing or waiting for.
pub(super) type ShowStatus = fn(&str);

/// How one try to prepare the database has ended, unless it has failed.
enum Preparation {
    Done,
    /// Another replica, which this text describes, has the migration lock.
    LockedBy(String),
}

/// How far the database has been migrated. Both numbers are 0 before the first migration.
pub(super) struct SchemaVersion {
    pub applied: i32,
    /// A release works on this schema if it knows at least this version.
    oldest_compatible: i32,
}

from_row!(SchemaVersion { applied, oldest_compatible });

impl SchemaVersion {
    pub(super) async fn read(executor: &impl Executor) -> super::Result<Self> {
        sql!(
            "select coalesce(max(version), 0) as applied, coalesce(max(oldest_compatible), 0) as oldest_compatible
             from schema_migrations"
        )
        .one(executor)
        .await
    }

    /// Fails if the schema is too new for this release.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let Self { applied, oldest_compatible } = *self;
        let known = MIGRATIONS.len();
        ensure!(
            usize::try_from(oldest_compatible)? <= known,
            "the database has schema version {applied}, which needs a release that knows version \
             {oldest_compatible} or later; this one knows {known}, so upgrade cfleetd"
        );
        Ok(())
    }
}

/// Migrates the database, checks the secret key and seeds the owner. It waits for Postgres and for the lock for up to
/// `database.migration_wait`.
pub(super) async fn prepare(
    settings: &settings::Database,
    keyring: &Keyring,
    owner: Option<&OwnerSeed>,
    show_status: ShowStatus,
) -> anyhow::Result<()> {
    let deadline = Instant::now() + settings.migration_wait;
    let mut last_obstacle = String::new();
    loop {
        let obstacle = match try_prepare(settings, keyring, owner, show_status).await {
            Ok(Preparation::Done) => return Ok(()),
            Ok(Preparation::LockedBy(replica)) => format!("the migration lock is held by {replica}"),
            Err(error) => as_transient(error).map_err(SettingsError::permanent)?.to_string(),
        };
        ensure!(
            Instant::now() < deadline,
            "gave up after {} (`database.migration_wait`): {obstacle}",
            HumanDuration(settings.migration_wait)
        );
        if obstacle != last_obstacle {
            tracing::warn!("waiting: {obstacle}");
            show_status(&format!("Waiting: {obstacle}"));
            last_obstacle = obstacle;
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Returns the error if it is a failure of Postgres that is worth waiting out, and fails with it otherwise.
fn as_transient(error: anyhow::Error) -> anyhow::Result<Error> {
    let error = match error.downcast::<tokio_postgres::Error>() {
        Ok(from_driver) => Error::from(from_driver),
        Err(other) => other.downcast::<Error>()?,
    };
    ensure!(error.is_transient(), "cannot prepare the database of `database.url`: {error}");
    Ok(error)
}

async fn try_prepare(
    settings: &settings::Database,
    keyring: &Keyring,
    owner: Option<&OwnerSeed>,
    show_status: ShowStatus,
) -> anyhow::Result<Preparation> {
    let (client, connection) = settings.direct_url.connect().await?;
    let _driver = AbortOnDropHandle::new(tokio::spawn(connection));
    let key = Lock::Migration as i64;

    client.batch_execute(&format!("begin; {TIMEOUTS}")).await?;
    let has_lock: bool = sql!("select pg_try_advisory_lock(@key)", key).value(&client).await?;
    if !has_lock {
        client.batch_execute("rollback").await?;
        return Ok(Preparation::LockedBy(describe_lock_owner(&client, key).await?));
    }
    migrate(&client, show_status).await?;
    claim_key(&client, keyring).await?;
    super::notification_rules::store(&client).await?;
    seed_owner(&client, owner).await?;
    // The two statements are sent together, so that a pooler cannot give the server connection away between them.
    client.batch_execute(&format!("commit; select pg_advisory_unlock({key})")).await?;
    Ok(Preparation::Done)
}

async fn describe_lock_owner(client: &Client, key: i64) -> anyhow::Result<String> {
    let description = sql!(
        "select format('%s (server process %s)', application_name, pid)
         from pg_locks join pg_stat_activity using (pid)
         where locktype = 'advisory' and granted and (classid::bigint << 32) + objid::bigint = @key
           and datname = current_database()",
        key,
    )
    .optional_value(client)
    .await?;
    Ok(description.unwrap_or_else(|| "another replica".into()))
}

/// Applies the missing migrations, each in a transaction of its own.
async fn migrate(client: &Client, show_status: ShowStatus) -> anyhow::Result<()> {
    client
        .batch_execute(
            "create table if not exists schema_migrations (
                version integer primary key,
                oldest_compatible integer not null,
                applied_at timestamptz not null default now()
            )",
        )
        .await?;
    let schema = SchemaVersion::read(client).await?;
    schema.check()?;
    for (version, migration) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > schema.applied) {
        show_status(&format!("Applying migration {version}"));
        client.batch_execute(migration.sql).await?;
        let oldest = migration.oldest_compatible;
        // `and chain` begins the next transaction at once, so the replica is never outside one while it has the lock.
        let record = format!(
            "insert into schema_migrations values ({version}, {oldest}); commit and chain; {TIMEOUTS}"
        );
        client.batch_execute(&record).await?;
        tracing::info!("applied migration {version}");
    }
    Ok(())
}

/// Binds a new database to the secret key, and fails if an existing one is encrypted under another.
async fn claim_key(client: &Client, keyring: &Keyring) -> anyhow::Result<()> {
    sql!(
        "insert into cluster (sealed_key_check) values (@sealed) on conflict do nothing",
        sealed = keyring.seal(Uuid::nil(), b""),
    )
    .execute(client)
    .await?;
    check_key(client, keyring).await
}

/// Fails unless the keyring has the key that the database is encrypted under.
pub(super) async fn check_key(executor: &impl Executor, keyring: &Keyring) -> anyhow::Result<()> {
    let sealed: Vec<u8> = sql!("select sealed_key_check from cluster").value(executor).await?;
    ensure!(
        keyring.open(Uuid::nil(), &sealed).is_ok(),
        "`secret_key` is not the key that this database is encrypted under; restore the settings that have \
         that key, or use an empty database"
    );
    Ok(())
}

async fn seed_owner(client: &Client, owner: Option<&OwnerSeed>) -> anyhow::Result<()> {
    let owners = sql!("select from users where role = {Role::Owner}").count_changes(client).await?;
    if owners > 0 {
        return Ok(());
    }
    let Some(OwnerSeed { email, password_hash }) = owner else {
        tracing::warn!("nobody can log in: set `owner.email` and `owner.password`, and restart");
        return Ok(());
    };
    sql!(
        "insert into users (id, email, password_hash, role) values (@id, @email, @password_hash, {Role::Owner})",
        id = UserId::random(),
        email,
        password_hash,
    )
    .execute(client)
    .await?;
    tracing::info!("seeded the owner, {email}");
    Ok(())
}
