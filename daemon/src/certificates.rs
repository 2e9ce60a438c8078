//! Keeps what this replica serves in step with the self-signed certificates in Postgres.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use cfleet_runtime::certificates::Certificates;
use cfleet_runtime::lock;
use cfleet_runtime::tls::{Identity, ServerTls};
use cfleet_types::Fingerprint;

use crate::store::{self, SharedIdentities, Store};

/// Every replica takes up a new certificate within this time.
pub const LOAD_INTERVAL: Duration = Duration::from_secs(5);
/// Agents are told of a new certificate only after this time, so that every replica serves it by then.
const ANNOUNCEMENT_DELAY: Duration = Duration::from_secs(15);

/// The certificates of one replica.
pub struct ServedCertificates {
    /// This is absent if the replica speaks plain HTTP.
    pub served: Option<Certificates>,
    /// For each former certificate, the one that an agent is to pin in its place.
    successors: Mutex<HashMap<Fingerprint, Fingerprint>>,
}

impl ServedCertificates {
    pub fn new(served: Option<Certificates>) -> Self {
        Self { served, successors: Mutex::default() }
    }

    /// Returns what an agent with this pin is to pin instead. The certificate of a proxy has no successor.
    pub fn successor_of(&self, pin: Fingerprint) -> Option<Fingerprint> {
        lock(&self.successors).get(&pin).copied()
    }

    pub async fn load(&self, store: &Store, tls: &ServerTls) -> store::Result<()> {
        let Some(served) = &self.served else { return Ok(()) };
        let shared = store.shared_identities().await?;
        self.apply(served, shared, tls).map_err(|error| store::Error::Unreadable(format!("{error:#}")))
    }

    fn apply(&self, served: &Certificates, shared: SharedIdentities, tls: &ServerTls) -> anyhow::Result<()> {
        let SharedIdentities { current, mut former, rotated_ago } = shared;
        let announced = current.as_ref().filter(|_| rotated_ago > Some(ANNOUNCEMENT_DELAY));
        let mut successors = HashMap::new();
        if let Some(successor) = announced.map(Identity::fingerprint).transpose()? {
            for identity in &former {
                successors.insert(identity.fingerprint()?, successor);
            }
        }
        if matches!(tls, ServerTls::SelfSigned) {
            served.replace(current.as_ref(), &former)?;
        } else {
            former.extend(current);
            served.replace(None, &former)?;
        }
        *lock(&self.successors) = successors;
        Ok(())
    }
}
