//! Wake-ups from Postgres's notifications. They only hurry a poll, so losing one costs nothing but time.

use std::future::poll_fn;
use std::time::Duration;

use cfleet_types::InstanceId;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_postgres::{AsyncMessage, Client};
use uuid::Uuid;

use super::database::{ConnectionState, Error, Result, is_direct, sql};
use crate::settings::DatabaseUrl;

const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(4);
/// The first try after a break comes soon, before other replicas take this one for dead.
const FIRST_RECONNECT_PAUSE: Duration = Duration::from_millis(25);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// The first half of the key of each replica's advisory lock, which is "cflt" in ASCII.
pub(super) const REPLICA_LOCK_CLASS: i32 = 0x6366_6c74;
/// Instances share this many signals, so a waiter needs no registration.
const STRIPES: usize = 1024;

/// Says that something may have changed since it was made or last woke.
pub struct Signal(watch::Receiver<()>);

impl Signal {
    /// Returns when woken, or after `max_wait`.
    pub async fn wait(&mut self, max_wait: Duration) {
        timeout(max_wait, self.changed()).await.ok();
    }

    /// Returns once the signal has been sent since it was last waited for.
    pub async fn changed(&mut self) {
        self.0.changed().await.ok();
    }
}

/// The sending ends of all signals. Both this replica's own writes and Postgres's notifications send them.
pub struct Signals {
    queue: watch::Sender<()>,
    nodes: watch::Sender<()>,
    copy: watch::Sender<()>,
    rollouts: watch::Sender<()>,
    instances: Vec<watch::Sender<()>>,
    /// The state of the connection that listens.
    pub(super) connection: watch::Sender<ConnectionState>,
}

impl Signals {
    pub(super) fn new() -> Self {
        let instances = std::iter::repeat_with(watch::Sender::default).take(STRIPES).collect();
        Self {
            queue: watch::Sender::default(),
            nodes: watch::Sender::default(),
            copy: watch::Sender::default(),
            rollouts: watch::Sender::default(),
            instances,
            connection: watch::Sender::default(),
        }
    }

    /// Returns a signal that wakes when work has been queued, or room has been made for it.
    pub fn queue(&self) -> Signal {
        Signal(self.queue.subscribe())
    }

    /// Returns a signal that wakes when this replica has deleted a node or changed its scheduling state.
    pub fn nodes(&self) -> Signal {
        Signal(self.nodes.subscribe())
    }

    /// Returns a signal that wakes when a copy profile, a lease, a supervisor or a link has changed.
    pub fn copy(&self) -> Signal {
        Signal(self.copy.subscribe())
    }

    /// Returns a signal that wakes when a person has begun or changed a rollout through this replica.
    pub fn rollouts(&self) -> Signal {
        Signal(self.rollouts.subscribe())
    }

    /// Returns a signal that wakes when this instance has changed, or another one that shares its stripe.
    pub fn instance(&self, id: InstanceId) -> Signal {
        Signal(self.stripe(id).subscribe())
    }

    pub(super) fn wake_queue(&self) {
        self.queue.send_replace(());
    }

    pub(super) fn wake_nodes(&self) {
        self.nodes.send_replace(());
    }

    pub(super) fn wake_copy(&self) {
        self.copy.send_replace(());
    }

    pub(super) fn wake_rollouts(&self) {
        self.rollouts.send_replace(());
    }

    pub(super) fn wake_instance(&self, id: InstanceId) {
        self.stripe(id).send_replace(());
    }

    fn stripe(&self, id: InstanceId) -> &watch::Sender<()> {
        &self.instances[(id.0.as_u128() % STRIPES as u128) as usize]
    }

    /// Keeps one pinged connection open. Its failure is how a replica learns of an outage early.
    ///
    /// The connection has an advisory lock, whose release shows other replicas that this one may have died. The lock is
    /// shared, since Postgres may not have noticed yet that an earlier connection has ended.
    pub(super) async fn listen(&self, url: &DatabaseUrl, replica: Uuid) {
        loop {
            let Err(error) = self.listen_once(url, replica).await;
            let was_up = self.connection.borrow().is_up;
            if was_up {
                tracing::warn!("waiting for the database: {error}");
                self.connection.send_modify(|state| {
                    state.is_up = false;
                    state.breaks += 1;
                });
            }
            sleep(if was_up { FIRST_RECONNECT_PAUSE } else { RECONNECT_PAUSE }).await;
        }
    }

    /// Wakes what a notification is about. Its payload is "copy", an instance's id, or empty for the queue.
    fn wake_for(&self, payload: &str) {
        if payload == "copy" {
            self.wake_copy();
        } else if let Ok(instance) = payload.parse() {
            self.wake_instance(instance);
        } else {
            self.wake_queue();
        }
    }

    /// Connects and listens until the connection fails.
    async fn listen_once(&self, url: &DatabaseUrl, replica: Uuid) -> Result<std::convert::Infallible> {
        let (client, mut connection) = url.connect().await?;
        let relay = async {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message? {
                    self.wake_for(notification.payload());
                }
            }
            Err(Error::Unavailable("the connection was closed".into()))
        };
        let pings = async {
            ping(&client, "listen cfleet").await?;
            // Behind a pooler, a lock would stay with a server connection that says nothing about this replica.
            if within_ping_timeout(is_direct(&client, url)).await? {
                within_ping_timeout(take_replica_lock(&client, replica)).await?;
            }
            if self.connection.borrow().breaks > 0 {
                tracing::info!("the database is back");
            }
            self.connection.send_modify(|state| state.is_up = true);
            // Notifications may have been missed while the connection was down.
            for signal in self.instances.iter().chain([&self.queue, &self.copy]) {
                signal.send_replace(());
            }
            loop {
                sleep(PING_INTERVAL).await;
                // This deletes nothing, but fails on a server that has become read-only.
                ping(&client, "delete from listening where false").await?;
            }
        };
        tokio::select! {
            failure = relay => failure,
            failure = pings => failure,
        }
    }
}

async fn take_replica_lock(client: &Client, replica: Uuid) -> Result<()> {
    sql!(
        "select pg_advisory_lock_shared(@class, hashtext(@replica))",
        class = REPLICA_LOCK_CLASS,
        replica = replica.to_string(),
    )
    .execute(client)
    .await
}

async fn ping(client: &Client, sql: &str) -> Result<()> {
    within_ping_timeout(async { Ok(client.batch_execute(sql).await?) }).await
}

async fn within_ping_timeout<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PING_TIMEOUT, request).await.map_err(|_| Error::Unavailable("no answer to a ping".into()))?
}
