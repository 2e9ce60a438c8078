//! The Docker engine, behind three policies.
//!
//! A read is retried. A write has a deadline and is sent once: if no answer comes, the caller must
//! look before acting again. A stream has no deadline.

mod connection;
mod containers;
mod images;
mod privileged;
mod spec;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use backon::Retryable;
use bollard::Docker;
use bollard::errors::Error as BollardError;
use cfleet_http_client::root_cause;
use cfleet_runtime::lock;
use cfleet_types::{Backoff, one_line};
use tokio::time::timeout;

use self::connection::Connection;
pub use self::connection::Description;
pub use self::containers::{ContainerState, ContainerSummary, LogRecord};
pub use self::spec::{ContainerSpec, CtraderLabel, HOME_MOUNT};
use crate::settings::RegistryLogin;

const READ_TIMEOUT: Duration = Duration::from_secs(10);
const READ_RETRIES: u32 = 3;
const READ_BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a call to Docker failed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// No answer came. A write that fails this way may or may not have happened.
    #[error("Docker is unreachable: {0}")]
    Unreachable(String),
    /// The engine is too old, or its answers lack something that the agent needs.
    #[error("Docker is unusable: {0}")]
    Unsupported(String),
    /// Docker answered with an error.
    #[error("{message}")]
    Refused { status: u16, message: String },
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Returns the HTTP status of Docker's refusal, or `None` for any other failure.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            Self::Unreachable(_) | Self::Unsupported(_) => None,
        }
    }

    fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Refused { status: 500.., .. })
    }
}

impl From<BollardError> for Error {
    fn from(error: BollardError) -> Self {
        match error {
            BollardError::DockerResponseServerError { status_code: 400, message }
                if message.contains("client version") =>
            {
                Self::Unsupported(one_line(&message))
            }
            BollardError::DockerResponseServerError { status_code, message } => {
                Self::Refused { status: status_code, message: one_line(&message) }
            }
            BollardError::DockerStreamError { error } => {
                Self::Refused { status: 500, message: one_line(&error) }
            }
            other => Self::Unreachable(root_cause(&other)),
        }
    }
}

/// Turns "no such container or image" into `None`.
fn if_exists<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Refused { status: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// A client of this machine's Docker engine, which connects on first use.
pub struct Engine {
    /// The label value that marks this agent's containers. It is the path of the data folder, which no two agents on a
    /// machine can share.
    owner: String,
    registry: Option<RegistryLogin>,
    /// The client, or why the last call failed. A failure drops the client, so each new connection negotiates the
    /// version again.
    connection: Mutex<Option<Result<Arc<Connection>>>>,
}

impl Engine {
    pub fn new(data_root: &Path, registry: Option<RegistryLogin>) -> Self {
        Self { owner: data_root.display().to_string(), registry, connection: Mutex::new(None) }
    }

    /// Says why the engine could not be used when it was last tried.
    pub fn problem(&self) -> Option<String> {
        lock(&self.connection).as_ref()?.as_ref().err().map(Error::to_string)
    }

    pub async fn describe(&self) -> Result<Description> {
        Ok(self.connection().await?.description.clone())
    }

    /// Returns the folder in which Docker keeps its images, if it is connected.
    pub fn image_folder(&self) -> Option<PathBuf> {
        lock(&self.connection).as_ref()?.as_ref().ok()?.description.image_folder.clone()
    }

    /// Whether Docker says that it has no such network. Its built-in names, and `container:…`, are not looked up.
    pub async fn lacks_network(&self, name: &str) -> bool {
        let look = |docker: Docker| async move { docker.inspect_network(name, None).await };
        let is_special = ["default", "none", "host"].contains(&name) || name.contains(':');
        !is_special && matches!(if_exists(self.read(look).await), Ok(None))
    }

    async fn client(&self) -> Result<Docker> {
        Ok(self.connection().await?.docker.clone())
    }

    async fn connection(&self) -> Result<Arc<Connection>> {
        if let Some(Ok(connection)) = &*lock(&self.connection) {
            return Ok(connection.clone());
        }
        let connection = within(READ_TIMEOUT, Connection::open()).await.map(Arc::new);
        *lock(&self.connection) = Some(connection.clone());
        connection
    }

    /// Makes a call without retrying it, and remembers a failure of the connection for [`Self::problem`].
    async fn call_once<T, F>(&self, limit: Duration, call: impl FnOnce(Docker) -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, BollardError>>,
    {
        let outcome = within(limit, call(self.client().await?)).await;
        if let Err(error @ (Error::Unreachable(_) | Error::Unsupported(_))) = &outcome {
            *lock(&self.connection) = Some(Err(error.clone()));
        }
        outcome
    }

    /// Makes a call that changes nothing, and retries it after a transient failure.
    async fn read<T, F>(&self, call: impl Fn(Docker) -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, BollardError>>,
    {
        let pauses = READ_BACKOFF.jittered_pauses(READ_RETRIES);
        (|| self.call_once(READ_TIMEOUT, &call)).retry(pauses).when(Error::is_transient).await
    }

    /// Makes a call that changes something, and so is never retried.
    async fn write<T, F>(&self, call: impl FnOnce(Docker) -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, BollardError>>,
    {
        self.call_once(WRITE_TIMEOUT, call).await
    }
}

/// Treats a call that takes longer than `limit` as a sign that Docker is unreachable.
async fn within<T, E: Into<Error>>(
    limit: Duration,
    call: impl Future<Output = std::result::Result<T, E>>,
) -> Result<T> {
    match timeout(limit, call).await {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(_) => Err(Error::Unreachable(format!("no answer within {} s", limit.as_secs()))),
    }
}
