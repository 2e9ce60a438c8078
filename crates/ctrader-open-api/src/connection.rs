//! One connection to an endpoint, shared by every account and profile that uses it.
//!
//! It is open while someone holds it, and reconnects by itself. It never sends a request twice.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use cfleet_http_client::Trust;
use cfleet_types::{Backoff, Invalid, Secret};
use rustls::pki_types::ServerName;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::driver::serve;
use crate::pace::Urgency;
use crate::session::Session;
use crate::{Error, Result, wire};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// With its jitter, this pauses for 15 seconds at most.
const RECONNECT_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(7500));
/// A connection that has lasted this long starts the back-off afresh when it breaks.
const STABLE_AFTER: Duration = Duration::from_secs(15);

/// How many accounts start up at a time. More would only share the rate limit, and all finish late.
const MAX_STARTING: usize = 8;
/// An account that is slower than this to start up lets the next one begin.
const LONGEST_TURN: Duration = Duration::from_secs(1);

/// A host and a port.
#[derive(Debug, Clone)]
pub struct Endpoint(pub(crate) ServerName<'static>, pub(crate) u16);

impl FromStr for Endpoint {
    type Err = Invalid;
    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        let parse = |(host, port): (&str, &str)| {
            Some(Self(host.trim_matches(['[', ']']).to_owned().try_into().ok()?, port.parse().ok()?))
        };
        text.trim()
            .rsplit_once(':')
            .and_then(parse)
            .ok_or_else(|| Invalid::value(text, "a host and port, such as demo.ctraderapi.com:5035"))
    }
}

/// An application registered with Spotware, and how it connects.
#[derive(Debug, Clone)]
pub struct Application {
    pub client_id: String,
    pub client_secret: Secret,
    pub trust: Trust,
    /// How long an answer may take.
    pub request_timeout: Duration,
    /// The broker sends a heartbeat at least every 30 seconds.
    pub silence_timeout: Duration,
}

pub struct Connection {
    /// Or why there is none.
    session: watch::Receiver<std::result::Result<Arc<Session>, String>>,
    starting: Semaphore,
    _task: AbortOnDropHandle<()>,
}

impl Connection {
    pub fn open(endpoint: Endpoint, application: Application) -> Self {
        let (status, session) = watch::channel(Err("connecting".to_owned()));
        let task = tokio::spawn(async move {
            let mut failures: u32 = 0;
            loop {
                let began = Instant::now();
                let Err(error) = serve(&endpoint, &application, &status).await;
                let problem = format!("no connection to {}:{}: {error}", endpoint.0.to_str(), endpoint.1);
                if status.send_replace(Err(problem.clone())).err().as_ref() != Some(&problem) {
                    tracing::warn!("{problem}");
                }
                failures = if began.elapsed() > STABLE_AFTER { 0 } else { failures.saturating_add(1) };
                sleep(RECONNECT_BACKOFF.jittered_pause(failures)).await;
            }
        });
        Self { session, starting: Semaphore::new(MAX_STARTING), _task: AbortOnDropHandle::new(task) }
    }

    /// Runs an account's first requests when its turn has come. Of many accounts that start together, the first are
    /// then ready at once, and the rest as fast as the rate limit allows.
    pub async fn in_turn<T>(&self, start_up: impl Future<Output = T>) -> T {
        let (mut start_up, turn) = (std::pin::pin!(start_up), self.starting.acquire().await);
        let quickly = timeout(LONGEST_TURN, &mut start_up).await;
        drop(turn);
        match quickly {
            Ok(outcome) => outcome,
            Err(_) => start_up.await,
        }
    }

    pub(crate) async fn session(&self) -> Result<Arc<Session>> {
        let mut status = self.session.clone();
        let connected = status.wait_for(|status| status.as_ref().is_ok_and(|session| session.is_open()));
        drop(timeout(CONNECT_TIMEOUT, connected).await);
        self.session.borrow().clone().map_err(Error::NotSent)
    }

    /// The accounts that a token gives access to. Either endpoint lists them all.
    pub async fn accounts(&self, token: &Secret) -> Result<wire::GetAccountListByAccessTokenRes> {
        self.session()
            .await?
            .ask(
                Urgency::Read,
                &wire::GetAccountListByAccessTokenReq { access_token: token.expose().to_owned() },
            )
            .await
    }
}
