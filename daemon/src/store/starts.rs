//! What a start reads before it is sent, and writes once it has succeeded. A burst of starts shares statements.

use cfleet_api_types::{AccountId, CbotId, SweepId};
use cfleet_sweep::MemberNumber;
use cfleet_types::{AttemptId, Image, InstanceId, Name, UserId};
use futures_util::future::BoxFuture;
use tokio_postgres::Row;
use uuid::Uuid;

use super::attempts::{TRACKED_COLUMNS, TRACKED_TABLES, TrackedAttempt};
use super::database::{Database, QueryBatcher, sql};
use super::replicas::HAS_FIRST_RELEASE;
use super::{Error, Result, Store};
use crate::agents::Endpoint;
use crate::decide::spec::Spec;

/// A larger spec is not read in a batch, but by a statement of its own.
const MAX_BATCHED_SPEC_BYTES: i32 = 64 * 1024;

/// What is needed to start an attempt.
pub struct StartSpec {
    pub user_id: UserId,
    pub name: Option<Name>,
    pub image: Image,
    pub cbot_id: Option<CbotId>,
    pub account_id: Option<AccountId>,
    /// The spec is absent if it is too large to have been read with the rest. [`Store::spec`] then reads it.
    pub spec: Option<Spec>,
    /// The size of the spec and the stored copy of the home folder together.
    pub bytes: usize,
    pub has_stored_home: bool,
    pub has_replica_of_first_release: bool,
}

/// The batchers that all of a replica's starts share.
pub(super) struct StartBatchers {
    reads: QueryBatcher,
    successes: QueryBatcher,
}

impl StartBatchers {
    pub fn new() -> Self {
        Self { reads: QueryBatcher::new(read_starts), successes: QueryBatcher::new(mark_all_running) }
    }
}

fn read_starts<'a>(db: &'a Database, attempts: &'a [Uuid]) -> BoxFuture<'a, Result<Vec<Row>>> {
    Box::pin(async move {
        sql!(
            file "sql/starts/read_starts.sql" with [TRACKED_COLUMNS, TRACKED_TABLES, HAS_FIRST_RELEASE],
            attempts,
            max_spec_bytes = MAX_BATCHED_SPEC_BYTES,
        )
        .prepared()
        .all(db)
        .await
    })
}

fn mark_all_running<'a>(db: &'a Database, attempts: &'a [Uuid]) -> BoxFuture<'a, Result<Vec<Row>>> {
    Box::pin(async move { sql!(file "sql/starts/mark_running.sql", attempts).prepared().all(db).await })
}

impl Store {
    /// Returns the attempt, its node's endpoint and what is needed to start it, unless the attempt does not exist.
    pub async fn start_spec(
        &self,
        attempt: AttemptId,
    ) -> Result<Option<(TrackedAttempt, Endpoint, StartSpec)>> {
        let Some(row) = self.starts.reads.row(&self.db, attempt.0).await? else { return Ok(None) };
        let (attempt, endpoint) = self.tracked_in(&row)?;
        let spec_bytes: Option<i32> = row.try_get("spec_bytes")?;
        let home_bytes: Option<i32> = row.try_get("home_bytes")?;
        let size = |bytes: Option<i32>| bytes.unwrap_or(0).unsigned_abs() as usize;
        let start = StartSpec {
            spec: Box::pin(self.small_spec(attempt.instance_id, &row)).await?,
            bytes: size(spec_bytes) + size(home_bytes),
            has_stored_home: home_bytes.is_some(),
            has_replica_of_first_release: row.try_get("has_replica_of_first_release")?,
            user_id: row.try_get("user_id")?,
            name: row.try_get("name")?,
            image: row.try_get("image")?,
            cbot_id: row.try_get("cbot_id")?,
            account_id: row.try_get("account_id")?,
        };
        Ok(Some((attempt, endpoint, start)))
    }

    /// Returns the spec that came with the row. A member of a sweep has none stored, so its spec is worked out.
    async fn small_spec(&self, instance: InstanceId, row: &Row) -> Result<Option<Spec>> {
        let sweep: Option<SweepId> = row.try_get("sweep_id")?;
        let member: Option<MemberNumber> = row.try_get("member")?;
        if let (Some(sweep), Some(member)) = (sweep, member) {
            let spec = self.member_spec(sweep, member).await?;
            return spec.map(Some).ok_or_else(|| Error::Failed(format!("a sweep has no member {member}")));
        }
        let sealed: Option<&[u8]> = row.try_get("sealed_spec")?;
        sealed.map(|sealed| self.keyring.open_json(instance.0, sealed)).transpose()
    }

    /// Records that a start has been answered with a running container. Returns false, and records nothing, if
    /// anything else has happened to the attempt or is happening to it at this moment.
    pub async fn mark_running(&self, attempt: &TrackedAttempt) -> Result<bool> {
        let marked = self.starts.successes.row(&self.db, attempt.id.0).await?;
        self.signals.wake_instance(attempt.instance_id);
        Ok(marked.is_some())
    }

    /// Returns once the starts that are waiting for Postgres have been served.
    pub async fn catch_up_with_starts(&self) {
        self.starts.successes.caught_up().await;
        self.starts.reads.caught_up().await;
    }
}
