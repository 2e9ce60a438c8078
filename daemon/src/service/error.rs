//! The error that every use case returns.

use cfleet_types::Invalid;

use crate::brokers::{self, LinkError};
use crate::limits::Throttled;
use crate::{agents, store};

/// Why a request was not granted, in words for the caller.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("This Idempotency-Key was used for a different request; make a new key for each")]
    KeyReused,
    #[error("This coordinator speaks node protocol {}", cfleet_protocol::VERSION)]
    OtherProtocol,
    #[error("Too many tries; wait a moment")]
    Throttled,
    #[error("Calling the node failed: {0}")]
    Agent(#[from] agents::Error),
    #[error(transparent)]
    Broker(#[from] brokers::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Makes the error for something that does not exist, or that belongs to another user.
    pub(super) fn no_such(what: &str, called: impl std::fmt::Display) -> Self {
        Self::NotFound(format!("There is no {what} {called}"))
    }

    /// Whether the request was sound, and cannot be granted only as things stand.
    pub fn is_conflict(&self) -> bool {
        use store::Error::{RunInRollout, RunNameTaken, RunNameUnconfirmed};
        matches!(self, Self::Conflict(_) | Self::Store(RunNameTaken | RunNameUnconfirmed | RunInRollout))
    }

    /// Puts `subject` before the message of an error that is the request's fault. "Not found" then counts as invalid,
    /// because it is the body that is at fault, and not the route.
    pub(super) fn about(self, subject: impl std::fmt::Display) -> Self {
        match self {
            Self::Invalid(detail) | Self::NotFound(detail) => Self::Invalid(format!("{subject}: {detail}")),
            Self::Conflict(detail) => Self::Conflict(format!("{subject}: {detail}")),
            other => other,
        }
    }
}

impl From<Throttled> for Error {
    fn from(_: Throttled) -> Self {
        Self::Throttled
    }
}

impl From<LinkError> for Error {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::NoAccounts => Self::Invalid(error.to_string()),
            LinkError::LinkedByAnotherUser => Self::Conflict(error.to_string()),
            LinkError::Store(error) => Self::Store(error),
        }
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid.0)
    }
}
