//! A user's notifications and webhooks.

use cfleet_api_types::{
    AddedWebhook, NewWebhook, Notification, NotificationId, Page, PageQuery, Versioned, Webhook,
    WebhookFormat, WebhookId,
};

use super::{Caller, Error, IdempotencyKey, Result, SINGLE_ITEM, Service, page_cursor};
use crate::decide::access::Need;
use crate::limits::RateLimitKey;
use crate::webhooks::check_url;

const MOST_WEBHOOKS: i64 = 10;
const MOST_UNREAD_COUNTED: i64 = 100;

impl Service {
    pub async fn notifications(&self, caller: &Caller, page: &PageQuery) -> Result<Page<Notification>> {
        Ok(self.store.notifications(caller.user.id, page_cursor(page)?).await?.in_version(caller.version))
    }

    /// Counts the caller's unread notifications, up to [`MOST_UNREAD_COUNTED`].
    pub async fn unread_notifications(&self, caller: &Caller) -> Result<i64> {
        Ok(self.store.unread_notifications(caller.user.id, MOST_UNREAD_COUNTED).await?)
    }

    /// Marks a notification and all earlier ones as read. This only changes what the caller is shown, so anyone may
    /// do it, and it is not audited.
    pub async fn mark_read(&self, caller: &Caller, up_to: NotificationId) -> Result<()> {
        Ok(self.store.mark_read(caller.user.id, up_to).await?)
    }

    pub async fn webhooks(&self, caller: &Caller, page: &PageQuery) -> Result<Page<Webhook>> {
        Ok(self.store.webhooks(caller.user.id, None, page_cursor(page)?).await?)
    }

    pub async fn add_webhook(
        &self,
        caller: &Caller,
        request: NewWebhook,
        key: Option<IdempotencyKey>,
    ) -> Result<AddedWebhook> {
        self.permit(caller, Need::Webhooks, format!("Add the webhook {}", request.name)).await?;
        let url = check_url(&request.url, &self.settings.notifications.allowed_networks)?;
        if request.chat_id.is_some() != (request.format == WebhookFormat::Telegram) {
            return Err(Error::Invalid("chatId: is needed for Telegram, and only there".into()));
        }
        let id = WebhookId(self.id_for(caller, key.as_ref(), &request).await?);
        let target = self
            .store
            .add_webhook(caller.user.id, id, &request, url.host_str().unwrap_or_default(), MOST_WEBHOOKS)
            .await?;
        let target =
            target.ok_or_else(|| Error::Conflict(format!("The limit is {MOST_WEBHOOKS} webhooks")))?;
        Ok(AddedWebhook { webhook: self.webhook(caller, id).await?, secret: target.secret() })
    }

    /// Queues a test message. It goes through the outbox, so the webhook shows the outcome a moment later.
    pub async fn test_webhook(&self, caller: &Caller, id: WebhookId) -> Result<Webhook> {
        self.context.rate_limiter.admit(RateLimitKey::Webhook, caller.address)?;
        let name = self.webhook(caller, id).await?.name;
        self.permit(caller, Need::Webhooks, format!("Test the webhook {name}")).await?;
        self.store.queue_test(id).await?;
        self.webhook(caller, id).await
    }

    pub async fn delete_webhook(&self, caller: &Caller, id: WebhookId) -> Result<()> {
        let name = self.webhook(caller, id).await?.name;
        self.permit(caller, Need::Webhooks, format!("Delete the webhook {name}")).await?;
        Ok(self.store.delete_webhook(id).await?)
    }

    async fn webhook(&self, caller: &Caller, id: WebhookId) -> Result<Webhook> {
        self.store
            .webhooks(caller.user.id, Some(id), SINGLE_ITEM)
            .await?
            .items
            .pop()
            .ok_or_else(|| Error::no_such("webhook", id))
    }
}
