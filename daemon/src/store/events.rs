//! The stored events.
//!
//! An event about a change is written by the statement that makes the change, so the two cannot disagree. This module
//! reads events, and writes those that come with no change.

use std::time::Duration;

use cfleet_api_types::{Event, EventFilter, EventKind, Page};
use cfleet_types::{AttemptId, InstanceId, UserId, tolerant};
use serde::Deserialize;
use tokio_postgres::Row;

use super::database::{Interval, Session, from_row, sql};
use super::{Lock, PageCursor, Result, Store};

from_row!(Event { id, at, message, instance_id, attempt, node_id, profile_id, sweep_id, account_id } with |row| {
    kind: kind_in(row)?,
});

/// Returns the values of the columns `kind` and `exact_kind`.
///
/// A replica of release 0.1.0 reads `kind`, so that contains only kinds which it knows. A newer kind goes into
/// `exact_kind`, and the nearest old one into `kind`.
pub(super) fn kind_columns(kind: EventKind) -> (EventKind, Option<EventKind>) {
    let nearest = kind.in_first_release();
    if nearest == kind { (kind, None) } else { (nearest, Some(kind)) }
}

/// Reads the columns that [`kind_columns`] fills. For an exact kind of a later release, it falls back on `kind`.
pub(super) fn kind_in(row: &Row) -> Result<EventKind> {
    let exact: Option<&str> = row.try_get("exact_kind")?;
    let nearest = row.try_get("kind")?;
    Ok(exact.and_then(|kind| kind.parse().ok()).unwrap_or(nearest))
}

/// An event as a query gives it in JSON, with both of its kind columns.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredEvent {
    #[serde(flatten)]
    event: Event,
    #[serde(deserialize_with = "tolerant::optional")]
    exact_kind: Option<EventKind>,
}

impl From<StoredEvent> for Event {
    fn from(StoredEvent { event, exact_kind }: StoredEvent) -> Self {
        Self { kind: exact_kind.unwrap_or(event.kind), ..event }
    }
}

/// A run that has been queued or starting for too long.
pub struct WaitingRun {
    pub id: InstanceId,
    pub user_id: UserId,
    /// The id of the event with which its wait began.
    since_event: i64,
}

from_row!(WaitingRun { id, user_id, since_event });

/// Who is reading the list of events, which decides what it contains.
#[derive(Clone, Copy)]
pub struct EventReader {
    pub user: UserId,
    /// Whether the list includes the events of the cluster, besides the user's own.
    pub with_cluster: bool,
    /// Whether the list includes the events of nodes.
    pub with_nodes: bool,
    /// Whether the client knows the kinds that were added after release 0.1.0. If it does not, a filter's kind also
    /// matches the newer kinds that it stands for.
    pub has_exact_kinds: bool,
}

impl Store {
    /// Lists the events that the reader may see, newest first.
    pub async fn events(
        &self,
        reader: EventReader,
        filter: &EventFilter,
        cursor: PageCursor,
    ) -> Result<Page<Event>> {
        let EventReader { user, with_cluster, with_nodes, has_exact_kinds } = reader;
        let EventFilter { kind, node_id, instance_id, profile_id, sweep_id } = filter;
        let rows = sql!(
            file "sql/events/list.sql",
            user,
            with_cluster,
            with_nodes,
            before = cursor.before,
            limit = cursor.fetch_limit(),
            has_exact_kinds,
            kind,
            node_id,
            instance_id,
            profile_id,
            sweep_id,
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }

    /// Returns the runs that have been waiting to start for `longest_wait`, and whose users have not been notified.
    pub async fn waiting_runs(&self, longest_wait: Duration) -> Result<Vec<WaitingRun>> {
        sql!(file "sql/events/find_waiting_runs.sql", longest_wait = Interval(longest_wait))
            .all(&self.db)
            .await
    }

    /// Notifies the run's user of its wait, once for each wait.
    pub async fn report_wait(&self, run: &WaitingRun, message: &str) -> Result<()> {
        let report = |session: Session| async move {
            // Every replica looks for waiting runs. The lock makes a second one see the first one's event.
            Lock::Notifications.take(&session).await?;
            sql!(
                "insert into events (kind, exact_kind, message, instance_id)
                 select {EventKind::InstanceUnhealthy}, {EventKind::InstanceWaiting}, @message, @run
                 where not exists (
                     select from events
                     where instance_id = @run and id > @since_event and exact_kind = {EventKind::InstanceWaiting})",
                run = run.id,
                since_event = run.since_event,
                message,
            )
            .execute(&session)
            .await
        };
        self.db.transaction(report).await
    }

    /// Adds warnings to an instance's timeline.
    pub async fn add_warnings(&self, instance: InstanceId, warnings: &[String]) -> Result<()> {
        sql!(
            "insert into events (kind, exact_kind, message, instance_id)
             select {EventKind::InstanceNote}, {EventKind::InstanceWarning}, unnest(@warnings), @instance",
            instance,
            warnings,
        )
        .execute(&self.db)
        .await
    }

    /// Returns the warnings about the latest attempts of these instances.
    pub async fn warnings_of_attempts(&self, instances: &[InstanceId]) -> Result<Vec<(InstanceId, String)>> {
        sql!(
            "select i.id, message from instances i join events e on e.instance_id = i.id
             where i.id = any(@instances) and exact_kind = {EventKind::InstanceWarning} and attempt = latest_attempt
             order by e.id",
            instances,
        )
        .all(&self.db)
        .await
    }

    /// Adds a note to the timeline of the attempt's instance, as [`Self::add_event_once`] does.
    pub async fn add_note(&self, attempt: AttemptId, message: &str) -> Result<()> {
        self.add_event_once(attempt, EventKind::InstanceNote, message).await
    }

    /// Adds an event to the timeline of the attempt's instance, unless the attempt has this very message already.
    pub async fn add_event_once(&self, attempt: AttemptId, kind: EventKind, message: &str) -> Result<()> {
        let (kind, exact_kind) = kind_columns(kind);
        let add = |session: Session| async move {
            // The lock is taken in a statement of its own, so that the next one sees what its last owner wrote.
            sql!("select from attempts where id = @attempt for no key update", attempt)
                .execute(&session)
                .await?;
            sql!(file "sql/events/add_once.sql", attempt, message, kind, exact_kind).execute(&session).await
        };
        self.db.transaction(add).await
    }
}
