//! What the broker's refusals mean.

use std::time::Duration;

use cfleet_copy_engine::{Answer, Rejection};
use cfleet_types::one_line;

use crate::wire::{CommonErrorRes, ErrorRes, ExecutionEvent, ExecutionType, Frame, OrderErrorEvent};

/// Why a request has failed. The variants differ in what is known of its effect.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The broker has certainly not got the request.
    #[error("{0}")]
    NotSent(String),
    /// No usable answer came, so the request may or may not have taken effect.
    #[error("no answer from the broker: {0}")]
    Unanswered(String),
    /// The broker has answered with an error.
    #[error("the broker says {code}{}", after_colon(description))]
    Refused {
        /// The Open API's error code, such as `NOT_ENOUGH_MONEY`.
        code: String,
        /// The broker's explanation, if it gave one.
        description: Option<String>,
        /// How long the broker has asked to wait, after a rate limit.
        retry_after: Option<Duration>,
    },
}

/// The outcome of a request to the broker.
pub type Result<T> = std::result::Result<T, Error>;

/// These codes come from a server on the way that has lost sight of the request, so it may still take effect.
const UNKNOWN_OUTCOME_CODES: &[&str] =
    &["CANT_ROUTE_REQUEST", "TIMEOUT_ERROR", "CH_SERVER_NOT_REACHABLE", "UNKNOWN_ERROR"];
/// With these codes the broker is busy, and the same request may work later.
const BUSY_CODES: &[&str] =
    &["PENDING_EXECUTION", "POSITION_LOCKED", "CONCURRENT_MODIFICATION", "SERVER_IS_UNDER_MAINTENANCE"];
const GONE_CODES: &[&str] = &["POSITION_NOT_FOUND", "POSITION_NOT_OPEN", "ORDER_NOT_FOUND"];

fn after_colon(text: &Option<String>) -> String {
    text.as_ref().map(|text| format!(": {text}")).unwrap_or_default()
}

impl Error {
    /// Turns a reply that is a refusal into an error, and passes any other on.
    pub fn check(reply: Frame) -> Result<Frame> {
        let rejections = [ExecutionType::OrderRejected, ExecutionType::OrderCancelRejected].map(i32::from);
        let rejection =
            reply.open::<ExecutionEvent>().filter(|event| rejections.contains(&event.execution_type));
        let refused = |code: &str, description: Option<String>, seconds: Option<u64>| Self::Refused {
            code: one_line(code),
            description: description.as_deref().map(one_line),
            retry_after: seconds.map(Duration::from_secs),
        };
        if let Some(event) = rejection {
            Err(refused(event.error_code.as_deref().unwrap_or("ORDER_REJECTED"), None, None))
        } else if let Some(error) = reply.open::<ErrorRes>() {
            Err(refused(&error.error_code, error.description, error.retry_after))
        } else if let Some(error) = reply.open::<OrderErrorEvent>() {
            Err(refused(&error.error_code, error.description, None))
        } else if let Some(error) = reply.open::<CommonErrorRes>() {
            Err(refused(&error.error_code, error.description, None))
        } else {
            Ok(reply)
        }
    }

    /// Whether the broker has answered with one of these error codes.
    pub fn is(&self, codes: &[&str]) -> bool {
        matches!(self, Self::Refused { code, .. } if codes.contains(&code.as_str()))
    }

    /// Whether the access token is invalid or has expired.
    pub fn is_bad_token(&self) -> bool {
        self.is(&["CH_ACCESS_TOKEN_INVALID", "OA_AUTH_TOKEN_EXPIRED"])
    }

    /// Whether the account has to be logged in again.
    pub fn is_logged_out(&self) -> bool {
        let says_so =
            matches!(self, Self::Refused { description: Some(text), .. } if text.contains("not authorized"));
        self.is(&["ACCOUNT_NOT_AUTHORIZED", "CH_CLIENT_NOT_AUTHENTICATED"]) || self.is_bad_token() || says_so
    }

    /// If this is a rate limit, returns how long to send no more requests of this type.
    pub fn pause(&self) -> Option<Duration> {
        let Self::Refused { retry_after, .. } = self else { return None };
        let is_limit = self.is(&["BLOCKED_PAYLOAD_TYPE", "REQUEST_FREQUENCY_EXCEEDED"]);
        is_limit.then(|| retry_after.unwrap_or(Duration::from_secs(1)).min(Duration::from_secs(600)))
    }
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        let rejection = match &error {
            Error::Unanswered(_) => return Self::Unknown(error.to_string()),
            _ if error.is(UNKNOWN_OUTCOME_CODES) => return Self::Unknown(error.to_string()),
            // The levels were to be cleared, and are clear already.
            Error::Refused { description: Some(text), .. } if text.contains("Nothing to amend") => {
                return Self::Accepted;
            }
            Error::NotSent(_) => Rejection::Transient,
            _ if error.is_logged_out() || error.pause().is_some() => Rejection::Transient,
            _ if error.is(BUSY_CODES) => Rejection::Transient,
            _ if error.is(GONE_CODES) => Rejection::Gone,
            Error::Refused { .. } => Rejection::Refused,
        };
        Self::Rejected(rejection, error.to_string())
    }
}
