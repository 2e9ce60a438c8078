//! Webhooks, and their outbox.

use std::time::Duration;

use cfleet_api_types::{NewWebhook, Notification, NotificationId, Page, Webhook, WebhookFormat, WebhookId};
use cfleet_types::UserId;
use tokio_postgres::Row;

use super::database::{FromRow, Interval, from_row};
use super::{Error, Lock, PageCursor, Result, Store};
use crate::decide::snapshot::between;
use crate::webhooks::Target;

from_row!(Webhook { id, name, format, host, pending, delivered_at, problem });

pub struct Delivery {
    pub webhook_id: WebhookId,
    pub format: WebhookFormat,
    pub target: Target,
    pub notification: Notification,
    pub age: Duration,
    /// With this one. It also tells this claim from a later one.
    pub tries: i32,
}

impl Store {
    pub async fn webhooks(
        &self,
        user: UserId,
        only: Option<WebhookId>,
        window: PageCursor,
    ) -> Result<Page<Webhook>> {
        let sql = "
            select *, (select count(*) from outbox where webhook_id = w.id) as pending from webhooks w
            where user_id = $1 and id = coalesce($2, id) and seq < $3 order by seq desc limit $4";
        window.page(self.db.all(sql, &[&user, &only, &window.before, &window.fetch_limit()]).await?)
    }

    /// Returns the target of the webhook with this id, or `None` if the user has `most` others.
    pub async fn add_webhook(
        &self,
        user: UserId,
        id: WebhookId,
        webhook: &NewWebhook,
        host: &str,
        most: i64,
    ) -> Result<Option<Target>> {
        let sql = "
            insert into webhooks (id, user_id, name, format, host, sealed_target)
            select $1, $2, $3, $4, $5, $6 where (select count(*) from webhooks where user_id = $2 and id <> $1) < $7
            on conflict (id) do update set id = $1 returning sealed_target";
        let sealed = self.keyring.seal_json(id.0, &Target::new(webhook.url.clone(), webhook.chat_id.clone()));
        let stored: Option<Vec<u8>> = self
            .db
            .column(sql, &[&id, &user, &webhook.name, &webhook.format, &host, &sealed, &most])
            .await?
            .pop();
        stored.map(|sealed| self.keyring.open_json(id.0, &sealed)).transpose()
    }

    pub async fn delete_webhook(&self, id: WebhookId) -> Result<()> {
        self.db.execute("delete from webhooks where id = $1", &[&id]).await.map(drop)
    }

    pub async fn queue_test(&self, webhook: WebhookId) -> Result<()> {
        let sql = "
            with notified as (
                insert into notifications (id, user_id, at, kind, message, path, is_read)
                select $2, user_id, now(), 'webhook.test', format('This is a test of the webhook %s', name), '/notifications', true
                from webhooks where id = $1 for key share
                on conflict do nothing returning id
            )
            insert into outbox (webhook_id, notification_id) select $1, id from notified";
        let id = NotificationId::random();
        // Under the lock, the outbox's numbers are committed in order.
        self.db
            .transaction(|session| async move {
                Lock::PendingEvent.take(&session).await?;
                session.execute(sql, &[&webhook, &id]).await.map(drop)
            })
            .await
    }

    /// Claims the first delivery of each webhook, or of one, if that is due.
    pub async fn claim_deliveries(&self, only: Option<WebhookId>, claim: Duration) -> Result<Vec<Delivery>> {
        let sql = "
            with due as materialized (
                select seq from outbox
                where due_at <= now() and seq in (
                    select (select min(seq) from outbox where webhook_id = w.id) from webhooks w where id = coalesce($1, id))
                limit 100 for no key update skip locked
            )
            update outbox o set tries = tries + 1, due_at = now() + $2
            from due, webhooks w, notifications n where o.seq = due.seq and w.id = webhook_id and n.id = notification_id
            returning n.*, webhook_id, format, sealed_target, tries, now()";
        let delivery = |row: &Row| {
            let (webhook_id, notification): (WebhookId, _) =
                (row.try_get("webhook_id")?, Notification::from_row(row)?);
            Ok(Delivery {
                webhook_id,
                format: row.try_get("format")?,
                target: self.keyring.open_json(webhook_id.0, row.try_get("sealed_target")?)?,
                age: between(notification.at, row.try_get("now")?),
                notification,
                tries: row.try_get("tries")?,
            })
        };
        let warn = |error: &Error| tracing::error!("cannot read a webhook: {error}");
        let rows = self.db.all(sql, &[&only, &Interval(claim)]).await?;
        Ok(rows.iter().filter_map(|row| delivery(row).inspect_err(warn).ok()).collect())
    }

    /// Without `retry_in`, it leaves the outbox.
    pub async fn settle_delivery(
        &self,
        delivery: &Delivery,
        problem: Option<&str>,
        retry_in: Option<Duration>,
    ) -> Result<()> {
        let sql = "
            with webhook as (
                update webhooks set problem = $4, delivered_at = case when $4 is null then now() else delivered_at end
                where id = $1 returning id
            ), postponed as (
                update outbox set due_at = now() + $5 from webhook
                where webhook_id = id and notification_id = $2 and tries = $3 and $5 is not null
            )
            delete from outbox using webhook where webhook_id = id and notification_id = $2 and $5 is null";
        let Delivery { webhook_id, notification, tries, .. } = delivery;
        self.db
            .execute(sql, &[webhook_id, &notification.id, tries, &problem, &retry_in.map(Interval)])
            .await
            .map(drop)
    }
}
