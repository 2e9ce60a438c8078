//! What running cBots are doing, and when each is next to be reviewed.

use std::collections::BTreeMap;
use std::time::Duration;

use cfleet_protocol::Pulse;
use cfleet_types::{AttemptId, NodeId};
use postgres_types::Json;

use super::database::Interval;
use super::{Result, Store};

impl Store {
    /// From a heartbeat. A change of activity makes a review due.
    pub async fn hear_pulses(&self, node: NodeId, pulses: &BTreeMap<AttemptId, Pulse>) -> Result<()> {
        let sql = "
            with changed as materialized (
                select a.id, value->>'activity' as activity, (value->>'percent')::int as percent,
                       case when a.activity is distinct from value->>'activity' then now() end as due
                from jsonb_each($2) join attempts a on a.id = key::uuid
                where node_id = $1 and ended_at is null
                  and (a.activity, a.percent) is distinct from (value->>'activity', (value->>'percent')::int)
                for no key update of a skip locked
            )
            update attempts a
            set activity = c.activity, percent = c.percent, review_at = least(review_at, due), check_at = least(check_at, due)
            from changed c where a.id = c.id returning due is not null";
        if self.db.column(sql, &[&node, &Json(pulses)]).await?.contains(&true) {
            // A sweep may be waiting for its first login.
            self.signals.wake_queue();
        }
        Ok(())
    }

    /// If the pulse is older than a heartbeat's, the next heartbeat makes a review due again.
    pub async fn note_review(
        &self,
        attempt: AttemptId,
        pulse: Option<Pulse>,
        next_in: Option<Duration>,
    ) -> Result<()> {
        let sql = "
            update attempts set activity = $2, percent = $3, review_at = now() + $4, check_at = least(check_at, now() + $4)
            where id = $1";
        let (activity, percent) =
            (pulse.map(|pulse| pulse.activity), pulse.and_then(|pulse| pulse.percent).map(i32::from));
        self.db.execute(sql, &[&attempt, &activity, &percent, &next_in.map(Interval)]).await.map(drop)
    }
}
