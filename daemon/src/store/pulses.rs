//! What running containers are doing, whether their nodes can see them, and when each is next to be reviewed.

use std::collections::BTreeMap;
use std::time::Duration;

use cfleet_protocol::Pulse;
use cfleet_types::{Activity, AttemptId, NodeId, one_line};
use postgres_types::Json;
use serde_json::json;

use super::database::{Interval, from_row};
use super::{Result, Store};
use crate::decide::health::Unconfirmed;
use crate::decide::snapshot::between;

/// While a cBot's handlers go on crashing, its user is told of that so often.
const CRASH_REPORT_INTERVAL: Duration = Duration::from_secs(3600);

from_row!(Unconfirmed { id, instance_id, is_run, reason, is_fenced, has_lease_ended } with |row| {
    lasted: between(row.try_get("since")?, row.try_get("last_seen_at")?),
});

impl Store {
    /// A change of activity makes a review due, and new crashes of a run's handlers are reported.
    pub async fn hear_pulses(&self, node: NodeId, pulses: &BTreeMap<AttemptId, Pulse>) -> Result<()> {
        let sql = "
            with changed as materialized (
                select heard.*,
                       case when (a.activity, a.exact_activity) is distinct from (heard.activity, heard.exact_activity)
                            then now() end as due,
                       is_run and crashes > handler_crashes
                           and coalesce(crashes_reported_at < now() - $3, true) as is_reported
                from jsonb_to_recordset($2)
                    as heard (id uuid, activity text, exact_activity text, percent int, crashes int, crash text)
                join attempts a using (id)
                where node_id = $1 and ended_at is null
                  and (crashes > handler_crashes or (a.activity, a.exact_activity, a.percent)
                       is distinct from (heard.activity, heard.exact_activity, heard.percent))
                for no key update of a skip locked
            ), written as (
                update attempts a
                set activity = c.activity, exact_activity = c.exact_activity, percent = c.percent,
                    review_at = least(review_at, due), check_at = least(check_at, due),
                    handler_crashes = greatest(handler_crashes, crashes),
                    latest_handler_crash = coalesce(crash, latest_handler_crash),
                    crashes_reported_at = case when is_reported then now() else crashes_reported_at end
                from changed c where a.id = c.id
                returning instance_id, number, due, is_reported, crashes, crash
            ), logged as (
                insert into events (kind, exact_kind, message, instance_id, attempt, node_id)
                select 'instance.unhealthy', 'instance.crashing',
                       format('The cBot keeps running, but its event handlers crash (%s so far): %s', crashes, crash),
                       instance_id, number, $1
                from written where is_reported
            )
            select due is not null from written";
        let row = |(id, pulse): (&AttemptId, &Pulse)| {
            let crashes = pulse.handler_crashes.as_ref();
            json!({
                "id": id,
                "activity": pulse.activity().in_first_release(),
                "exact_activity": Some(pulse.activity()).filter(|exact| exact.in_first_release() != Some(*exact)),
                "percent": pulse.percent,
                "crashes": crashes.map_or(0, |crashes| i32::try_from(crashes.count).unwrap_or(i32::MAX)),
                "crash": crashes.map(|crashes| one_line(&crashes.latest)),
            })
        };
        let rows = Json(Vec::from_iter(pulses.iter().map(row)));
        if self.db.column(sql, &[&node, &rows, &Interval(CRASH_REPORT_INTERVAL)]).await?.contains(&true) {
            // A sweep may be waiting for its first login.
            self.signals.wake_queue();
        }
        Ok(())
    }

    /// A review is due at once if a heartbeat has told of another activity than the one that was reviewed.
    pub async fn note_review(
        &self,
        attempt: AttemptId,
        reviewed: Option<Activity>,
        next_in: Option<Duration>,
    ) -> Result<()> {
        let sql = "
            update attempts
            set review_at = case when activity <> $2 then now() else now() + $3 end,
                check_at = least(check_at, now() + $3)
            where id = $1";
        let reviewed = reviewed.and_then(Activity::in_first_release);
        self.db.execute(sql, &[&attempt, &reviewed, &next_in.map(Interval)]).await.map(drop)
    }

    /// For a node that sends no heartbeats. Without a reason, it can see the container.
    pub async fn note_unconfirmed(&self, attempt: AttemptId, reason: Option<&str>) -> Result<()> {
        let sql = "
            update attempts
            set unconfirmed = $2,
                unconfirmed_since = case when $2 is not null then coalesce(unconfirmed_since, now()) end
            where id = $1";
        self.db.execute(sql, &[&attempt, &reason.map(one_line)]).await.map(drop)
    }

    /// The attempts that reachable nodes cannot see, and those whose users have yet to hear that they can again.
    pub async fn unconfirmed_attempts(&self) -> Result<Vec<Unconfirmed>> {
        let sql = "
            select a.id, instance_id, is_run, unconfirmed as reason, is_fenced,
                   coalesce(lease_expires_at <= now(), false) as has_lease_ended,
                   coalesce(unconfirmed_since, now()) as since, coalesce(last_seen_at, n.created_at) as last_seen_at
            from attempts a join nodes n on n.id = node_id
            where ended_at is null and (unconfirmed is not null or is_unknown) and unreachable_since is null";
        self.reserved.all(sql, &[]).await
    }
}
