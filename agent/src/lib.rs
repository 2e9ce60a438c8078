//! `cfleet-agent`: runs containers on one Docker host for the coordinators.
//!
//! The agent decides nothing about where or whether work runs. It starts what it is given at most
//! once, remembers what became of it, and says so until a coordinator has collected the result.

mod api;
mod attempt;
mod attempt_table;
mod credentials;
mod docker;
mod fence;
mod heartbeat;
mod home;
mod layout;
mod log;
mod machine;
mod metrics;
mod prefetch;
mod prune;
mod resync;
mod settings;
pub mod setup;
mod stats;
mod trash;

use std::io::ErrorKind;
use std::sync::{Arc, Mutex};

use anyhow::{Context, anyhow};
use cfleet_protocol::{AgentProfile, Phase};
use cfleet_runtime::loops::Loops;
use cfleet_runtime::server::{Certificate, Server};
use cfleet_runtime::settings::SettingsError;
use cfleet_runtime::tls::{Identity, Serving};
use cfleet_runtime::{VERSION, disk, lock, logging};
use cfleet_types::{Capability, Fingerprint, Name, SessionId};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::attempt_table::AttemptTable;
use crate::credentials::Credentials;
use crate::heartbeat::HeartbeatSender;
use crate::layout::Layout;
use crate::machine::Machine;
use crate::prefetch::Prefetches;
pub use crate::settings::Settings;

pub struct Agent {
    node: Arc<Node>,
    server: Server,
}

/// For the process around an agent that is serving.
pub struct Controls {
    node: Arc<Node>,
    url: String,
    certificate: Option<Certificate>,
}

/// What the API and the heartbeat share.
struct Node {
    settings: Settings,
    session: SessionId,
    version: Name,
    credentials: Credentials,
    /// Of the self-made certificate, if there is one.
    certificate: Option<Fingerprint>,
    machine: Arc<Machine>,
    attempt_table: Arc<AttemptTable>,
    prefetches: Prefetches,
    last_heartbeat: Mutex<Option<Result<(), String>>>,
}

impl Agent {
    /// Claims the data folder and the port, and resumes watching the containers of earlier runs.
    pub async fn open(settings: Settings) -> anyhow::Result<Self> {
        let layout = Layout::claim(&settings.data_root).map_err(|error| {
            use ErrorKind::{InvalidInput, NotADirectory, PermissionDenied, ReadOnlyFilesystem};
            let lasts =
                matches!(error.kind(), InvalidInput | NotADirectory | PermissionDenied | ReadOnlyFilesystem);
            let error = anyhow!("cannot use {} as `data_root`: {error}", settings.data_root.display());
            if lasts { SettingsError::lasting(error) } else { error }
        })?;
        let (identity, certificate) = match &settings.tls {
            Serving::Plain => (None, None),
            Serving::Provided(identity) => (Some(identity.clone()), None),
            Serving::SelfSigned => {
                let identity = self_signed_identity(&layout)?;
                let fingerprint = identity.fingerprint()?;
                tracing::info!("serving with a self-made certificate: fingerprint={fingerprint}");
                (Some(identity), Some(fingerprint))
            }
        };
        let server = Server::bind(settings.listen, identity.as_ref()).await?;
        let credentials = Credentials::load(layout::credentials(layout.root()), &settings)?;
        let machine = Arc::new(Machine::new(layout, &settings));
        let attempt_table =
            AttemptTable::restore(machine.clone()).context("cannot read the stored attempts")?;
        let (session, version) = (SessionId::random(), VERSION.parse()?);
        let node = Node {
            settings,
            session,
            version,
            credentials,
            certificate,
            machine,
            attempt_table,
            prefetches: Prefetches::default(),
            last_heartbeat: Mutex::default(),
        };
        Ok(Self { node: Arc::new(node), server })
    }

    pub fn controls(&self) -> Controls {
        Controls {
            node: self.node.clone(),
            url: self.server.url(),
            certificate: self.server.renewable(&self.node.settings.tls),
        }
    }

    /// Serves until `shutdown`. Containers keep running afterwards.
    pub async fn serve(self, shutdown: CancellationToken) {
        let Self { node, server } = self;
        tracing::info!("cfleet-agent {VERSION} is listening on {}", server.url());
        let mut loops = JoinSet::new();
        loops.spawn(resync::keep_in_sync(node.clone()));
        loops.spawn(prune::keep_pruning(node.clone()));
        loops.spawn(trash::keep_empty(node.machine.clone()));
        if let Some(registration) = node.settings.registration.clone() {
            match HeartbeatSender::new(node.clone(), registration) {
                Ok(sender) => drop(loops.spawn(sender.keep_beating())),
                Err(error) => tracing::error!("cannot send heartbeats: {error}"),
            }
        }
        server.serve(api::routes(node), shutdown).await;
    }
}

impl Controls {
    pub fn loops(&self) -> &Loops {
        &self.node.machine.loops
    }

    /// Takes up the log level, the certificate and the tokens.
    pub fn reload(&self, settings: &Settings) -> anyhow::Result<()> {
        self.certificate.iter().try_for_each(|certificate| certificate.renew(&settings.tls))?;
        self.node.credentials.reload(settings);
        logging::set_level(settings.log_level);
        Ok(())
    }

    pub fn status(&self) -> String {
        let Node { settings, machine, attempt_table, last_heartbeat, .. } = &*self.node;
        let running = attempt_table.inventory().values().filter(|phase| **phase == Phase::Running).count();
        let standing = match (machine.problem(), &settings.registration, &*lock(last_heartbeat)) {
            (Some(problem), ..) => format!("takes no work: {problem}"),
            (_, None, _) => "a manual node".into(),
            (_, _, None) => "registering".into(),
            (_, Some(registration), Some(Ok(()))) => format!("registered as {}", registration.name),
            (.., Some(Err(reason))) => format!("cannot register: {reason}"),
        };
        format!("Serving on {}; {running} running; {standing}", self.url)
    }
}

impl Node {
    fn profile(&self) -> AgentProfile {
        // Leases arrive in heartbeat replies, so a manual node cannot fence.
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

fn self_signed_identity(layout: &Layout) -> anyhow::Result<Identity> {
    let path = layout::certificate(layout.root());
    if let Some(identity) = disk::load_json(&path)? {
        return Ok(identity);
    }
    let identity = Identity::self_signed()?;
    disk::save_json(&path, &identity)?;
    Ok(identity)
}
