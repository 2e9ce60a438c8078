//! Gets and refreshes the tokens that give access to the accounts of a cTID, which is a person's cTrader login.

use std::time::Duration;

use cfleet_http_client::root_cause;
use cfleet_types::{BaseUrl, Secret, one_line};
use serde::{Deserialize, Serialize};

use crate::Application;

const TIMEOUT: Duration = Duration::from_secs(15);

/// The pair of tokens that one consent gives.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    /// The token with which accounts log in.
    pub access_token: Secret,
    /// The token that is exchanged for a new pair. It works once.
    pub refresh_token: Secret,
}

/// Why no tokens were granted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// cTrader has refused the grant, and trying again will not help.
    #[error("cTrader says {0}")]
    Denied(String),
    /// The service could not be reached, or has failed in some other way.
    #[error("cTrader's token service failed: {0}")]
    Failed(String),
}

/// What is exchanged for tokens.
pub enum Grant<'a> {
    /// A person has just given consent.
    Code {
        /// The code that cTrader added to the redirect.
        code: &'a Secret,
        /// The same address as in the [`consent_url`].
        redirect_uri: &'a str,
    },
    /// The refresh token of an earlier pair.
    Refresh(&'a Secret),
}

/// Returns the page where a person grants the application access. cTrader then sends them to `redirect_uri` with a
/// code.
pub fn consent_url(page: &BaseUrl, application: &Application, redirect_uri: &str) -> String {
    let pairs = [
        ("client_id", &*application.client_id),
        ("redirect_uri", redirect_uri),
        ("scope", "trading"),
        ("product", "web"),
    ];
    format!("{page}/?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

/// Exchanges a grant for tokens, and returns them with the access token's lifetime. A grant works only once, so the
/// request is never repeated.
pub async fn exchange(
    service: &BaseUrl,
    application: &Application,
    grant: Grant<'_>,
) -> Result<(Tokens, Duration), Error> {
    #[derive(Deserialize)]
    #[serde(untagged, rename_all_fields = "camelCase")]
    enum Reply {
        Granted { access_token: Secret, refresh_token: Secret, expires_in: u32 },
        Refused { error_code: String, description: Option<String> },
    }
    let mut query =
        vec![("client_id", &*application.client_id), ("client_secret", application.client_secret.expose())];
    query.extend(match grant {
        Grant::Code { code, redirect_uri } => vec![
            ("grant_type", "authorization_code"),
            ("code", code.expose()),
            ("redirect_uri", redirect_uri),
        ],
        Grant::Refresh(token) => vec![("grant_type", "refresh_token"), ("refresh_token", token.expose())],
    });
    // The URL contains secrets, so it is left out of errors.
    let failed = |error: reqwest::Error| Error::Failed(root_cause(&error.without_url()));
    let request = application
        .trust
        .http_client()
        .build()
        .map_err(failed)?
        .get(service.as_str())
        .query(&query)
        .timeout(TIMEOUT);
    let response = request.send().await.map_err(failed)?;
    let status = response.status();
    match response.json().await.map_err(|_| Error::Failed(format!("it answered {status} without tokens")))? {
        Reply::Granted { access_token, refresh_token, expires_in } => {
            Ok((Tokens { access_token, refresh_token }, Duration::from_secs(expires_in.into())))
        }
        Reply::Refused { error_code, description } => {
            let text = one_line(&format!("{error_code} {}", description.unwrap_or_default()));
            Err(if error_code == "ACCESS_DENIED" { Error::Denied(text) } else { Error::Failed(text) })
        }
    }
}
