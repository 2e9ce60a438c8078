//! Simulated agents. They speak the real protocol over loopback, and their containers start at once.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use cfleet_protocol::{
    AgentProfile, Exit, ExitCause, Heartbeat, HeartbeatExtras, HeartbeatReply, Phase, Progress, Start,
    Status, StatusExtras, attempt_of_container,
};
use cfleet_types::{AgentId, AttemptId, Capability, Mode, Secret, SessionId};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{Api, JOIN_TOKEN, Rig, until};

/// The default time between two heartbeats.
const INTERVAL: Duration = Duration::from_secs(30);
/// Agents join this far apart. That spreads the largest fleet's heartbeats over one interval, as a real fleet's would
/// come to be.
const JOINING_GAP: Duration = Duration::from_millis(6);

/// The size of a fleet, and how its containers behave.
#[derive(Clone, Copy)]
pub struct FleetSpec {
    pub nodes: usize,
    pub slots: i32,
    /// The time for which each container runs. Without one, containers never end.
    pub lifetime: Option<Duration>,
    pub log_kib: usize,
    pub report_kib: usize,
}

struct Agent {
    id: AgentId,
    inventory: Mutex<BTreeMap<AttemptId, Phase>>,
    /// Wakes the agent for an early heartbeat when a container has ended.
    changed: Notify,
}

/// Simulated agents that share one HTTP server.
pub struct Fleet {
    spec: FleetSpec,
    agents: Vec<Agent>,
    registered: AtomicUsize,
    failed_heartbeats: AtomicUsize,
    /// The number of containers that the coordinator has removed so far.
    pub removed: AtomicUsize,
}

impl Fleet {
    /// Starts the agents, and returns once all have registered. They run until the returned tasks are dropped.
    pub async fn start(rig: &Rig, api: &Api, spec: FleetSpec) -> (Arc<Self>, JoinSet<()>) {
        let agent = |_| Agent { id: AgentId::random(), inventory: Mutex::default(), changed: Notify::new() };
        let fleet = Arc::new(Self {
            spec,
            agents: (0..spec.nodes).map(agent).collect(),
            registered: AtomicUsize::new(0),
            failed_heartbeats: AtomicUsize::new(0),
            removed: AtomicUsize::new(0),
        });
        let of_container = Router::new()
            .route("/status", get(status))
            .route("/logs", get(sample_output(spec.log_kib)))
            .route("/report", get(sample_output(spec.report_kib)))
            .route("/stop", post(remove));
        let routes = Router::new()
            .route("/{node}/api/containers", post(start))
            .nest("/{node}/api/containers/{name}", of_container);
        let mut tasks = JoinSet::new();
        let address = rig.address();
        let serving =
            axum::serve(TcpListener::bind(address).await.unwrap(), routes.with_state(fleet.clone()));
        tasks.spawn(async { serving.await.unwrap() });
        for node in 0..spec.nodes {
            let first = Instant::now() + JOINING_GAP * node as u32;
            tasks.spawn(fleet.clone().send_heartbeats(
                node,
                format!("http://{address}/{node}"),
                api.clone(),
                first,
            ));
        }
        until("all have registered", async || fleet.registered.load(Ordering::Relaxed) == spec.nodes).await;
        (fleet, tasks)
    }

    pub fn assert_no_heartbeat_failed(&self) {
        assert_eq!(self.failed_heartbeats.load(Ordering::Relaxed), 0, "heartbeats have failed");
    }

    async fn send_heartbeats(self: Arc<Self>, node: usize, url: String, api: Api, first: Instant) {
        let agent = &self.agents[node];
        let session_id = SessionId::random();
        let secret = Secret::random();
        let mut new_secret = Some(secret.clone());
        sleep_until(first).await;
        loop {
            let profile = AgentProfile {
                agent_id: agent.id,
                session_id,
                version: "simulated".parse().unwrap(),
                capabilities: Capability::ALL.iter().copied().collect(),
                image_prefixes: vec!["localhost/cfleet/".parse().unwrap()],
                labels: [].into(),
                memory_mib: None,
                problem: None,
                clock: chrono::Utc::now(),
            };
            let heartbeat = Heartbeat {
                name: format!("simulated-{node}").parse().unwrap(),
                base_url: url.parse().unwrap(),
                mode: Mode::Mixed,
                max_instances: self.spec.slots,
                data_dir_path: None,
                protocol_version: cfleet_protocol::VERSION,
                cfleet: Some(HeartbeatExtras {
                    main_certificate: None,
                    has_spot_notice: false,
                    agent: profile,
                    new_secret: new_secret.clone(),
                    certificate: None,
                    inventory: agent.inventory.lock().unwrap().clone(),
                    pulses: [].into(),
                    unconfirmed: Some([].into()),
                    ends: [].into(),
                }),
            };
            let bearer = if new_secret.is_some() { JOIN_TOKEN } else { secret.expose() };
            let request = api.http.post(format!("{}/api/nodes/register", api.url)).bearer_auth(bearer);
            let reply = async {
                request.json(&heartbeat).send().await?.error_for_status()?.json::<HeartbeatReply>().await
            };
            if reply.await.is_err() {
                self.failed_heartbeats.fetch_add(1, Ordering::Relaxed);
            } else if new_secret.take().is_some() {
                self.registered.fetch_add(1, Ordering::Relaxed);
            }
            timeout(INTERVAL, agent.changed.notified()).await.ok();
        }
    }
}

impl Agent {
    fn status(&self, attempt: AttemptId) -> Json<Status> {
        let progress = match self.inventory.lock().unwrap().get(&attempt) {
            Some(Phase::Running) => Progress::Running,
            Some(_) => Progress::Exited(Exit::new(Some(0), ExitCause::Own)),
            None => Progress::Unknown,
        };
        let exists = progress != Progress::Unknown;
        let running = progress == Progress::Running;
        let extras =
            StatusExtras { agent_id: self.id, progress, pulse: None, unconfirmed: None, log_end: None };
        Json(Status { exists, running, exit_code: (exists && !running).then_some(0), cfleet: Some(extras) })
    }
}

/// Returns lines that compress about as well as a log or a report does.
fn sample_output(kib: usize) -> Bytes {
    let mut random = fastrand::Rng::with_seed(1);
    let line =
        || format!("{{\"balance\": {}, \"equity\": {}}},\n", random.u32(..99_999), random.u32(..99_999));
    std::iter::repeat_with(line).flat_map(String::into_bytes).take(kib * 1024).collect()
}

async fn start(
    State(fleet): State<Arc<Fleet>>,
    Path(node): Path<usize>,
    Json(start): Json<Start>,
) -> Json<Status> {
    let earlier = fleet.agents[node].inventory.lock().unwrap().insert(start.attempt, Phase::Running);
    assert_eq!(earlier, None, "a start was sent twice");
    let reply = fleet.agents[node].status(start.attempt);
    if let Some(lifetime) = fleet.spec.lifetime {
        tokio::spawn(async move {
            sleep(lifetime).await;
            fleet.agents[node].inventory.lock().unwrap().insert(start.attempt, Phase::Exited);
            fleet.agents[node].changed.notify_one();
        });
    }
    reply
}

async fn status(State(fleet): State<Arc<Fleet>>, Path((node, name)): Path<(usize, String)>) -> Json<Status> {
    fleet.agents[node].status(attempt_of_container(&name).unwrap())
}

async fn remove(State(fleet): State<Arc<Fleet>>, Path((node, name)): Path<(usize, String)>) {
    let removed = fleet.agents[node].inventory.lock().unwrap().remove(&attempt_of_container(&name).unwrap());
    if removed.is_some() {
        fleet.removed.fetch_add(1, Ordering::Relaxed);
    }
}
