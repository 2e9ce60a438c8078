//! Asks a coordinator whether this agent could join, without registering it. Both `join` and `doctor` do this.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use axum::Router;
use axum::routing::{any, get};
use cfleet_http_client::{detail_of, explain_failure};
use cfleet_protocol::{Checkup, CheckupReply};
use cfleet_runtime::disk;
use cfleet_runtime::server::Server;
use cfleet_runtime::tls::{Identity, ServerTls};
use cfleet_types::{AgentId, BaseUrl, Fingerprint, Secret};
use reqwest::StatusCode;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::coordinators::Coordinators;
use crate::heartbeat::{HOW_TO_TRUST, WRONG_TOKEN};
use crate::settings::Registration;
use crate::{Settings, credentials, layout};

const TIMEOUT: Duration = Duration::from_secs(15);

/// Asks coordinators whether this agent could join.
pub(super) struct JoinCheck {
    coordinators: Coordinators,
    /// The tokens to try in order: the node's own secret if it has one, and then the join token.
    bearers: Vec<Secret>,
    /// The fingerprint of the self-signed certificate that is served on the agent's port.
    certificate: Option<Fingerprint>,
    agent_id: Option<AgentId>,
}

impl JoinCheck {
    pub fn new(settings: &Settings, registration: &Registration) -> Result<Self> {
        let (agent_id, own) = credentials::peek(&layout::credentials(&settings.data_root))?.unzip();
        let stored: Option<Identity> = disk::load_json(&layout::certificate(&settings.data_root))?;
        let certificate = if matches!(settings.tls, ServerTls::SelfSigned) { stored } else { None };
        Ok(Self {
            coordinators: Coordinators::new(registration, &settings.data_root)?,
            bearers: own.flatten().into_iter().chain([settings.jwt_secret.clone()]).collect(),
            certificate: certificate.map(|identity| identity.fingerprint()).transpose()?,
            agent_id,
        })
    }

    /// Tries the join token by itself. An enrolled node is let in by its own secret, which says nothing of that token.
    pub async fn check_join_token(mut self, coordinator: &BaseUrl) -> Result<()> {
        if self.bearers.len() > 1 {
            self.bearers.remove(0);
            self.ask(coordinator).await?;
        }
        Ok(())
    }

    /// Listens on the agent's port for as long as the handle lives, unless the agent may be doing so.
    pub async fn answer_in_place_of_the_agent(
        &mut self,
        settings: &Settings,
    ) -> Result<Option<AbortOnDropHandle<()>>> {
        let identity = match &settings.tls {
            ServerTls::Plain => None,
            ServerTls::SelfSigned => Some(Identity::self_signed()?),
            ServerTls::Provided(identity) => Some(identity.clone()),
        };
        let server = match Server::bind(settings.listen, identity.as_ref()).await {
            Err(_) if self.agent_id.is_some() => return Ok(None),
            bound => bound?,
        };
        let pinned = if matches!(settings.tls, ServerTls::SelfSigned) { identity } else { None };
        self.certificate = pinned.map(|identity| identity.fingerprint()).transpose()?;
        // A coordinator would take a 404 to mean that its containers are gone.
        let routes =
            Router::new().route("/health", get("")).route("/{*other}", any(StatusCode::SERVICE_UNAVAILABLE));
        let serving = server.serve(routes, CancellationToken::new());
        Ok(Some(AbortOnDropHandle::new(tokio::spawn(serving))))
    }

    /// Returns the URL that the agent has given as its own, and the coordinator's reply.
    pub async fn ask(&self, coordinator: &BaseUrl) -> Result<(BaseUrl, CheckupReply)> {
        let Registration { name, address, .. } = &self.coordinators.registration;
        let checkup = Checkup {
            name: name.clone(),
            base_url: address.url_for(coordinator).await?,
            certificate: self.certificate,
            agent_id: self.agent_id,
        };
        for bearer in &self.bearers {
            let request = self
                .coordinators
                .http()
                .post(coordinator.join("/api/nodes/check"))
                .timeout(TIMEOUT)
                .bearer_auth(bearer.expose());
            let response = request.json(&checkup).send().await;
            let response = response.map_err(|error| anyhow!(explain_failure(&error, HOW_TO_TRUST)))?;
            match response.status() {
                StatusCode::OK => return Ok((checkup.base_url, response.json().await?)),
                StatusCode::UNAUTHORIZED => {}
                _ => bail!(detail_of(response).await),
            }
        }
        bail!(WRONG_TOKEN)
    }
}
