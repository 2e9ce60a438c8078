//! The certificates that a service serves with, and the settings that name them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Context;
use cfleet_http_client::{CRYPTO, Trust, load_authorities};
use cfleet_types::{Fingerprint, Secret};
use chrono::{DateTime, Datelike, TimeDelta, Utc};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair, date_time_ymd};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};
use x509_cert::der::Decode;

use crate::settings::{self, Reader};

/// Apple's systems refuse a server's certificate that is valid for more than 825 days, even if the user trusts it.
const BROWSER_LIFETIME: TimeDelta = TimeDelta::days(820);

/// The `tls.*` settings for serving.
#[derive(Debug, Clone, Default)]
pub enum ServerTls {
    /// The service speaks plain HTTP.
    #[default]
    Plain,
    /// The service makes its own certificate, which peers pin by its fingerprint.
    SelfSigned,
    /// The operator provides the certificate and key, in `tls.cert_file` and `tls.key_file`.
    Provided(Identity),
}

impl ServerTls {
    /// Reads the settings, and loads and checks the files that they name.
    pub fn read(settings: &mut Reader) -> settings::Result<Self> {
        let chain = settings.optional::<PathBuf>("tls.cert_file")?;
        let key = settings.optional::<PathBuf>("tls.key_file")?;
        match (settings.flag("tls.self_signed", false)?, chain, key) {
            (false, None, None) => Ok(Self::Plain),
            (true, None, None) => Ok(Self::SelfSigned),
            (true, _, _) => {
                Err(settings.error("tls.self_signed", "it cannot be combined with `tls.cert_file`"))
            }
            (false, chain, key) => {
                let chain = settings.require("tls.cert_file", chain, "the PEM certificate chain")?;
                let key = settings.require("tls.key_file", key, "the PEM private key")?;
                let identity = Identity::load(&chain, &key);
                identity
                    .map(Self::Provided)
                    .map_err(|error| settings.error("tls.cert_file", format!("{error:#}")))
            }
        }
    }
}

/// A certificate chain and its key, in PEM.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    chain: String,
    key: Secret,
    /// The host names and addresses that [`Self::self_signed_for`] was given.
    #[serde(default)]
    pub hosts: BTreeSet<String>,
}

impl Identity {
    /// Makes a new certificate. Peers trust it by its fingerprint, so its name does not matter.
    pub fn self_signed() -> anyhow::Result<Self> {
        let made = rcgen::generate_simple_self_signed(["cfleet".to_owned()])?;
        Ok(Self {
            chain: made.cert.pem(),
            key: made.signing_key.serialize_pem().as_str().into(),
            hosts: BTreeSet::new(),
        })
    }

    /// Makes a new certificate that a browser accepts for these hosts, once its user trusts the certificate.
    pub fn self_signed_for(hosts: BTreeSet<String>) -> anyhow::Result<Self> {
        let day = |at: DateTime<Utc>| date_time_ymd(at.year(), at.month() as u8, at.day() as u8);
        let mut params = CertificateParams::new(Vec::from_iter(hosts.clone()))?;
        // Browsers tell trusted certificates apart by their subjects, so each gets its own.
        params.distinguished_name.push(DnType::CommonName, format!("cfleet {:08x}", fastrand::u32(..)));
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.not_before = day(Utc::now() - TimeDelta::days(1));
        params.not_after = day(Utc::now() + BROWSER_LIFETIME);
        let key = KeyPair::generate()?;
        Ok(Self { chain: params.self_signed(&key)?.pem(), key: key.serialize_pem().as_str().into(), hosts })
    }

    /// Returns the certificate chain, which is no secret.
    pub fn chain(&self) -> &str {
        &self.chain
    }

    fn load(chain: &Path, key: &Path) -> anyhow::Result<Self> {
        let read = |path: &Path| std::fs::read_to_string(path).with_context(|| path.display().to_string());
        let identity = Self { chain: read(chain)?, key: read(key)?.as_str().into(), hosts: BTreeSet::new() };
        // A key that does not fit the certificate is reported now, as a fault of the settings.
        identity.server_config()?;
        Ok(identity)
    }

    /// Returns the fingerprint of the first certificate in the chain, which is what a peer pins.
    pub fn fingerprint(&self) -> anyhow::Result<Fingerprint> {
        Ok(Fingerprint::of(&CertificateDer::from_pem_slice(self.chain.as_bytes())?))
    }

    /// Returns the time in which the first certificate of the chain is valid.
    pub fn validity(&self) -> anyhow::Result<Range<DateTime<Utc>>> {
        let der = CertificateDer::from_pem_slice(self.chain.as_bytes())?;
        let certificate =
            x509_cert::Certificate::from_der(&der).ok().context("the certificate cannot be read")?;
        let validity = certificate.tbs_certificate.validity;
        let [start, end] = [validity.not_before, validity.not_after]
            .map(|time| DateTime::UNIX_EPOCH + time.to_unix_duration());
        Ok(start..end)
    }

    pub(crate) fn server_config(&self) -> anyhow::Result<ServerConfig> {
        let chain = CertificateDer::pem_slice_iter(self.chain.as_bytes()).collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(self.key.expose().as_bytes())
            .context("the key file contains no PEM private key")?;
        let builder =
            ServerConfig::builder_with_provider(CRYPTO.clone()).with_safe_default_protocol_versions()?;
        let config = builder.with_no_client_auth().with_single_cert(chain, key);
        config.context("the certificate and key cannot be used together")
    }
}

/// Reads a setting that names a file of certificate authorities. Without it, the system's authorities are trusted.
pub fn read_trust(settings: &mut Reader, key: &str) -> settings::Result<Trust> {
    let Some(path) = settings.optional::<PathBuf>(key)? else { return Ok(Trust::System) };
    let authorities = load_authorities(&path);
    authorities.map(Trust::Authorities).map_err(|error| settings.error(key, format!("{error:#}")))
}
