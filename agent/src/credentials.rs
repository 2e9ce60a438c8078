//! Who this node is, and the secrets that prove it.
//!
//! The agent makes its own secret and stores it before offering it to a coordinator. Whether or not
//! the reply arrives, one of the stored secrets is then the one that the coordinator knows.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use cfleet_runtime::{disk, lock};
use cfleet_types::{AgentId, Secret};
use serde::{Deserialize, Serialize};

use crate::Settings;

/// How long requests signed just before a rotation stay acceptable.
const ROTATION_OVERLAP: Duration = Duration::from_secs(10);

/// The content of `credentials.json`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredCredentials {
    agent_id: AgentId,
    /// The secret that a coordinator has acknowledged.
    enrolled: Option<Secret>,
    /// A secret that has been offered, or is about to be.
    offered: Option<Secret>,
}

/// One way to authenticate a heartbeat.
#[derive(Debug, Clone)]
pub struct AuthAttempt {
    /// The token that the heartbeat is sent with.
    pub bearer: Secret,
    /// The secret that the node asks to be known by from then on.
    pub new_secret: Option<Secret>,
}

/// The secrets with which the agent authenticates its heartbeats and checks the coordinators' requests.
pub struct Credentials {
    path: PathBuf,
    /// The current and the previous secret from the settings: join tokens, or a manual node's secrets.
    configured: Mutex<Vec<Secret>>,
    /// Whether the agent sends heartbeats, which a manual node does not.
    registers: bool,
    stored: Mutex<StoredCredentials>,
    /// The secret that the latest rotation replaced, and when it did.
    retired: Mutex<Option<(Secret, Instant)>>,
}

/// Reads the agent's id, and its own secret if it has enrolled. Unlike [`Credentials::load`], it creates nothing.
pub fn peek(path: &Path) -> io::Result<Option<(AgentId, Option<Secret>)>> {
    Ok(disk::load_json(path)?.map(|stored: StoredCredentials| (stored.agent_id, stored.enrolled)))
}

fn configured(settings: &Settings) -> Vec<Secret> {
    [&settings.jwt_secret].into_iter().chain(&settings.previous_jwt_secret).cloned().collect()
}

impl Credentials {
    pub fn load(path: PathBuf, settings: &Settings) -> io::Result<Self> {
        let stored = match disk::load_json(&path)? {
            Some(stored) => stored,
            None => {
                let fresh = StoredCredentials {
                    agent_id: AgentId::random(),
                    enrolled: None,
                    offered: Some(Secret::random()),
                };
                disk::save_json(&path, &fresh)?;
                fresh
            }
        };
        Ok(Self {
            path,
            configured: Mutex::new(configured(settings)),
            registers: settings.registration.is_some(),
            stored: Mutex::new(stored),
            retired: Mutex::new(None),
        })
    }

    pub fn reload(&self, settings: &Settings) {
        *lock(&self.configured) = configured(settings);
    }

    pub fn agent_id(&self) -> AgentId {
        lock(&self.stored).agent_id
    }

    /// Returns the secrets that may sign a request to this agent. After enrolment, the join token is not among them.
    pub fn accepted(&self) -> Vec<Secret> {
        if !self.registers {
            return lock(&self.configured).clone();
        }
        let StoredCredentials { enrolled, offered, .. } = lock(&self.stored).clone();
        let retired = lock(&self.retired).clone().filter(|(_, since)| since.elapsed() < ROTATION_OVERLAP);
        let mut accepted = match enrolled {
            Some(own) => vec![own],
            None => lock(&self.configured).clone(),
        };
        accepted.extend(offered);
        accepted.extend(retired.map(|(secret, _)| secret));
        accepted
    }

    /// Returns what to try, in order, for as long as the coordinator answers 401.
    pub fn auth_attempts(&self) -> Vec<AuthAttempt> {
        let StoredCredentials { enrolled, offered, .. } = lock(&self.stored).clone();
        let newest = offered.clone().or(enrolled.clone());
        let own = enrolled.map(|bearer| AuthAttempt { bearer, new_secret: offered.clone() });
        let joining = lock(&self.configured)
            .clone()
            .into_iter()
            .map(|bearer| AuthAttempt { bearer, new_secret: newest.clone() });
        let after_a_lost_reply = offered.map(|bearer| AuthAttempt { bearer, new_secret: None });
        own.into_iter().chain(joining).chain(after_a_lost_reply).collect()
    }

    /// Records that cfleetd accepted a heartbeat that was sent with `auth`. With `rotate`, it prepares the next secret.
    pub fn acknowledged(&self, auth: AuthAttempt, rotate: bool) -> io::Result<()> {
        let secret = auth.new_secret.unwrap_or(auth.bearer);
        let replaced = lock(&self.stored).enrolled.clone().filter(|old| *old != secret);
        self.update(Some(secret), rotate.then(Secret::random))?;
        if let Some(old) = replaced {
            *lock(&self.retired) = Some((old, Instant::now()));
        }
        Ok(())
    }

    /// Records that the coordinator is a legacy one, and so signs with the join token.
    pub fn not_enrolled(&self) -> io::Result<()> {
        let StoredCredentials { enrolled, offered, .. } = lock(&self.stored).clone();
        self.update(None, offered.or(enrolled))
    }

    fn update(&self, enrolled: Option<Secret>, offered: Option<Secret>) -> io::Result<()> {
        let next = StoredCredentials { agent_id: self.agent_id(), enrolled, offered };
        if *lock(&self.stored) != next {
            disk::save_json(&self.path, &next)?;
            *lock(&self.stored) = next;
        }
        Ok(())
    }
}
