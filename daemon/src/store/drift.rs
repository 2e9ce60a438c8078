//! When a run has been live, and the backtests that it is compared with.

use cfleet_api_types::{DriftBacktest, RevisionNumber};
use cfleet_types::{InstanceId, Window};
use postgres_types::Json;

use super::database::{from_row, sql};
use super::{Result, Store};

from_row!(DriftBacktest { id, revision, starts_at, ends_at, state, failure_reason });

impl Store {
    /// Returns the time for which each of the run's containers has run, with its revision, oldest first.
    pub async fn live_periods(&self, run: InstanceId) -> Result<Vec<(RevisionNumber, Window)>> {
        let rows = sql!(
            "select run_revision, started_at, coalesce(ended_at, now()) from attempts
             where instance_id = @run and started_at is not null order by number",
            run,
        )
        .all(&self.db)
        .await?;
        Ok(rows.into_iter().map(|(revision, start, end)| (revision, start..end)).collect())
    }

    /// Makes these the backtests that the run is compared with, in place of any others.
    pub async fn set_drift_backtests(&self, run: InstanceId, backtests: &[DriftBacktest]) -> Result<()> {
        sql!(file "sql/drift/set_backtests.sql", run, backtests = Json(backtests)).execute(&self.db).await
    }

    pub async fn drift_backtests(&self, run: InstanceId) -> Result<Vec<DriftBacktest>> {
        sql!(
            "select id, d.revision, starts_at, ends_at, state, failure_reason
             from drift_backtests d join instances using (id)
             where run_id = @run order by starts_at",
            run,
        )
        .all(&self.db)
        .await
    }
}
