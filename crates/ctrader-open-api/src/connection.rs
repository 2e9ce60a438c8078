//! One connection to an endpoint, shared by every account and profile that uses it.
//!
//! It stays open until it is dropped, and reconnects by itself. It never sends a request twice.

use std::sync::Arc;
use std::time::Duration;

use cfleet_types::{Backoff, Secret};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::driver::{CONNECT_TIMEOUT, serve};
use crate::rate_limiter::Priority;
use crate::session::Session;
use crate::{Application, Endpoint, Error, Result, wire};

/// With its jitter, this pauses for 15 seconds at most.
const RECONNECT_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(7500));
/// A connection that has lasted this long starts the back-off afresh when it breaks.
const STABLE_AFTER: Duration = Duration::from_secs(15);

/// How many accounts start up at a time. More would only share the rate limit, and all finish late.
const MAX_STARTING: usize = 8;
/// An account that is slower than this to start up lets the next one begin.
const LONGEST_TURN: Duration = Duration::from_secs(1);

/// A connection to one endpoint that is kept open in the background.
pub struct Connection {
    /// The present session, or the reason why there is none.
    session: watch::Receiver<std::result::Result<Arc<Session>, String>>,
    /// Limits how many accounts start up at a time.
    starting: Semaphore,
    _task: AbortOnDropHandle<()>,
}

impl Connection {
    /// Starts connecting, and returns at once. It must be called within a Tokio runtime.
    pub fn open(endpoint: Endpoint, application: Application) -> Self {
        let (status, session) = watch::channel(Err("connecting".to_owned()));
        let task = tokio::spawn(async move {
            let mut failures: u32 = 0;
            loop {
                let began = Instant::now();
                let Err(error) = serve(&endpoint, &application, &status).await;
                let problem =
                    format!("no connection to {}:{}: {error}", endpoint.host.to_str(), endpoint.port);
                let previous = status.send_replace(Err(problem.clone())).err();
                if previous.as_ref() != Some(&problem) {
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
        let mut start_up = std::pin::pin!(start_up);
        let turn = self.starting.acquire().await;

        let quickly = timeout(LONGEST_TURN, &mut start_up).await;
        drop(turn);
        match quickly {
            Ok(outcome) => outcome,
            Err(_) => start_up.await,
        }
    }

    /// Waits until the connection has room for an account whose start-up takes many requests, and can wait.
    pub async fn start_up_turn(&self) -> Result<()> {
        self.session().await?.start_ups.take().await;
        Ok(())
    }

    /// Waits a while for an open session, and otherwise returns why there is none.
    pub(crate) async fn session(&self) -> Result<Arc<Session>> {
        let mut status = self.session.clone();
        let connected = status.wait_for(|status| status.as_ref().is_ok_and(|session| session.is_open()));
        drop(timeout(CONNECT_TIMEOUT, connected).await);
        self.session.borrow().clone().map_err(Error::NotSent)
    }

    /// Lists the accounts that a token gives access to. Either endpoint lists both the live and the demo ones.
    pub async fn accounts(&self, token: &Secret) -> Result<wire::GetAccountListByAccessTokenRes> {
        let request = wire::GetAccountListByAccessTokenReq { access_token: token.expose().to_owned() };
        self.session().await?.ask(Priority::Read, &request).await
    }
}
