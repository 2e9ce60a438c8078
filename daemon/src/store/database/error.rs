//! The store's errors, and which of them are worth another try.

use std::error::Error as _;
use std::io;

use cfleet_http_client::root_cause;
use tokio_postgres::error::SqlState;

/// Why the store could not do what it was asked.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// A write that fails this way may or may not have been committed.
    #[error("Postgres is unavailable: {0}")]
    Unavailable(String),
    /// The transaction was rolled back because of another one.
    #[error("Postgres is contended: {0}")]
    Contended(String),
    #[error("A run with this name is unfinished; stop that one first, or choose another name")]
    RunNameTaken,
    #[error(
        "The container of an earlier run with this name is not confirmed dead and may still be trading; wait for \
         its node to return, or make sure that it is off and force the start (--force)"
    )]
    RunNameUnconfirmed,
    #[error("One of the runs has just become a part of another rollout; see `cfleet rollout list`")]
    RunInRollout,
    /// The failure is permanent, so another try would fail too.
    #[error("Postgres failed: {0}")]
    Failed(String),
    #[error("a stored secret cannot be read: {0}")]
    Unreadable(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Contended(_))
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(reported) = error.as_db_error() else {
            let io = error.source().and_then(|source| source.downcast_ref::<io::Error>());
            // rustls reports a certificate that it rejects as invalid data.
            let is_network =
                error.is_closed() || io.is_some_and(|io| io.kind() != io::ErrorKind::InvalidData);
            return if is_network {
                Self::Unavailable(root_cause(&error))
            } else {
                Self::Failed(format!("{:#}", anyhow::Error::new(error)))
            };
        };
        let state = reported.code();
        // Only the message is kept, because the detail can quote the values of a row.
        let message = reported.message().to_owned();
        // The first two characters of an SQLSTATE are its class.
        match state.code().get(..2) {
            // This class is a rollback after a deadlock or a serialisation failure.
            Some("40") => Self::Contended(message),
            _ if *state == SqlState::LOCK_NOT_AVAILABLE => Self::Contended(message),
            // These classes are a broken connection, a shortage of resources, a shutdown, and a fault of the disk.
            Some("08" | "53" | "57" | "58") => Self::Unavailable(message),
            _ if *state == SqlState::READ_ONLY_SQL_TRANSACTION
                || *state == SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT =>
            {
                Self::Unavailable(message)
            }
            _ if reported.constraint() == Some("instances_one_run_of_a_name") => match reported.hint() {
                Some("unconfirmed") => Self::RunNameUnconfirmed,
                _ => Self::RunNameTaken,
            },
            _ if reported.constraint() == Some("rollout_steps_one_for_a_run") => Self::RunInRollout,
            _ => Self::Failed(message),
        }
    }
}
