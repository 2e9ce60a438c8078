//! Which certificates a client accepts when it connects.

use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, ensure};
use cfleet_types::Fingerprint;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::HEADER_TIMEOUT;

/// The cryptography that every TLS client and server in cfleet uses.
pub static CRYPTO: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());

/// The system's certificate authorities. They are loaded on first use, so that a cluster without TLS never pays for
/// them.
static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// Which server certificates a client accepts.
#[derive(Debug, Clone, Default)]
pub enum Trust {
    /// Accepts a certificate for the right name that one of the system's authorities has signed.
    #[default]
    System,
    /// Accepts a certificate for the right name that one of these authorities has signed.
    Authorities(Vec<CertificateDer<'static>>),
    /// Accepts a certificate for any name, if one of these authorities has signed it.
    AnyNameUnder(Vec<CertificateDer<'static>>),
    /// Accepts only the certificate with this fingerprint, whatever its name and expiry.
    Pinned(Fingerprint),
    /// Accepts every certificate, which gives encryption without authentication.
    Anything,
}

/// Reads the certificates in a PEM file, and fails if there are none.
pub fn load_authorities(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let loaded = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = loaded.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} contains no PEM certificate", path.display());
    Ok(certificates)
}

/// Returns the ALPN protocol by which a client asks for the certificate that it has pinned. No server selects it.
pub fn pin_protocol(pin: Fingerprint) -> Vec<u8> {
    format!("cfleet-pin-{pin}").into_bytes()
}

impl Trust {
    /// Returns a TLS configuration that checks servers in this way, and presents no client certificate.
    pub fn client_config(&self) -> ClientConfig {
        ClientConfig::builder_with_provider(CRYPTO.clone())
            .with_safe_default_protocol_versions()
            .expect("the default provider supports the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.clone()))
            .with_no_client_auth()
    }

    /// Whether the server at this URL answers over TLS, with a certificate that is accepted.
    pub async fn accepts(&self, url: &str) -> bool {
        let Ok(http) = self.http_client().https_only(true).timeout(HEADER_TIMEOUT).build() else {
            return false;
        };
        http.get(url).send().await.is_ok()
    }

    /// Prepares an HTTP client that sends each request once, and only to the URL that it was given.
    pub fn http_client(&self) -> reqwest::ClientBuilder {
        let mut config = self.client_config();
        if let Self::Pinned(pin) = self {
            config.alpn_protocols = vec![b"http/1.1".to_vec(), pin_protocol(*pin)];
        }
        reqwest::Client::builder()
            .tls_backend_preconfigured(config)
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
            outcome => outcome,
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
