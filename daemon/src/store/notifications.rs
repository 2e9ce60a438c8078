//! Notifications, and how pending events become them.
//!
//! A trigger adds a row to the table `news` for each event that is to notify someone, going by
//! [`super::notification_rules`]. The event is pending until that row has a `told_at`.

use std::time::Duration;

use cfleet_api_types::{Event, Notification, NotificationId, Page, Role};
use cfleet_types::UserId;
use postgres_types::Json;

use super::database::{Interval, Session, from_row, sql};
use super::events::kind_in;
use super::{Lock, PageCursor, Result, Store};
use crate::decide::notifications::{NOTIFICATIONS_PER_PERIOD, PendingEvent, build_notifications};

from_row!(Notification { id, at, message, path, is_read } with |row| { kind: kind_in(row)? });
from_row!(PendingEvent { topic, recent_notifications, instance } with |row| {
    event: Event::from_row(row)?,
    user_id: row.try_get("addressee")?,
});

/// Which work the notifier has. Asking for this takes no lock, so an idle pass is cheap.
pub struct NotifierWork {
    pub has_pending_events: bool,
    pub has_due_deliveries: bool,
}

from_row!(NotifierWork { has_pending_events, has_due_deliveries });

impl Store {
    pub async fn notifier_work(&self) -> Result<NotifierWork> {
        sql!(
            "select exists (select from news where told_at is null) as has_pending_events,
                    exists (select from outbox where due_at <= now()) as has_due_deliveries"
        )
        .prepared()
        .one(&self.db)
        .await
    }

    /// Turns pending events into notifications and puts those into the webhooks' outbox, in one transaction.
    ///
    /// The events of a topic that has reached its limit for the `quiet_period` stay pending until it is under the limit
    /// again. Users with one of the `node_roles` are notified of nodes.
    pub async fn create_notifications(&self, quiet_period: Duration, node_roles: &[Role]) -> Result<()> {
        let create = |session: Session| async move {
            // Under the lock, no event notifies twice, and the outbox's numbers are committed in order.
            Lock::Notifications.take(&session).await?;
            let pending: Vec<PendingEvent> = sql!(
                file "sql/notifications/read_pending.sql",
                quiet_period = Interval(quiet_period),
                limit_per_period = NOTIFICATIONS_PER_PERIOD,
            )
            .all(&session)
            .await?;
            sql!(file "sql/notifications/create.sql", notifications = Json(build_notifications(&pending)), node_roles)
                .execute(&session)
                .await
        };
        self.db.transaction(create).await
    }

    pub async fn notifications(&self, user: UserId, cursor: PageCursor) -> Result<Page<Notification>> {
        let rows = sql!(
            "select * from notifications where user_id = @user and seq < @before order by seq desc limit @limit",
            user,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }

    /// Counts the user's unread notifications, but no further than `limit`.
    pub async fn unread_notifications(&self, user: UserId, limit: i64) -> Result<i64> {
        sql!(
            "select count(*)
             from (select from notifications where user_id = @user and not is_read limit @limit) unread",
            user,
            limit,
        )
        .value(&self.db)
        .await
    }

    /// Marks the notification `up_to`, and all of the user's earlier ones, as read.
    pub async fn mark_read(&self, user: UserId, up_to: NotificationId) -> Result<()> {
        sql!(
            "update notifications set is_read = true
             where user_id = @user and not is_read
               and seq <= (select seq from notifications where id = @up_to and user_id = @user)",
            user,
            up_to,
        )
        .execute(&self.db)
        .await
    }
}
