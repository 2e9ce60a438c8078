//! What users are told, and where.

use cfleet_types::{Name, Secret, id, keyword};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::EventKind;

id!(NotificationId);
id!(WebhookId);

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    pub id: NotificationId,
    pub at: DateTime<Utc>,
    #[serde(deserialize_with = "EventKind::tolerant")]
    pub kind: EventKind,
    pub message: String,
    /// Of the console's page about it.
    pub path: String,
    pub is_read: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MarkRead {
    /// This one, and all before it.
    pub up_to: NotificationId,
}

keyword! {
    WebhookFormat { Json = "json", Slack = "slack", Discord = "discord", Telegram = "telegram" }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    pub id: WebhookId,
    pub name: Name,
    pub format: WebhookFormat,
    /// The rest of the URL is often a credential, and is not shown.
    pub host: String,
    /// Notifications that have yet to be delivered.
    pub pending: i64,
    pub delivered_at: Option<DateTime<Utc>>,
    /// Why the latest try failed.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewWebhook {
    pub name: Name,
    pub format: WebhookFormat,
    /// For Telegram, `https://api.telegram.org/bot<token>/sendMessage`.
    pub url: Secret,
    /// Telegram only.
    #[serde(default, deserialize_with = "crate::optional_text_or_number")]
    pub chat_id: Option<Name>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddedWebhook {
    #[serde(flatten)]
    pub webhook: Webhook,
    /// What its requests are signed with. It is shown only here.
    pub secret: Secret,
}
