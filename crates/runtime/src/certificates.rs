//! The certificates with which a server answers new connections. They can be replaced while it serves.

use std::sync::{Arc, Mutex};

use cfleet_http_client::pin_protocol;
use cfleet_types::Fingerprint;
use chrono::{DateTime, Utc};
use prometheus_client::registry::Registry;
use rustls::ServerConfig;
use rustls::server::ClientHello;

use crate::lock;
use crate::metrics::gauge;
use crate::tls::{Identity, ServerTls};

/// A handle to a server's certificates. Its clones share them.
#[derive(Clone)]
pub struct Certificates(Arc<Mutex<Served>>);

struct Served {
    current: Certificate,
    /// These are served only to the clients that ask for one, because they have pinned it.
    former: Vec<Certificate>,
}

struct Certificate {
    fingerprint: Fingerprint,
    expires_at: DateTime<Utc>,
    config: Arc<ServerConfig>,
}

impl Certificate {
    fn of(identity: &Identity) -> anyhow::Result<Self> {
        Ok(Self {
            fingerprint: identity.fingerprint()?,
            expires_at: identity.validity()?.end,
            config: Arc::new(identity.server_config()?),
        })
    }
}

impl Certificates {
    pub(crate) fn new(identity: &Identity) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Mutex::new(Served { current: Certificate::of(identity)?, former: Vec::new() }))))
    }

    /// Switches to the certificate that the operator's files now contain. A change to or from such files needs a
    /// restart, so nothing happens unless the service was also started with them.
    pub fn reload(&self, at_start: &ServerTls, now: &ServerTls) -> anyhow::Result<()> {
        if let (ServerTls::Provided(_), ServerTls::Provided(identity)) = (at_start, now) {
            lock(&self.0).current = Certificate::of(identity)?;
        }
        Ok(())
    }

    /// Serves `current` from now on, if it is given, and each of `former` to the clients that have pinned it.
    pub fn replace(&self, current: Option<&Identity>, former: &[Identity]) -> anyhow::Result<()> {
        let former = former.iter().map(Certificate::of).collect::<anyhow::Result<_>>()?;
        let mut served = lock(&self.0);
        if let Some(identity) = current
            && identity.fingerprint()? != served.current.fingerprint
        {
            served.current = Certificate::of(identity)?;
        }
        served.former = former;
        Ok(())
    }

    pub(crate) fn config_for(&self, hello: &ClientHello) -> Arc<ServerConfig> {
        let served = lock(&self.0);
        let is_asked_for = |former: &&Certificate| {
            let pin = pin_protocol(former.fingerprint);
            hello.alpn().into_iter().flatten().any(|offered| offered == pin)
        };
        served.former.iter().find(is_asked_for).unwrap_or(&served.current).config.clone()
    }

    /// Adds the expiry of the current certificate to the metrics.
    pub fn register(&self, registry: &mut Registry) {
        let expiry = gauge(lock(&self.0).current.expires_at.timestamp());
        registry.register(
            "certificate_expiry_timestamp_seconds",
            "When the served certificate expires",
            expiry,
        );
    }
}
