//! Registration, which is also the heartbeat.

use std::net::IpAddr;
use std::time::Duration;

use cfleet_protocol::{Checkup, CheckupReply, Heartbeat, HeartbeatReply, ReplyExtras};
use cfleet_types::{Fingerprint, Secret};
use tokio::time::timeout;

use super::nodes::warn_if_exposed;
use super::{Error, Result, Service};
use crate::decide::admission::{Admission, CredentialKind, Holder, RegistrationRefusal, admit};
use crate::limits::RateLimitKey;

const WRONG_TOKEN: Error = Error::Unauthenticated("The token is neither the join token nor a node's secret");
/// How long an agent's earlier process gets to show that it is still there.
const TWIN_TIMEOUT: Duration = Duration::from_millis(500);
/// Each round is lost only to another change of the same node.
const ROUNDS: usize = 4;

/// A bearer token that has been found to be the join token or some node's secret.
pub struct NodeCredential {
    bearer: Secret,
    proof: CredentialKind,
}

impl Service {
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
            return Ok(NodeCredential { bearer, proof: CredentialKind::JoinToken });
        }
        let fingerprint = bearer.fingerprint();
        if !self.context.node_secrets.is_known(fingerprint) {
            self.context.rate_limiter.admit(RateLimitKey::Registration, from)?;
            self.store.node_with_secret(fingerprint).await?.ok_or(WRONG_TOKEN)?;
        }
        Ok(NodeCredential { bearer, proof: CredentialKind::NodeSecret(fingerprint) })
    }

    pub async fn heartbeat(&self, badge: NodeCredential, heartbeat: Heartbeat) -> Result<HeartbeatReply> {
        let secret = self.secret_from_now_on(&badge, &heartbeat)?;
        for _ in 0..ROUNDS {
            let (holder, admission) = match (self.store.holder(&heartbeat.name).await?, badge.proof) {
                (None, CredentialKind::JoinToken) => {
                    self.store.register(&heartbeat, &secret).await?;
                    warn_if_exposed(&heartbeat.name, &heartbeat.base_url);
                    continue;
                }
                (None, CredentialKind::NodeSecret(fingerprint)) => {
                    return Err(self.misplaced(fingerprint).await);
                }
                (Some(holder), proof) => match admit(&holder, &heartbeat, proof) {
                    Ok(admission) => (holder, admission),
                    Err(RegistrationRefusal::Taken(reason)) => return Err(Error::Conflict(reason)),
                    Err(RegistrationRefusal::NotItsSecret) => {
                        return Err(self.misplaced(badge.bearer.fingerprint()).await);
                    }
                },
            };
            if admission == Admission::Restart && self.still_answers(&holder).await? {
                return Err(Error::Conflict(format!(
                    "Another agent is running as {} with the same identity; a `data_root` must never be copied",
                    heartbeat.name
                )));
            }
            let timers = self.settings.timers;
            let Some(heard) =
                self.store.hear(&holder, admission, &heartbeat, &secret, timers.reclaim_after()).await?
            else {
                continue;
            };
            if holder.mode != heartbeat.mode {
                let (name, announced, fixed) = (&heartbeat.name, heartbeat.mode, holder.mode);
                tracing::warn!(
                    "node {name} announces mode {announced}, and keeps {fixed}; delete it to change its mode"
                );
            }
            self.context.node_secrets.add_known(secret.fingerprint());
            heard.changed.into_iter().for_each(|attempt| self.context.tracker.check(attempt));
            if let Some(extras) = heartbeat.cfleet.as_ref().filter(|extras| !extras.pulses.is_empty()) {
                // Leases are waiting for the reply, and the next heartbeat makes up for a failure.
                let (store, pulses) = (self.store.clone(), extras.pulses.clone());
                tokio::spawn(async move { store.hear_pulses(holder.id, &pulses).await.ok() });
            }
            if let Some(extras) = heartbeat.cfleet.as_ref().filter(|_| heard.is_uncallable) {
                let (tracker, agent, ends) =
                    (self.context.tracker.clone(), extras.agent.agent_id, extras.ends.clone());
                tokio::spawn(async move {
                    for (attempt, end) in ends {
                        if let Err(error) = tracker.hear_end(agent, attempt, end).await {
                            tracing::warn!(%attempt, "its end will be recorded at a later heartbeat: {error}");
                        }
                    }
                });
            }
            return Ok(HeartbeatReply {
                node_id: holder.id,
                heartbeat_interval_seconds: timers
                    .heartbeat_interval
                    .as_secs()
                    .max(1)
                    .try_into()
                    .unwrap_or(u32::MAX),
                cfleet: heartbeat.cfleet.map(|_| ReplyExtras {
                    interval_ms: timers.heartbeat_interval.as_millis().try_into().unwrap_or(u64::MAX),
                    granted: heard.granted,
                    lease: timers.lease(),
                    rotate_secret: heard.is_rotating_secret,
                    halt: heard.unwanted,
                    is_uncallable: heard.is_uncallable,
                }),
            });
        }
        Err(Error::Conflict(format!("Several agents are registering as {} at once", heartbeat.name)))
    }

    pub async fn check_agent(
        &self,
        badge: NodeCredential,
        checkup: Checkup,
        from: IpAddr,
    ) -> Result<CheckupReply> {
        self.context.rate_limiter.admit(RateLimitKey::Registration, from)?;
        self.check_readiness().await?;
        let call_problem = self.context.agents.probe(&checkup.base_url, checkup.certificate).await.err();
        let holder = self.store.holder(&checkup.name).await?;
        let is_holder = holder
            .as_ref()
            .is_some_and(|holder| holder.agent_id.is_some() && holder.agent_id == checkup.agent_id);
        let has_secret =
            |secret| holder.as_ref().is_some_and(|holder| holder.secret_fingerprint == Some(secret));
        let renaming = match badge.proof {
            CredentialKind::NodeSecret(secret) if !has_secret(secret) => {
                Some(self.misplaced(secret).await.to_string())
            }
            _ => None,
        };
        Ok(CheckupReply {
            call_problem,
            is_registered: is_holder && holder.as_ref().is_some_and(|holder| holder.is_reachable),
            name_problem: renaming.or_else(|| holder?.objection(&checkup.name, is_holder, true)),
            clock: chrono::Utc::now(),
        })
    }

    fn secret_from_now_on(&self, badge: &NodeCredential, heartbeat: &Heartbeat) -> Result<Secret> {
        let discovery = &self.settings.discovery;
        match (heartbeat.cfleet.as_ref().map(|extras| extras.new_secret.clone()), badge.proof) {
            (None, CredentialKind::JoinToken) if !discovery.allow_shared_secret => Err(Error::Forbidden(
                "Only agents that enrol with a secret of their own may join (`discovery.allow_shared_secret`)".into(),
            )),
            (Some(None), CredentialKind::JoinToken) => {
                Err(Error::Invalid("cfleet.newSecret: is needed in order to enrol".into()))
            }
            (Some(Some(secret)), _) if self.context.node_secrets.is_join_token(&secret) => {
                Err(Error::Invalid("cfleet.newSecret: must not be the join token".into()))
            }
            (Some(Some(secret)), _) => {
                secret.strong().map_err(|flaw| Error::Invalid(format!("cfleet.newSecret: {flaw}")))
            }
            (None | Some(None), _) => Ok(badge.bearer.clone()),
        }
    }

    /// Why a node's secret does not go with the name that it came with.
    async fn misplaced(&self, secret: Fingerprint) -> Error {
        match self.store.node_with_secret(secret).await {
            Ok(Some(name)) => Error::Conflict(format!(
                "This agent is enrolled as {name}; restore its `node_name`, or delete that node"
            )),
            Ok(None) => WRONG_TOKEN,
            Err(error) => error.into(),
        }
    }

    async fn still_answers(&self, holder: &Holder) -> Result<bool> {
        let Some(endpoint) = self.store.endpoint(holder.id).await?.filter(|_| holder.is_reachable) else {
            return Ok(false);
        };
        let info = timeout(TWIN_TIMEOUT, self.context.agents.at(endpoint).info()).await;
        Ok(
            matches!(info, Ok(Ok(info)) if info.cfleet.as_ref().map(|profile| profile.session_id) == holder.session_id),
        )
    }
}
