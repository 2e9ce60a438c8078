//! The tunnels that outbound agents have opened to this replica.
//!
//! A tunnel is known by the secret that it was opened with, and a call looks it up by the secret that Postgres has for
//! the node. So no node can get another's calls.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cfleet_http_client::root_cause;
use cfleet_protocol::tunnel::{OUTBOUND_URL, REPLICAS_ROUTE};
use cfleet_runtime::lock;
use cfleet_runtime::tunnel::{Offer, Sender};
use cfleet_types::Fingerprint;
use reqwest::{Body, Request, Response};
use tokio::sync::watch;
use tokio::time::timeout;
use uuid::Uuid;

/// How long a call waits for its agent to open a tunnel, as it does within a moment after a break.
const WAIT_FOR_TUNNEL: Duration = Duration::from_secs(5);

/// Why a request through a tunnel has no reply.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The agent has certainly not got the request.
    #[error("the agent has no tunnel to this replica")]
    Closed,
    /// The agent may have got the request.
    #[error("{0}")]
    Broken(String),
}

/// The latest tunnel of one node. Its holders are that tunnel, any earlier ones, and the calls that wait for one.
type Slot = Arc<watch::Sender<Option<Sender>>>;

#[derive(Default)]
pub struct Tunnels {
    slots: Mutex<HashMap<Fingerprint, Slot>>,
    /// The replicas that are running, to each of which an agent needs a tunnel.
    replicas: watch::Sender<BTreeSet<Uuid>>,
}

impl Tunnels {
    /// Carries the tunnel of the node with this secret, until it breaks or the node opens another.
    pub async fn carry(&self, secret: Fingerprint, offer: Offer) {
        let Ok((mut sender, traffic)) = offer.open().await else { return };
        let slot = self.slot(secret);
        let mut latest = slot.subscribe();
        // The sender is replaced and marked as seen in one step, or a later tunnel could go unnoticed.
        {
            let _slots = lock(&self.slots);
            slot.send_replace(Some(sender.clone()));
            latest.mark_unchanged();
        }
        tokio::select! {
            _ = traffic => {}
            _ = latest.changed() => {}
            () = self.announce_replicas(&mut sender) => {}
        }
    }

    /// Sends a request once, to the node with this secret.
    pub(super) async fn send(&self, secret: Fingerprint, request: Request) -> Result<Response, Error> {
        let request = request.try_into().map_err(|_| Error::Closed)?;
        let slot = self.slot(secret);
        let mut latest = slot.subscribe();
        let open = latest.wait_for(|sender| sender.as_ref().is_some_and(|sender| !sender.is_closed()));
        let sender = timeout(WAIT_FOR_TUNNEL, async { open.await.ok()?.clone() }).await;
        match sender.ok().flatten().ok_or(Error::Closed)?.try_send_request(request).await {
            Ok(reply) => Ok(reply.map(Body::wrap).into()),
            Err(error) if error.message().is_some() => Err(Error::Closed),
            Err(error) => Err(Error::Broken(root_cause(&error.into_error()))),
        }
    }

    /// Forgets the nodes that have no tunnel and are not being called, and returns whether any are left.
    pub fn forget_unused(&self) -> bool {
        let mut slots = lock(&self.slots);
        slots.retain(|_, slot| Arc::strong_count(slot) > 1);
        !slots.is_empty()
    }

    /// Has every agent told which replicas are running, if that has changed.
    pub fn set_replicas(&self, running: BTreeSet<Uuid>) {
        cfleet_runtime::send_if_changed(&self.replicas, running);
    }

    fn slot(&self, secret: Fingerprint) -> Slot {
        lock(&self.slots).entry(secret).or_default().clone()
    }

    /// Keeps one agent told which replicas are running. It returns if that fails.
    async fn announce_replicas(&self, sender: &mut Sender) {
        let mut replicas = self.replicas.subscribe();
        loop {
            let ids = serde_json::json!(*replicas.borrow_and_update()).to_string();
            let request = axum::http::Request::put(format!("{OUTBOUND_URL}{REPLICAS_ROUTE}"));
            let Ok(request) = request.header("content-type", "application/json").body(ids.into()) else {
                return;
            };
            if sender.send_request(request).await.is_err() || replicas.changed().await.is_err() {
                return;
            }
        }
    }
}
