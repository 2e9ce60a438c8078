//! `cfleet-agent`: runs containers on one machine with Docker, for the coordinators.
//!
//! The agent decides nothing about where or whether work runs. It starts what it is given at most once, remembers what
//! became of it, and says so until a coordinator has collected the result.

#![warn(missing_docs)]

mod address;
mod api;
mod attempt;
mod attempt_table;
mod container_init;
mod coordinators;
mod credentials;
mod docker;
mod heartbeat;
mod home;
mod layout;
mod lease;
mod log;
mod machine;
mod metrics;
mod node;
mod prefetch;
mod prune;
mod pulled_images;
mod resync;
mod settings;
pub mod setup;
mod spot;
mod stats;
mod trash;
mod tunnels;

use std::io::ErrorKind;
use std::sync::{Arc, Mutex};

use anyhow::{Context, anyhow};
use cfleet_protocol::Phase;
use cfleet_runtime::loops::Loops;
use cfleet_runtime::server::Server;
use cfleet_runtime::settings::SettingsError;
use cfleet_runtime::tls::{Identity, ServerTls};
use cfleet_runtime::{VERSION, disk, lock, logging};
use cfleet_types::SessionId;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::attempt_table::AttemptTable;
use crate::coordinators::Coordinators;
use crate::credentials::Credentials;
use crate::heartbeat::HeartbeatSender;
use crate::layout::Layout;
use crate::machine::Machine;
use crate::node::Node;
use crate::prefetch::Prefetches;
pub use crate::settings::Settings;

/// An agent that has claimed its data folder and its port, and is ready to serve.
pub struct Agent {
    node: Arc<Node>,
    server: Server,
    /// This is absent for a manual node.
    coordinators: Option<Arc<Coordinators>>,
}

/// A handle with which the process reloads and watches an agent while that is serving.
pub struct Controls {
    node: Arc<Node>,
    url: String,
}

impl Agent {
    /// Claims the data folder and the port, and resumes watching the containers of earlier runs.
    pub async fn open(settings: Settings) -> anyhow::Result<Self> {
        let layout = Layout::claim(&settings.data_root).map_err(|error| {
            use ErrorKind::{InvalidInput, NotADirectory, PermissionDenied, ReadOnlyFilesystem};
            let is_permanent =
                matches!(error.kind(), InvalidInput | NotADirectory | PermissionDenied | ReadOnlyFilesystem);
            let error = anyhow!("cannot use {} as `data_root`: {error}", settings.data_root.display());
            if is_permanent { SettingsError::permanent(error) } else { error }
        })?;
        let (identity, certificate) = match &settings.tls {
            ServerTls::Plain => (None, None),
            ServerTls::Provided(identity) => (Some(identity.clone()), None),
            ServerTls::SelfSigned => {
                let identity = self_signed_identity(&layout)?;
                let fingerprint = identity.fingerprint()?;
                tracing::info!("serving with a self-signed certificate: fingerprint={fingerprint}");
                (Some(identity), Some(fingerprint))
            }
        };
        let server = Server::bind(settings.listen, identity.as_ref()).await?;
        let credentials = Credentials::load(layout::credentials(layout.root()), &settings)?;
        let coordinators =
            settings.registration.as_ref().map(|given| Coordinators::new(given, layout.root()));
        let coordinators = coordinators.transpose()?.map(Arc::new);
        let machine = Arc::new(Machine::new(layout, &settings));
        let attempt_table =
            AttemptTable::restore(machine.clone()).context("cannot read the stored attempts")?;
        let node = Node {
            settings,
            session: SessionId::random(),
            version: VERSION.parse()?,
            credentials,
            registered_secret: Default::default(),
            certificate,
            certificates: server.certificates(),
            has_spot_notice: false.into(),
            machine,
            attempt_table,
            prefetches: Prefetches::default(),
            last_heartbeat: Mutex::default(),
        };
        Ok(Self { node: Arc::new(node), server, coordinators })
    }

    /// Returns a handle that stays usable after [`Self::serve`] has taken the agent.
    pub fn controls(&self) -> Controls {
        Controls { node: self.node.clone(), url: self.server.url() }
    }

    /// Serves until `shutdown`. Containers keep running afterwards.
    pub async fn serve(self, shutdown: CancellationToken) {
        let Self { node, server, coordinators } = self;
        tracing::info!("cfleet-agent {VERSION} is listening on {}", server.url());
        let mut loops = JoinSet::new();
        loops.spawn(resync::keep_in_sync(node.clone()));
        loops.spawn(prune::keep_pruning(node.clone()));
        loops.spawn(trash::keep_empty(node.machine.clone()));
        if let Some(service) = node.settings.spot_metadata_url.clone() {
            loops.spawn(spot::keep_asking(node.clone(), service));
        }
        if let Some(coordinators) = coordinators {
            if coordinators.registration.address.is_outbound() {
                loops.spawn(tunnels::keep_open(node.clone(), coordinators.clone()));
            }
            loops.spawn(HeartbeatSender::new(node.clone(), coordinators).keep_sending());
        }
        server.serve(api::routes(node), shutdown).await;
    }
}

impl Controls {
    /// Returns the agent's loops, whose health decides whether the systemd watchdog is fed.
    pub fn loops(&self) -> &Loops {
        &self.node.machine.loops
    }

    /// Applies the new log level, certificate and tokens. Any other change needs a restart.
    pub fn reload(&self, settings: &Settings) -> anyhow::Result<()> {
        if let Some(certificates) = &self.node.certificates {
            certificates.reload(&self.node.settings.tls, &settings.tls)?;
        }
        self.node.credentials.reload(settings);
        logging::set_level(settings.log_level);
        Ok(())
    }

    /// Returns the line that `systemctl status` shows.
    pub fn status(&self) -> String {
        let Node { settings, machine, attempt_table, last_heartbeat, .. } = &*self.node;
        let running = attempt_table.inventory().values().filter(|phase| **phase == Phase::Running).count();
        let state = match (machine.problem(), &settings.registration, &*lock(last_heartbeat)) {
            (Some(problem), ..) => format!("takes no work: {problem}"),
            (_, None, _) => "a manual node".into(),
            (_, _, None) => "registering".into(),
            (_, Some(registration), Some(Ok(()))) => format!("registered as {}", registration.name),
            (.., Some(Err(reason))) => format!("cannot register: {reason}"),
        };
        format!("Serving on {}; {running} running; {state}", self.url)
    }
}

/// Returns the stored certificate, or makes and stores one. It must not change, since coordinators pin it.
fn self_signed_identity(layout: &Layout) -> anyhow::Result<Identity> {
    let path = layout::certificate(layout.root());
    if let Some(identity) = disk::load_json(&path)? {
        return Ok(identity);
    }
    let identity = Identity::self_signed()?;
    disk::save_json(&path, &identity)?;
    Ok(identity)
}
