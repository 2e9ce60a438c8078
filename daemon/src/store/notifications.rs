//! News becomes notifications, and goes into the outbox, in one transaction. A trigger makes the news.

use std::time::Duration;

use cfleet_api_types::{Event, Notification, NotificationId, Page, Role};
use cfleet_types::UserId;
use postgres_types::Json;

use super::database::{Interval, from_row};
use super::{Lock, PageCursor, Result, Store};
use crate::decide::notifications::{PendingEvent, TELLINGS_PER_PERIOD, tell};

from_row!(Notification { id, at, message, path, is_read } with |row| { kind: super::events::kind_in(row)? });
from_row!(PendingEvent { topic, tellings, instance } with |row| { event: Event::from_row(row)?, user_id: row.try_get("addressee")? });

impl Store {
    /// Whether there is news to tell, and whether a delivery is due.
    pub async fn notification_outlook(&self) -> Result<(bool, bool)> {
        self.db.one("select exists (select from news where told_at is null), exists (select from outbox where due_at <= now())", &[]).await
    }

    /// News of a topic that has used up its tellings waits until it has one again.
    pub async fn create_notifications(&self, quiet_period: Duration, told_of_nodes: &[Role]) -> Result<()> {
        let untold = "
            select e.*, topic, tellings, coalesce(i.user_id, e.user_id) as addressee,
                   i.kind || ' ' || coalesce(i.name, left(i.id::text, 8)) as instance
            from news n join events e on e.id = event_id left join instances i on i.id = e.instance_id,
                 lateral (select count(*)::int as tellings from news where topic = n.topic and told_at > now() - $1) recent
            where told_at is null and tellings < $2 order by tellings, event_id limit 1000";
        let write = "
            with telling as (
                select * from jsonb_to_recordset($1) as t (event_id bigint, user_id uuid, is_of_node boolean, message text, path text)
            ), told as (
                update news set told_at = now() where event_id in (select event_id from telling) returning topic, event_id
            ), passed_over as (
                delete from news n using told
                where n.topic = told.topic and n.event_id < told.event_id and told_at is null and n.event_id not in (select event_id from telling)
            ), notified as (
                insert into notifications (user_id, at, kind, exact_kind, message, path)
                select u.id, e.at, e.kind, e.exact_kind, t.message, path
                from telling t join events e on e.id = event_id join users u on not is_disabled and case
                    when t.user_id is not null then u.id = t.user_id
                    when is_of_node then role = any($2)
                    else role in ('admin', 'owner') end
                order by event_id
                returning id, seq, user_id
            )
            insert into outbox (webhook_id, notification_id)
            select w.id, n.id from notified n join webhooks w using (user_id) order by n.seq for key share of w";
        self.db
            .transaction(|session| async move {
                Lock::PendingEvent.take(&session).await?;
                let untold: Vec<PendingEvent> =
                    session.all(untold, &[&Interval(quiet_period), &TELLINGS_PER_PERIOD]).await?;
                session.execute(write, &[&Json(tell(&untold)), &told_of_nodes]).await.map(drop)
            })
            .await
    }

    pub async fn notifications(&self, user: UserId, window: PageCursor) -> Result<Page<Notification>> {
        let sql = "select * from notifications where user_id = $1 and seq < $2 order by seq desc limit $3";
        window.page(self.db.all(sql, &[&user, &window.before, &window.fetch_limit()]).await?)
    }

    /// Counts no further than `most`.
    pub async fn unread_notifications(&self, user: UserId, most: i64) -> Result<i64> {
        let sql = "select count(*) from (select from notifications where user_id = $1 and not is_read limit $2) unread";
        self.db.one(sql, &[&user, &most]).await.map(|(count,)| count)
    }

    pub async fn mark_read(&self, user: UserId, up_to: NotificationId) -> Result<()> {
        let sql = "
            update notifications set is_read = true
            where user_id = $1 and not is_read and seq <= (select seq from notifications where id = $2 and user_id = $1)";
        self.db.execute(sql, &[&user, &up_to]).await.map(drop)
    }
}
