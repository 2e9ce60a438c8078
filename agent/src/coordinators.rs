//! The agent's HTTP client for the coordinators, whose pinned certificate follows their rotations.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use cfleet_http_client::Trust;
use cfleet_runtime::{disk, lock};
use cfleet_types::Fingerprint;
use serde::{Deserialize, Serialize};

use crate::layout;
use crate::settings::Registration;

/// The content of `main-certificate.json`.
#[derive(Serialize, Deserialize)]
struct Succession {
    /// The fingerprint in the settings. Once the operator changes that, the successor no longer counts.
    configured: Fingerprint,
    successor: Fingerprint,
}

/// Where the coordinators are, and the HTTP client that trusts their certificate.
pub struct Coordinators {
    pub registration: Registration,
    succession_file: PathBuf,
    client: Mutex<Client>,
}

#[derive(Clone)]
struct Client {
    http: reqwest::Client,
    pin: Option<Fingerprint>,
}

impl Client {
    fn new(registration: &Registration, trust: &Trust) -> Result<Self> {
        let builder =
            registration.proxy.iter().cloned().fold(trust.http_client(), reqwest::ClientBuilder::proxy);
        let pin = if let Trust::Pinned(pin) = trust { Some(*pin) } else { None };
        Ok(Self { http: builder.build()?, pin })
    }
}

impl Coordinators {
    pub fn new(registration: &Registration, data_root: &Path) -> Result<Self> {
        let succession_file = layout::main_certificate(data_root);
        let trust = match (&registration.trust, disk::load_json(&succession_file)?) {
            (Trust::Pinned(pin), Some(Succession { configured, successor })) if *pin == configured => {
                Trust::Pinned(successor)
            }
            (configured, _) => configured.clone(),
        };
        let client = Mutex::new(Client::new(registration, &trust)?);
        Ok(Self { registration: registration.clone(), succession_file, client })
    }

    pub fn http(&self) -> reqwest::Client {
        lock(&self.client).http.clone()
    }

    /// Returns the fingerprint of the only certificate that is accepted, if one is pinned.
    pub fn pin(&self) -> Option<Fingerprint> {
        lock(&self.client).pin
    }

    /// Pins the certificate that a coordinator has announced over a connection with the present pin.
    pub fn follow_rotation(&self, successor: Fingerprint) -> Result<()> {
        let Trust::Pinned(configured) = self.registration.trust else { return Ok(()) };
        if self.pin() != Some(successor) {
            let client = Client::new(&self.registration, &Trust::Pinned(successor))?;
            disk::save_json(&self.succession_file, &Succession { configured, successor })?;
            *lock(&self.client) = client;
            tracing::info!("the coordinators have a new certificate, which is now pinned: {successor}");
        }
        Ok(())
    }
}
