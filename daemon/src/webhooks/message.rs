//! The body and the signature of a webhook's request.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cfleet_api_types::{Notification, WebhookFormat};
use cfleet_types::{BaseUrl, Name, Secret, random_bytes};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Escaped, it still fits Discord's 2,000 characters beside a link.
const LONGEST_TEXT: usize = 800;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub url: Secret,
    chat_id: Option<Name>,
    key: [u8; 32],
}

impl Target {
    pub fn new(url: Secret, chat_id: Option<Name>) -> Self {
        Self { url, chat_id, key: random_bytes() }
    }

    /// This and [`Self::signature`] are as the Standard Webhooks specification has them.
    pub fn secret(&self) -> Secret {
        format!("whsec_{}", BASE64_STANDARD.encode(self.key)).as_str().into()
    }

    pub(super) fn signature(&self, id: &str, timestamp: i64, body: &str) -> String {
        let tag = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, &self.key),
            format!("{id}.{timestamp}.{body}").as_bytes(),
        );
        format!("v1,{}", BASE64_STANDARD.encode(tag))
    }

    /// A message holds names that users chose, which must neither format the text nor ping anyone.
    pub(super) fn body(
        &self,
        format: WebhookFormat,
        notification: &Notification,
        product: &Name,
        console: &BaseUrl,
    ) -> Value {
        let Notification { id, at, kind, message, path, .. } = notification;
        let (text, url) = (
            String::from_iter(format!("{product}: {message}").chars().take(LONGEST_TEXT)),
            console.join(path),
        );
        match format {
            WebhookFormat::Json => {
                // A receiver names no API version, so `kind` keeps to the values that it was written for.
                let nearest = kind.in_first_release();
                json!({"id": id, "at": at, "kind": nearest, "exactKind": kind, "message": message, "url": url})
            }
            WebhookFormat::Slack => {
                let text =
                    format!("{text}\n{url}").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                json!({"text": text, "mrkdwn": false})
            }
            WebhookFormat::Discord => {
                let escape = |c: char| "\\*_~`|<>[]#".contains(c).then_some('\\').into_iter().chain([c]);
                json!({"content": format!("{}\n<{url}>", String::from_iter(text.chars().flat_map(escape))), "allowed_mentions": {"parse": []}})
            }
            WebhookFormat::Telegram => json!({"chat_id": self.chat_id, "text": format!("{text}\n{url}")}),
        }
    }
}

#[test]
fn a_name_stays_text_in_every_chat() {
    let notification = json!({"id": uuid::Uuid::nil(), "at": "2025-01-01T00:00:00Z", "kind": "instance.failed",
        "message": "<!channel> *a* & [b](c)", "path": "/p", "isRead": false});
    let (target, notification) =
        (Target::new("".into(), "-7".parse().ok()), serde_json::from_value(notification).unwrap());
    let body =
        |format| target.body(format, &notification, &"X".parse().unwrap(), &"https://x".parse().unwrap());
    assert_eq!(
        body(WebhookFormat::Slack),
        json!({"text": "X: &lt;!channel&gt; *a* &amp; [b](c)\nhttps://x/p", "mrkdwn": false})
    );
    assert_eq!(
        body(WebhookFormat::Discord)["content"],
        "X: \\<!channel\\> \\*a\\* & \\[b\\](c)\n<https://x/p>"
    );
    assert_eq!(
        body(WebhookFormat::Telegram),
        json!({"chat_id": "-7", "text": "X: <!channel> *a* & [b](c)\nhttps://x/p"})
    );
}
