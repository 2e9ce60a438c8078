//! Certificates to serve with, and whom to trust when connecting.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, ensure};
use cfleet_types::{Fingerprint, Secret};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
};
use serde::{Deserialize, Serialize};
use x509_cert::der::Decode;

use crate::server::HEADER_TIMEOUT;
use crate::settings::{self, Reader};

pub static CRYPTO: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());

/// Loaded on first use, so that a cluster without TLS never pays for them.
static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// The `tls.*` settings for serving.
#[derive(Debug, Clone, Default)]
pub enum Serving {
    #[default]
    Plain,
    SelfSigned,
    Provided(Identity),
}

impl Serving {
    pub fn read(settings: &mut Reader) -> settings::Result<Self> {
        let chain = settings.optional::<PathBuf>("tls.cert_file")?;
        let key = settings.optional::<PathBuf>("tls.key_file")?;
        match (settings.flag("tls.self_signed", false)?, chain, key) {
            (false, None, None) => Ok(Self::Plain),
            (true, None, None) => Ok(Self::SelfSigned),
            (true, _, _) => Err(settings.error("tls.self_signed", "cannot be combined with `tls.cert_file`")),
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
}

impl Identity {
    /// A certificate that is trusted by its fingerprint, so its name does not matter.
    pub fn self_signed() -> anyhow::Result<Self> {
        let made = rcgen::generate_simple_self_signed(["cfleet".to_owned()])?;
        Ok(Self { chain: made.cert.pem(), key: made.signing_key.serialize_pem().as_str().into() })
    }

    fn load(chain: &Path, key: &Path) -> anyhow::Result<Self> {
        let read = |path: &Path| std::fs::read_to_string(path).with_context(|| path.display().to_string());
        let identity = Self { chain: read(chain)?, key: read(key)?.as_str().into() };
        identity.server_config().map(|_| identity)
    }

    pub fn fingerprint(&self) -> anyhow::Result<Fingerprint> {
        Ok(Fingerprint::of(&CertificateDer::from_pem_slice(self.chain.as_bytes())?))
    }

    /// `None` unless the certificate is valid now.
    pub fn remaining_life(&self) -> Option<Duration> {
        let der = CertificateDer::from_pem_slice(self.chain.as_bytes()).ok()?;
        let validity = x509_cert::Certificate::from_der(&der).ok()?.tbs_certificate.validity;
        let now = UNIX_EPOCH.elapsed().ok().filter(|now| *now >= validity.not_before.to_unix_duration())?;
        validity.not_after.to_unix_duration().checked_sub(now)
    }

    pub(crate) fn server_config(&self) -> anyhow::Result<ServerConfig> {
        let chain = CertificateDer::pem_slice_iter(self.chain.as_bytes()).collect::<Result<_, _>>()?;
        let key =
            PrivateKeyDer::from_pem_slice(self.key.expose().as_bytes()).context("no PEM private key")?;
        let builder =
            ServerConfig::builder_with_provider(CRYPTO.clone()).with_safe_default_protocol_versions()?;
        let config = builder.with_no_client_auth().with_single_cert(chain, key);
        config.context("the certificate and key cannot be used together")
    }
}

/// Which server certificates a client accepts.
#[derive(Debug, Clone, Default)]
pub enum Trust {
    /// Those for the right name, signed by one of the system's authorities.
    #[default]
    System,
    /// Those for the right name, signed by one of these authorities.
    Authorities(Vec<CertificateDer<'static>>),
    /// Those signed by one of these authorities, for any name.
    AnyNameUnder(Vec<CertificateDer<'static>>),
    /// Exactly this one.
    Pinned(Fingerprint),
    /// All of them: encryption without authentication.
    Anything,
}

pub fn load_authorities(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let loaded = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = loaded.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certificates)
}

/// Why a request got no answer, with the fix if TLS is the cause. `how_to_trust` names the options for that.
pub fn explain(error: &reqwest::Error, how_to_trust: &str) -> String {
    let cause = crate::root_cause(error);
    let is_plain = error.url().is_some_and(|url| url.scheme() == "http");
    if cause.contains("certificate") {
        format!("{cause}; see {how_to_trust}")
    } else if cause.contains("corrupt message") {
        format!("{cause}; if it serves plain HTTP, use http://")
    } else if is_plain && !error.is_connect() && !error.is_timeout() {
        format!("{cause}; if it serves TLS, use https://")
    } else {
        cause
    }
}

impl Trust {
    /// From a setting that names a file of authorities.
    pub fn read(settings: &mut Reader, key: &str) -> settings::Result<Self> {
        let Some(path) = settings.optional::<PathBuf>(key)? else { return Ok(Self::System) };
        let authorities = load_authorities(&path);
        authorities.map(Self::Authorities).map_err(|error| settings.error(key, format!("{error:#}")))
    }

    pub fn client_config(&self) -> ClientConfig {
        ClientConfig::builder_with_provider(CRYPTO.clone())
            .with_safe_default_protocol_versions()
            .expect("the default provider supports the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.clone()))
            .with_no_client_auth()
    }

    /// An HTTP client that sends each request once, and only to the URL that it was given.
    pub fn http_client(&self) -> reqwest::ClientBuilder {
        reqwest::Client::builder()
            .tls_backend_preconfigured(self.client_config())
            .retry(reqwest::retry::never())
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .connect_timeout(Duration::from_secs(5))
            // A request sent just as the server drops an idle connection has an unknown outcome.
            .pool_idle_timeout(HEADER_TIMEOUT / 2)
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let authorities = match self {
            Self::Anything => return Ok(ServerCertVerified::assertion()),
            Self::Pinned(pin) if *pin == Fingerprint::of(certificate) => {
                return Ok(ServerCertVerified::assertion());
            }
            Self::Pinned(_) => {
                return Err(rustls::Error::General("the certificate is not the pinned one".into()));
            }
            Self::System => &*SYSTEM_ROOTS,
            Self::Authorities(authorities) | Self::AnyNameUnder(authorities) => authorities,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), CRYPTO.clone()).build();
        let verifier = verifier.map_err(|_| CertificateError::UnknownIssuer)?;
        match verifier.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if matches!(self, Self::AnyNameUnder(_)) => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &CRYPTO.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &CRYPTO.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        CRYPTO.signature_verification_algorithms.supported_schemes()
    }
}
