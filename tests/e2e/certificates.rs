//! A private certificate authority, the switch to one of its certificates, and the rotation of the self-signed one.

use std::net::SocketAddr;
use std::path::Path;

use cfleet_tests::{Api, FAST_TIMERS, JOIN_TOKEN, OWNER, PASSWORD, Process, Rig, eventually, shell, until};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::command_line::cfleet;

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
    let pin = &pin_of(&replica);
    cfleet(&rig, &format!("login {url} --email {OWNER} --fingerprint {pin}"), PASSWORD).await.ok();
    let settings = [("tls.main_fingerprint", pin.as_str()), ("heartbeat_interval_seconds", "1")];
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
    cfleet(&rig, "status", "").await.ok();

    // With the authority among the system's, a new login and a new join need no pin.
    let trusting = format!(
        "export HOME={} SSL_CERT_FILE={ca}; cd {}",
        rig.path("home").display(),
        rig.programs.display()
    );
    let file = rig.path("agent.toml");
    let old = format!(
        "listen = '{}'\ndata_root = {:?}\ntls.main_fingerprint = '{pin}'\n",
        rig.address(),
        rig.path("n3")
    );
    std::fs::write(&file, old).unwrap();
    let saved = shell(&format!(
        "{trusting}; echo \"{PASSWORD}\" | ./cfleet login --email {OWNER} >/dev/null
         echo {JOIN_TOKEN} | ./cfleet-agent --config {0} join {url} --outbound --no-start --name n3 >/dev/null
         cat {0} $HOME/.config/cfleet/login.json",
        file.display()
    ))
    .await;
    assert!(saved.contains("main_url") && saved.contains("token") && !saved.contains(pin), "{saved}");
    let own = [("tls.cert_file", &*certificate), ("tls.key_file", &key)];
    assert!(
        rig.on_replica(&["certificate", "forget"], address, &own).await.unwrap_err().ends_with("again: n1\n")
    );
}

fn pin_of(replica: &Process) -> String {
    replica.log().split("pin its fingerprint, ").nth(1).unwrap().split_whitespace().next().unwrap().to_owned()
}

#[tokio::test]
async fn the_self_signed_certificate_is_rotated_under_a_running_bot_and_satisfies_whoever_trusts_it() {
    let rig = Rig::new().await;
    let addresses = [rig.address(), rig.address()];
    let settings = [FAST_TIMERS, &[("tls.self_signed", "true")]].concat();
    let replicas = addresses.map(|address| rig.cfleetd(&["serve"], address, &settings));
    let urls = addresses.map(|address| format!("https://{address}"));
    let api = Api::log_in(&urls[0]).await;
    Api::log_in(&urls[1]).await;
    let pin = pin_of(&replicas[0]);
    let on_node = [("tls.main_fingerprint", &*pin), ("connect", "outbound")];
    let mut agent = rig.agent_at("n1", rig.address(), &urls.join(","), &on_node);
    let (bot, _) = api.run_bot(json!({"onNodeLoss": "failover"})).await;
    let certificate = async |action| rig.on_replica(&["certificate", action], addresses[0], &settings).await;
    let logs_in = async || {
        cfleet(&rig, &format!("login {} --email {OWNER} --fingerprint {pin}", urls[0]), PASSWORD).await.code
            == 0
    };

    certificate("rotate").await.unwrap();
    assert!(certificate("forget").await.unwrap_err().ends_with("wait for them: n1\n"));
    std::fs::write(rig.path("trusted.pem"), certificate("show").await.unwrap()).unwrap();
    for url in &urls {
        let fetch = format!(
            "curl -s --noproxy '*' --cacert {} {url}/alive || true",
            rig.path("trusted.pem").display()
        );
        until("the new certificate is served", async || shell(&fetch).await == "Healthy").await;
    }
    assert!(logs_in().await, "the former certificate is still served on request");

    eventually("the agent has pinned the new one", async || certificate("forget").await.ok()).await;
    until("the former certificate is refused", async || !logs_in().await).await;
    agent.terminate().await;
    agent.restart();
    api.until_state(&api.submit("backtest", "true", json!({})).await, "completed").await;
    assert_eq!(api.get(&bot).await.ok()["attempts"][0]["state"], "running");
    let metrics = api.get("/metrics").await.text;
    let expiry =
        metrics.lines().find_map(|line| line.strip_prefix("cfleet_certificate_expiry_timestamp_seconds "));
    let days_left = (expiry.unwrap().parse::<i64>().unwrap() - chrono::Utc::now().timestamp()) / 86_400;
    assert!((818..=820).contains(&days_left), "{days_left}");

    let trusted = rig.path("trusted.pem").display().to_string();
    let _unpinned = rig.agent_at("n2", rig.address(), &urls[0], &[("tls.ca_file", &trusted), on_node[1]]);
    until("it has joined", async || api.all("/api/nodes", "").await.len() == 2).await;
    assert!(certificate("rotate").await.unwrap_err().ends_with("of its own: n2\n"));
}
