//! How much each user stores, and the quota on that.

use std::time::Duration;

use cfleet_api_types::StorageUsage;
use cfleet_types::{MIB, UserId};

use super::database::{Interval, from_row, sql};
use super::{Result, Store};

/// An instance's spec that has more bytes than this is taken to contain input files.
const LARGEST_SPEC_WITHOUT_FILES: i32 = 64 * 1024;

/// A query for the ids of a user's instances that ended at least `@age` ago.
const ENDED_INSTANCES: &str = "select id from instances where user_id = @user and ended_at <= now() - @age";

/// The condition that a row belongs to an attempt of one of the [`ENDED_INSTANCES`].
const IS_OF_ENDED_ATTEMPT: &str =
    "attempt_id in (select id from attempts where instance_id in ({ENDED_INSTANCES}))";

from_row!(StorageUsage { library_bytes, input_bytes, output_bytes, home_bytes, quota_bytes });

impl Store {
    /// Measures what the user stores. `quota_bytes` is only passed on into the result.
    pub async fn storage_usage(&self, user: UserId, quota_bytes: Option<i64>) -> Result<StorageUsage> {
        sql!(file "sql/storage/measure.sql", user, quota_bytes).one(&self.db).await
    }

    /// Returns the users whose storage may be growing, and those who are marked as over the quota.
    pub async fn users_to_measure(&self) -> Result<Vec<UserId>> {
        sql!(
            "select user_id from unfinished where kind = {Kind::Backtest}
             union select id from users where is_over_quota"
        )
        .column(&self.db)
        .await
    }

    /// Marks every user as within the quota, for when there no longer is one.
    pub async fn lift_quotas(&self) -> Result<()> {
        sql!("update users set is_over_quota = false where is_over_quota").execute(&self.db).await
    }

    pub async fn is_over_quota(&self, user: UserId) -> Result<bool> {
        sql!("select from users where id = @user and is_over_quota", user).exists(&self.db).await
    }

    /// Records whether the user is over the quota, and notifies them when they go over it.
    ///
    /// The backtests of a user who is over the quota stay in the queue.
    pub async fn record_usage(&self, user: UserId, usage: StorageUsage) -> Result<()> {
        let is_over = usage.quota_bytes.is_some_and(|quota| usage.total_bytes() > quota);
        let message = format!(
            "You store more than your quota of {} MiB, so your backtests wait; see `cfleet storage`",
            usage.quota_bytes.unwrap_or(0) / MIB as i64
        );
        sql!(
            "with changed as (
                 update users set is_over_quota = @is_over where id = @user and is_over_quota <> @is_over returning id
             )
             insert into events (kind, exact_kind, message, user_id)
             select {EventKind::SweepPaused}, {EventKind::StorageFull}, @message, id from changed where @is_over",
            user,
            is_over,
            message,
        )
        .execute(&self.db)
        .await
    }

    /// Deletes the logs, reports and input files of the user's instances that ended at least `age` ago.
    pub async fn clear_storage(&self, user: UserId, age: Duration) -> Result<()> {
        let age = Interval(age);
        // Each statement deletes one batch. `ctid` is Postgres's address of a row, and has nothing to do with a cTID.
        let batches = [
            sql!(
                "delete from outputs
                 where ctid = any(array(select ctid from outputs where {IS_OF_ENDED_ATTEMPT} limit 1000))"
                    with [IS_OF_ENDED_ATTEMPT, ENDED_INSTANCES],
                user,
                age,
            ),
            sql!(
                "delete from log_pieces
                 where ctid = any(array(select ctid from log_pieces where {IS_OF_ENDED_ATTEMPT} limit 1000))"
                    with [IS_OF_ENDED_ATTEMPT, ENDED_INSTANCES],
                user,
                age,
            ),
            sql!(
                file "sql/storage/delete_input_files.sql" with [ENDED_INSTANCES],
                user,
                age,
                largest_without_files = LARGEST_SPEC_WITHOUT_FILES,
            ),
            // The earlier revisions of a run whose files are gone have copies of those files.
            sql!(
                "delete from revisions
                 where instance_id in ({ENDED_INSTANCES})
                   and not exists (select from instance_specs where id = instance_id)"
                    with [ENDED_INSTANCES],
                user,
                age,
            ),
        ];
        for batch in batches {
            while batch.count_changes(&self.db).await? > 0 {}
        }
        Ok(())
    }
}
