//! Heartbeats, and the leases that they earn.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use cfleet_api_types::JoinTokenId;
use cfleet_protocol::{AgentProfile, Heartbeat, LEEWAY, Phase};
use cfleet_types::{
    AttemptId, Capability, Fingerprint, ImagePrefix, Label, Name, NodeId, Secret, SessionId, one_line,
};
use chrono::Utc;
use postgres_types::Json;

use super::attempts::MAY_BE_ALIVE;
use super::database::{Interval, from_row, sql};
use super::join_tokens::IS_VALID_TOKEN;
use super::nodes::capacity;
use super::{Result, Store};
use crate::decide::admission::{Admission, NameOwner};

from_row!(NameOwner {
    is_evicting,
    id,
    origin,
    intake,
    mode,
    is_reachable,
    secret_fingerprint,
    agent_id,
    session_id
});

/// What a recorded heartbeat has earned, and what it has brought to light.
pub struct HeartbeatResult {
    /// The attempts whose leases were extended.
    pub granted: Vec<AttemptId>,
    /// The attempts whose stored state differs from the agent's inventory.
    pub changed: Vec<AttemptId>,
    /// Whether an admin has asked the node for a new secret.
    pub is_rotating_secret: bool,
    /// The attempts in the agent's inventory that are to stop.
    pub unwanted: Vec<AttemptId>,
    /// Whether calls to the node have been failing for some seconds.
    pub is_uncallable: bool,
}

from_row!(HeartbeatResult { granted, changed, is_rotating_secret, unwanted, is_uncallable });

const CLOCK_PROBLEM: &str =
    "Its clock is too far from the coordinator's for it to accept requests; synchronise both";

/// What is stored of an agent's profile. All of it is empty for a legacy agent, which sends no profile.
#[derive(Default)]
pub(super) struct AgentColumns<'a> {
    pub version: Option<&'a Name>,
    /// The capabilities that release 0.1.0 knows.
    pub capabilities: Vec<Capability>,
    /// The newer capabilities. They have a column of their own, because a replica of release 0.1.0 cannot read them.
    pub added_capabilities: Vec<Capability>,
    pub image_prefixes: &'a [ImagePrefix],
    pub labels: Vec<&'a Label>,
    pub memory_mib: Option<i32>,
    /// Why the node can take no work at present.
    pub problem: Option<String>,
}

impl<'a> AgentColumns<'a> {
    pub fn of(profile: Option<&'a AgentProfile>) -> Self {
        let Some(profile) = profile else { return Self::default() };
        // Work is kept away a little before the skew is so large that the agent refuses requests.
        let skew = (profile.clock - Utc::now()).abs();
        let is_clock_off = skew.to_std().is_ok_and(|skew| skew > LEEWAY * 5 / 6);
        let problem = match profile.problem.as_deref() {
            None if is_clock_off => Some(CLOCK_PROBLEM),
            reported => reported,
        };
        let (capabilities, added_capabilities) =
            profile.capabilities.iter().partition(|capability| capability.is_in_first_release());
        Self {
            version: Some(&profile.version),
            capabilities,
            added_capabilities,
            image_prefixes: &profile.image_prefixes,
            labels: profile.labels.iter().collect(),
            memory_mib: profile.memory_mib,
            problem: problem.map(one_line),
        }
    }
}

/// Returns the fingerprint of the node's own secret. A legacy agent has none, since it only knows the shared secret.
fn own_secret_fingerprint(heartbeat: &Heartbeat, secret: &Secret) -> Option<Fingerprint> {
    if heartbeat.cfleet.is_some() { Some(secret.fingerprint()) } else { None }
}

/// Returns the attempts in the heartbeat's inventory whose phases match.
fn attempts_in_phase(heartbeat: &Heartbeat, matches: fn(Phase) -> bool) -> Vec<AttemptId> {
    let inventory = heartbeat.cfleet.iter().flat_map(|extras| &extras.inventory);
    inventory.filter(|(_, phase)| matches(**phase)).map(|(id, _)| *id).collect()
}

impl Store {
    /// Returns the node that has this name now.
    pub async fn find_node(&self, name: &Name) -> Result<Option<NameOwner>> {
        sql!(
            "select id, origin, intake, mode, unreachable_since is null as is_reachable,
                    secret_fingerprint,
                    agent_id, session_id, is_evicting
             from nodes where name = @name and deleted_at is null",
            name,
        )
        .prepared()
        .first(&self.reserved)
        .await
    }

    /// Returns the name of the node whose own secret has this fingerprint.
    pub async fn node_with_secret(&self, secret: Fingerprint) -> Result<Option<Name>> {
        let mut names =
            sql!("select name from nodes where secret_fingerprint = @secret and deleted_at is null", secret)
                .column(&self.db)
                .await?;
        Ok(names.pop())
    }

    /// Whether this is the agent process that has last registered with the secret, for a node that is not revoked.
    pub async fn is_registered_session(&self, secret: Fingerprint, session: SessionId) -> Result<bool> {
        sql!(
            "select exists (select from nodes where secret_fingerprint = @secret and session_id = @session
                                                and deleted_at is null and intake <> {Intake::Revoked})",
            secret,
            session,
        )
        .value(&self.db)
        .await
    }

    /// Returns the fingerprints of all nodes' own secrets.
    pub async fn node_secrets(&self) -> Result<HashSet<Fingerprint>> {
        let fingerprints = sql!(
            "select secret_fingerprint from nodes where secret_fingerprint is not null and deleted_at is null"
        )
        .column(&self.reserved)
        .await?;
        Ok(fingerprints.into_iter().collect())
    }

    /// Adds the node that has sent this heartbeat, unless its name is taken. If it had been deleted before, it inherits
    /// the containers that it left then, so that they get stopped.
    ///
    /// It uses up one use of `token`, and returns false if that is no longer valid.
    pub async fn register(
        &self,
        heartbeat: &Heartbeat,
        secret: &Secret,
        token: Option<JoinTokenId>,
    ) -> Result<bool> {
        let id = NodeId::random();
        let extras = heartbeat.cfleet.as_ref();
        let profile = extras.map(|extras| &extras.agent);
        let agent = AgentColumns::of(profile);
        sql!(
            file "sql/registration/register_node.sql" with [IS_VALID_TOKEN], token, id,
            name = heartbeat.name,
            base_url = heartbeat.base_url,
            mode = heartbeat.mode,
            max_instances = capacity(heartbeat.max_instances),
            sealed_secret = self.keyring.seal_json(id.0, secret),
            secret_fingerprint = own_secret_fingerprint(heartbeat, secret),
            certificate = extras.and_then(|extras| extras.certificate),
            agent_id = profile.map(|profile| profile.agent_id),
            session_id = profile.map(|profile| profile.session_id),
            agent_version = agent.version,
            capabilities = agent.capabilities,
            image_prefixes = agent.image_prefixes,
            problem = agent.problem,
            labels = agent.labels,
            memory_mib = agent.memory_mib,
            added_capabilities = agent.added_capabilities,
        )
        .value(&self.reserved)
        .await
    }

    /// Records a heartbeat. Returns `None`, and records nothing, if the node is no longer as it was read in `node`.
    ///
    /// It extends the leases of only those containers that the node can see, each to `lease` from now.
    pub async fn record_heartbeat(
        &self,
        node: &NameOwner,
        admission: Admission,
        heartbeat: &Heartbeat,
        secret: &Secret,
        lease: Duration,
    ) -> Result<Option<HeartbeatResult>> {
        let extras = heartbeat.cfleet.as_ref();
        let profile = extras.map(|extras| &extras.agent);
        let agent = AgentColumns::of(profile);
        let unconfirmed = extras.iter().flat_map(|extras| extras.unconfirmed());
        let unconfirmed = BTreeMap::from_iter(unconfirmed.map(|(id, reason)| (id, one_line(&reason))));
        sql!(
            file "sql/registration/record_heartbeat.sql" with [MAY_BE_ALIVE],
            // These decide whether the heartbeat is recorded.
            node = node.id,
            read_fingerprint = node.secret_fingerprint,
            read_session_id = node.session_id,
            is_reenrolling = admission == Admission::Reenrol,
            // These are written to the node.
            base_url = heartbeat.base_url,
            max_instances = capacity(heartbeat.max_instances),
            sealed_secret = self.keyring.seal_json(node.id.0, secret),
            secret_fingerprint = own_secret_fingerprint(heartbeat, secret),
            certificate = extras.and_then(|extras| extras.certificate),
            agent_id = profile.map(|profile| profile.agent_id),
            session_id = profile.map(|profile| profile.session_id),
            agent_version = agent.version,
            capabilities = agent.capabilities,
            image_prefixes = agent.image_prefixes,
            problem = agent.problem,
            labels = agent.labels,
            memory_mib = agent.memory_mib,
            added_capabilities = agent.added_capabilities,
            main_certificate = extras.and_then(|extras| extras.main_certificate),
            // These concern the node's attempts.
            inventory = attempts_in_phase(heartbeat, |_| true),
            running = attempts_in_phase(heartbeat, |phase| phase == Phase::Running),
            exited = attempts_in_phase(heartbeat, |phase| phase == Phase::Exited),
            unconfirmed = Json(unconfirmed),
            lease = Interval(lease),
        )
        .prepared()
        .first(&self.reserved)
        .await
    }
}
