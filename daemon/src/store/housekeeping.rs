//! Pruning what is past its retention, and the figures that show whether Postgres's vacuum keeps up.

use std::time::Duration;

use super::database::{Interval, Statement, sql};
use super::{Result, Store};
use crate::settings::Storage;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// The condition that no node still has a container of the row of `instances`. Only the row lets cfleet remove one.
const HAS_NO_CONTAINER: &str = "not exists (
    select from attempts a join nodes n on n.id = node_id
    where instance_id = instances.id and container <> {ContainerState::Removed} and n.deleted_at is null)";

impl Store {
    /// Deletes everything that is past its retention.
    pub async fn prune(&self, storage: &Storage) -> Result<()> {
        let outputs = Interval(storage.output_retention);
        let history = Interval(storage.history_retention);
        let day = Interval(DAY);
        let month = Interval(30 * DAY);
        // Each table comes with the condition for deleting a row. A sweep's members go before the sweep.
        let rules = [
            ("outputs", sql!("stored_at < now() - @outputs", outputs)),
            (
                "log_pieces",
                sql!("attempt_id in (select id from attempts where ended_at < now() - @outputs)", outputs),
            ),
            ("set_aside_nodes", sql!("until < now() - @day", day)),
            (
                "instances",
                sql!(
                    "sweep_id is null and ended_at < now() - @history and {HAS_NO_CONTAINER}
                     and not exists (select from rollout_steps where instance_id = instances.id and is_open)
                     -- If a desk file's stopped run were deleted, the next apply would start it as a new one.
                     and not exists (select from managed_items where id = instances.id)" with [HAS_NO_CONTAINER],
                    history,
                ),
            ),
            (
                "instances",
                sql!(
                    "sweep_id = any(array(select id from sweeps where ended_at < now() - @history))
                     and {HAS_NO_CONTAINER}" with [HAS_NO_CONTAINER],
                    history,
                ),
            ),
            (
                "sweeps",
                sql!(
                    "ended_at < now() - @history and not exists (select from instances where sweep_id = sweeps.id)",
                    history,
                ),
            ),
            ("rollouts", sql!("ended_at < now() - @history", history)),
            ("flattenings", sql!("ended_at < now() - @history", history)),
            ("managed_items", sql!(file "sql/housekeeping/is_unused_managed_item.sql")),
            ("audit", sql!("at < now() - @history", history)),
            ("notifications", sql!("at < now() - @history", history)),
            ("news", sql!("told_at < now() - @day", day)),
            ("turns", sql!("at < now() - @day", day)),
            ("warm_caches", sql!("used_at < now() - @month", month)),
            ("events", sql!("instance_id is null and at < now() - @history", history)),
            (
                "nodes",
                sql!(
                    "deleted_at < now() - @day and not exists (select from attempts where node_id = nodes.id)",
                    day
                ),
            ),
            ("copy_journal", sql!("is_retired and at < now() - @history", history)),
            ("pool_changes", sql!("at < now() - @history", history)),
            ("join_tokens", sql!("expires_at < now() - @month", month)),
            ("copy_supervisors", sql!("seen_at < now() - @day", day)),
            ("replicas", sql!("seen_at < now() - @day", day)),
            ("tokens", sql!("expires_at < now()")),
            ("login_failures", sql!("last_at < now() - @day", day)),
            ("idempotency_keys", sql!("created_at < now() - @day", day)),
        ];
        for (table, condition) in rules {
            self.delete_in_batches(table, condition).await?;
        }
        self.thin_equity_history().await?;
        sql!(file "sql/housekeeping/merge_counts.sql").execute(&self.db).await
    }

    /// Deletes the rows that meet the condition, a few at a time, so that no statement has many locks or times out.
    pub(super) async fn delete_in_batches(&self, table: &str, condition: Statement<'_>) -> Result<()> {
        // A table's name cannot be a parameter, so this text is built at run time. `ctid` is Postgres's address of a
        // row, which every table has whatever its key.
        let text = format!(
            "delete from {table}
             where ctid = any(array(select ctid from {table} where {} limit 200 for update skip locked))",
            condition.text
        );
        let batch = Statement { text: &text, params: condition.params, is_prepared: false };
        while batch.count_changes(&self.db).await? > 0 {}
        Ok(())
    }

    /// Returns each table's name with the number of its rows that await a vacuum.
    pub async fn dead_rows_by_table(&self) -> Result<Vec<(String, i64)>> {
        sql!("select relname::text, n_dead_tup from pg_stat_user_tables where schemaname = current_schema()")
            .all(&self.db)
            .await
    }
}
