//! The HTTP client. It retries the requests that are safe to repeat, so they outlast a replica's restart.

use std::convert::Infallible;
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use backon::Retryable;
use cfleet_api_types::{API_VERSION_HEADER, ApiVersion, DESK_HEADER, IDEMPOTENCY_KEY_HEADER, Page, User};
use cfleet_command_line::SavedLogin;
use cfleet_http_client::{Trust, detail_lines_of, detail_of, explain_failure, is_problem, load_authorities};
use cfleet_types::{Backoff, BaseUrl, Name, Secret, UserId};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

const DEFAULT_URL: &str = "http://127.0.0.1:7400";
/// This is longer than a coordinator waits for Postgres, so that its own explanation arrives first.
const TIMEOUT: Duration = Duration::from_secs(300);
/// How long the first request may go unanswered before the user is told why.
const LONG_SILENCE: Duration = Duration::from_secs(3);
const HOW_TO_TRUST: &str = "`cfleet login --fingerprint` or `--ca-file`";
const LARGEST_PAGE: usize = cfleet_api_types::PageQuery::MAX_LIMIT as usize;

/// Why a request did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no answer from {url}: {cause}")]
    Unanswered { url: BaseUrl, cause: String },
    #[error("{detail}")]
    Refused { detail: String, is_transient: bool },
}

/// Sends requests to one coordinator with one token.
pub struct Client {
    http: reqwest::Client,
    pub login: SavedLogin,
    /// The desk that requests are about, if the user has chosen one.
    pub desk: Option<UserId>,
    /// Until the coordinator has answered once, silence more likely means a wrong URL than a restart, so an
    /// unanswered request is not retried.
    has_answered: AtomicBool,
}

impl Client {
    pub fn new(login: SavedLogin) -> Result<Self> {
        let trust = match (login.fingerprint, &login.ca_file) {
            (Some(fingerprint), _) => Trust::Pinned(fingerprint),
            (None, Some(path)) => Trust::Authorities(load_authorities(path)?),
            (None, None) => Trust::System,
        };
        Ok(Self { http: trust.http_client().build()?, login, desk: None, has_answered: false.into() })
    }

    /// Makes a client from `CFLEET_TOKEN` or the saved login. The saved token is sent only to the URL that it
    /// was saved for.
    pub fn configured(url: Option<BaseUrl>) -> Result<Self> {
        let (url, saved) = Self::url_and_login(url)?;
        let from_environment = std::env::var("CFLEET_TOKEN")
            .ok()
            .filter(|token| !token.is_empty())
            .map(|token| Secret::from(token.trim()));
        let token = from_environment
            .or_else(|| saved.as_ref().map(|saved| saved.token.clone()))
            .with_context(|| format!("not logged in to {url}; run `cfleet login`, or set CFLEET_TOKEN"))?;
        match saved {
            Some(saved) => Self::new(SavedLogin { token, ..saved }),
            None => Self::new(SavedLogin { url, token, ca_file: None, fingerprint: None }),
        }
    }

    /// Returns the URL to use, and the saved login if it is for that URL.
    pub fn url_and_login(given: Option<BaseUrl>) -> Result<(BaseUrl, Option<SavedLogin>)> {
        let saved = SavedLogin::load()?;
        let url = match (given, &saved) {
            (Some(url), _) => url,
            (None, Some(saved)) => saved.url.clone(),
            (None, None) => DEFAULT_URL.parse()?,
        };
        let login = saved.filter(|saved| saved.url == url);
        Ok((url, login))
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str, query: &impl Serialize) -> Result<T> {
        self.read(
            self.send_with_retries(|| self.request(Method::GET, route).query(query).timeout(TIMEOUT)).await?,
        )
        .await
    }

    /// Returns up to `limit` items, from as many pages as that takes.
    pub async fn list<T: DeserializeOwned>(
        &self,
        route: &str,
        filter: &impl Serialize,
        limit: usize,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        let mut cursor = None;
        while items.len() < limit {
            let page_length = (limit - items.len()).min(LARGEST_PAGE);
            let paging = [("limit", Some(page_length.to_string())), ("cursor", cursor)];
            let request = || self.request(Method::GET, route).query(filter).query(&paging).timeout(TIMEOUT);
            let page: Page<T> = self.read(self.send_with_retries(request).await?).await?;
            items.extend(page.items);
            let Some(next) = page.next else { break };
            cursor = Some(next);
        }
        Ok(items)
    }

    /// Returns every item of a list, without a filter.
    pub async fn list_all<T: DeserializeOwned>(&self, route: &str) -> Result<Vec<T>> {
        self.list(route, &(), usize::MAX).await
    }

    /// Returns the user whom the token belongs to.
    pub async fn current_user(&self) -> Result<User> {
        self.get("/api/auth/me", &()).await
    }

    /// Starts a download. It has no timeout, because the body may be of any length.
    pub async fn open(&self, route: &str, query: &impl Serialize) -> Result<Response> {
        Ok(self.send_with_retries(|| self.request(Method::GET, route).query(query)).await?)
    }

    /// Posts with an idempotency key, so that the request takes effect once however often it is retried.
    pub async fn create<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        let key = uuid::Uuid::new_v4().to_string();
        let request = || {
            self.request(Method::POST, route).header(IDEMPOTENCY_KEY_HEADER, &key).json(body).timeout(TIMEOUT)
        };
        self.read(self.send_with_retries(request).await?).await
    }

    /// Posts without retries, because a late repeat could undo what was done in between.
    pub async fn post<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        self.read(self.send(self.request(Method::POST, route).json(body).timeout(TIMEOUT)).await?).await
    }

    pub async fn put<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        self.read(
            self.send_with_retries(|| self.request(Method::PUT, route).json(body).timeout(TIMEOUT)).await?,
        )
        .await
    }

    /// Sends a request without retries, and ignores the body of the reply.
    pub async fn execute(&self, method: Method, route: &str, body: &impl Serialize) -> Result<()> {
        self.send(self.request(method, route).json(body).timeout(TIMEOUT)).await?;
        Ok(())
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let request = self
            .http
            .request(method, self.login.url.join(route))
            .bearer_auth(self.login.token.expose())
            .header(API_VERSION_HEADER, ApiVersion::LATEST.0);
        match self.desk {
            Some(desk) => request.header(DESK_HEADER, desk.to_string()),
            None => request,
        }
    }

    async fn send_with_retries(&self, request: impl Fn() -> RequestBuilder) -> Result<Response, Error> {
        let pauses = Backoff::new(Duration::from_millis(200), Duration::from_secs(5)).pauses(15);
        let should_retry = |error: &Error| match error {
            Error::Unanswered { .. } => self.has_answered.load(Ordering::Relaxed),
            Error::Refused { is_transient, .. } => *is_transient,
        };
        (|| self.send(request())).retry(pauses).when(should_retry).await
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
        let is_transient = match response.status() {
            status if status.is_success() => return Ok(response),
            // A 502 from a load balancer means that a replica is down, which is transient. A replica's own 502
            // is about a node or a broker, and a retry would not help.
            StatusCode::BAD_GATEWAY => !is_problem(&response),
            status => status == StatusCode::SERVICE_UNAVAILABLE,
        };
        Err(Error::Refused { detail: detail_lines_of(response).await.join("\n"), is_transient })
    }

    /// Tells the user why the first request is slow, and never returns. A coordinator makes requests wait
    /// while Postgres is unavailable, which would otherwise look like a hang.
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

/// Writes the body of a response as it arrives.
pub async fn download(mut response: Response, mut to: impl Write) -> Result<()> {
    while let Some(chunk) = response.chunk().await.context("the download was cut short")? {
        to.write_all(&chunk)?;
    }
    Ok(to.flush()?)
}

/// Encodes a name so that it can be one segment of a route.
pub fn segment(name: &Name) -> impl Display {
    percent_encoding::utf8_percent_encode(name.as_str(), percent_encoding::NON_ALPHANUMERIC)
}
