//! Registration, repeated as the heartbeat.
//!
//! To cfleetd a heartbeat also carries the inventory, so sending one early is how the agent
//! reports an exit, and its reply is how failover runs get their leases.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cfleet_http_client::{detail_of, explain_failure, root_cause};
use cfleet_protocol::{Heartbeat, HeartbeatExtras, HeartbeatReply, VERSION};
use cfleet_runtime::lock;
use cfleet_runtime::loops::{Loop, LoopSpec};
use cfleet_types::{Activity, BaseUrl};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reqwest::StatusCode;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};

use crate::coordinators::Coordinators;
use crate::credentials::AuthAttempt;
use crate::lease::BootTime;
use crate::node::Node;

/// What the operator is told when the coordinator refuses every secret.
pub const WRONG_TOKEN: &str = "the join token was refused; `jwt_secret` must equal the coordinator's \
     `discovery.join_token`, or be a token from `cfleet node token` that is not expired, used up or revoked";
/// The settings that an error about the coordinator's certificate points to.
pub const HOW_TO_TRUST: &str = "`tls.main_fingerprint` or `tls.ca_file`";
const LONGEST_REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a replica may stay silent before the next one is asked as well.
const HEDGE_DELAY: Duration = Duration::from_millis(500);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(2);
/// The longest interval while a backtest has progress to report, or a stop can come only in a reply.
const SHORT_INTERVAL: Duration = Duration::from_secs(5);
/// Spaces out early heartbeats, so that a burst of exits shares one.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// The loop that sends heartbeats and acts on their replies.
pub struct HeartbeatSender {
    node: Arc<Node>,
    coordinators: Arc<Coordinators>,
    /// The index of the coordinator that answered last.
    preferred: usize,
    /// The configured interval, or the coordinator's suggestion if that is shorter.
    interval: Duration,
    coordinator_is_cfleet: bool,
    /// Whether the coordinators last said that their calls to this agent fail.
    is_uncallable: bool,
    /// When the latest heartbeat was sent. Intervals are counted from then, however long its reply took.
    sent_at: Instant,
}

/// A heartbeat that a coordinator has accepted.
struct Accepted {
    /// The index of that coordinator among the configured ones.
    coordinator: usize,
    auth: AuthAttempt,
    reply: HeartbeatReply,
}

impl Loop for HeartbeatSender {
    type Error = String;

    async fn pass(&mut self) -> Result<Duration, String> {
        self.sent_at = Instant::now();
        let outcome = self.send().await;
        let earlier = lock(&self.node.last_heartbeat).replace(outcome.clone());
        if let Err(reason) = outcome {
            // The driver only warns, but a node that cannot register gets no leases, and its failover runs stop.
            if !matches!(earlier, Some(Err(_))) {
                tracing::error!("cannot register, and will keep trying: {reason}");
            }
            return Err(format!("cannot register: {reason}"));
        }
        if earlier != Some(Ok(())) {
            tracing::info!("registered as {}", self.coordinators.registration.name);
        }
        Ok(self.current_interval().saturating_sub(self.sent_at.elapsed()))
    }

    /// Only cfleetd reads the inventory in a heartbeat, so no other coordinator gets an early one.
    async fn woken(&mut self) {
        let has_succeeded = *lock(&self.node.last_heartbeat) == Some(Ok(()));
        if !has_succeeded || !self.coordinator_is_cfleet {
            return std::future::pending().await;
        }
        sleep_until(self.sent_at + SHORTEST_INTERVAL).await;
        self.node.machine.wake_heartbeat.notified().await;
    }

    fn retry_pause(&self) -> Duration {
        (self.interval / 4).min(LONGEST_RETRY_PAUSE)
    }
}

impl HeartbeatSender {
    pub fn new(node: Arc<Node>, coordinators: Arc<Coordinators>) -> Self {
        let registration = &coordinators.registration;
        for url in registration.coordinators.iter().filter(|url| url.is_exposed()) {
            tracing::warn!(
                "{url} is plain HTTP off loopback: this node's secret crosses the network unencrypted"
            );
        }
        Self {
            node,
            preferred: 0,
            interval: registration.interval,
            coordinators,
            coordinator_is_cfleet: false,
            is_uncallable: false,
            sent_at: Instant::now(),
        }
    }

    /// Sends heartbeats until the returned future is dropped.
    pub async fn keep_sending(self) -> Infallible {
        let node = self.node.clone();
        // The first heartbeat should already know whether Docker works.
        timeout(HEDGE_DELAY, node.attempt_table.resync()).await.ok();
        node.machine.loops.drive(LoopSpec::named("heartbeat"), self).await
    }

    fn current_interval(&self) -> Duration {
        let activities = self.node.attempt_table.activities();
        let has_progress = activities
            .values()
            .any(|report| matches!(report.activity(), Activity::Loading | Activity::Backtesting));
        if self.coordinator_is_cfleet && (has_progress || self.is_uncallable) {
            self.interval.min(SHORT_INTERVAL)
        } else {
            self.interval
        }
    }

    /// Sends one heartbeat, and applies the leases, halts and secret that the reply brings.
    async fn send(&mut self) -> Result<(), String> {
        let sent = BootTime::now();
        let Accepted { coordinator, auth, reply } = self.first_reply().await?;
        self.preferred = coordinator;
        self.coordinator_is_cfleet = reply.cfleet.is_some();

        let (suggested, saved) = match reply.cfleet {
            Some(extras) => {
                self.node.attempt_table.grant(&extras.granted, sent.plus(extras.lease));
                self.node.attempt_table.halt_known(&extras.halt);
                let has_become_uncallable = extras.is_uncallable && !self.is_uncallable;
                self.is_uncallable = extras.is_uncallable;
                if extras.rotate_secret || has_become_uncallable {
                    self.node.machine.wake_heartbeat.notify_one();
                }
                if let Some(Err(error)) =
                    extras.main_certificate.map(|new| self.coordinators.follow_rotation(new))
                {
                    tracing::warn!("cannot pin the coordinators' new certificate yet: {error}");
                }
                let secret = Some(auth.new_secret.as_ref().unwrap_or(&auth.bearer).clone());
                cfleet_runtime::send_if_changed(&self.node.registered_secret, secret);
                let saved = self.node.credentials.acknowledged(auth, extras.rotate_secret);
                (Duration::from_millis(extras.interval_ms), saved)
            }
            None => {
                let suggested = Duration::from_secs(reply.heartbeat_interval_seconds.into());
                (suggested, self.node.credentials.not_enrolled())
            }
        };
        if !suggested.is_zero() {
            self.interval = suggested.min(self.coordinators.registration.interval);
        }
        saved.map_err(|error| format!("cannot store this node's secret: {error}"))
    }

    /// Asks the coordinators in turn until one accepts. A frozen one delays the next only by [`HEDGE_DELAY`].
    async fn first_reply(&self) -> Result<Accepted, String> {
        let urls = &self.coordinators.registration.coordinators;
        // Each failure adds a permit, which lets the next request go without waiting for its turn.
        let failures = Semaphore::new(0);
        let mut tries: FuturesUnordered<_> = (0..urls.len())
            .map(|turn| {
                let index = (self.preferred + turn) % urls.len();
                let failures = &failures;
                async move {
                    if turn > 0
                        && let Ok(Ok(failure)) = timeout(HEDGE_DELAY * turn as u32, failures.acquire()).await
                    {
                        failure.forget();
                    }
                    (index, self.send_to(&urls[index]).await)
                }
            })
            .collect();

        let mut reasons = Vec::new();
        while let Some((index, outcome)) = tries.next().await {
            match outcome {
                Ok((auth, reply)) => return Ok(Accepted { coordinator: index, auth, reply }),
                Err(reason) => reasons.push(format!("{}: {reason}", urls[index])),
            }
            failures.add_permits(1);
        }
        reasons.sort();
        Err(reasons.join("; "))
    }

    /// Sends the heartbeat to one coordinator, with each of the node's secrets until one is accepted.
    async fn send_to(&self, url: &BaseUrl) -> Result<(AuthAttempt, HeartbeatReply), String> {
        let reply_timeout = (self.interval * 2).clamp(Duration::from_secs(1), LONGEST_REPLY_TIMEOUT);
        let own_url =
            self.coordinators.registration.address.url_for(url).await.map_err(|error| error.to_string())?;
        for auth in self.node.credentials.auth_attempts() {
            let request =
                self.coordinators.http().post(url.join("/api/nodes/register")).timeout(reply_timeout);
            let request =
                request.bearer_auth(auth.bearer.expose()).json(&self.message(&auth, own_url.clone()));
            let response = request.send().await.map_err(|error| explain_failure(&error, HOW_TO_TRUST))?;
            match response.status() {
                StatusCode::OK => {
                    return Ok((auth, response.json().await.map_err(|error| root_cause(&error))?));
                }
                StatusCode::UNAUTHORIZED => {}
                _ => return Err(detail_of(response).await),
            }
        }
        Err(WRONG_TOKEN.into())
    }

    fn message(&self, auth: &AuthAttempt, base_url: BaseUrl) -> Heartbeat {
        Heartbeat {
            name: self.coordinators.registration.name.clone(),
            base_url,
            mode: self.coordinators.registration.mode,
            max_instances: self.coordinators.registration.max_instances,
            data_dir_path: Some(self.node.machine.layout.root().display().to_string()),
            protocol_version: VERSION,
            cfleet: Some(HeartbeatExtras {
                agent: self.node.profile(),
                new_secret: auth.new_secret.clone(),
                certificate: self.node.certificate,
                main_certificate: self.coordinators.pin(),
                has_spot_notice: self.node.has_spot_notice.load(Relaxed),
                inventory: self.node.attempt_table.inventory(),
                pulses: self.node.attempt_table.activities(),
                unconfirmed: Some(self.node.attempt_table.unconfirmed()),
                ends: if self.is_uncallable { self.node.attempt_table.ends() } else { Default::default() },
            }),
        }
    }
}
