//! Reads an instance, has the lifecycle decide, and writes the change if nothing came between.

use cfleet_api_types::{AttemptNumber, State};
use cfleet_types::{AttemptId, InstanceId, Window};
use postgres_types::Json;
use tokio_postgres::Row;
use uuid::Uuid;

use super::attempts::MAY_BE_ALIVE;
use super::database::{Executor, FromRow, from_row, json, optional_json, sql};
use super::events::kind_columns;
use super::{Result, Store};
use crate::decide::lifecycle::{self, Change, InvalidTransition, LifecycleInput, Loss};
use crate::decide::snapshot::{AttemptSnapshot, InstanceSnapshot, PlannedStop, Snapshot};

/// What became of an input to an instance's lifecycle.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Applied,
    /// The input changes nothing, or there is no such instance.
    Unchanged,
    /// A loss was not written, because the attempt's lease has not ended or its node is back.
    NotYet,
    Refused(InvalidTransition),
}

from_row!(InstanceSnapshot {
    row_version, kind, is_member, trial, is_archived, not_before, failure_reason,
    unconfirmed_on, ended_early, is_forced,
} with |row| {
    id: row.try_get("instance_id")?,
    state: row.try_get("instance_state")?,
    revision: row.try_get("instance_revision")?,
    planned_stop: planned_stop_in(row)?,
    schedule: optional_json(row, "schedule")?,
    window: window_in(row)?,
    policy: json(row, "policy")?,
    stop_reason: row.try_get("cut_short")?,
    failure_counts: json(row, "setbacks")?,
    summary: optional_json(row, "summary")?,
});

/// Release 0.1.0 knows only drains, and marks them with `is_moving` alone.
fn planned_stop_in(row: &Row) -> Result<Option<PlannedStop>> {
    let is_moving: bool = row.try_get("is_moving")?;
    let reason: Option<PlannedStop> = row.try_get("planned_stop")?;
    Ok(is_moving.then_some(reason.unwrap_or(PlannedStop::Drain)))
}

pub(super) fn window_in(row: &Row) -> Result<Option<Window>> {
    let start: Option<_> = row.try_get("window_starts_at")?;
    let end: Option<_> = row.try_get("window_ends_at")?;
    Ok(start.zip(end).map(|(start, end)| start..end))
}

from_row!(AttemptSnapshot {
    id,
    number,
    revision,
    node,
    is_fenced,
    is_unhealthy,
    is_unknown,
    state,
    container,
    exit_code,
    reason,
    note,
    started_at,
    ended_at
});

impl FromRow for Snapshot {
    fn from_row(row: &Row) -> Result<Self> {
        let has_attempt = row.try_get::<_, Option<AttemptNumber>>("number")?.is_some();
        let attempt = if has_attempt { Some(AttemptSnapshot::from_row(row)?) } else { None };
        Ok(Self {
            now: row.try_get("now")?,
            is_held: row.try_get("is_held")?,
            instance: InstanceSnapshot::from_row(row)?,
            attempt,
        })
    }
}

impl Store {
    /// Records what happened to `attempt` or, without one, to the instance and its latest attempt.
    ///
    /// If another change comes between the read and the write, the lifecycle decides again on what that one left.
    pub async fn record(
        &self,
        instance: InstanceId,
        attempt: Option<AttemptId>,
        input: &LifecycleInput,
    ) -> Result<Outcome> {
        let mut tried_version = None;
        loop {
            let Some(snapshot) = self.snapshot(instance, attempt).await? else {
                return Ok(Outcome::Unchanged);
            };
            // No other change came between, so it was the lease or the node's return that stopped the write.
            if tried_version == Some(snapshot.instance.row_version) {
                return Ok(Outcome::NotYet);
            }
            tried_version = Some(snapshot.instance.row_version);

            let change = match lifecycle::decide(&snapshot, input) {
                Ok(Some(change)) => change,
                Ok(None) => return Ok(Outcome::Unchanged),
                Err(invalid) => return Ok(Outcome::Refused(invalid)),
            };
            if write_change(&self.db, &change).await? {
                self.announce(&change);
                return Ok(Outcome::Applied);
            }
        }
    }

    /// Returns the instance with `attempt` or, without one, with its latest attempt.
    pub async fn snapshot(
        &self,
        instance: InstanceId,
        attempt: Option<AttemptId>,
    ) -> Result<Option<Snapshot>> {
        read_snapshot(&self.db, instance, attempt).await
    }

    /// Wakes this replica's waiters for a change that has been written.
    pub(super) fn announce(&self, change: &Change) {
        let instance = change.instance.id;
        self.signals.wake_instance(instance);
        if change.instance.state == State::Queued || change.instance.state.has_ended() {
            self.signals.wake_queue();
        }
        for entry in &change.entries {
            tracing::debug!(%instance, "{}", entry.message);
        }
    }
}

pub(super) async fn read_snapshot(
    db: &impl Executor,
    instance: InstanceId,
    attempt: Option<AttemptId>,
) -> Result<Option<Snapshot>> {
    sql!(file "sql/snapshots/read_snapshot.sql" with [MAY_BE_ALIVE], instance, attempt)
        .prepared()
        .first(db)
        .await
}

/// Returns whether the change was written. The statement's file says when it is not, and why that is safe.
pub(super) async fn write_change(db: &impl Executor, change: &Change) -> Result<bool> {
    let instance = &change.instance;
    let attempt = change.attempt.as_ref();
    let unreachable_since = match change.loss {
        Some(Loss::NodeUnreachable { since }) => Some(since),
        _ => None,
    };
    let entries = change.entries.iter().map(|entry| (kind_columns(entry.kind), &entry.message));
    let entries = Json(Vec::from_iter(entries));
    sql!(
        file "sql/snapshots/write_change.sql",
        // These decide whether the change is written.
        instance_id = instance.id,
        attempt_id = attempt.map(|attempt| attempt.id),
        read_version = instance.row_version,
        is_loss = change.loss.is_some(),
        unreachable_since,
        // These are written to the instance.
        new_version = Uuid::new_v4(),
        instance_state = instance.state,
        has_instance_ended = instance.state.has_ended(),
        planned_stop = instance.planned_stop,
        revision = instance.revision,
        trial = instance.trial,
        schedule = instance.schedule.as_ref().map(Json),
        window_starts_at = instance.window.as_ref().map(|window| window.start),
        window_ends_at = instance.window.as_ref().map(|window| window.end),
        is_archived = instance.is_archived,
        failure_counts = Json(instance.failure_counts),
        not_before = instance.not_before,
        failure_reason = instance.failure_reason,
        summary = instance.summary.as_ref().map(Json),
        stop_reason = instance.stop_reason,
        ended_early = instance.ended_early,
        is_forced = instance.is_forced,
        // These are written to the attempt, if there is one.
        attempt_state = attempt.map(|attempt| attempt.state),
        container = attempt.map(|attempt| attempt.container),
        exit_code = attempt.and_then(|attempt| attempt.exit_code),
        reason = attempt.and_then(|attempt| attempt.reason.as_ref()),
        note = attempt.and_then(|attempt| attempt.note.as_ref()),
        started_at = attempt.and_then(|attempt| attempt.started_at),
        attempt_ended_at = attempt.and_then(|attempt| attempt.ended_at),
        is_unhealthy = attempt.map(|attempt| attempt.is_unhealthy),
        is_unknown = attempt.map(|attempt| attempt.is_unknown),
        // These become events.
        entries,
    )
    .prepared()
    .value(db)
    .await
}
