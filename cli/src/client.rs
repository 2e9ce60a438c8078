//! Requests to a coordinator. Those that are safe to repeat ride out a replica's restart.

use std::convert::Infallible;
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use backon::Retryable;
use cfleet_api_types::{API_VERSION_HEADER, ApiVersion, IDEMPOTENCY_KEY_HEADER, Page};
use cfleet_command_line::SavedLogin;
use cfleet_http_client::{Trust, detail_of, explain_failure, is_problem, load_authorities};
use cfleet_types::{Backoff, BaseUrl, Name, Secret};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

const DEFAULT_URL: &str = "http://127.0.0.1:7400";
/// Longer than a coordinator waits for Postgres.
const TIMEOUT: Duration = Duration::from_secs(300);
const LONG_SILENCE: Duration = Duration::from_secs(3);
const HOW_TO_TRUST: &str = "`cfleet login --fingerprint` or `--ca-file`";
const LARGEST_PAGE: usize = cfleet_api_types::PageQuery::MAX_LIMIT as usize;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no answer from {url}: {cause}")]
    Unanswered { url: BaseUrl, cause: String },
    #[error("{detail}")]
    Refused { detail: String, may_pass: bool },
}

pub struct Client {
    http: reqwest::Client,
    pub login: SavedLogin,
    /// Until then, silence more likely means a wrong URL than a restart.
    has_answered: AtomicBool,
}

impl Client {
    pub fn new(login: SavedLogin) -> Result<Self> {
        let trust = match (login.fingerprint, &login.ca_file) {
            (Some(fingerprint), _) => Trust::Pinned(fingerprint),
            (None, Some(path)) => Trust::Authorities(load_authorities(path)?),
            (None, None) => Trust::System,
        };
        Ok(Self { http: trust.http_client().build()?, login, has_answered: false.into() })
    }

    /// The saved token goes only to the URL that it was saved for.
    pub fn configured(url: Option<BaseUrl>) -> Result<Self> {
        let (url, saved) = Self::destination(url)?;
        let given = std::env::var("CFLEET_TOKEN")
            .ok()
            .filter(|token| !token.is_empty())
            .map(|token| Secret::from(token.trim()));
        let token = given.or_else(|| Some(saved.as_ref()?.token.clone()));
        let token = token
            .with_context(|| format!("not logged in to {url}; run `cfleet login`, or set CFLEET_TOKEN"))?;
        let (ca_file, fingerprint) =
            saved.map(|saved| (saved.ca_file, saved.fingerprint)).unwrap_or_default();
        Self::new(SavedLogin { url, token, ca_file, fingerprint })
    }

    /// The URL to use, and the saved login if it is for that one.
    pub fn destination(url: Option<BaseUrl>) -> Result<(BaseUrl, Option<SavedLogin>)> {
        let saved = SavedLogin::load()?;
        let url =
            url.or_else(|| Some(saved.as_ref()?.url.clone())).map_or_else(|| DEFAULT_URL.parse(), Ok)?;
        Ok((url.clone(), saved.filter(|saved| saved.url == url)))
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str, query: &impl Serialize) -> Result<T> {
        self.read(self.repeat(|| self.request(Method::GET, route).query(query).timeout(TIMEOUT)).await?).await
    }

    /// Up to `limit` items, from as many pages as that takes.
    pub async fn list<T: DeserializeOwned>(
        &self,
        route: &str,
        filter: &impl Serialize,
        limit: usize,
    ) -> Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        while items.len() < limit {
            let paging =
                [("limit", Some((limit - items.len()).min(LARGEST_PAGE).to_string())), ("cursor", cursor)];
            let request = || self.request(Method::GET, route).query(filter).query(&paging).timeout(TIMEOUT);
            let page: Page<T> = self.read(self.repeat(request).await?).await?;
            items.extend(page.items);
            let Some(next) = page.next else { break };
            cursor = Some(next);
        }
        Ok(items)
    }

    /// For a body of any length.
    pub async fn open(&self, route: &str, query: &impl Serialize) -> Result<Response> {
        Ok(self.repeat(|| self.request(Method::GET, route).query(query)).await?)
    }

    pub async fn create<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        let key = uuid::Uuid::new_v4().to_string();
        let request = || {
            self.request(Method::POST, route).header(IDEMPOTENCY_KEY_HEADER, &key).json(body).timeout(TIMEOUT)
        };
        self.read(self.repeat(request).await?).await
    }

    /// Sent once.
    pub async fn post<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        self.read(self.send(self.request(Method::POST, route).json(body).timeout(TIMEOUT)).await?).await
    }

    pub async fn put<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        self.read(self.repeat(|| self.request(Method::PUT, route).json(body).timeout(TIMEOUT)).await?).await
    }

    /// Sent once, for a reply without a body.
    pub async fn tell(&self, method: Method, route: &str, body: &impl Serialize) -> Result<()> {
        self.send(self.request(method, route).json(body).timeout(TIMEOUT)).await?;
        Ok(())
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.http
            .request(method, self.login.url.join(route))
            .bearer_auth(self.login.token.expose())
            .header(API_VERSION_HEADER, ApiVersion::LATEST.0)
    }

    async fn repeat(&self, request: impl Fn() -> RequestBuilder) -> Result<Response, Error> {
        let pauses = Backoff::new(Duration::from_millis(200), Duration::from_secs(5)).pauses(15);
        let is_passing = |error: &Error| match error {
            Error::Unanswered { .. } => self.has_answered.load(Ordering::Relaxed),
            Error::Refused { may_pass, .. } => *may_pass,
        };
        (|| self.send(request())).retry(pauses).when(is_passing).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let unanswered = |error| Error::Unanswered {
            url: self.login.url.clone(),
            cause: explain_failure(&error, HOW_TO_TRUST),
        };
        let response = tokio::select! {
            response = request.send() => response.map_err(unanswered)?,
            never = self.explain_silence() => match never {},
        };
        self.has_answered.store(true, Ordering::Relaxed);
        let may_pass = match response.status() {
            status if status.is_success() => return Ok(response),
            // A balancer's means that a replica is away. A replica's own is about a node or a broker.
            StatusCode::BAD_GATEWAY => !is_problem(&response),
            status => status == StatusCode::SERVICE_UNAVAILABLE,
        };
        Err(Error::Refused { detail: detail_of(response).await, may_pass })
    }

    /// A coordinator holds requests while Postgres is away, which would look like a hang.
    async fn explain_silence(&self) -> Infallible {
        if !self.has_answered.load(Ordering::Relaxed) {
            tokio::time::sleep(LONG_SILENCE).await;
            if let Ok(health) = self.http.get(self.login.url.join("/health")).send().await
                && !health.status().is_success()
            {
                eprintln!("Waiting for the coordinator: {}", detail_of(health).await);
            }
        }
        std::future::pending().await
    }

    async fn read<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        response.json().await.with_context(|| format!("the reply from {} is not cfleet's", self.login.url))
    }
}

pub async fn download(mut response: Response, mut to: impl Write) -> Result<()> {
    while let Some(chunk) = response.chunk().await.context("the download was cut short")? {
        to.write_all(&chunk)?;
    }
    Ok(to.flush()?)
}

/// A name as one part of a route.
pub fn segment(name: &Name) -> impl Display {
    percent_encoding::utf8_percent_encode(name.as_str(), percent_encoding::NON_ALPHANUMERIC)
}
