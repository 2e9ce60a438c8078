//! Brings the schema up to date and seeds the owner, one replica at a time.
//!
//! The holder of the lock is inside a transaction from before it takes the lock until after it lets
//! go. So a pooler keeps it on one server connection, and closes that if the replica dies. Waiters
//! poll, and between polls hold no transaction that could stall the holder.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use cfleet_runtime::settings::SettingsError;
use cfleet_runtime::systemd;
use cfleet_types::{HumanDuration, Name, UserId};
use postgres_types::Type;
use tokio::time::{Instant, sleep};
use tokio_postgres::Client;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::keyring::Keyring;
use super::{Error, Lock};
use crate::settings;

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
];

pub(super) const VERSIONS: &str =
    "select coalesce(max(version), 0), coalesce(max(oldest_compatible), 0) from schema_migrations";

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Ends the hold of a replica that froze, or that waits for a table.
const LIMITS: &str = "set local idle_in_transaction_session_timeout = '30s'; set local lock_timeout = '30s'";

pub struct OwnerSeed {
    pub email: Name,
    pub password_hash: String,
}

/// Waits for Postgres and for the lock for up to `database.migration_wait`.
pub(super) async fn prepare(
    settings: &settings::Database,
    keyring: &Keyring,
    owner: Option<&OwnerSeed>,
) -> anyhow::Result<()> {
    let deadline = Instant::now() + settings.migration_wait;
    let mut last_complaint = String::new();
    loop {
        let obstacle = match try_prepare(settings, keyring, owner).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(holder)) => format!("the migration lock is held by {holder}"),
            Err(error) => match error
                .downcast::<tokio_postgres::Error>()
                .map(Error::from)
                .or_else(anyhow::Error::downcast)
                .map_err(SettingsError::lasting)?
            {
                passing if passing.is_transient() => passing.to_string(),
                lasting => {
                    return Err(SettingsError::lasting(anyhow!(
                        "cannot prepare the database of `database.url`: {lasting}"
                    )));
                }
            },
        };
        ensure!(
            Instant::now() < deadline,
            "gave up after {} (`database.migration_wait`): {obstacle}",
            HumanDuration(settings.migration_wait)
        );
        if obstacle != last_complaint {
            tracing::warn!("waiting: {obstacle}");
            systemd::set_status(&format!("Waiting: {obstacle}"));
            last_complaint = obstacle;
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// The inner error describes who holds the lock.
async fn try_prepare(
    settings: &settings::Database,
    keyring: &Keyring,
    owner: Option<&OwnerSeed>,
) -> anyhow::Result<Result<(), String>> {
    let (client, connection) = settings.direct_url.connect().await?;
    let _driver = AbortOnDropHandle::new(tokio::spawn(connection));
    let key = Lock::Migration as i64;

    client.batch_execute(&format!("begin; {LIMITS}")).await?;
    if !client
        .query_typed_one(&format!("select pg_try_advisory_lock({key})"), &[])
        .await?
        .try_get::<_, bool>(0)?
    {
        client.batch_execute("rollback").await?;
        return Ok(Err(holder(&client, key).await?));
    }
    migrate(&client).await?;
    claim_key(&client, keyring).await?;
    seed_owner(&client, owner).await?;
    client.batch_execute(&format!("commit; select pg_advisory_unlock({key})")).await?;
    Ok(Ok(()))
}

async fn holder(client: &Client, key: i64) -> anyhow::Result<String> {
    let sql = "
        select format('%s (server process %s)', application_name, pid)
        from pg_locks join pg_stat_activity using (pid)
        where locktype = 'advisory' and granted and (classid::bigint << 32) + objid::bigint = $1
          and datname = current_database()";
    let rows = client.query_typed(sql, &[(&key, Type::INT8)]).await?;
    Ok(rows.first().map(|row| row.try_get(0)).transpose()?.unwrap_or_else(|| "another replica".into()))
}

async fn migrate(client: &Client) -> anyhow::Result<()> {
    client
        .batch_execute(
            "create table if not exists schema_migrations (
                version integer primary key,
                oldest_compatible integer not null,
                applied_at timestamptz not null default now()
            )",
        )
        .await?;
    let row = client.query_typed_one(VERSIONS, &[]).await?;
    let (applied, oldest_compatible): (i32, i32) = (row.try_get(0)?, row.try_get(1)?);
    check_version(applied, oldest_compatible)?;
    for (version, migration) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > applied) {
        systemd::set_status(&format!("Applying migration {version}"));
        client.batch_execute(migration.sql).await?;
        let oldest = migration.oldest_compatible;
        let record =
            format!("insert into schema_migrations values ({version}, {oldest}); commit and chain; {LIMITS}");
        client.batch_execute(&record).await?;
        tracing::info!("applied migration {version}");
    }
    Ok(())
}

pub(super) fn check_version(applied: i32, oldest_compatible: i32) -> anyhow::Result<()> {
    let known = MIGRATIONS.len();
    ensure!(
        usize::try_from(oldest_compatible)? <= known,
        "the database has schema version {applied}, which needs a release that knows version \
         {oldest_compatible} or later; this one knows {known}, so upgrade cfleetd"
    );
    Ok(())
}

async fn claim_key(client: &Client, keyring: &Keyring) -> anyhow::Result<()> {
    let fresh = keyring.seal(Uuid::nil(), b"");
    let sql = "insert into cluster (sealed_key_check) values ($1) on conflict do nothing";
    client.execute_typed(sql, &[(&fresh, Type::BYTEA)]).await?;
    let stored = client.query_typed_one("select sealed_key_check from cluster", &[]).await?;
    check_key(keyring, stored.try_get(0)?)
}

pub(super) fn check_key(keyring: &Keyring, sealed: &[u8]) -> anyhow::Result<()> {
    ensure!(
        keyring.open(Uuid::nil(), sealed).is_ok(),
        "`secret_key` is not the key that this database is encrypted under; restore the settings that have \
         that key, or use an empty database"
    );
    Ok(())
}

async fn seed_owner(client: &Client, owner: Option<&OwnerSeed>) -> anyhow::Result<()> {
    let exists = !client.query_typed("select from users where role = 'owner'", &[]).await?.is_empty();
    match owner {
        _ if exists => {}
        None => tracing::warn!("nobody can log in: set `owner.email` and `owner.password`, and restart"),
        Some(OwnerSeed { email, password_hash }) => {
            let sql = "insert into users (id, email, password_hash, role) values ($1, $2, $3, 'owner')";
            client
                .execute_typed(
                    sql,
                    &[(&UserId::random(), Type::UUID), (email, Type::TEXT), (password_hash, Type::TEXT)],
                )
                .await?;
            tracing::info!("seeded the owner, {email}");
        }
    }
    Ok(())
}
