//! What the broker's refusals mean.

use std::time::Duration;

use cfleet_copy_engine::{Answer, Rejection};
use cfleet_types::one_line;

use crate::wire::{CommonErrorRes, ErrorRes, ExecutionEvent, ExecutionType, Frame, OrderErrorEvent};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The broker has certainly not got the request.
    #[error("{0}")]
    NotSent(String),
    #[error("no answer from the broker: {0}")]
    Unanswered(String),
    #[error("the broker says {code}{}", description.as_ref().map(|text| format!(": {text}")).unwrap_or_default())]
    Refused { code: String, description: Option<String>, retry_after: Option<Duration> },
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Passes on a reply that is not a refusal.
    pub fn check(reply: Frame) -> Result<Frame> {
        let rejections = [ExecutionType::OrderRejected, ExecutionType::OrderCancelRejected].map(i32::from);
        let rejection =
            reply.open::<ExecutionEvent>().filter(|event| rejections.contains(&event.execution_type));
        let refusal = rejection
            .map(|event| (event.error_code.unwrap_or_else(|| "ORDER_REJECTED".into()), None, None))
            .or_else(|| {
                reply.open().map(|error: ErrorRes| (error.error_code, error.description, error.retry_after))
            })
            .or_else(|| {
                reply.open().map(|error: OrderErrorEvent| (error.error_code, error.description, None))
            })
            .or_else(|| {
                reply.open().map(|error: CommonErrorRes| (error.error_code, error.description, None))
            });
        refusal.map_or(Ok(reply), |(code, description, seconds)| {
            Err(Self::Refused {
                code: one_line(&code),
                description: description.as_deref().map(one_line),
                retry_after: seconds.map(Duration::from_secs),
            })
        })
    }

    pub fn is(&self, codes: &[&str]) -> bool {
        matches!(self, Self::Refused { code, .. } if codes.contains(&code.as_str()))
    }

    pub fn is_bad_token(&self) -> bool {
        self.is(&["CH_ACCESS_TOKEN_INVALID", "OA_AUTH_TOKEN_EXPIRED"])
    }

    /// Whether the account has to be logged in again.
    pub fn is_logged_out(&self) -> bool {
        let says_so =
            matches!(self, Self::Refused { description: Some(text), .. } if text.contains("not authorized"));
        self.is(&["ACCOUNT_NOT_AUTHORIZED", "CH_CLIENT_NOT_AUTHENTICATED"]) || self.is_bad_token() || says_so
    }

    /// How long to send no more of this type, if this is a rate limit.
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
            // These come from a link in the chain that has lost sight of the request.
            _ if error.is(&[
                "CANT_ROUTE_REQUEST",
                "TIMEOUT_ERROR",
                "CH_SERVER_NOT_REACHABLE",
                "UNKNOWN_ERROR",
            ]) =>
            {
                return Self::Unknown(error.to_string());
            }
            // The levels were to be cleared, and are clear already.
            Error::Refused { description: Some(text), .. } if text.contains("Nothing to amend") => {
                return Self::Accepted;
            }
            Error::NotSent(_) => Rejection::Passing,
            _ if error.is_logged_out() || error.pause().is_some() => Rejection::Passing,
            _ if error.is(&[
                "PENDING_EXECUTION",
                "POSITION_LOCKED",
                "CONCURRENT_MODIFICATION",
                "SERVER_IS_UNDER_MAINTENANCE",
            ]) =>
            {
                Rejection::Passing
            }

            _ if error.is(&["POSITION_NOT_FOUND", "POSITION_NOT_OPEN", "ORDER_NOT_FOUND"]) => Rejection::Gone,
            Error::Refused { .. } => Rejection::Refused,
        };
        Self::Rejected(rejection, error.to_string())
    }
}
