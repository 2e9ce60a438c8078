//! The copies of runs' home folders, which let a cBot keep what it has stored when it restarts or moves.

use std::time::Duration;

use cfleet_api_types::AttemptNumber;
use cfleet_types::{AttemptId, Fingerprint, InstanceId, between};
use chrono::{DateTime, Utc};
use tokio_postgres::Row;

use super::database::{Interval, sql};
use super::{Result, Store};

/// The stored copy of a run's home folder.
pub struct StoredHome {
    /// The folder as a gzipped tar archive, which is absent if the folder is empty.
    pub archive: Option<Vec<u8>>,
    /// The attempt that the folder was copied from.
    pub attempt: AttemptNumber,
    /// Whether the folder is as that attempt left it when it ended, or as a person reset it.
    pub is_final: bool,
    /// How long ago the folder was last seen to be like this.
    pub age: Duration,
}

/// A home folder as a node has just given it.
pub struct HomeCopy {
    pub attempt: AttemptId,
    /// A time before the node was asked, so the copy is at least as new as this.
    pub as_of: DateTime<Utc>,
    /// Whether the container had ended, so that the folder can no longer change.
    pub is_final: bool,
    pub digest: Fingerprint,
    /// The archive is absent if the stored copy has the same digest, and empty if the folder is.
    pub archive: Option<Vec<u8>>,
}

impl Store {
    /// Returns the stored copy of the run's home folder, if there is one.
    pub async fn home(&self, id: InstanceId) -> Result<Option<StoredHome>> {
        let row: Option<Row> =
            sql!("select attempt, is_final, as_of, now(), sealed_archive from homes where id = @id", id)
                .first(&self.db)
                .await?;
        let Some(row) = row else { return Ok(None) };
        let sealed: Option<&[u8]> = row.try_get("sealed_archive")?;
        Ok(Some(StoredHome {
            archive: sealed.map(|sealed| self.keyring.open(id.0, sealed)).transpose()?,
            attempt: row.try_get("attempt")?,
            is_final: row.try_get("is_final")?,
            age: between(row.try_get("as_of")?, row.try_get("now")?),
        }))
    }

    /// Returns the size of the stored archive, which is 0 if there is none, and its digest.
    pub async fn home_size_and_digest(&self, id: InstanceId) -> Result<(usize, Option<Fingerprint>)> {
        let row = sql!("select coalesce(length(sealed_archive), 0), digest from homes where id = @id", id)
            .first(&self.db)
            .await?;
        let (bytes, digest): (i32, _) = row.unwrap_or_default();
        Ok((bytes.unsigned_abs() as usize, digest))
    }

    /// Returns whether the attempt has run for this long since its home folder was last copied.
    pub async fn is_home_older_than(&self, attempt: AttemptId, age: Duration) -> Result<bool> {
        sql!(
            "select from attempts a left join homes h on h.id = instance_id
             where a.id = @attempt and greatest(started_at, as_of) < now() - @age",
            attempt,
            age = Interval(age),
        )
        .exists(&self.db)
        .await
    }

    /// Stores a copy. Only the instance's latest attempt writes, and no copy replaces a later one or a final one.
    ///
    /// Returns false if the copy has no archive and another has been stored since its digest was read.
    pub async fn save_home(&self, instance: InstanceId, copy: HomeCopy) -> Result<bool> {
        let HomeCopy { attempt, as_of, is_final, digest, archive } = copy;
        let is_unchanged = archive.is_none();
        let archive = archive.filter(|archive| !archive.is_empty());
        let sealed_archive = archive.map(|archive| self.keyring.seal(instance.0, &archive));
        let db = self.db.for_bytes(sealed_archive.as_ref().map_or(0, Vec::len));
        sql!(file "sql/homes/save_home.sql", instance, attempt, is_final, as_of, digest, sealed_archive, is_unchanged)
            .value(&db)
            .await
    }

    /// Empties the home folder of a run that has ended, and returns false if the run has not ended.
    pub async fn reset_home(&self, id: InstanceId) -> Result<bool> {
        Ok(sql!(file "sql/homes/reset_home.sql", id).count_changes(&self.db).await? > 0)
    }

    /// Returns the number of the latest attempt whose container has run, or may have run unseen.
    pub async fn last_started_attempt(&self, id: InstanceId) -> Result<Option<AttemptNumber>> {
        sql!(
            "select max(number) from attempts
             where instance_id = @id and ended_at is not null
               and (started_at is not null or exit_code is not null
                    or container in ({ContainerState::Pending}, {ContainerState::Missing}))",
            id
        )
        .value(&self.db)
        .await
    }
}
