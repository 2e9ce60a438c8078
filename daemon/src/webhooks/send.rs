//! Sends one request to a webhook. No error contains the webhook's URL, which is often a credential.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use cfleet_api_types::{Notification, WebhookFormat};
use cfleet_http_client::{Trust, error_body_of, root_cause};
use cfleet_runtime::VERSION;
use cfleet_types::{HumanDuration, Invalid, Secret, one_line};
use ipnet::IpNet;
use reqwest::{Response, StatusCode, header};
use serde::Deserialize;
use tokio::time::timeout;
use url::{Host, Url};

use super::Target;
use crate::decide::egress::may_reach;
use crate::settings::Settings;

const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_URL: usize = 2048;
const OFF_LIMITS: &str =
    "leads to a private or local address; an admin can allow that in `notifications.allowed_networks`";

/// Why a notification was not delivered.
pub struct Failure {
    pub reason: String,
    /// Whether the failure is transient, so that the same notification should be sent again.
    pub is_transient: bool,
    /// The pause that the receiver asked for, or zero.
    pub retry_after: Duration,
}

fn transient(reason: String) -> Failure {
    Failure { reason, is_transient: true, retry_after: Duration::ZERO }
}

/// Parses a webhook's URL, and refuses an address that is not allowed. A host name is checked only when a request is
/// sent, since it may lead elsewhere by then.
pub fn check_url(url: &Secret, allowed: &[IpNet]) -> Result<Url, Invalid> {
    let is_valid = |url: &Url| matches!(url.scheme(), "http" | "https") && url.as_str().len() <= LONGEST_URL;
    let url = Url::parse(url.expose().trim()).ok().filter(is_valid);
    let url = url.ok_or_else(|| {
        Invalid(format!("url: must be an http:// or https:// URL of up to {LONGEST_URL} characters"))
    })?;
    let address = match url.host() {
        Some(Host::Ipv4(address)) => Some(IpAddr::from(address)),
        Some(Host::Ipv6(address)) => Some(address.into()),
        _ => None,
    };
    if address.is_none_or(|address| may_reach(address, allowed)) {
        Ok(url)
    } else {
        Err(Invalid(format!("url: {OFF_LIMITS}")))
    }
}

pub async fn send(
    target: &Target,
    format: WebhookFormat,
    notification: &Notification,
    settings: &Settings,
) -> Result<(), Failure> {
    timeout(TIMEOUT, post(target, format, notification, settings))
        .await
        .unwrap_or_else(|_| Err(transient(format!("No answer within {}", HumanDuration(TIMEOUT)))))
}

async fn post(
    target: &Target,
    format: WebhookFormat,
    notification: &Notification,
    settings: &Settings,
) -> Result<(), Failure> {
    let allowed = &settings.notifications.allowed_networks;
    let url = check_url(&target.url, allowed).map_err(|invalid| transient(invalid.0))?;
    // The client follows no redirect and uses no proxy, so it connects only to what is checked here.
    let mut client = Trust::System.http_client();
    if let Some(name) = url.domain() {
        let found = tokio::net::lookup_host((name, 0))
            .await
            .map_err(|error| transient(format!("Cannot look up {name}: {error}")))?;
        let addresses: Vec<SocketAddr> = found.filter(|address| may_reach(address.ip(), allowed)).collect();
        if addresses.is_empty() {
            return Err(transient(format!("{name} {OFF_LIMITS}")));
        }
        client = client.resolve_to_addrs(name, &addresses);
    }
    let body =
        target.body(format, notification, &settings.branding.product_name, &settings.public_url).to_string();
    let id = notification.id.to_string();
    let timestamp = chrono::Utc::now().timestamp();
    let request = async {
        let request = client
            .user_agent(format!("cfleet/{VERSION}"))
            .build()?
            .post(url)
            .header(header::CONTENT_TYPE, "application/json");
        let request = request.header("webhook-signature", target.signature(&id, timestamp, &body));
        request.header("webhook-id", id).header("webhook-timestamp", timestamp).body(body).send().await
    };
    let reply = request
        .await
        .map_err(|error| transient(format!("Cannot deliver: {}", root_cause(&error.without_url()))))?;
    if reply.status().is_success() { Ok(()) } else { Err(refusal_in(reply, format).await) }
}

/// What Discord and Telegram put in the body of a refusal.
#[derive(Default, Deserialize)]
struct Refusal {
    #[serde(alias = "message")]
    description: Option<String>,
    retry_after: Option<f64>,
    /// Telegram gives its `retry_after` in here.
    parameters: Option<Box<Refusal>>,
}

async fn refusal_in(reply: Response, format: WebhookFormat) -> Failure {
    let status = reply.status();
    let in_header =
        reply.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let body: Refusal = serde_json::from_slice(&error_body_of(reply).await).unwrap_or_default();
    let seconds = body.retry_after.or(body.parameters.and_then(|inner| inner.retry_after)).or(in_header);
    // These statuses reject this particular message, so the next one must not wait behind it. Telegram also answers 400
    // for a chat that it does not find, and every message would then be lost.
    let is_about_message = matches!(status, StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY)
        || status == StatusCode::BAD_REQUEST && format != WebhookFormat::Telegram;
    // Any other receiver may quote its URL.
    let said =
        body.description.filter(|_| matches!(format, WebhookFormat::Discord | WebhookFormat::Telegram));
    Failure {
        reason: format!(
            "It answered {status}{}",
            said.map(|said| format!(": {}", one_line(&said))).unwrap_or_default()
        ),
        is_transient: !is_about_message,
        retry_after: seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .unwrap_or_default(),
    }
}

#[test]
fn an_address_is_refused_however_it_is_spelled() {
    for url in [
        "http://2130706433/",
        "http://0x7f.1/",
        "http://[::ffff:a9fe:a9fe]/",
        "http://a@10.0.0.1:80",
        "file:///etc/passwd",
    ] {
        assert!(check_url(&url.into(), &[]).is_err(), "{url}");
    }
    assert!(check_url(&"https://hooks.example.com/a?b".into(), &[]).is_ok());
}
