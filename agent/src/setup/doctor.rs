//! Checks whether this machine is fit to be a node. It touches none of the node's work, and works while the agent runs.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use axum::Router;
use axum::routing::{any, get};
use cfleet_http_client::{detail_of, explain_failure};
use cfleet_protocol::{Checkup, CheckupReply};
use cfleet_runtime::checkup::{self, Finding, Severity};
use cfleet_runtime::disk;
use cfleet_runtime::installation::Installation;
use cfleet_runtime::server::Server;
use cfleet_runtime::tls::{Identity, ServerTls};
use cfleet_types::{AgentId, BaseUrl, Fingerprint, MIB, Secret};
use chrono::Utc;
use reqwest::StatusCode;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::coordinators::Coordinators;
use crate::docker::{Description, Engine};
use crate::heartbeat::{HOW_TO_TRUST, WRONG_TOKEN};
use crate::settings::Registration;
use crate::stats::DiskSpace;
use crate::{Settings, credentials, layout};

const TIMEOUT: Duration = Duration::from_secs(15);
/// Less free space than this gets a warning, since it leaves little room for an image and market data.
const COMFORTABLE_DISK_MIB: u64 = 2048;

/// Prints the findings of every check, and fails if any of them is a problem.
pub async fn doctor(installation: &Installation, settings: &Settings) -> Result<()> {
    let mut findings = examine(settings).await?;
    findings.insert(0, checkup::settings(installation));
    findings.push(super::trial_run::examine(settings).await);
    findings.extend(super::loops::examine(settings).await);
    checkup::conclude(&findings)
}

/// Makes the checks that `join` and `doctor` share, none of which needs a running agent.
pub(super) async fn examine(settings: &Settings) -> Result<Vec<Finding>> {
    let mut findings =
        vec![checkup::certificate(&settings.tls, settings.listen), space(&settings.data_root, settings)];
    match Engine::new(&settings.data_root, None).describe().await {
        Ok(Description { version, image_folder, has_live_restore, .. }) => {
            findings.push(if has_live_restore {
                Severity::Fine.on("Docker", format!("Engine {version}, with live-restore"))
            } else {
                let advice =
                    "set \"live-restore\": true in its daemon.json, or every restart of it stops the bots";
                Severity::Warning.on("Docker", format!("Engine {version}; {advice}"))
            });
            findings.extend(image_folder.map(|folder| space(&folder, settings)));
        }
        Err(error) => {
            let advice = "it must be running, and the agent's user must be in the group `docker`";
            findings.push(Severity::Problem.on("Docker", format!("{error}; {advice}")));
        }
    }
    let Some(registration) = &settings.registration else {
        findings
            .push(Severity::Warning.on("Coordinator", "There is no `main_url`, so this is a manual node"));
        return Ok(findings);
    };
    let mut check = JoinCheck::new(settings, registration)?;
    let _stand_in = check.answer_in_place_of_the_agent(settings).await?;
    for url in &registration.coordinators {
        findings.extend(match check.ask(url).await {
            Ok((own_url, reply)) => interpret(url, &own_url, registration, reply),
            Err(error) => vec![Severity::Problem.on("Coordinator", format!("{url}: {error}"))],
        });
    }
    Ok(findings)
}

/// Checks the free space in a folder, or in its nearest parent if it does not exist yet.
fn space(folder: &Path, settings: &Settings) -> Finding {
    let Some(space) = folder.ancestors().find_map(|folder| DiskSpace::at(folder).ok()) else {
        return Severity::Problem.on("Disk", format!("{} cannot be read", folder.display()));
    };
    let free = space.available / MIB as u64;
    let severity = if free < settings.min_free_disk_mib {
        Severity::Problem
    } else if free < COMFORTABLE_DISK_MIB {
        Severity::Warning
    } else {
        Severity::Fine
    };
    severity.on("Disk", format!("{free} MiB free in {}", folder.display()))
}

/// Turns one coordinator's reply into findings about the way back to the agent, the name and the clock.
fn interpret(
    url: &BaseUrl,
    advertise_url: &BaseUrl,
    registration: &Registration,
    reply: CheckupReply,
) -> Vec<Finding> {
    let name = &registration.name;
    let call = match reply.call_problem {
        None if registration.address.is_outbound() => {
            Severity::Fine.on("Coordinator", format!("{url} answers"))
        }
        None => Severity::Fine.on("Coordinator", format!("{url} answers, and reaches {advertise_url}")),
        Some(problem) => {
            let advice = "open that port to it, correct `advertise_url`, or join with --outbound";
            Severity::Problem
                .on("Coordinator", format!("{url} cannot reach {advertise_url}: {problem}; {advice}"))
        }
    };
    let name = match (reply.name_problem, reply.is_registered) {
        (Some(problem), _) => Severity::Problem.on("Name", problem),
        (None, true) => Severity::Fine.on("Name", format!("It is registered as {name}")),
        (None, false) => Severity::Fine.on("Name", format!("It can register as {name}")),
    };
    let skew = (reply.clock - Utc::now()).abs().to_std().unwrap_or_default();
    vec![call, name, checkup::clock(url.as_str(), skew)]
}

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
    async fn answer_in_place_of_the_agent(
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
