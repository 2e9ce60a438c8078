//! Notifications, and the webhooks that they are sent to.

use cfleet_types::{Name, Secret, id, keyword};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::EventKind;

id! {
    /// The id of a [`Notification`].
    NotificationId
}
id! {
    /// The id of a [`Webhook`].
    WebhookId
}

/// A message to one user about an event that may need their attention.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    /// The notification's id.
    pub id: NotificationId,
    /// When the notification was made.
    pub at: DateTime<Utc>,
    /// The kind of event that it is about.
    #[serde(deserialize_with = "EventKind::tolerant")]
    pub kind: EventKind,
    /// What happened, in words.
    pub message: String,
    /// The path of the web console's page about it.
    pub path: String,
    /// Whether its user has marked it as read.
    pub is_read: bool,
}

/// A request to mark notifications as read.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MarkRead {
    /// The latest notification to mark. All those before it are marked too.
    pub up_to: NotificationId,
}

keyword! {
    /// The shape of the body that a webhook is sent.
    WebhookFormat {
        /// The body is cfleet's own JSON, for a program to read.
        Json = "json",
        /// The body is a message for an incoming webhook of Slack.
        Slack = "slack",
        /// The body is a message for a webhook of Discord.
        Discord = "discord",
        /// The body is a call of `sendMessage` in Telegram's Bot API.
        Telegram = "telegram",
    }
}

/// An address to which all of a user's notifications are sent.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    /// The webhook's id.
    pub id: WebhookId,
    /// The name that its user gave it.
    pub name: Name,
    /// The shape of the body that it is sent: cfleet's own `json`, or a message for a chat service.
    pub format: WebhookFormat,
    /// The host of its URL. The rest of the URL is often a credential, and is not shown.
    pub host: String,
    /// How many notifications have yet to be delivered.
    pub pending: i64,
    /// When a notification was last delivered. It is absent if none has been.
    pub delivered_at: Option<DateTime<Utc>>,
    /// Why the latest try failed. It is absent if that try worked.
    pub problem: Option<String>,
}

/// A request to add a webhook.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewWebhook {
    /// A name to find the webhook by.
    pub name: Name,
    /// The shape of the body to send: cfleet's own `json`, or a message for a chat service.
    pub format: WebhookFormat,
    /// The address to post to. For Telegram it is `https://api.telegram.org/bot<token>/sendMessage`.
    pub url: Secret,
    /// The chat that Telegram is to post in. Only the format `telegram` takes it.
    #[serde(default, deserialize_with = "crate::optional_text_or_number")]
    pub chat_id: Option<Name>,
}

/// A webhook that has just been added, with its signing secret.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddedWebhook {
    /// The webhook, as lists show it.
    #[serde(flatten)]
    pub webhook: Webhook,
    /// The key that its requests are signed with, as Standard Webhooks specifies. It is shown only here.
    pub secret: Secret,
}
