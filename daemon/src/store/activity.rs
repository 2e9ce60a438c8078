//! What running containers are doing, whether their nodes can see them, and when each is next to be reviewed.

use std::collections::BTreeMap;
use std::time::Duration;

use cfleet_protocol::ActivityReport;
use cfleet_types::{Activity, AttemptId, NodeId, between, one_line};
use postgres_types::Json;
use serde_json::json;

use super::database::{Interval, from_row, sql};
use super::{Result, Store};
use crate::decide::health::Unconfirmed;

/// While a cBot's handlers go on crashing, its user is notified of that once in this time.
const CRASH_REPORT_INTERVAL: Duration = Duration::from_secs(3600);

from_row!(Unconfirmed { id, instance_id, is_run, reason, is_fenced, has_lease_ended } with |row| {
    lasted: between(row.try_get("since")?, row.try_get("last_seen_at")?),
});

impl Store {
    /// Records what the node's containers are doing. A change of activity makes a review due, and new crashes of a
    /// run's handlers are reported.
    pub async fn record_activity(
        &self,
        node: NodeId,
        reports: &BTreeMap<AttemptId, ActivityReport>,
    ) -> Result<()> {
        let reports =
            Vec::from_iter(reports.iter().map(|(attempt, report)| report_as_json(*attempt, report)));
        let has_new_activity: Vec<bool> = sql!(
            file "sql/activity/record_activity.sql",
            node,
            reports = Json(reports),
            report_interval = Interval(CRASH_REPORT_INTERVAL),
        )
        .column(&self.db)
        .await?;
        if has_new_activity.contains(&true) {
            // A sweep may be waiting for its first login.
            self.signals.wake_queue();
        }
        Ok(())
    }

    /// Sets when the attempt is next to be reviewed. That is at once if a heartbeat has meanwhile reported another
    /// activity than the one that was reviewed.
    pub async fn record_review(
        &self,
        attempt: AttemptId,
        reviewed: Option<Activity>,
        next_in: Option<Duration>,
    ) -> Result<()> {
        sql!(
            "update attempts
             set review_at = case when activity <> @reviewed then now() else now() + @next_in end,
                 check_at = least(check_at, now() + @next_in)
             where id = @attempt",
            attempt,
            reviewed = reviewed.and_then(Activity::in_first_release),
            next_in = next_in.map(Interval),
        )
        .execute(&self.db)
        .await
    }

    /// Records why a node that sends no heartbeats cannot see the container or, without a reason, that it can.
    pub async fn record_unconfirmed(&self, attempt: AttemptId, reason: Option<&str>) -> Result<()> {
        sql!(
            "update attempts
             set unconfirmed = @reason,
                 unconfirmed_since = case when @reason is not null then coalesce(unconfirmed_since, now()) end
             where id = @attempt",
            attempt,
            reason = reason.map(one_line),
        )
        .execute(&self.db)
        .await
    }

    /// Returns the attempts that reachable nodes cannot see, and those whose users have yet to learn that they can.
    pub async fn unconfirmed_attempts(&self) -> Result<Vec<Unconfirmed>> {
        sql!(file "sql/activity/find_unconfirmed_attempts.sql").all(&self.reserved).await
    }
}

/// Describes a container's activity as `record_activity.sql` takes it.
fn report_as_json(attempt: AttemptId, report: &ActivityReport) -> serde_json::Value {
    // Replicas of release 0.1.0 read the column `activity`, so a newer activity goes into `exact_activity`.
    let activity = report.activity().in_first_release();
    let exact_activity = if activity == Some(report.activity()) { None } else { Some(report.activity()) };
    let crashes = report.handler_crashes.as_ref();
    json!({
        "id": attempt,
        "activity": activity,
        "exact_activity": exact_activity,
        "percent": report.percent,
        "crashes": crashes.map_or(0, |crashes| i32::try_from(crashes.count).unwrap_or(i32::MAX)),
        "crash": crashes.map(|crashes| one_line(&crashes.latest)),
    })
}
