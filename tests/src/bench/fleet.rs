//! Simulated agents. They speak the real protocol over loopback, and their containers start at once and never end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use cfleet_protocol::{
    AgentProfile, Heartbeat, HeartbeatExtras, HeartbeatReply, Phase, Progress, Start, Started, Status,
    StatusExtras, attempt_named, container_name,
};
use cfleet_types::{AgentId, AttemptId, Capability, Mode, Secret, SessionId};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{Api, JOIN_TOKEN, Rig};

/// The default. Agents join evenly over one, as they would come to be spread.
const INTERVAL: Duration = Duration::from_secs(30);

struct Agent {
    id: AgentId,
    inventory: Mutex<BTreeMap<AttemptId, Phase>>,
}

pub struct Fleet {
    agents: Vec<Agent>,
    pub registered: AtomicUsize,
    pub started: AtomicUsize,
    pub failed_heartbeats: AtomicUsize,
}

impl Fleet {
    /// It lives as long as the tasks.
    pub async fn start(rig: &Rig, api: &Api, nodes: usize, slots: i32) -> (Arc<Self>, JoinSet<()>) {
        let agents =
            (0..nodes).map(|_| Agent { id: AgentId::random(), inventory: Mutex::default() }).collect();
        let [registered, started, failed_heartbeats] = <[AtomicUsize; 3]>::default();
        let (fleet, mut tasks, address) = (
            Arc::new(Self { agents, registered, started, failed_heartbeats }),
            JoinSet::new(),
            rig.address(),
        );
        let routes = Router::new()
            .route("/{node}/api/containers", post(start))
            .route("/{node}/api/containers/{name}/status", get(status));
        let serving =
            axum::serve(TcpListener::bind(address).await.unwrap(), routes.with_state(fleet.clone()));
        tasks.spawn(async { serving.await.unwrap() });
        for node in 0..nodes {
            let first = Instant::now() + INTERVAL.mul_f64(node as f64 / nodes as f64);
            tasks.spawn(fleet.clone().beat(
                node,
                format!("http://{address}/{node}"),
                slots,
                api.clone(),
                first,
            ));
        }
        (fleet, tasks)
    }

    async fn beat(self: Arc<Self>, node: usize, url: String, max_instances: i32, api: Api, first: Instant) {
        let (agent, session_id, secret, mut is_enrolled) =
            (&self.agents[node], SessionId::random(), Secret::random(), false);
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
            let (new_secret, inventory) =
                ((!is_enrolled).then(|| secret.clone()), agent.inventory.lock().unwrap().clone());
            let heartbeat = Heartbeat {
                name: format!("simulated-{node}").parse().unwrap(),
                base_url: url.parse().unwrap(),
                mode: Mode::Mixed,
                max_instances,
                data_dir_path: None,
                protocol_version: cfleet_protocol::VERSION,
                cfleet: Some(HeartbeatExtras {
                    agent: profile,
                    new_secret,
                    certificate: None,
                    inventory,
                    pulses: [].into(),
                }),
            };
            let request = api
                .http
                .post(format!("{}/api/nodes/register", api.url))
                .bearer_auth(if is_enrolled { secret.expose() } else { JOIN_TOKEN });
            match async {
                request.json(&heartbeat).send().await?.error_for_status()?.json::<HeartbeatReply>().await
            }
            .await
            {
                Ok(_) => self
                    .registered
                    .fetch_add(usize::from(!std::mem::replace(&mut is_enrolled, true)), Ordering::Relaxed),
                Err(_) => self.failed_heartbeats.fetch_add(1, Ordering::Relaxed),
            };
            sleep(INTERVAL).await;
        }
    }
}

async fn start(
    State(fleet): State<Arc<Fleet>>,
    Path(node): Path<usize>,
    Json(start): Json<Start>,
) -> Json<Started> {
    let earlier = fleet.agents[node].inventory.lock().unwrap().insert(start.attempt, Phase::Running);
    fleet.started.fetch_add(usize::from(earlier.is_none()), Ordering::Relaxed);
    Json(Started { container_id: container_name(start.kind, start.attempt), work_dir: String::new() })
}

async fn status(State(fleet): State<Arc<Fleet>>, Path((node, name)): Path<(usize, String)>) -> Json<Status> {
    let agent = &fleet.agents[node];
    let is_known = agent.inventory.lock().unwrap().contains_key(&attempt_named(&name).unwrap());
    let extras = StatusExtras {
        agent_id: agent.id,
        progress: if is_known { Progress::Running } else { Progress::Unknown },
        pulse: None,
    };
    Json(Status { exists: is_known, running: is_known, exit_code: None, cfleet: Some(extras) })
}
