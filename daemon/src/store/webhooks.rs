//! Webhooks, and the outbox of notifications that are to be delivered to them.

use std::time::Duration;

use cfleet_api_types::{NewWebhook, Notification, NotificationId, Page, Webhook, WebhookFormat, WebhookId};
use cfleet_types::{UserId, between};
use tokio_postgres::Row;

use super::database::{FromRow, Interval, Session, from_row, sql};
use super::{Lock, PageCursor, Result, Store};
use crate::webhooks::Target;

from_row!(Webhook { id, name, format, host, pending, delivered_at, problem });

/// A notification that this replica has claimed in order to send it to a webhook.
pub struct Delivery {
    pub webhook_id: WebhookId,
    pub format: WebhookFormat,
    pub target: Target,
    pub notification: Notification,
    /// How long ago the notification's event happened.
    pub age: Duration,
    /// How many tries there have been, including this one. The number also tells this claim from a later one.
    pub tries: i32,
}

impl Store {
    /// Lists the user's webhooks, or only the one with the id `only`.
    pub async fn webhooks(
        &self,
        user: UserId,
        only: Option<WebhookId>,
        cursor: PageCursor,
    ) -> Result<Page<Webhook>> {
        let rows = sql!(
            "select *, (select count(*) from outbox where webhook_id = w.id) as pending from webhooks w
             where user_id = @user and id = coalesce(@only, id) and seq < @before order by seq desc limit @limit",
            user,
            only,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }

    /// Adds a webhook and returns its target, or returns `None` if the user has `max_webhooks` others.
    pub async fn add_webhook(
        &self,
        user: UserId,
        id: WebhookId,
        webhook: &NewWebhook,
        host: &str,
        max_webhooks: i64,
    ) -> Result<Option<Target>> {
        let target = Target::new(webhook.url.clone(), webhook.chat_id.clone());
        let stored: Option<Vec<u8>> = sql!(
            file "sql/webhooks/add.sql",
            id,
            user,
            name = webhook.name,
            format = webhook.format,
            host,
            sealed_target = self.keyring.seal_json(id.0, &target),
            max_webhooks,
        )
        .optional_value(&self.db)
        .await?;
        stored.map(|sealed| self.keyring.open_json(id.0, &sealed)).transpose()
    }

    pub async fn delete_webhook(&self, id: WebhookId) -> Result<()> {
        sql!("delete from webhooks where id = @id", id).execute(&self.db).await
    }

    /// Queues a test notification for this webhook alone.
    pub async fn queue_test(&self, webhook: WebhookId) -> Result<()> {
        let notification = NotificationId::random();
        let queue = |session: Session| async move {
            // Under the lock, the outbox's numbers are committed in order.
            Lock::Notifications.take(&session).await?;
            sql!(file "sql/webhooks/queue_test.sql", webhook, notification).execute(&session).await
        };
        self.db.transaction(queue).await
    }

    /// Claims, for the time `claim`, the first delivery of each webhook or of the webhook `only`, if that is due.
    pub async fn claim_deliveries(&self, only: Option<WebhookId>, claim: Duration) -> Result<Vec<Delivery>> {
        let rows: Vec<Row> = sql!(file "sql/webhooks/claim_deliveries.sql", only, claim = Interval(claim))
            .all(&self.db)
            .await?;
        let mut deliveries = Vec::new();
        // A webhook that cannot be read must not keep the others from their deliveries.
        for row in rows {
            match self.delivery_in(&row) {
                Ok(delivery) => deliveries.push(delivery),
                Err(error) => tracing::error!("cannot read a webhook: {error}"),
            }
        }
        Ok(deliveries)
    }

    fn delivery_in(&self, row: &Row) -> Result<Delivery> {
        let webhook_id: WebhookId = row.try_get("webhook_id")?;
        let notification = Notification::from_row(row)?;
        Ok(Delivery {
            webhook_id,
            format: row.try_get("format")?,
            target: self.keyring.open_json(webhook_id.0, row.try_get("sealed_target")?)?,
            age: between(notification.at, row.try_get("now")?),
            notification,
            tries: row.try_get("tries")?,
        })
    }

    /// Records how a delivery went. It is tried again after `retry_in`, or else it is removed from the outbox.
    pub async fn settle_delivery(
        &self,
        delivery: &Delivery,
        problem: Option<&str>,
        retry_in: Option<Duration>,
    ) -> Result<()> {
        sql!(
            file "sql/webhooks/settle_delivery.sql",
            webhook = delivery.webhook_id,
            notification = delivery.notification.id,
            tries = delivery.tries,
            problem,
            retry_in = retry_in.map(Interval),
        )
        .execute(&self.db)
        .await
    }
}
