//! A private certificate authority, and the switch to one of its certificates.

use std::net::SocketAddr;
use std::path::Path;

use cfleet_tests::{Api, Rig};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn create(file: &Path) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, file.display().to_string());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        std::fs::write(file, issuer.pem()).unwrap();
        Self(issuer)
    }

    /// Writes a certificate for the address, and its key, to `server.crt` and `server.key` in the folder.
    pub fn certify(&self, address: SocketAddr, folder: &Path) {
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new([address.ip().to_string()]).unwrap().signed_by(&key, &self.0).unwrap();
        std::fs::write(folder.join("server.crt"), certificate.pem()).unwrap();
        std::fs::write(folder.join("server.key"), key.serialize_pem()).unwrap();
    }
}

#[tokio::test]
async fn a_switch_to_ones_own_certificate_cuts_off_no_node_that_has_pinned_the_self_signed_one() {
    let rig = Rig::new().await;
    let address = rig.address();
    let url = format!("https://{address}");
    let mut replica = rig.cfleetd(&["serve"], address, &[("tls.self_signed", "true")]);
    let api = Api::log_in(&url).await;
    let log = replica.log();
    let pin = log.split("pin its fingerprint, ").nth(1).unwrap().split_whitespace().next().unwrap();
    let settings = [("tls.main_fingerprint", pin), ("heartbeat_interval_seconds", "1")];
    let _agent = rig.agent("n1", &api, &settings).await;
    let (bot, _) = api.run_bot(json!({"onNodeLoss": "failover"})).await;

    Authority::create(&rig.path("ca.pem")).certify(address, &rig.path(""));
    let [ca, certificate, key] =
        ["ca.pem", "server.crt", "server.key"].map(|name| rig.path(name).display().to_string());
    replica.terminate().await;
    let _replica =
        rig.cfleetd(&["serve"], address, &[("tls.cert_file", &certificate), ("tls.key_file", &key)]);
    let api = Api::log_in(&url).await;
    api.heartbeats("n1", 2).await;
    let _by_authority = rig.agent("n2", &api, &[("tls.ca_file", &ca)]).await;
    assert_eq!(api.get(&bot).await.ok()["attempts"][0]["state"], "running");
}
