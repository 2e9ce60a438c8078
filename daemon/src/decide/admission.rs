//! Whether the agent that sends a heartbeat may use the node name that it gives.

use cfleet_api_types::{Intake, JoinTokenId, Origin};
use cfleet_protocol::Heartbeat;
use cfleet_types::{AgentId, Fingerprint, Mode, Name, NodeId, SessionId};

/// The node that has the name now.
#[derive(Debug, Clone)]
pub struct NameOwner {
    pub id: NodeId,
    pub origin: Origin,
    pub intake: Intake,
    pub mode: Mode,
    pub is_reachable: bool,
    /// The digest of the node's own secret. A legacy agent has none, since it uses the shared join token.
    pub secret_fingerprint: Option<Fingerprint>,
    pub agent_id: Option<AgentId>,
    pub session_id: Option<SessionId>,
    pub is_evicting: bool,
}

/// What the heartbeat's bearer token is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CredentialKind {
    /// It is a join token from the settings, which sets no limits.
    JoinToken,
    /// It is a join token that an admin has made. It enrols only new nodes, since a node that exists may take more
    /// kinds of work than the token allows.
    StoredToken(JoinTokenId),
    NodeSecret(Fingerprint),
}

/// How an accepted heartbeat relates to the node that has its name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Admission {
    /// It comes from the same agent process as before.
    Refresh,
    /// It has the node's secret, but comes from another process. That is a restart, unless the earlier process still
    /// answers.
    Restart,
    /// Another agent takes over the name.
    Reenrol,
}

/// Why a heartbeat is refused.
#[derive(Debug, PartialEq)]
pub enum RegistrationRefusal {
    /// Its bearer token is not the secret of the node that it names.
    NotItsSecret,
    /// The name is not free for this agent, for the reason given.
    Taken(String),
}

/// Decides on a heartbeat whose name a node has already.
pub fn admit(
    holder: &NameOwner,
    heartbeat: &Heartbeat,
    credential: CredentialKind,
) -> Result<Admission, RegistrationRefusal> {
    let extras = heartbeat.cfleet.as_ref();
    // An agent that enrols with the join token sends the secret that it will use from then on. If the reply gets
    // lost, it sends the same again, and is recognised by it.
    let shown = match credential {
        CredentialKind::NodeSecret(fingerprint) => Some(fingerprint),
        CredentialKind::JoinToken | CredentialKind::StoredToken(_) => {
            extras.and_then(|extras| Some(extras.new_secret.as_ref()?.fingerprint()))
        }
    };
    let is_holder = shown == holder.secret_fingerprint;
    if let Some(reason) = credential.refusal_reason(&heartbeat.name, is_holder) {
        Err(RegistrationRefusal::Taken(reason))
    } else if credential != CredentialKind::JoinToken && !(is_holder && extras.is_some()) {
        Err(RegistrationRefusal::NotItsSecret)
    } else if let Some(reason) = holder.refusal_reason(&heartbeat.name, is_holder, AgentKind::of(heartbeat)) {
        Err(RegistrationRefusal::Taken(reason))
    } else if !is_holder {
        Ok(Admission::Reenrol)
    } else if holder.session_id == extras.map(|extras| extras.agent.session_id) {
        Ok(Admission::Refresh)
    } else {
        Ok(Admission::Restart)
    }
}

impl CredentialKind {
    /// Returns why this credential cannot be used for a name that a node has, if it cannot.
    pub fn refusal_reason(self, name: &Name, is_holder: bool) -> Option<String> {
        (matches!(self, Self::StoredToken(_)) && !is_holder).then(|| {
            format!("The name {name} is taken, and this token enrols only new nodes; choose another name")
        })
    }
}

/// Which version of the node protocol an agent speaks.
#[derive(Clone, Copy, PartialEq)]
pub enum AgentKind {
    Current,
    /// A legacy agent lacks cfleet's extensions, so it cannot get a secret of its own.
    Legacy,
}

impl AgentKind {
    fn of(heartbeat: &Heartbeat) -> Self {
        if heartbeat.cfleet.is_some() { Self::Current } else { Self::Legacy }
    }
}

impl NameOwner {
    /// Returns why an agent cannot have the name, if it cannot. `is_holder` says that it has shown the node's secret.
    pub fn refusal_reason(&self, name: &Name, is_holder: bool, agent: AgentKind) -> Option<String> {
        let why = match (self.origin, self.intake) {
            (Origin::Manual, _) => {
                "belongs to a manual node; choose another `node_name`, or delete that node"
            }
            (_, Intake::Revoked) => "is revoked; it can enrol again once an admin has deleted the node",
            _ if is_holder => return None,
            _ if agent == AgentKind::Legacy => {
                "belongs to an enrolled agent; choose another name, or delete that node"
            }
            _ if self.is_reachable && self.secret_fingerprint.is_some() => {
                "belongs to another agent that is reachable; choose another `node_name`, or wait until that \
                 one is not"
            }
            _ => return None,
        };
        Some(format!("The name {name} {why}"))
    }
}
