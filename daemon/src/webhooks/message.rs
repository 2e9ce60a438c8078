//! The body and the signature of a webhook's request.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cfleet_api_types::{Notification, WebhookFormat};
use cfleet_types::{BaseUrl, Name, Secret, random_bytes};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A text of this many characters still fits Discord's limit of 2,000 once it is escaped and has a URL beside it.
const LONGEST_TEXT: usize = 800;

/// Where a webhook's requests go, and the key that signs them. It is stored as encrypted JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub url: Secret,
    /// The chat to post in. Only Telegram has one.
    chat_id: Option<Name>,
    key: [u8; 32],
}

impl Target {
    pub fn new(url: Secret, chat_id: Option<Name>) -> Self {
        Self { url, chat_id, key: random_bytes() }
    }

    /// Returns the signing key in the form that the Standard Webhooks specification gives it.
    pub fn secret(&self) -> Secret {
        format!("whsec_{}", BASE64_STANDARD.encode(self.key)).as_str().into()
    }

    /// Returns the value of the `webhook-signature` header, as the Standard Webhooks specification defines it.
    pub(super) fn signature(&self, id: &str, timestamp: i64, body: &str) -> String {
        let tag = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, &self.key),
            format!("{id}.{timestamp}.{body}").as_bytes(),
        );
        format!("v1,{}", BASE64_STANDARD.encode(tag))
    }

    /// Returns the request's body. A message contains names that users chose, which must neither format the text nor
    /// mention anyone.
    pub(super) fn body(
        &self,
        format: WebhookFormat,
        notification: &Notification,
        product: &Name,
        console_url: &BaseUrl,
    ) -> Value {
        let Notification { id, at, kind, message, path, .. } = notification;
        let text = String::from_iter(format!("{product}: {message}").chars().take(LONGEST_TEXT));
        let url = console_url.join(path);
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
                let content = format!("{}\n<{url}>", escape_markdown(&text));
                json!({"content": content, "allowed_mentions": {"parse": []}})
            }
            WebhookFormat::Telegram => json!({"chat_id": self.chat_id, "text": format!("{text}\n{url}")}),
        }
    }
}

/// Puts a backslash before each character that Discord would read as formatting.
fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if "\\*_~`|<>[]#".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[test]
fn a_name_stays_text_in_every_chat() {
    let notification = json!({"id": uuid::Uuid::nil(), "at": "2025-01-01T00:00:00Z", "kind": "instance.failed",
        "message": "<!channel> *a* & [b](c)", "path": "/p", "isRead": false});
    let target = Target::new("".into(), "-7".parse().ok());
    let notification = serde_json::from_value(notification).unwrap();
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
