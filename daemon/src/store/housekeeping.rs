//! Pruning what is past its retention, and the figures that show whether that keeps up.

use std::time::Duration;

use super::database::Interval;
use super::{Result, Store};
use crate::settings::Storage;

const DAY: Duration = Duration::from_secs(24 * 3600);

impl Store {
    /// Deletes in small batches, so that it never holds many locks or runs into the deadline.
    pub async fn prune(&self, storage: &Storage) -> Result<()> {
        let is_gone = "not exists (
            select from attempts a join nodes n on n.id = node_id
            where instance_id = instances.id and container <> 'removed' and n.deleted_at is null)";
        let rules = [
            ("outputs", "stored_at < now() - $1", storage.output_retention),
            (
                "log_pieces",
                "attempt_id in (select id from attempts where ended_at < now() - $1)",
                storage.output_retention,
            ),
            ("set_aside_nodes", "until < now() - $1", DAY),
            (
                "instances",
                &*format!("sweep_id is null and ended_at < now() - $1 and {is_gone}"),
                storage.history_retention,
            ),
            (
                "instances",
                &*format!(
                    "sweep_id = any(array(select id from sweeps where ended_at < now() - $1)) and {is_gone}"
                ),
                storage.history_retention,
            ),
            (
                "sweeps",
                "ended_at < now() - $1 and not exists (select from instances where sweep_id = sweeps.id)",
                storage.history_retention,
            ),
            ("audit", "at < now() - $1", storage.history_retention),
            ("notifications", "at < now() - $1", storage.history_retention),
            ("news", "told_at < now() - $1", DAY),
            ("turns", "at < now() - $1", DAY),
            ("warm_caches", "used_at < now() - $1", 30 * DAY),
            ("events", "instance_id is null and at < now() - $1", storage.history_retention),
            (
                "nodes",
                "deleted_at < now() - $1 and not exists (select from attempts where node_id = nodes.id)",
                DAY,
            ),
            ("copy_journal", "is_retired and at < now() - $1", storage.history_retention),
            ("copy_supervisors", "seen_at < now() - $1", DAY),
            ("replicas", "seen_at < now() - $1", DAY),
            ("tokens", "expires_at < now() - $1", Duration::ZERO),
            ("login_failures", "last_at < now() - $1", DAY),
            ("idempotency_keys", "created_at < now() - $1", DAY),
        ];
        for (table, condition, age) in rules {
            let sql = format!(
                "delete from {table} where ctid = any(array(select ctid from {table} where {condition} limit 200 for update skip locked))"
            );
            while self.db.execute(&sql, &[&Interval(age)]).await? > 0 {}
        }
        self.merge_counts().await
    }

    /// Leaves one row for each count that is not zero. It skips what is locked, and so waits for nobody.
    async fn merge_counts(&self) -> Result<()> {
        let sql = "
            with merged as (
                delete from tallies where ctid = any(array(select ctid from tallies for update skip locked)) returning *
            ), emptied as (
                delete from loads where node_id = any(array(select node_id from loads where slots = 0 for update skip locked))
            )
            insert into tallies select -txid_current(), user_id, kind, share, state, sum(count)
            from merged group by user_id, kind, share, state having sum(count) <> 0";
        self.db.execute(sql, &[]).await.map(drop)
    }

    pub async fn dead_rows_by_table(&self) -> Result<Vec<(String, i64)>> {
        let sql =
            "select relname::text, n_dead_tup from pg_stat_user_tables where schemaname = current_schema()";
        self.db.all(sql, &[]).await
    }
}
