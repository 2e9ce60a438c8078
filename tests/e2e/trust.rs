//! Per-node secrets, rotation, TLS and limits on strangers.

use cfleet_tests::{
    Api, FAST_TIMERS, JOIN_TOKEN, OWNER, ProxyMode, Reply, Rig, SECRET_KEY, shell, text, until,
};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::agent::as_coordinator;
use crate::certificates::Authority;
use crate::simulated::{heartbeat, register};
use crate::{SingleNode, container};

const BRISK: cfleet_tests::Settings = &[("discovery.heartbeat_interval", "200ms")];

pub async fn secret_of(rig: &Rig, node: &str) -> String {
    let read = async || {
        let stored: Value =
            serde_json::from_slice(&std::fs::read(rig.path(node).join("credentials.json")).ok()?).unwrap();
        stored["enrolled"].as_str().map(str::to_owned)
    };
    cfleet_tests::eventually("the node has a secret", read).await
}

async fn info_status(api: &Api, node: &str, secret: &str) -> u16 {
    let url = api.get(&api.node(node).await).await.ok()["baseUrl"].clone();
    as_coordinator(text(&url), secret).get("/api/info").await.status
}

#[tokio::test]
async fn one_node_can_neither_command_nor_impersonate_another() {
    let SingleNode { api, rig, .. } = &SingleNode::start(BRISK, &[]).await;
    let _other = rig.agent("n2", api, &[]).await;
    let first = secret_of(rig, "n1").await;
    let second = secret_of(rig, "n2").await;
    let statuses =
        join_all([&*first, &*second, JOIN_TOKEN].map(|secret| info_status(api, "n1", secret))).await;
    assert_eq!(statuses, [200, 401, 401]);

    let as_n1 = heartbeat("n1", &api.url);
    Api::new(&api.url, &second)
        .post("/api/nodes/register", as_n1.clone())
        .await
        .assert_refused(409, "enrolled as n2");
    register(api, as_n1).await.assert_refused(409, "enrolled agent");
    let namesake =
        rig.agent_at("n1", rig.address(), &api.url, &[("data_root", rig.path("namesake").to_str().unwrap())]);
    namesake.until_logged("belongs to another agent that is reachable").await;

    let clone = rig.path("clone");
    shell(&format!("cp -a {} {}", rig.path("n1").display(), clone.display())).await;
    let twin = rig.agent_at("n1", rig.address(), &api.url, &[("data_root", clone.to_str().unwrap())]);
    twin.until_logged("with the same identity").await;
    assert_eq!(info_status(api, "n1", &first).await, 200);
}

#[tokio::test]
async fn lost_replies_harm_neither_enrolment_nor_rotation() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(BRISK).await;
    let uplink = rig.proxy(api.url.strip_prefix("http://").unwrap().parse().unwrap()).await;
    uplink.set(ProxyMode::LosesReplies);
    let _agent = rig.agent_at("n1", rig.address(), &uplink.url(), &[]);
    let (route, bot) = api.run_bot(json!({})).await;
    uplink.set(ProxyMode::Open);
    let old = secret_of(&rig, "n1").await;

    api.post(&format!("{}/rotate-secret", api.node("n1").await), json!({})).await.ok();
    until("the secret is another", async || secret_of(&rig, "n1").await != old).await;
    Api::new(&api.url, &old)
        .post("/api/nodes/register", heartbeat("n1", &api.url))
        .await
        .assert_refused(401, "token");
    until("the old one commands nothing", async || info_status(&api, "n1", &old).await == 401).await;
    assert_eq!(api.get(&route).await.ok(), bot);
    assert_eq!(api.log(&route).await, "trading\n");
    let events = join_all(
        ["node.registered", "node.secretRotated", "node.reenrolled"].map(|kind| api.count_events(kind)),
    )
    .await;
    assert_eq!(events, [1, 1, 0]);
}

#[tokio::test]
async fn the_join_token_and_the_secret_key_rotate_under_a_running_bot() {
    let SingleNode { api, rig, replica, .. } = &mut SingleNode::start(BRISK, &[]).await;
    let (route, bot) = api.run_bot(json!({"env": {"A": "a-secret-value"}})).await;
    api.post("/api/accounts", json!({"number": 1, "ctid": "me", "password": "a-secret-value"})).await.ok();
    let dump = shell(&format!("pg_dump {}", rig.postgres.url())).await;
    let in_hex: String = "a-secret-value".bytes().map(|byte| format!("{byte:02x}")).collect();
    assert!(
        [&*in_hex, "a-secret-value", &api.token, &secret_of(rig, "n1").await]
            .iter()
            .all(|secret| !dump.contains(secret))
    );

    let new_key = "a new secret key of 32 characters or more";
    let new_token = "a new join token of 32 characters or more";
    let mut restart_with = async |settings: &[(&str, &str)]| {
        replica.terminate().await;
        replica.command.envs(settings.iter().map(|(key, value)| (format!("CFLEETD_{key}"), value)));
        replica.restart();
        Api::log_in(&api.url).await.heartbeats("n1", 2).await;
    };
    restart_with(&[
        ("SECRET_KEY", new_key),
        ("OTHER_SECRET_KEY", SECRET_KEY),
        ("DISCOVERY__JOIN_TOKEN", new_token),
        ("DISCOVERY__OTHER_JOIN_TOKEN", JOIN_TOKEN),
    ])
    .await;
    register(api, heartbeat("late", &api.url)).await.ok();
    api.delete(&api.node("late").await).await.ok();
    let mut reseal =
        rig.cfleetd(&["reseal"], rig.address(), &[("secret_key", new_key), ("other_secret_key", SECRET_KEY)]);
    assert!(reseal.exit().await.success());
    restart_with(&[
        ("OTHER_SECRET_KEY", ""),
        ("DISCOVERY__OTHER_JOIN_TOKEN", ""),
        ("DISCOVERY__ALLOW_SHARED_SECRET", "false"),
    ])
    .await;

    register(api, heartbeat("late", &api.url)).await.assert_refused(401, "token");
    Api::new(&api.url, new_token)
        .post("/api/nodes/register", heartbeat("late", &api.url))
        .await
        .assert_refused(403, "allow_shared_secret");
    assert_eq!(rig.running_on("n1").await, [container(&bot)]);
    api.post(&format!("{route}/stop"), json!({})).await.ok();
    api.until_state(&route, "stopped").await;
    api.post(&format!("{route}/start"), json!({})).await.ok();
    api.until_attempt_runs(&route, 2).await;
}

#[tokio::test]
async fn a_revoked_node_stays_out_until_it_is_deleted() {
    let SingleNode { api, rig, agent, .. } = &SingleNode::start(BRISK, &[]).await;
    let (route, _) = api.run_bot(json!({})).await;
    let node = api.node("n1").await;
    api.post(&format!("{node}/revoke"), json!({})).await.ok();
    agent.until_logged("is revoked").await;
    assert_eq!(api.until_state(&route, "failed").await["failureReason"], "Node revoked - instance reclaimed");
    api.post(&format!("{node}/uncordon"), json!({})).await.assert_refused(409, "revoked");
    api.delete(&node).await.ok();
    until("it rejoins and its old bot is stopped", async || rig.running_on("n1").await.is_empty()).await;
}

#[tokio::test]
async fn self_signed_certificates_are_pinned_in_both_directions() {
    let rig = Rig::new().await;
    let address = rig.address();
    let agent_address = rig.address();
    let replica = rig.cfleetd(&["serve"], address, &[("tls.self_signed", "true")]);
    let api = Api::log_in(&format!("https://{address}")).await;
    let log = replica.log();
    let pin = &log.split_once("pin its fingerprint, ").unwrap().1[..64];
    let advertised = format!("https://{agent_address}");
    let settings =
        [("tls.self_signed", "true"), ("tls.main_fingerprint", pin), ("advertise_url", &advertised)];
    let _agent = rig.agent_at("n1", agent_address, &api.url, &settings);
    api.until_state(&api.submit("backtest", "true", json!({})).await, "completed").await;

    let doubter = rig.agent_at("n2", rig.address(), &api.url, &[("tls.main_fingerprint", &"0".repeat(64))]);
    doubter.until_logged("not the pinned one").await;
    let manual = json!({"name": "m1", "baseUrl": advertised, "apiSecret": JOIN_TOKEN, "fingerprint": pin});
    assert!(text(&api.post("/api/nodes", manual).await.ok()["problem"]).contains("not the pinned one"));
}

#[tokio::test]
async fn the_operators_certificates_work_in_both_directions() {
    let rig = Rig::new().await;
    let address = rig.address();
    let agent_address = rig.address();
    Authority::create(&rig.path("ca.pem")).certify(address, &rig.path(""));
    let [cert, key, ca] =
        ["server.crt", "server.key", "ca.pem"].map(|file| rig.path(file).display().to_string());
    let tls = [("tls.cert_file", &*cert), ("tls.key_file", &*key), ("tls.ca_file", &*ca)];
    let _replica = rig.cfleetd(&["serve"], address, &tls);
    let api = Api::log_in(&format!("https://{address}")).await;
    let _agent = rig.agent_at(
        "n1",
        agent_address,
        &api.url,
        &[&tls[..], &[("advertise_url", &format!("https://{agent_address}"))]].concat(),
    );
    api.until_state(&api.submit("backtest", "true", json!({})).await, "completed").await;
    rig.agent_at("n2", rig.address(), &api.url, &[]).until_logged("UnknownIssuer").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_bad_requests_is_throttled_and_delays_no_heartbeat() {
    let SingleNode { api, .. } = &SingleNode::start(FAST_TIMERS, &[]).await;
    let (route, bot) = api.run_bot(json!({"onNodeLoss": "failover"})).await;
    let address = api.url.strip_prefix("http://").unwrap();
    let mut idle =
        join_all((0..200).map(async |_| tokio::net::TcpStream::connect(address).await.unwrap())).await;

    let stranger = Api::new(&api.url, "not a token");
    let routes = ["/api/auth/token", "/api/nodes/register", "/api/instances"];
    let flood = join_all(routes.iter().cycle().take(24).map(async |route| {
        loop {
            let Reply { status, .. } =
                stranger.post(route, json!({"email": OWNER, "password": "a guess"})).await;
            assert!(matches!(status, 401 | 429), "{route}: {status}");
        }
    }));
    let checks = async {
        api.heartbeats("n1", 10).await;
        for route in &routes[..2] {
            until("it is throttled", async || {
                stranger.post(route, json!({"email": OWNER, "password": "x"})).await.status == 429
            })
            .await;
        }
    };
    tokio::select! {
        _ = flood => {}
        () = checks => {}
    }
    assert_eq!(api.get(&route).await.ok(), bot);
    assert_eq!(api.count_events("node.offline").await, 0);
    let mut farewell = Vec::new();
    tokio::io::AsyncReadExt::read_to_end(&mut idle[0], &mut farewell)
        .await
        .expect("an idle connection is closed");
}

#[tokio::test]
async fn behind_a_proxy_one_guesser_does_not_lock_out_everyone() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[("trusted_proxies", "127.0.0.1")]).await;
    let log_in = async |forwarded_for: &str, password| {
        let request =
            api.request(reqwest::Method::POST, "/api/auth/token").header("x-forwarded-for", forwarded_for);
        Reply::to(request.json(&json!({"email": OWNER, "password": password}))).await.unwrap().status
    };
    for guess in 0..10 {
        assert_eq!(log_in(&format!("192.0.2.{guess}, 198.51.100.1"), "a guess").await, 401);
    }
    assert_eq!(log_in("198.51.100.1", cfleet_tests::PASSWORD).await, 429);
    assert_eq!(log_in("198.51.100.2", cfleet_tests::PASSWORD).await, 200);
}
