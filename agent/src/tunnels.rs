//! Keeps a tunnel open to every replica, for an agent that cannot be called.
//!
//! Behind a load balancer, one URL leads to any of the replicas. So each URL is dialled for as long as some replica
//! lacks a tunnel, and a replica that has one already says so.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use axum::routing::put;
use axum::{Json, Router};
use cfleet_http_client::{detail_of, explain_failure, root_cause};
use cfleet_protocol::tunnel::{REPLICA_HEADER, REPLICAS_ROUTE, TUNNEL_ROUTE, TunnelQuery};
use cfleet_runtime::tunnel;
use cfleet_types::{Backoff, BaseUrl, Secret};
use futures_util::future::join_all;
use reqwest::{Response, StatusCode};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use uuid::Uuid;

use crate::api;
use crate::coordinators::Coordinators;
use crate::heartbeat::HOW_TO_TRUST;
use crate::node::Node;

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(3));
/// A tunnel that ends sooner is not replaced sooner, so a proxy that drops each one at once causes no flood of dials.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// After this many pauses, they begin again with the shortest.
const PAUSES_IN_A_ROW: u32 = 1000;

/// Which replicas there are, and which of them have a tunnel.
#[derive(Default)]
struct Coverage {
    running: BTreeSet<Uuid>,
    /// There is one entry for each tunnel, so a replica appears twice while it replaces one.
    held: Vec<Uuid>,
}

impl Coverage {
    fn is_complete(&self) -> bool {
        !self.held.is_empty() && self.running.iter().all(|replica| self.held.contains(replica))
    }
}

/// Opens the tunnels of one of the node's secrets.
struct Dialler {
    node: Arc<Node>,
    coordinators: Arc<Coordinators>,
    secret: Secret,
    coverage: watch::Sender<Coverage>,
}

/// Keeps the tunnels open until the returned future is dropped.
pub async fn keep_open(node: Arc<Node>, coordinators: Arc<Coordinators>) -> Infallible {
    let urls = &coordinators.registration.coordinators;
    let mut secrets = node.registered_secret.subscribe();
    loop {
        // Replicas know a tunnel by its secret, so a new secret needs new tunnels.
        let secret = secrets.borrow_and_update().clone();
        let dialling = async {
            if let Some(secret) = secret {
                let coverage = watch::Sender::default();
                let dialler =
                    Dialler { node: node.clone(), coordinators: coordinators.clone(), secret, coverage };
                join_all(urls.iter().map(|url| dialler.keep_dialling(url))).await;
            }
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            never = dialling => match never {},
            _ = secrets.changed() => {}
        }
    }
}

impl Dialler {
    async fn keep_dialling(&self, url: &BaseUrl) -> Infallible {
        let mut coverage = self.coverage.subscribe();
        let mut tunnels = JoinSet::new();
        let mut last_problem = None;
        loop {
            coverage.wait_for(|coverage| !coverage.is_complete()).await.map(drop).ok();
            for pause in BACKOFF.jittered_pauses(PAUSES_IN_A_ROW) {
                sleep(pause).await;
                if coverage.borrow().is_complete() {
                    break;
                }
                while tunnels.try_join_next().is_some() {}
                let outcome =
                    timeout(DIAL_TIMEOUT, self.dial(url)).await.unwrap_or_else(|_| Err(anyhow!("no answer")));
                let problem = outcome.as_ref().err().map(ToString::to_string);
                if let Some(problem) = problem.as_ref().filter(|_| problem != last_problem) {
                    tracing::warn!("cannot open a tunnel to {url}, and will keep trying: {problem}");
                }
                last_problem = problem;
                if let Ok(Some((replica, granted))) = outcome {
                    self.coverage.send_modify(|coverage| coverage.held.push(replica));
                    tunnels.spawn(serve(granted, self.routes(), replica, self.coverage.clone()));
                }
            }
        }
    }

    /// Returns the replica that has granted a tunnel, with its reply, or `None` if that replica has one already.
    async fn dial(&self, url: &BaseUrl) -> Result<Option<(Uuid, Response)>> {
        let held = Vec::from_iter(self.coverage.borrow().held.iter().map(Uuid::to_string)).join(",");
        let request = self.coordinators.http().get(url.join(TUNNEL_ROUTE)).bearer_auth(self.secret.expose());
        let request = tunnel::ask(request.query(&TunnelQuery { session: self.node.session, held }));
        let reply = request.send().await.map_err(|error| anyhow!(explain_failure(&error, HOW_TO_TRUST)))?;
        match reply.status() {
            StatusCode::SWITCHING_PROTOCOLS => {
                let replica =
                    reply.headers().get(REPLICA_HEADER).and_then(|id| id.to_str().ok()?.parse().ok());
                Ok(Some((replica.context("the reply names no replica")?, reply)))
            }
            StatusCode::NO_CONTENT => Ok(None),
            _ => bail!(detail_of(reply).await),
        }
    }

    fn routes(&self) -> Router {
        let coverage = self.coverage.clone();
        let record_replicas =
            async move |Json(running)| coverage.send_modify(|coverage| coverage.running = running);
        api::routes(self.node.clone()).route(REPLICAS_ROUTE, put(record_replicas))
    }
}

async fn serve(granted: Response, routes: Router, replica: Uuid, coverage: watch::Sender<Coverage>) {
    tracing::info!(%replica, "a tunnel is open");
    let earliest_redial = Instant::now() + SHORTEST_LIFE;
    let cause = tunnel::serve(granted, routes).await.err().map(|error| root_cause(error.as_ref()));
    tracing::info!(%replica, "a tunnel has ended: {}", cause.as_deref().unwrap_or("the replica has closed it"));
    sleep_until(earliest_redial).await;
    coverage.send_modify(|coverage| {
        if let Some(index) = coverage.held.iter().position(|held| *held == replica) {
            coverage.held.swap_remove(index);
        }
    });
}
