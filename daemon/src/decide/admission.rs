//! Whether a heartbeat may speak for the name that it gives.

use cfleet_api_types::{Intake, Origin};
use cfleet_protocol::Heartbeat;
use cfleet_types::{AgentId, Fingerprint, Mode, Name, NodeId, SessionId};

/// The node that has the name now.
#[derive(Debug, Clone)]
pub struct Holder {
    pub id: NodeId,
    pub origin: Origin,
    pub intake: Intake,
    pub mode: Mode,
    pub is_reachable: bool,
    /// `None` under the shared secret.
    pub secret_fingerprint: Option<Fingerprint>,
    pub agent_id: Option<AgentId>,
    pub session_id: Option<SessionId>,
}

/// What the heartbeat's bearer token is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CredentialKind {
    JoinToken,
    NodeSecret(Fingerprint),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Admission {
    /// The holder itself.
    Refresh,
    /// The holder's secret, from another process: a restart, unless the earlier one still answers.
    Restart,
    /// Another agent takes over the name.
    Reenrol,
}

#[derive(Debug, PartialEq)]
pub enum RegistrationRefusal {
    NotItsSecret,
    Taken(String),
}

pub fn admit(
    holder: &Holder,
    heartbeat: &Heartbeat,
    proof: CredentialKind,
) -> Result<Admission, RegistrationRefusal> {
    let extras = heartbeat.cfleet.as_ref();
    let shown = match proof {
        CredentialKind::NodeSecret(fingerprint) => Some(fingerprint),
        CredentialKind::JoinToken => {
            extras.and_then(|extras| Some(extras.new_secret.as_ref()?.fingerprint()))
        }
    };
    let is_holder = shown == holder.secret_fingerprint;
    if proof != CredentialKind::JoinToken && !(is_holder && extras.is_some()) {
        Err(RegistrationRefusal::NotItsSecret)
    } else if let Some(reason) = holder.objection(&heartbeat.name, is_holder, extras.is_some()) {
        Err(RegistrationRefusal::Taken(reason))
    } else if !is_holder {
        Ok(Admission::Reenrol)
    } else if holder.session_id == extras.map(|extras| extras.agent.session_id) {
        Ok(Admission::Refresh)
    } else {
        Ok(Admission::Restart)
    }
}

impl Holder {
    /// Why an agent cannot have the name. `enrols` is false for one with protocol 1 alone.
    pub fn objection(&self, name: &Name, is_holder: bool, enrols: bool) -> Option<String> {
        let why = match (self.origin, self.intake) {
            (Origin::Manual, _) => {
                "belongs to a manual node; choose another `node_name`, or delete that node"
            }
            (_, Intake::Revoked) => "is revoked; it can enrol again once an admin has deleted the node",
            _ if is_holder => return None,
            _ if !enrols => "belongs to an enrolled agent; choose another name, or delete that node",
            _ if self.is_reachable && self.secret_fingerprint.is_some() => {
                "belongs to another agent that is reachable; choose another `node_name`, or wait until that one is not"
            }
            _ => return None,
        };
        Some(format!("The name {name} {why}"))
    }
}
