//! What the loops and the use cases of one replica share.

use std::sync::Arc;
use std::time::Duration;

use cfleet_api_types::BrokerAccount;
use cfleet_runtime::loops::Loops;
use cfleet_types::{InstanceId, NodeId};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::agents::{Agents, Endpoint};
use crate::brokers::{Brokers, Figures};
use crate::certificates::ServedCertificates;
use crate::decide::lifecycle::LifecycleInput;
use crate::limits::{MemoryBudget, RateLimiter};
use crate::metrics::Metrics;
use crate::node_secrets::NodeSecrets;
use crate::settings::Settings;
use crate::store::{self, Store};
use crate::tracker::Tracker;
use crate::waiting::WaitReasons;

/// This is far longer than the deadlines of a pass's statements usually add up to.
const PASS_TIMEOUT: Duration = Duration::from_secs(600);
/// A replica with a long `database.statement_timeout` gives a pass the time for this many statements instead.
const STATEMENTS_PER_PASS: u32 = 17;

/// A replica's connections and shared state. It checks nobody's rights, so the front ends never see it: they call
/// [`Service`](crate::service::Service).
pub struct Context {
    /// Identifies this process, and is new at each start.
    pub replica_id: Uuid,
    pub settings: Arc<Settings>,
    pub store: Arc<Store>,
    pub agents: Arc<Agents>,
    pub brokers: Brokers,
    pub tracker: Arc<Tracker>,
    pub wait_reasons: WaitReasons,
    pub node_secrets: NodeSecrets,
    pub certificates: ServedCertificates,
    pub rate_limiter: RateLimiter,
    pub memory: MemoryBudget,
    /// The token refreshes in flight. Their new tokens must be stored before the process ends.
    pub refreshes: TaskTracker,
    pub metrics: Metrics,
    pub loops: Loops,
    pub shutdown: CancellationToken,
}

impl Context {
    pub fn new(
        replica_id: Uuid,
        settings: Settings,
        store: Arc<Store>,
        certificates: ServedCertificates,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        let settings = Arc::new(settings);
        let agents = Arc::new(Agents::new(settings.trust.clone()));
        let memory = MemoryBudget::new();
        Arc::new(Self {
            replica_id,
            brokers: Brokers::new(settings.clone()),
            tracker: Tracker::new(store.in_background(), agents.clone(), settings.clone(), memory.clone()),
            wait_reasons: WaitReasons::new(store.clone(), settings.clone()),
            node_secrets: NodeSecrets::new(settings.discovery.join_tokens.clone()),
            rate_limiter: RateLimiter::new(),
            refreshes: TaskTracker::new(),
            metrics: Metrics::new(),
            loops: Loops::new(PASS_TIMEOUT.max(settings.database.statement_timeout * STATEMENTS_PER_PASS)),
            settings,
            store,
            certificates,
            agents,
            memory,
            shutdown,
        })
    }

    /// Calls a node's agent, and records whether it answered.
    pub async fn probe_node(&self, node: NodeId, endpoint: Endpoint) -> store::Result<()> {
        let url = endpoint.base_url.clone();
        match self.agents.at(endpoint).info().await {
            Ok(info) => self.store.record_answer(node, info.cfleet.as_ref()).await,
            Err(error) => self.store.record_fault(node, &format!("Calling {url} failed: {error}")).await,
        }
    }

    /// Has the tracker look at the instance's latest attempt now, so that a stop which was just recorded does not wait
    /// for a poll.
    pub async fn check_latest_attempt(&self, instance: InstanceId) -> store::Result<()> {
        if let Some(attempt) =
            self.store.snapshot(instance, None).await?.and_then(|snapshot| snapshot.attempt)
        {
            self.tracker.check(attempt.id);
        }
        Ok(())
    }

    /// Applies an input that may stop the instance, and has its latest attempt acted on at once.
    pub async fn record_and_check(&self, instance: InstanceId, input: &LifecycleInput) -> store::Result<()> {
        self.store.record(instance, None, input).await?;
        self.check_latest_attempt(instance).await
    }

    pub fn figures<'a>(&'a self, account: &'a BrokerAccount) -> Figures<'a> {
        Figures { brokers: &self.brokers, store: &self.store, account }
    }

    /// Refreshes the figures of these accounts where they are older than `max_age`. It waits no longer than `max_wait`,
    /// and the readings then go on in the background.
    pub async fn refresh_figures(
        self: &Arc<Self>,
        accounts: Vec<BrokerAccount>,
        max_age: Duration,
        max_wait: Duration,
    ) {
        let refresh = |account: BrokerAccount| {
            let context = self.clone();
            tokio::spawn(async move { context.figures(&account).refresh(max_age).await })
        };
        tokio::time::timeout(max_wait, futures_util::future::join_all(accounts.into_iter().map(refresh)))
            .await
            .ok();
    }

    /// Describes this replica's state in a few words, for `systemctl status`.
    pub fn status_line(&self) -> String {
        let postgres = if self.store.is_connected() { "up" } else { "unreachable" };
        format!("Postgres is {postgres}; hosting {} copy profiles", self.metrics.hosted_profiles.get())
    }
}
