//! The timeouts and retries of calls to agents. Reads are retried, writes never are, and streams have no timeout.

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use bytes::Bytes;
use cfleet_http_client::{detail_of, is_problem, root_cause};
use cfleet_types::{Backoff, Fingerprint, HumanDuration, MIB, one_line};
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::tunnels::{self, Tunnels};

const READ_RETRIES: u32 = 3;
const READ_BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(1));
const READ_TRY_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TOTAL_TIMEOUT: Duration = Duration::from_secs(30);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a call to an agent failed. The variants differ in what the agent may have done.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No connection was made, so the agent has certainly not got the request.
    #[error("cannot connect: {0}")]
    NotSent(String),
    /// The agent may or may not have acted.
    #[error("no answer: {0}")]
    Unanswered(String),
    /// The agent, or a proxy in front of it, answered with an error status.
    #[error("{detail}")]
    Rejected {
        status: StatusCode,
        detail: String,
        /// Whether the reply was a problem document, which makes it unlikely to come from a proxy.
        is_problem: bool,
    },
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Returns the HTTP status of the reply, if there was a reply.
    pub fn status(&self) -> Option<StatusCode> {
        if let Self::Rejected { status, .. } = self { Some(*status) } else { None }
    }

    /// Returns whether the same call might succeed if it were repeated.
    pub fn is_transient(&self) -> bool {
        self.status().is_none_or(|status| {
            status.is_server_error()
                || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
        })
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let cause = one_line(&root_cause(&error));
        if error.is_connect() { Self::NotSent(cause) } else { Self::Unanswered(cause) }
    }
}

impl From<tunnels::Error> for Error {
    fn from(error: tunnels::Error) -> Self {
        match error {
            tunnels::Error::Closed => Self::NotSent(error.to_string()),
            tunnels::Error::Broken(cause) => Self::Unanswered(one_line(&cause)),
        }
    }
}

/// The way by which requests reach an agent.
pub enum Transport {
    /// The replica connects to the agent's URL.
    Direct,
    /// The replica uses the tunnel that was opened with the secret of this fingerprint.
    Tunnel(Arc<Tunnels>, Fingerprint),
}

impl Transport {
    /// Sends a request that is safe to repeat, and retries it after transient errors. `consume` reads the reply within
    /// the same timeout.
    pub async fn read<T, F: Future<Output = Result<T>>>(
        &self,
        request: impl Fn() -> Result<RequestBuilder>,
        consume: impl Fn(Response) -> F,
    ) -> Result<T> {
        let once = || within(READ_TRY_TIMEOUT, async { consume(self.send(request()?).await?).await });
        let pauses = READ_BACKOFF.jittered_pauses(READ_RETRIES);
        within(READ_TOTAL_TIMEOUT, once.retry(pauses).when(Error::is_transient)).await
    }

    /// Sends a read once, with a long timeout, because the agent may take long to prepare the reply.
    pub async fn read_slowly(&self, request: RequestBuilder) -> Result<Response> {
        within(READ_TOTAL_TIMEOUT, self.send(request)).await
    }

    /// Sends a request once, because the agent may have acted even if no reply arrives.
    pub async fn write(&self, request: RequestBuilder) -> Result<()> {
        within(WRITE_TIMEOUT, self.send(request)).await?;
        Ok(())
    }

    /// Works like [`Self::write`], and returns the reply if that can be read. The write has gone through even if it
    /// cannot.
    pub async fn write_with_reply<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<Option<T>> {
        let response = within(WRITE_TIMEOUT, self.send(request)).await?;
        Ok(within(READ_TRY_TIMEOUT, json(response)).await.ok())
    }

    /// Sends a request without a timeout, for a reply that may go on for ever.
    pub async fn stream(&self, request: RequestBuilder) -> Result<Response> {
        self.send(request).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = match self {
            Self::Direct => request.send().await?,
            Self::Tunnel(tunnels, secret) => tunnels.send(*secret, request.build()?).await?,
        };
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let is_problem = is_problem(&response);
        Err(Error::Rejected { status, detail: detail_of(response).await, is_problem })
    }
}

/// Parses a reply. It stops reading after about 1 MiB, so that a faulty agent cannot fill the replica's memory.
pub async fn json<T: DeserializeOwned>(mut response: Response) -> Result<T> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await?
        && body.len() < MIB
    {
        body.extend_from_slice(&chunk);
    }
    serde_json::from_slice(&body)
        .map_err(|_| Error::Unanswered("the reply is not of the node protocol".into()))
}

/// Returns the next piece of a body that is not expected to pause, and fails if it does pause.
pub async fn next_chunk(response: &mut Response) -> Result<Option<Bytes>> {
    within(READ_TRY_TIMEOUT, async { Ok(response.chunk().await?) }).await
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, call)
        .await
        .unwrap_or_else(|_| Err(Error::Unanswered(format!("timed out after {}", HumanDuration(limit)))))
}
