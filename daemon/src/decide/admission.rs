//! Whether a heartbeat may speak for the name that it gives.

use cfleet_api::{Intake, Origin};
use cfleet_protocol::Heartbeat;
use cfleet_types::{Fingerprint, Mode, NodeId, SessionId};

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
    pub session_id: Option<SessionId>,
}

/// What the heartbeat's bearer token is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Proof {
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
pub enum Denial {
    NotItsSecret,
    Taken(String),
}

pub fn admit(holder: &Holder, heartbeat: &Heartbeat, proof: Proof) -> Result<Admission, Denial> {
    let extras = heartbeat.cfleet.as_ref();
    let shown = match proof {
        Proof::NodeSecret(fingerprint) => Some(fingerprint),
        Proof::JoinToken => extras.and_then(|extras| Some(extras.new_secret.as_ref()?.fingerprint())),
    };
    let is_holder = shown == holder.secret_fingerprint;
    let taken = |why: &str| Err(Denial::Taken(format!("The name {} {why}", heartbeat.name)));
    if proof != Proof::JoinToken && !(is_holder && extras.is_some()) {
        Err(Denial::NotItsSecret)
    } else if holder.origin == Origin::Manual {
        taken("belongs to a manual node; choose another `node_name`, or delete that node")
    } else if holder.intake == Intake::Revoked {
        taken("is revoked; it can enrol again once an admin has deleted the node")
    } else if is_holder {
        let is_same_process = holder.session_id == extras.map(|extras| extras.agent.session_id);
        Ok(if is_same_process { Admission::Refresh } else { Admission::Restart })
    } else if extras.is_none() {
        taken("belongs to an enrolled agent; choose another name, or delete that node")
    } else if holder.is_reachable && holder.secret_fingerprint.is_some() {
        taken(
            "belongs to another agent that is reachable; choose another `node_name`, or wait until that one is not",
        )
    } else {
        Ok(Admission::Reenrol)
    }
}
