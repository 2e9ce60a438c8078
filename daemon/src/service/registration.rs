//! The registration of agents. An agent repeats it as its heartbeat.

use std::net::IpAddr;
use std::time::Duration;

use cfleet_protocol::tunnel::is_outbound;
use cfleet_protocol::{Checkup, CheckupReply, Heartbeat, HeartbeatExtras, HeartbeatReply, ReplyExtras};
use cfleet_types::{Fingerprint, NodeId, Secret};
use tokio::time::timeout;

use super::nodes::warn_if_exposed;
use super::{Error, Result, Service};
use crate::decide::admission::{Admission, AgentKind, CredentialKind, NameOwner, RegistrationRefusal, admit};
use crate::limits::RateLimitKey;

const WRONG_TOKEN: Error =
    Error::Unauthenticated("The token is neither a valid join token nor a node's secret");
/// How long an agent's earlier process gets to show that it is still there.
const EARLIER_PROCESS_TIMEOUT: Duration = Duration::from_millis(500);
/// How many times a heartbeat is tried. A try is lost only to another change of the same node.
const MAX_TRIES: usize = 4;

/// A bearer token that has been found to be the join token or some node's secret.
pub struct NodeCredential {
    bearer: Secret,
    pub(super) kind: CredentialKind,
}

impl Service {
    /// Checks an agent's bearer token, before the body of its request is read.
    pub async fn check_node_credential(
        &self,
        bearer: Option<Secret>,
        from: IpAddr,
    ) -> Result<NodeCredential> {
        let discovery = &self.settings.discovery;
        if !discovery.enabled {
            return Err(Error::NotFound(
                "Discovery is off; set `discovery.enabled` on the coordinators".into(),
            ));
        }
        let bearer = bearer.ok_or(WRONG_TOKEN)?;
        if self.context.node_secrets.is_join_token(&bearer) {
            return Ok(NodeCredential { bearer, kind: CredentialKind::JoinToken });
        }
        let fingerprint = bearer.fingerprint();
        if !self.context.node_secrets.is_known(fingerprint) {
            self.context.rate_limiter.admit(RateLimitKey::Registration, from)?;
            if let Some(id) = self.store.valid_join_token(fingerprint).await? {
                return Ok(NodeCredential { bearer, kind: CredentialKind::StoredToken(id) });
            }
            self.store.node_with_secret(fingerprint).await?.ok_or(WRONG_TOKEN)?;
        }
        Ok(NodeCredential { bearer, kind: CredentialKind::NodeSecret(fingerprint) })
    }

    /// Registers an agent or records that it is alive, and returns its leases and the containers that it is to halt.
    pub async fn heartbeat(
        &self,
        credential: NodeCredential,
        heartbeat: Heartbeat,
    ) -> Result<HeartbeatReply> {
        let secret = self.next_secret(&credential, &heartbeat)?;
        for _ in 0..MAX_TRIES {
            let (holder, admission) = match (self.store.find_node(&heartbeat.name).await?, credential.kind) {
                (None, CredentialKind::NodeSecret(fingerprint)) => {
                    return Err(self.wrong_name_error(fingerprint).await);
                }
                (None, kind) => {
                    let token = if let CredentialKind::StoredToken(id) = kind { Some(id) } else { None };
                    if !self.store.register(&heartbeat, &secret, token).await? {
                        return Err(WRONG_TOKEN);
                    }
                    warn_if_exposed(&heartbeat.name, &heartbeat.base_url);
                    continue;
                }
                (Some(holder), kind) => match admit(&holder, &heartbeat, kind) {
                    Ok(admission) => (holder, admission),
                    Err(RegistrationRefusal::Taken(reason)) => return Err(Error::Conflict(reason)),
                    Err(RegistrationRefusal::NotItsSecret) => {
                        return Err(self.wrong_name_error(credential.bearer.fingerprint()).await);
                    }
                },
            };
            if admission == Admission::Restart && self.still_answers(&holder).await? {
                return Err(Error::Conflict(format!(
                    "Another agent is running as {} with the same identity; a `data_root` must never be \
                     copied",
                    heartbeat.name
                )));
            }
            let timers = self.settings.timers;
            let Some(recorded) = self
                .store
                .record_heartbeat(&holder, admission, &heartbeat, &secret, timers.reclaim_after())
                .await?
            else {
                continue;
            };
            // An agent's mode changes only with its process, and a legacy agent does not say when that is new.
            if holder.mode != heartbeat.mode
                && (admission != Admission::Refresh || heartbeat.cfleet.is_none())
            {
                let name = &heartbeat.name;
                let announced = heartbeat.mode;
                let fixed = holder.mode;
                tracing::warn!(
                    "node {name} announces mode {announced}, and keeps {fixed}; delete it to change its mode"
                );
            }
            self.context.node_secrets.add_known(secret.fingerprint());
            for attempt in recorded.changed {
                self.context.tracker.check(attempt);
            }
            // Leases are waiting for the reply, so the rest is recorded in the background. The next heartbeat makes up
            // for a failure.
            if let Some(extras) = &heartbeat.cfleet {
                self.spawn_recording_activity(holder.id, extras);
                if recorded.is_uncallable {
                    self.spawn_recording_ends(holder.id, extras);
                }
                if extras.has_spot_notice && !holder.is_evicting {
                    self.spawn_eviction(holder.id);
                }
            }
            let interval_seconds = timers.heartbeat_interval.as_secs().max(1);
            return Ok(HeartbeatReply {
                node_id: holder.id,
                heartbeat_interval_seconds: interval_seconds.try_into().unwrap_or(u32::MAX),
                cfleet: heartbeat.cfleet.map(|extras| ReplyExtras {
                    main_certificate: extras
                        .main_certificate
                        .and_then(|pin| self.context.certificates.successor_of(pin)),
                    interval_ms: timers.heartbeat_interval.as_millis().try_into().unwrap_or(u64::MAX),
                    granted: recorded.granted,
                    lease: timers.lease(),
                    rotate_secret: recorded.is_rotating_secret,
                    halt: recorded.unwanted,
                    is_uncallable: recorded.is_uncallable,
                }),
            });
        }
        Err(Error::Conflict(format!("Several agents are registering as {} at once", heartbeat.name)))
    }

    fn spawn_eviction(&self, node: NodeId) {
        let store = self.store.clone();
        tokio::spawn(async move {
            if let Err(error) = store.evict_node(node, "it has a spot notice").await {
                tracing::warn!(%node, "its spot notice will be recorded at a later heartbeat: {error}");
            }
        });
    }

    /// Records what the node's containers are doing.
    fn spawn_recording_activity(&self, node: NodeId, extras: &HeartbeatExtras) {
        if extras.pulses.is_empty() {
            return;
        }
        let store = self.store.clone();
        let activity = extras.pulses.clone();
        tokio::spawn(async move { store.record_activity(node, &activity).await.ok() });
    }

    /// Records the ends that a heartbeat reports, because the tracker cannot ask an uncallable node about them.
    fn spawn_recording_ends(&self, node: NodeId, extras: &HeartbeatExtras) {
        let tracker = self.context.tracker.clone();
        let agent = extras.agent.agent_id;
        let ends = extras.ends.clone();
        tokio::spawn(async move {
            for (attempt, end) in ends {
                if let Err(error) = tracker.record_reported_end(node, agent, attempt, end).await {
                    tracing::warn!(%attempt, "its end will be recorded at a later heartbeat: {error}");
                }
            }
        });
    }

    /// Finds out whether an agent could register and be called, without registering it.
    pub async fn check_agent(
        &self,
        credential: NodeCredential,
        checkup: Checkup,
        from: IpAddr,
    ) -> Result<CheckupReply> {
        self.context.rate_limiter.admit(RateLimitKey::Registration, from)?;
        self.check_readiness().await?;
        let call_problem = if is_outbound(&checkup.base_url) {
            self.check_upgraded("An outbound agent").await?;
            None
        } else {
            self.context.agents.probe(&checkup.base_url, checkup.certificate).await.err()
        };
        let holder = self.store.find_node(&checkup.name).await?;
        let is_holder = holder
            .as_ref()
            .is_some_and(|holder| holder.agent_id.is_some() && holder.agent_id == checkup.agent_id);
        let has_secret =
            |secret| holder.as_ref().is_some_and(|holder| holder.secret_fingerprint == Some(secret));
        let renaming = match credential.kind {
            CredentialKind::NodeSecret(secret) if !has_secret(secret) => {
                Some(self.wrong_name_error(secret).await.to_string())
            }
            kind if holder.is_some() => kind.refusal_reason(&checkup.name, is_holder),
            _ => None,
        };
        Ok(CheckupReply {
            call_problem,
            is_registered: is_holder && holder.as_ref().is_some_and(|holder| holder.is_reachable),
            name_problem: renaming
                .or_else(|| holder?.refusal_reason(&checkup.name, is_holder, AgentKind::Current)),
            clock: chrono::Utc::now(),
        })
    }

    /// Returns the secret that the node is to have after this heartbeat.
    fn next_secret(&self, credential: &NodeCredential, heartbeat: &Heartbeat) -> Result<Secret> {
        let is_enrolling = !matches!(credential.kind, CredentialKind::NodeSecret(_));
        let may_share =
            self.settings.discovery.allow_shared_secret && credential.kind == CredentialKind::JoinToken;
        let Some(extras) = &heartbeat.cfleet else {
            // A legacy agent has no secret of its own, and goes on using the join token.
            if is_enrolling && !may_share {
                return Err(Error::Forbidden(
                    "Only agents that enrol with a secret of their own may join \
                     (`discovery.allow_shared_secret`)"
                        .into(),
                ));
            }
            return Ok(credential.bearer.clone());
        };
        match extras.new_secret.clone() {
            None if is_enrolling => {
                Err(Error::Invalid("cfleet.newSecret: is needed in order to enrol".into()))
            }
            None => Ok(credential.bearer.clone()),
            Some(secret)
                if self.context.node_secrets.is_join_token(&secret)
                    || is_enrolling && secret == credential.bearer =>
            {
                Err(Error::Invalid("cfleet.newSecret: must not be the join token".into()))
            }
            Some(secret) => {
                secret.strong().map_err(|invalid| Error::Invalid(format!("cfleet.newSecret: {invalid}")))
            }
        }
    }

    /// Explains why a node's secret does not go with the name that it came with.
    async fn wrong_name_error(&self, secret: Fingerprint) -> Error {
        match self.store.node_with_secret(secret).await {
            Ok(Some(name)) => Error::Conflict(format!(
                "This agent is enrolled as {name}; restore its `node_name`, or delete that node"
            )),
            Ok(None) => WRONG_TOKEN,
            Err(error) => error.into(),
        }
    }

    /// Returns whether the agent process that last registered under this name is still running.
    async fn still_answers(&self, holder: &NameOwner) -> Result<bool> {
        let Some(endpoint) = self.store.endpoint(holder.id).await? else { return Ok(false) };
        if !holder.is_reachable {
            return Ok(false);
        }
        let Ok(Ok(info)) = timeout(EARLIER_PROCESS_TIMEOUT, self.context.agents.at(endpoint).info()).await
        else {
            return Ok(false);
        };
        Ok(info.cfleet.map(|profile| profile.session_id) == holder.session_id)
    }
}
