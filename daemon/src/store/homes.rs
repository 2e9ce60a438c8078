//! The copies of runs' home folders.

use std::time::Duration;

use cfleet_api_types::AttemptNumber;
use cfleet_types::{AttemptId, Fingerprint, InstanceId};
use chrono::{DateTime, Utc};
use tokio_postgres::Row;

use super::database::Interval;
use super::{Result, Store};
use crate::decide::snapshot::between;

pub struct StoredHome {
    /// It is absent if the folder is empty.
    pub archive: Option<Vec<u8>>,
    /// The attempt that it was copied from.
    pub attempt: AttemptNumber,
    /// Whether it is as that attempt left it, or as a person reset it.
    pub is_final: bool,
    pub age: Duration,
}

/// A home folder as a node has just given it.
pub struct HomeCopy {
    pub attempt: AttemptId,
    /// This is a time before the node was asked.
    pub as_of: DateTime<Utc>,
    pub is_final: bool,
    pub digest: Fingerprint,
    /// It is absent if the stored copy has the same digest, and empty if the folder is.
    pub archive: Option<Vec<u8>>,
}

impl Store {
    pub async fn home(&self, id: InstanceId) -> Result<Option<StoredHome>> {
        let sql = "select attempt, is_final, as_of, now(), sealed_archive from homes where id = $1";
        let Some(row) = self.db.first::<Row>(sql, &[&id]).await? else { return Ok(None) };
        let sealed: Option<&[u8]> = row.try_get("sealed_archive")?;
        Ok(Some(StoredHome {
            archive: sealed.map(|sealed| self.keyring.open(id.0, sealed)).transpose()?,
            attempt: row.try_get("attempt")?,
            is_final: row.try_get("is_final")?,
            age: between(row.try_get("as_of")?, row.try_get("now")?),
        }))
    }

    /// The size of the stored archive, and its digest.
    pub async fn home_outline(&self, id: InstanceId) -> Result<(usize, Option<Fingerprint>)> {
        let sql = "select coalesce(length(sealed_archive), 0), digest from homes where id = $1";
        let (bytes, digest): (i32, _) = self.db.first(sql, &[&id]).await?.unwrap_or_default();
        Ok((bytes.unsigned_abs() as usize, digest))
    }

    /// Whether the attempt has run for this long since its folder was last copied.
    pub async fn is_home_older_than(&self, attempt: AttemptId, age: Duration) -> Result<bool> {
        let sql = "
            select from attempts a left join homes h on h.id = instance_id
            where a.id = $1 and greatest(started_at, as_of) < now() - $2";
        Ok(self.db.execute(sql, &[&attempt, &Interval(age)]).await? > 0)
    }

    /// Only the instance's latest attempt writes, and no copy replaces a later one or a final one.
    ///
    /// Returns false if the copy has no archive and another has been stored since its digest was read.
    pub async fn save_home(&self, instance: InstanceId, copy: HomeCopy) -> Result<bool> {
        let sql = "
            with latest as materialized (
                select i.id, number from attempts a join instances i on i.id = a.instance_id
                where a.id = $1 and number = latest_attempt
                for share of i
            ), saved as (
                insert into homes as old select id, number, $2, $3, $4, $5 from latest
                on conflict (id) do update
                set attempt = excluded.attempt, is_final = $2, as_of = $3, digest = $4,
                    sealed_archive = case when $6 then old.sealed_archive else $5 end
                where (old.attempt < excluded.attempt or not old.is_final and ($2 or old.as_of < $3))
                  and (not $6 or old.digest = $4)
            )
            select not $6 or exists (select from homes where id = $7 and digest = $4)";
        let HomeCopy { attempt, as_of, is_final, digest, archive } = copy;
        let is_unchanged = archive.is_none();
        let archive = archive.filter(|archive| !archive.is_empty());
        let sealed = archive.map(|archive| self.keyring.seal(instance.0, &archive));
        let db = self.db.for_bytes(sealed.as_ref().map_or(0, Vec::len));
        let (is_saved,) =
            db.one(sql, &[&attempt, &is_final, &as_of, &digest, &sealed, &is_unchanged, &instance]).await?;
        Ok(is_saved)
    }

    /// Empties the folder of a run that has ended, and returns false if it has not ended.
    ///
    /// The empty copy is final, so a container that is collected late does not undo this.
    pub async fn reset_home(&self, id: InstanceId) -> Result<bool> {
        let sql = "
            with ended as materialized (
                select id, latest_attempt from instances where id = $1 and ended_at is not null for share
            ), emptied as (
                insert into homes select id, latest_attempt, true, now() from ended
                on conflict (id) do update
                set attempt = excluded.attempt, is_final = true, as_of = now(), digest = null, sealed_archive = null
            )
            insert into events (kind, message, instance_id)
            select 'instance.note', 'Its home folder was emptied on request', id from ended";
        Ok(self.db.execute(sql, &[&id]).await? > 0)
    }

    /// The number of the latest attempt whose container has run.
    pub async fn last_started_attempt(&self, id: InstanceId) -> Result<Option<AttemptNumber>> {
        let sql = "select max(number) from attempts where instance_id = $1 and started_at is not null";
        self.db.one(sql, &[&id]).await.map(|(number,)| number)
    }
}
