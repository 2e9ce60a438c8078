//! The durable events. Apart from notes, each is written by the statement whose change it tells of.

use std::time::Duration;

use cfleet_api_types::{Event, EventFilter, EventKind, Page};
use cfleet_types::{AttemptId, InstanceId, UserId, tolerant};
use serde::Deserialize;
use tokio_postgres::Row;

use super::database::{Interval, from_row};
use super::{Lock, PageCursor, Result, Store};

from_row!(Event { id, at, message, instance_id, attempt, node_id, profile_id, sweep_id } with |row| {
    kind: kind_in(row)?,
});

/// The column `kind` holds only kinds of release 0.1.0, and `exact_kind` any other.
pub(super) fn kind_columns(kind: EventKind) -> (EventKind, Option<EventKind>) {
    (kind.in_first_release(), Some(kind).filter(|kind| *kind != kind.in_first_release()))
}

pub(super) fn kind_in(row: &Row) -> Result<EventKind> {
    let exact = row.try_get::<_, Option<&str>>("exact_kind")?.and_then(|kind| kind.parse().ok());
    Ok(exact.unwrap_or(row.try_get("kind")?))
}

/// An event as a query gives it in JSON.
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
    /// The event with which its wait began.
    since_event: i64,
}

from_row!(WaitingRun { id, user_id, since_event });

impl Store {
    /// The user's own events and, if asked for, those of the cluster and of nodes.
    pub async fn events(
        &self,
        user: UserId,
        with_cluster: bool,
        with_nodes: bool,
        filter: &EventFilter,
        has_exact_kinds: bool,
        window: PageCursor,
    ) -> Result<Page<Event>> {
        let sql = "
            select e.*, e.id as seq from events e left join instances i on i.id = e.instance_id
            where coalesce(i.user_id = $1, e.user_id = $1, case when e.node_id is null then $2 else $10 end)
              and e.id < $3
              and ($5 is null or $5 = case when $11 then coalesce(exact_kind, e.kind) else e.kind end)
              and ($6 is null or e.node_id = $6 and e.instance_id is null) and ($7 is null or e.instance_id = $7)
              and ($8 is null or e.profile_id = $8) and ($9 is null or e.sweep_id = $9)
            order by e.id desc limit $4";
        let EventFilter { kind, node_id, instance_id, profile_id, sweep_id } = filter;
        window.page(
            self.db
                .all(
                    sql,
                    &[
                        &user,
                        &with_cluster,
                        &window.before,
                        &window.fetch_limit(),
                        kind,
                        node_id,
                        instance_id,
                        profile_id,
                        sweep_id,
                        &with_nodes,
                        &has_exact_kinds,
                    ],
                )
                .await?,
        )
    }

    /// The runs that have been waiting to start for `limit`, apart from a pause that they were given, and whose
    /// users have yet to be told.
    pub async fn waiting_runs(&self, limit: Duration) -> Result<Vec<WaitingRun>> {
        let sql = "
            select i.id, i.user_id, queued.id as since_event
            from instances i, lateral (
                select id, at from events
                where instance_id = i.id and kind in ('instance.queued', 'instance.reclaimed') and id > (
                    select coalesce(max(id), 0) from events
                    where instance_id = i.id
                      and kind in ('instance.running', 'instance.completed', 'instance.stopped', 'instance.failed'))
                order by id limit 1
            ) queued
            where ended_at is null and state in ('queued', 'starting') and i.kind = 'run'
              and queued.at < now() - $1 and coalesce(not_before < now(), true)
              and not exists (
                  select from events where instance_id = i.id and id > queued.id and exact_kind = 'instance.waiting')
            limit 100";
        self.db.all(sql, &[&Interval(limit)]).await
    }

    pub async fn report_wait(&self, run: &WaitingRun, message: &str) -> Result<()> {
        let sql = "
            insert into events (kind, exact_kind, message, instance_id)
            select 'instance.unhealthy', 'instance.waiting', $3, $1
            where not exists (
                select from events where instance_id = $1 and id > $2 and exact_kind = 'instance.waiting')";
        let report = |session: super::Session| async move {
            Lock::PendingEvent.take(&session).await?;
            session.execute(sql, &[&run.id, &run.since_event, &message]).await.map(drop)
        };
        self.db.transaction(report).await
    }

    pub async fn warn(&self, instance: InstanceId, warnings: &[String]) -> Result<()> {
        let sql = "
            insert into events (kind, exact_kind, message, instance_id)
            select 'instance.note', 'instance.warning', unnest($2), $1";
        self.db.execute(sql, &[&instance, &warnings]).await.map(drop)
    }

    /// The warnings about the latest attempts of these instances.
    pub async fn warnings_of_attempts(&self, instances: &[InstanceId]) -> Result<Vec<(InstanceId, String)>> {
        let sql = "
            select i.id, message from instances i join events e on e.instance_id = i.id
            where i.id = any($1) and exact_kind = 'instance.warning' and attempt = latest_attempt
            order by e.id";
        self.db.all(sql, &[&instances]).await
    }

    pub async fn note(&self, attempt: AttemptId, message: &str) -> Result<()> {
        self.log_once(attempt, EventKind::InstanceNote, message).await
    }

    /// Adds to an instance's timeline, unless the attempt has this very message already.
    pub async fn log_once(&self, attempt: AttemptId, kind: EventKind, message: &str) -> Result<()> {
        let (kind, exact_kind) = &kind_columns(kind);
        let sql = "
            with attempt as materialized (select instance_id, number, node_id from attempts where id = $1)
            insert into events (kind, exact_kind, message, instance_id, attempt, node_id)
            select $3, $4, $2, instance_id, number, node_id from attempt a
            where not exists (select from events where instance_id = a.instance_id and attempt = a.number and message = $2)";
        self.db
            .transaction(|session| async move {
                session.execute("select from attempts where id = $1 for no key update", &[&attempt]).await?;
                session.execute(sql, &[&attempt, &message, kind, exact_kind]).await.map(drop)
            })
            .await
    }
}
