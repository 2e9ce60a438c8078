//! One coordinator, from start-up to shutdown.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use cfleet_runtime::server::Server;
use cfleet_runtime::tls::{Identity, ServerTls};
use cfleet_runtime::{VERSION, blocking};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::certificates::ServedCertificates;
use crate::context::Context;
use crate::passwords::hash_password;
use crate::service::Service;
use crate::settings::Settings;
use crate::store::{OwnerSeed, Store};
use crate::{api, console, copy, mcp, tasks};

/// How long a shutdown waits for the token refreshes that are in flight.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a start waits for the listener's connection, and a shutdown for the replica's record to be removed.
const LISTENER_TIMEOUT: Duration = Duration::from_secs(5);

/// What a process serves.
#[derive(Clone, Copy, PartialEq)]
pub enum ServeMode {
    Coordinator,
    Mcp,
}

/// A coordinator that has opened its database and its port, and is ready to serve.
pub struct Replica {
    mode: ServeMode,
    pub context: Arc<Context>,
    pub service: Arc<Service>,
    server: Server,
    shutdown: CancellationToken,
    /// The task that receives notifications from Postgres. It ends when the replica is dropped.
    _listener: AbortOnDropHandle<()>,
}

/// Migrates the database, and seeds the owner.
pub async fn open_store(settings: &Settings) -> anyhow::Result<Store> {
    let owner = settings.owner.clone();
    let seed = blocking(|| {
        owner.map(|owner| OwnerSeed { password_hash: hash_password(&owner.password), email: owner.email })
    })
    .await;
    Store::open(&settings.database, &settings.secret_keys, seed.as_ref()).await
}

impl Replica {
    /// Migrates the database and claims the port.
    pub async fn open(
        settings: Settings,
        mode: ServeMode,
        shutdown: CancellationToken,
    ) -> anyhow::Result<Self> {
        let store = Arc::new(open_store(&settings).await?);
        let listening = store.clone();
        let id = uuid::Uuid::new_v4();
        let listener = AbortOnDropHandle::new(tokio::spawn(async move { listening.listen(id).await }));
        timeout(LISTENER_TIMEOUT, store.until_listening()).await.ok();

        let identity = match &settings.tls {
            ServerTls::Plain => None,
            ServerTls::Provided(identity) => Some(identity.clone()),
            ServerTls::SelfSigned => {
                let identity =
                    store.shared_identity(&Identity::self_signed_for(settings.own_hosts())?).await?;
                tracing::info!(
                    "serving with a self-signed certificate; pin its fingerprint, {}",
                    identity.fingerprint()?
                );
                Some(identity)
            }
        };
        let address = if mode == ServeMode::Mcp { settings.mcp_listen } else { settings.listen };
        let server = Server::bind(address, identity.as_ref()).await?;
        let certificates = ServedCertificates::new(server.certificates());
        certificates.load(&store, &settings.tls).await?;
        let context = Context::new(id, settings, store, certificates, shutdown.clone());
        Ok(Self {
            mode,
            service: Service::new(context.clone()),
            context,
            server,
            shutdown,
            _listener: listener,
        })
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Serves until shutdown. Containers keep running afterwards.
    pub async fn serve(self) -> anyhow::Result<()> {
        tracing::info!("cfleetd {VERSION} is listening on {}", self.url());
        if self.mode == ServeMode::Mcp {
            let _loops = tasks::spawn_for_mcp(&self.context);
            self.server.serve(mcp::routes(self.service), self.shutdown).await;
            return Ok(());
        }
        let mut loops = tasks::spawn(&self.context);
        let serving = self.server.serve(
            api::routes(self.service.clone()).merge(console::routes(self.service.clone())),
            self.shutdown.clone(),
        );
        let working = async {
            if let Some(ended) = self.shutdown.run_until_cancelled(loops.join_next()).await {
                self.shutdown.cancel();
                bail!("one of the coordinator's loops has died: {ended:?}");
            }
            loops.shutdown().await;
            self.context.refreshes.close();
            let refreshes = timeout(REFRESH_TIMEOUT, self.context.refreshes.wait());
            let deregistration =
                timeout(LISTENER_TIMEOUT, self.context.store.forget_replica(self.context.replica_id));
            let _ = tokio::join!(self.context.tracker.hand_over(), refreshes, deregistration);
            Ok(())
        };
        let copying = async {
            if self.context.settings.copy.enabled {
                tasks::report_copy_outage(self.context.clone()).await;
                copy::supervise(self.context.clone(), self.shutdown.clone()).await;
            }
        };
        let (outcome, (), ()) = tokio::join!(working, serving, copying);
        outcome
    }
}
