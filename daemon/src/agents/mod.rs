//! The client for the agents' HTTP API. Each route uses one of the policies in [`policy`].

mod policy;
mod tunnels;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cfleet_http_client::{Trust, explain_failure};
use cfleet_protocol::tunnel::is_outbound;
use cfleet_protocol::{
    HOME_DIGEST_HEADER, HOME_LEFT_OUT_HEADER, HaltQuery, HomeQuery, Info, LOG_OFFSET_HEADER, LogQuery,
    MachineStats, Phase, Prefetch, Prefetched, ReportFormat, Start, Status, StatusQuery, VERSION,
    VERSION_HEADER, token,
};
use cfleet_runtime::lock;
use cfleet_types::{BaseUrl, Fingerprint, HumanDuration, Image, Secret, UserId};
use reqwest::{Method, RequestBuilder, Response, StatusCode};

use self::policy::Transport;
pub use self::policy::{Error, Result, next_chunk};
use self::tunnels::Tunnels;

/// How long an agent may wait for a change of phase. This must be shorter than the timeout of one try of a read.
const LONG_POLL: Duration = Duration::from_secs(8);

const PROBE_TIMEOUT: Duration = Duration::from_secs(8);

/// Where an agent is, and how each side knows the other.
#[derive(Debug, Clone)]
pub struct Endpoint {
    pub base_url: BaseUrl,
    pub secret: Secret,
    /// The fingerprint of the agent's self-signed certificate. It is absent if the agent has no such certificate.
    pub certificate: Option<Fingerprint>,
}

/// Makes clients for agents, and shares their connections between callers.
pub struct Agents {
    pub tunnels: Arc<Tunnels>,
    trust: Trust,
    /// There is one client for each pinned certificate, and one for all agents that have none.
    clients: Mutex<HashMap<Option<Fingerprint>, reqwest::Client>>,
}

impl Agents {
    pub fn new(trust: Trust) -> Self {
        Self { tunnels: Arc::default(), trust, clients: Mutex::default() }
    }

    /// Returns a client for the agent at `endpoint`.
    pub fn at(&self, endpoint: Endpoint) -> Agent {
        let certificate = endpoint.certificate;
        let http = lock(&self.clients).entry(certificate).or_insert_with(|| self.client(certificate)).clone();
        let transport = if is_outbound(&endpoint.base_url) {
            Transport::Tunnel(self.tunnels.clone(), endpoint.secret.fingerprint())
        } else {
            Transport::Direct
        };
        Agent { http, endpoint, transport }
    }

    /// Checks that an agent answers at `base_url`. The address comes from a caller, so nothing of a reply's body is
    /// passed on.
    pub async fn probe(
        &self,
        base_url: &BaseUrl,
        certificate: Option<Fingerprint>,
    ) -> std::result::Result<(), String> {
        match self.client(certificate).get(base_url.join("/health")).timeout(PROBE_TIMEOUT).send().await {
            Ok(reply) if reply.status().is_success() => Ok(()),
            Ok(reply) => Err(format!("something else answers there, with {}", reply.status())),
            Err(error) => Err(explain_failure(&error, "the coordinator's `tls.ca_file`")),
        }
    }

    fn client(&self, certificate: Option<Fingerprint>) -> reqwest::Client {
        let trust = certificate.map_or_else(|| self.trust.clone(), Trust::Pinned);
        trust.http_client().build().expect("the TLS configuration has been built already")
    }
}

/// A client for one agent.
pub struct Agent {
    http: reqwest::Client,
    endpoint: Endpoint,
    transport: Transport,
}

/// How far to read a container's log.
#[derive(Clone, Copy, PartialEq)]
pub enum LogRead {
    /// The reply ends with what has been written so far.
    Snapshot,
    /// The reply goes on until the container exits.
    Follow,
}

/// A container's log as it arrives from an agent.
pub struct LogStream {
    /// The position in the log, in bytes, at which the body starts.
    pub offset: u64,
    pub body: Response,
}

/// An agent's answer to a request for a run's home folder.
pub struct HomeReply {
    pub digest: Fingerprint,
    /// How many files did not fit within the limit.
    pub left_out: usize,
    /// The folder as a gzipped tar archive. It is absent if the folder still has the digest that the request named.
    pub archive: Option<Response>,
}

fn header<T: std::str::FromStr>(response: &Response, name: &str) -> Option<T> {
    response.headers().get(name)?.to_str().ok()?.parse().ok()
}

impl Agent {
    pub async fn info(&self) -> Result<Info> {
        self.transport.read(|| self.request(Method::GET, "/api/info"), policy::json).await
    }

    pub async fn stats(&self) -> Result<MachineStats> {
        self.transport.read(|| self.request(Method::GET, "/api/node/stats"), policy::json).await
    }

    /// Returns the container's status. With `while_phase`, a cfleet agent waits some seconds for another phase before
    /// it answers.
    pub async fn status(&self, container: &str, while_phase: Option<Phase>) -> Result<Status> {
        let query = StatusQuery { wait: while_phase.map(|_| HumanDuration(LONG_POLL)), while_phase };
        self.transport
            .read(
                || Ok(self.container_request(container, Method::GET, "status")?.query(&query)),
                policy::json,
            )
            .await
    }

    /// A report can be large, so the read's deadline covers only the start of the reply.
    pub async fn report(&self, container: &str, format: ReportFormat) -> Result<Response> {
        self.transport
            .read(
                || self.container_request(container, Method::GET, format.route()),
                |response| async { Ok(response) },
            )
            .await
    }

    /// Opens the container's log at `offset`. A legacy agent ignores the query, and follows the log from its start.
    pub async fn log(&self, container: &str, offset: u64, mode: LogRead) -> Result<LogStream> {
        let query = LogQuery { offset: Some(offset), follow: Some(mode == LogRead::Follow) };
        let body = self
            .transport
            .stream(self.container_request(container, Method::GET, "logs")?.query(&query))
            .await?;
        Ok(LogStream { offset: header(&body, LOG_OFFSET_HEADER).unwrap_or(0), body })
    }

    /// Returns `None` if the container has no home folder.
    pub async fn home(&self, container: &str, query: &HomeQuery) -> Result<Option<HomeReply>> {
        let request = self.container_request(container, Method::GET, "home")?.query(query);
        let reply = match self.transport.read_slowly(request).await {
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => return Ok(None),
            other => other?,
        };
        let digest = header(&reply, HOME_DIGEST_HEADER)
            .ok_or_else(|| Error::Unanswered("the reply is not of the node protocol".into()))?;
        let left_out = header(&reply, HOME_LEFT_OUT_HEADER).unwrap_or(0);
        let archive = if reply.status() == StatusCode::NO_CONTENT { None } else { Some(reply) };
        Ok(Some(HomeReply { digest, left_out, archive }))
    }

    /// Asks the agent to pull the image unless it has it. This is safe to repeat.
    pub async fn prefetch(&self, image: &Image) -> Result<Prefetched> {
        let request =
            || Ok(self.request(Method::POST, "/api/images")?.json(&Prefetch { image: image.clone() }));
        self.transport.read(request, policy::json).await
    }

    /// Asks the agent to start a container. A cfleet agent answers with the container's status, and a legacy agent
    /// does not.
    pub async fn start(&self, start: Start) -> Result<Option<Status>> {
        let request = self.request(Method::POST, "/api/containers")?;
        let file_bytes = start.files.values().map(|file| file.len()).sum();
        let request = cfleet_runtime::work_on_bytes(file_bytes, || request.json(&start));
        // The files can be large, and the request has its own copy of them by now.
        drop(start);
        self.transport.write_with_reply(request).await
    }

    /// Returns whether the agent has the file with this digest in its cache.
    pub async fn has_file(&self, digest: Fingerprint) -> Result<bool> {
        let request = || self.request(Method::HEAD, &format!("/api/files/{digest}"));
        match self.transport.read(request, |_| async { Ok(true) }).await {
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Ok(false),
            other => other,
        }
    }

    /// Uploads a file to the agent's cache, so that later starts can name it by its digest.
    pub async fn keep_file(&self, digest: Fingerprint, content: Vec<u8>) -> Result<()> {
        self.transport.write(self.request(Method::PUT, &format!("/api/files/{digest}"))?.body(content)).await
    }

    /// Ends the container, or rules out its start, and keeps its log and reports.
    pub async fn halt(&self, container: &str, query: HaltQuery) -> Result<()> {
        self.transport.write(self.container_request(container, Method::POST, "halt")?.query(&query)).await
    }

    /// Stops the container if need be, and removes it with its log and reports.
    pub async fn remove(&self, container: &str) -> Result<()> {
        self.transport.write(self.container_request(container, Method::POST, "stop")?).await
    }

    /// Deletes the node's market-data caches, of one user or of all.
    pub async fn clean(&self, user: Option<UserId>) -> Result<()> {
        self.transport.write(self.request(Method::POST, "/api/node/clean")?.query(&[("userId", user)])).await
    }

    /// Begins a request to one of a container's routes.
    fn container_request(&self, container: &str, method: Method, route: &str) -> Result<RequestBuilder> {
        self.request(method, &format!("/api/containers/{container}/{route}"))
    }

    fn request(&self, method: Method, route: &str) -> Result<RequestBuilder> {
        let token = token::mint(&self.endpoint.secret).map_err(|error| Error::NotSent(error.to_string()))?;
        Ok(self
            .http
            .request(method, self.endpoint.base_url.join(route))
            .bearer_auth(token)
            .header(VERSION_HEADER, VERSION))
    }
}
