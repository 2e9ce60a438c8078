//! The containers of one simulated agent, and the routes through which a replica controls them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use cfleet_protocol::{Exit, ExitCause, Phase, Progress, Start, Status, StatusExtras, attempt_of_container};
use cfleet_types::{AgentId, AttemptId, Kind};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::bench::outputs::Outputs;

/// What the containers of all agents of a fleet have in common.
pub struct Behaviour {
    /// The time for which a backtest runs, unless it runs for ever.
    pub lifetime: Mutex<Option<Duration>>,
    pub outputs: Outputs,
    /// The number of containers that the coordinator has removed so far.
    pub removed: AtomicUsize,
}

pub struct Containers {
    pub agent_id: AgentId,
    /// Wakes the agent for an early heartbeat when a container has ended.
    pub changed: Notify,
    behaviour: Arc<Behaviour>,
    phases: Mutex<BTreeMap<AttemptId, Phase>>,
}

type Shared = State<Arc<Containers>>;

impl Containers {
    pub fn new(behaviour: Arc<Behaviour>) -> Arc<Self> {
        Arc::new(Self {
            agent_id: AgentId::random(),
            changed: Notify::new(),
            behaviour,
            phases: Mutex::default(),
        })
    }

    pub fn inventory(&self) -> BTreeMap<AttemptId, Phase> {
        self.phases.lock().unwrap().clone()
    }

    pub fn routes(self: &Arc<Self>) -> Router {
        let Outputs { log, report, html_report } = self.behaviour.outputs.clone();
        Router::new()
            // The agent has every cBot already.
            .route("/api/files/{digest}", get(()))
            .route("/api/containers", post(start))
            .route("/api/containers/{name}/status", get(status))
            .route("/api/containers/{name}/logs", get(log))
            .route("/api/containers/{name}/report", get(report))
            .route("/api/containers/{name}/report-html", get(html_report.ok_or(StatusCode::NOT_FOUND)))
            .route("/api/containers/{name}/stop", post(remove))
            .with_state(self.clone())
    }

    fn status(&self, attempt: AttemptId) -> Json<Status> {
        let progress = match self.phases.lock().unwrap().get(&attempt) {
            Some(Phase::Running) => Progress::Running,
            Some(_) => Progress::Exited(Exit::new(Some(0), ExitCause::Own)),
            None => Progress::Unknown,
        };
        let exists = progress != Progress::Unknown;
        let running = progress == Progress::Running;
        let extras =
            StatusExtras { agent_id: self.agent_id, progress, pulse: None, unconfirmed: None, log_end: None };
        Json(Status { exists, running, exit_code: (exists && !running).then_some(0), cfleet: Some(extras) })
    }
}

async fn start(State(containers): Shared, Json(start): Json<Start>) -> Json<Status> {
    let earlier = containers.phases.lock().unwrap().insert(start.attempt, Phase::Running);
    assert_eq!(earlier, None, "a start was sent twice");
    let reply = containers.status(start.attempt);
    let lifetime = *containers.behaviour.lifetime.lock().unwrap();
    if let Some(lifetime) = lifetime.filter(|_| start.kind == Kind::Backtest) {
        tokio::spawn(async move {
            sleep(lifetime).await;
            containers.phases.lock().unwrap().insert(start.attempt, Phase::Exited);
            containers.changed.notify_one();
        });
    }
    reply
}

async fn status(State(containers): Shared, Path(name): Path<String>) -> Json<Status> {
    containers.status(attempt_of_container(&name).unwrap())
}

async fn remove(State(containers): Shared, Path(name): Path<String>) {
    if containers.phases.lock().unwrap().remove(&attempt_of_container(&name).unwrap()).is_some() {
        containers.behaviour.removed.fetch_add(1, Ordering::Relaxed);
    }
}
