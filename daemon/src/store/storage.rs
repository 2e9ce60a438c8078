//! How much each user stores, and the quota on that.

use std::time::Duration;

use cfleet_api_types::StorageUsage;
use cfleet_types::{MIB, UserId};

use super::database::{Interval, from_row};
use super::{Result, Store};

/// A spec that is larger than this holds files.
const LARGEST_SPEC_WITHOUT_FILES: i32 = 64 * 1024;

from_row!(StorageUsage { library_bytes, input_bytes, output_bytes, home_bytes, quota_bytes });

impl Store {
    pub async fn storage_usage(&self, user: UserId, quota_bytes: Option<i64>) -> Result<StorageUsage> {
        let sql = "
            with own as materialized (select id from instances where user_id = $1),
            tried as materialized (select a.id from attempts a join own on own.id = instance_id)
            select $2 as quota_bytes,
                   (select coalesce(sum(size_bytes), 0) from cbots where user_id = $1)
                   + (select coalesce(sum(length(sealed_set)), 0) from parameter_sets where user_id = $1)
                       as library_bytes,
                   (select coalesce(sum(length(sealed_spec)), 0) from instance_specs join own using (id))
                   + (select coalesce(sum(length(sealed_blueprint)), 0) from sweeps where user_id = $1) as input_bytes,
                   (select coalesce(sum(length(content)), 0) from outputs join tried on id = attempt_id)
                   + (select coalesce(sum(length(content)), 0) from log_pieces join tried on id = attempt_id)
                       as output_bytes,
                   (select coalesce(sum(length(sealed_archive)), 0) from homes join own using (id)) as home_bytes";
        self.db.one(sql, &[&user, &quota_bytes]).await
    }

    /// The users whose storage may be growing, and those who are marked as over the quota.
    pub async fn users_to_measure(&self) -> Result<Vec<UserId>> {
        let sql = "
            select user_id from unfinished where kind = 'backtest'
            union select id from users where is_over_quota";
        self.db.column(sql, &[]).await
    }

    pub async fn lift_quotas(&self) -> Result<()> {
        self.db.execute("update users set is_over_quota = false where is_over_quota", &[]).await.map(drop)
    }

    pub async fn is_over_quota(&self, user: UserId) -> Result<bool> {
        Ok(self.db.execute("select from users where id = $1 and is_over_quota", &[&user]).await? > 0)
    }

    /// The backtests of a user who is over the quota stay in the queue, and that user is told.
    pub async fn record_usage(&self, user: UserId, usage: StorageUsage) -> Result<()> {
        let sql = "
            with changed as (update users set is_over_quota = $2 where id = $1 and is_over_quota <> $2 returning id)
            insert into events (kind, exact_kind, message, user_id)
            select 'sweep.paused', 'storage.full', $3, id from changed where $2";
        let is_over = usage.quota_bytes.is_some_and(|quota| usage.total_bytes() > quota);
        let message = format!(
            "You store more than your quota of {} MiB, so your backtests wait; see `cfleet storage`",
            usage.quota_bytes.unwrap_or(0) / MIB as i64
        );
        self.db.execute(sql, &[&user, &is_over, &message]).await.map(drop)
    }

    /// Deletes the logs, reports and input files of the user's instances that ended at least `age` ago.
    pub async fn clear_storage(&self, user: UserId, age: Duration) -> Result<()> {
        let ended = "select id from instances where user_id = $1 and ended_at <= now() - $2";
        let of_attempts = format!("attempt_id in (select id from attempts where instance_id in ({ended}))");
        let with_files = format!(
            "length(sealed_spec) > {LARGEST_SPEC_WITHOUT_FILES} and id in ({ended} and cbot is null for share)"
        );
        for (table, condition) in
            [("outputs", &of_attempts), ("log_pieces", &of_attempts), ("instance_specs", &with_files)]
        {
            let sql = format!(
                "delete from {table} where ctid = any(array(select ctid from {table} where {condition} limit 1000))"
            );
            while self.db.execute(&sql, &[&user, &Interval(age)]).await? > 0 {}
        }
        Ok(())
    }
}
