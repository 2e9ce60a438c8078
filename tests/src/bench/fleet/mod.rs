//! Simulated agents. They speak the real protocol over loopback, and their containers start at once.

mod containers;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::routing::put;
use cfleet_http_client::Trust;
use cfleet_protocol::tunnel::{OUTBOUND_URL, REPLICAS_ROUTE, TUNNEL_ROUTE, TunnelQuery};
use cfleet_protocol::{AgentProfile, Heartbeat, HeartbeatExtras, HeartbeatReply};
use cfleet_runtime::tunnel;
use cfleet_types::{Backoff, Capability, Mode, Secret, SessionId};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::containers::{Behaviour, Containers};
use super::outputs::Outputs;
use super::until_at_last;
use crate::{Api, JOIN_TOKEN, Rig};

/// The default time between two heartbeats.
const INTERVAL: Duration = Duration::from_secs(30);
/// Agents join this far apart. That spreads the largest fleet's heartbeats over one interval, as a real fleet's would
/// come to be.
const JOINING_GAP: Duration = Duration::from_millis(6);
/// These are the real agent's.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);
const HEARTBEAT_RETRY_PAUSE: Duration = Duration::from_secs(2);
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const DIAL_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(3));

/// How the replica reaches the agents.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Connect {
    /// It calls one HTTP server that they share, without TLS.
    Inbound,
    /// Each opens a tunnel of its own, with TLS if the replica has that.
    Outbound,
}

/// The size of a fleet, and how its containers behave.
#[derive(Clone)]
pub struct FleetSpec {
    pub nodes: usize,
    pub slots: i32,
    pub connect: Connect,
    /// The time for which each backtest runs. Without one, backtests never end. Runs never do.
    pub lifetime: Option<Duration>,
    pub outputs: Outputs,
}

/// What the agents of a fleet share.
pub struct Fleet {
    slots: i32,
    behaviour: Arc<Behaviour>,
    replica_url: String,
    registered: AtomicUsize,
    failed_heartbeats: AtomicUsize,
    tunnels_opened: AtomicUsize,
    cut_tunnels: Notify,
}

/// One simulated agent.
struct Agent {
    fleet: Arc<Fleet>,
    name: String,
    url: String,
    http: reqwest::Client,
    session: SessionId,
    secret: Secret,
    containers: Arc<Containers>,
}

impl Fleet {
    /// Starts the agents, and returns once all can be called. They run until the returned tasks are dropped.
    pub async fn start(rig: &Rig, api: &Api, spec: FleetSpec) -> (Arc<Self>, JoinSet<()>) {
        let FleetSpec { nodes, slots, connect, lifetime, outputs } = spec;
        let fleet = Arc::new(Self {
            slots,
            behaviour: Arc::new(Behaviour { lifetime: Mutex::new(lifetime), outputs, removed: 0.into() }),
            replica_url: api.url.clone(),
            registered: 0.into(),
            failed_heartbeats: 0.into(),
            tunnels_opened: 0.into(),
            cut_tunnels: Notify::new(),
        });
        let mut tasks = JoinSet::new();
        let address = rig.address();
        let listener = TcpListener::bind(address).await.unwrap();
        let mut shared_routes = Router::new();
        let began = Instant::now();
        for node in 0..nodes {
            let (url, http) = match connect {
                Connect::Inbound => (format!("http://{address}/{node}"), api.http.clone()),
                Connect::Outbound => {
                    (OUTBOUND_URL.to_owned(), Trust::Anything.http_client().build().unwrap())
                }
            };
            let agent = Agent {
                fleet: fleet.clone(),
                name: format!("simulated-{}-{node}", address.port()),
                url,
                http,
                session: SessionId::random(),
                secret: Secret::random(),
                containers: Containers::new(fleet.behaviour.clone()),
            };
            if connect == Connect::Inbound {
                shared_routes = shared_routes.nest_service(&format!("/{node}"), agent.containers.routes());
            }
            tasks.spawn(agent.run(connect, began + JOINING_GAP * node as u32));
        }
        tasks.spawn(async { axum::serve(listener, shared_routes.into_make_service()).await.unwrap() });
        let ready = if connect == Connect::Inbound { &fleet.registered } else { &fleet.tunnels_opened };
        until_at_last("all have joined", async || ready.load(Relaxed) >= nodes).await;
        (fleet, tasks)
    }

    /// Returns how many containers the coordinator has removed so far.
    pub fn removed(&self) -> usize {
        self.behaviour.removed.load(Relaxed)
    }

    /// Lets the backtests that start from now on run for ever.
    pub fn keep_backtests_running(&self) {
        *self.behaviour.lifetime.lock().unwrap() = None;
    }

    /// Breaks all tunnels at once, as the restart of a proxy would.
    pub fn cut_tunnels(&self) {
        self.cut_tunnels.notify_waiters();
    }

    /// Returns how many tunnels have been opened so far.
    pub fn tunnels_opened(&self) -> usize {
        self.tunnels_opened.load(Relaxed)
    }

    pub fn failed_heartbeats(&self) -> usize {
        self.failed_heartbeats.load(Relaxed)
    }

    pub fn assert_no_heartbeat_failed(&self) {
        assert_eq!(self.failed_heartbeats(), 0, "heartbeats have failed");
    }
}

impl Agent {
    async fn run(self, connect: Connect, joins_at: Instant) {
        sleep_until(joins_at).await;
        self.send_heartbeat(JOIN_TOKEN).await;
        self.fleet.registered.fetch_add(1, Relaxed);
        let heartbeats = async {
            loop {
                timeout(INTERVAL, self.containers.changed.notified()).await.ok();
                self.send_heartbeat(self.secret.expose()).await;
            }
        };
        tokio::select! {
            () = heartbeats => {}
            () = self.keep_tunnel_open(), if connect == Connect::Outbound => {}
        }
    }

    /// Sends a heartbeat until one is accepted.
    async fn send_heartbeat(&self, bearer: &str) {
        loop {
            let request = self.http.post(format!("{}/api/nodes/register", self.fleet.replica_url));
            let request =
                request.timeout(HEARTBEAT_TIMEOUT).bearer_auth(bearer).json(&self.heartbeat(bearer));
            if async { request.send().await?.error_for_status()?.json::<HeartbeatReply>().await }
                .await
                .is_ok()
            {
                return;
            }
            self.fleet.failed_heartbeats.fetch_add(1, Relaxed);
            sleep(HEARTBEAT_RETRY_PAUSE).await;
        }
    }

    fn heartbeat(&self, bearer: &str) -> Heartbeat {
        let profile = AgentProfile {
            agent_id: self.containers.agent_id,
            session_id: self.session,
            version: "simulated".parse().unwrap(),
            capabilities: Capability::ALL.iter().copied().collect(),
            image_prefixes: vec!["localhost/cfleet/".parse().unwrap()],
            labels: [].into(),
            memory_mib: None,
            problem: None,
            clock: chrono::Utc::now(),
        };
        Heartbeat {
            name: self.name.parse().unwrap(),
            base_url: self.url.parse().unwrap(),
            mode: Mode::Mixed,
            max_instances: self.fleet.slots,
            data_dir_path: None,
            protocol_version: cfleet_protocol::VERSION,
            cfleet: Some(HeartbeatExtras {
                main_certificate: None,
                has_spot_notice: false,
                agent: profile,
                new_secret: (bearer == JOIN_TOKEN).then(|| self.secret.clone()),
                certificate: None,
                inventory: self.containers.inventory(),
                pulses: [].into(),
                unconfirmed: Some([].into()),
                ends: [].into(),
            }),
        }
    }

    async fn keep_tunnel_open(&self) {
        let mut failures = 0;
        loop {
            sleep(DIAL_BACKOFF.jittered_pause(failures)).await;
            let request = self.http.get(format!("{}{TUNNEL_ROUTE}", self.fleet.replica_url));
            let query = TunnelQuery { session: self.session, held: String::new() };
            let request = tunnel::ask(request.bearer_auth(self.secret.expose()).query(&query));
            match timeout(DIAL_TIMEOUT, request.send()).await {
                Ok(Ok(granted)) if granted.status().is_informational() => {
                    failures = 0;
                    let cut = self.fleet.cut_tunnels.notified();
                    self.fleet.tunnels_opened.fetch_add(1, Relaxed);
                    let routes = self.containers.routes().route(REPLICAS_ROUTE, put(()));
                    tokio::select! { _ = tunnel::serve(granted, routes) => {}, () = cut => {} }
                }
                _ => failures += 1,
            }
        }
    }
}
