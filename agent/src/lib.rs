//! `cfleet-agent`: runs containers on one Docker host for the coordinators.
//!
//! The agent decides nothing about where or whether work runs. It starts what it is given at most
//! once, remembers what became of it, and says so until a coordinator has collected the result.

mod api;
mod attempt;
mod credentials;
mod docker;
mod fence;
mod heartbeat;
mod host;
mod layout;
mod log;
mod roster;
mod settings;
mod stats;
mod trash;

use std::sync::Arc;

use anyhow::Context;
use cfleet_protocol::AgentProfile;
use cfleet_service::server::Server;
use cfleet_service::tls::{Identity, Serving};
use cfleet_service::{VERSION, disk};
use cfleet_types::{Capability, Fingerprint, Name, SessionId};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::credentials::Credentials;
use crate::host::Host;
use crate::layout::Layout;
use crate::roster::Roster;
pub use crate::settings::Settings;

pub struct Agent {
    node: Arc<Node>,
    server: Server,
}

/// What the API and the heartbeat share.
struct Node {
    settings: Settings,
    session: SessionId,
    version: Name,
    credentials: Credentials,
    /// Of the self-made certificate, if there is one.
    certificate: Option<Fingerprint>,
    host: Arc<Host>,
    roster: Arc<Roster>,
}

impl Agent {
    /// Claims the data folder and the port, and resumes watching the containers of earlier runs.
    pub async fn open(settings: Settings) -> anyhow::Result<Self> {
        let layout = Layout::claim(&settings.data_root)
            .with_context(|| format!("cannot use {} as `data_root`", settings.data_root.display()))?;
        let (identity, certificate) = match &settings.tls {
            Serving::Plain => (None, None),
            Serving::Provided(identity) => (Some(identity.clone()), None),
            Serving::SelfSigned => {
                let identity = self_signed_identity(&layout)?;
                let fingerprint = identity.fingerprint()?;
                tracing::info!(%fingerprint, "serving with a self-made certificate");
                (Some(identity), Some(fingerprint))
            }
        };
        let server = Server::bind(settings.listen, identity.as_ref()).await?;
        let credentials = Credentials::load(layout.credentials(), &settings)?;
        let host = Arc::new(Host::new(layout, &settings));
        let roster = Roster::restore(host.clone()).context("cannot read the stored attempts")?;
        let (session, version) = (SessionId::random(), VERSION.parse()?);
        let node = Node { settings, session, version, credentials, certificate, host, roster };
        Ok(Self { node: Arc::new(node), server })
    }

    /// Serves until `shutdown`. Containers keep running afterwards.
    pub async fn serve(self, shutdown: CancellationToken) {
        let Self { node, server } = self;
        tracing::info!("cfleet-agent {VERSION} is listening on {}", server.url());
        let mut loops = JoinSet::new();
        loops.spawn(node.roster.clone().patrol());
        loops.spawn(trash::keep_empty(node.host.clone()));
        if let Some(registration) = node.settings.registration.clone() {
            loops.spawn(heartbeat::keep_beating(node.clone(), registration));
        }
        server.serve(api::routes(node), shutdown).await;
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
            problem: self.host.problem(),
            clock: chrono::Utc::now(),
        }
    }
}

fn self_signed_identity(layout: &Layout) -> anyhow::Result<Identity> {
    if let Some(identity) = disk::load_json(&layout.certificate())? {
        return Ok(identity);
    }
    let identity = Identity::self_signed()?;
    disk::save_json(&layout.certificate(), &identity)?;
    Ok(identity)
}
