//! The state of a running agent, which its routes and loops share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use cfleet_protocol::AgentProfile;
use cfleet_runtime::certificates::Certificates;
use cfleet_types::{Capability, Fingerprint, Name, Secret, SessionId};
use tokio::sync::watch;

use crate::attempt_table::AttemptTable;
use crate::credentials::Credentials;
use crate::machine::Machine;
use crate::prefetch::Prefetches;
use crate::settings::Settings;

/// Everything that the agent knows while it runs.
pub struct Node {
    pub settings: Settings,
    /// The id of this process, by which a coordinator tells a restart from a copy of the agent.
    pub session: SessionId,
    pub version: Name,
    pub credentials: Credentials,
    /// The secret by which the coordinators know this process. It is absent until they have accepted a heartbeat.
    pub registered_secret: watch::Sender<Option<Secret>>,
    /// The fingerprint of the self-signed certificate, if there is one.
    pub certificate: Option<Fingerprint>,
    /// What the agent serves with, unless it speaks plain HTTP.
    pub certificates: Option<Certificates>,
    /// Whether the cloud has given notice that it is about to take the machine away.
    pub has_spot_notice: AtomicBool,
    pub machine: Arc<Machine>,
    pub attempt_table: Arc<AttemptTable>,
    pub prefetches: Prefetches,
    /// The outcome of the latest heartbeat, which is absent until the first one has ended.
    pub last_heartbeat: Mutex<Option<Result<(), String>>>,
}

impl Node {
    /// Describes this agent and the work that it can take, for a coordinator.
    pub fn profile(&self) -> AgentProfile {
        // Leases arrive in heartbeat replies. A manual node sends no heartbeats, so it cannot fence.
        let has = |capability: &Capability| {
            *capability != Capability::Fence || self.settings.registration.is_some()
        };
        AgentProfile {
            agent_id: self.credentials.agent_id(),
            session_id: self.session,
            version: self.version.clone(),
            capabilities: Capability::ALL.iter().copied().filter(has).collect(),
            image_prefixes: self.settings.image_prefixes.clone(),
            labels: self.settings.labels.clone(),
            memory_mib: Some(self.settings.memory_mib),
            problem: self.machine.problem(),
            clock: chrono::Utc::now(),
        }
    }
}
