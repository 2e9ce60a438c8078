//! Tests the agent under a coordinator that speaks only protocol 1, and how it sets up containers.

use std::os::unix::process::CommandExt;

use axum::Json;
use axum::response::IntoResponse;
use cfleet_tests::{Api, BUSYBOX, Fake, JOIN_TOKEN, Process, Rig, docker, shell, text, until};
use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{SingleNode, container};

/// Calls an agent in the way that protocol 1 specifies.
pub fn as_coordinator(url: &str, secret: &str) -> Api {
    let now = get_current_timestamp();
    let claims = json!({"iss": "app-main", "aud": "app-node", "nbf": now, "exp": now + 300});
    let token = jsonwebtoken::encode(
        &Header::default(),
        &claims,
        &EncodingKey::from_secret(secret.as_bytes()).unwrap(),
    )
    .unwrap();
    let version =
        HeaderMap::from_iter([(HeaderName::from_static("x-node-protocol-version"), HeaderValue::from(1))]);
    Api {
        url: url.to_owned(),
        token,
        http: reqwest::Client::builder().no_proxy().default_headers(version).build().unwrap(),
    }
}

#[tokio::test]
async fn it_serves_all_of_protocol_1_under_a_simulated_main() {
    let rig = Rig::new().await;
    let reply =
        async |_| Json(json!({"nodeId": Uuid::new_v4(), "heartbeatIntervalSeconds": 1})).into_response();
    let main = Fake::start(rig.address(), reply).await;
    let _agent = rig.agent_at("n1", rig.address(), &main.url, &[]);
    until("it beats at the suggested pace", async || main.calls("register").len() >= 2).await;
    let beat = &main.calls("register")[1];
    assert_eq!(beat.headers["authorization"], format!("Bearer {JOIN_TOKEN}"));
    let beat = beat.json();
    assert_eq!(beat["name"], "n1");
    assert_eq!(beat["mode"], "Mixed");
    assert_eq!(beat["maxInstances"], 10);
    assert_eq!(beat["protocolVersion"], 1);

    let agent = as_coordinator(text(&beat["baseUrl"]), JOIN_TOKEN);
    assert_eq!(Api::new(&agent.url, "").get("/health").await.ok(), "Healthy");
    assert_eq!(Api::new(&agent.url, &agent.token).get("/api/info").await.status, 426);
    assert_eq!(agent.get("/api/info").await.ok()["protocolVersion"], 1);
    assert!(agent.get("/api/node/stats").await.ok()["memUsedBytes"].as_u64().unwrap() > 0);

    let script = "cat /mnt/work/in.txt; echo err >&2; touch /mnt/data/x; until [ -e /mnt/work/go ]; \
                  do sleep 0.1; done; \
                  ls /mnt/data > /mnt/work/report.json; exit 3";
    let mut start = json!({
        "instanceId": Uuid::new_v4(), "userId": Uuid::new_v4(), "kind": "Backtest", "image": BUSYBOX,
        "args": ["sh", "-c", script], "files": {"in.txt": "aGkK"}, "dataScope": null,
    });
    let started = agent.post("/api/containers", start.clone()).await.ok();
    assert_eq!(agent.post("/api/containers", start.clone()).await.ok(), started);
    let route = format!("/api/containers/{}", text(&started["containerId"]));
    let status = async || {
        let status = agent.get(&format!("{route}/status")).await.ok();
        json!([status["exists"], status["running"], status["exitCode"]])
    };
    assert_eq!(status().await, json!([true, true, null]));
    agent.post("/api/node/clean", json!({})).await.ok();
    std::fs::write(format!("{}/go", text(&started["workDir"])), "").unwrap();
    let mut lines: Vec<_> =
        agent.get(&format!("{route}/logs")).await.text.lines().map(str::to_owned).collect();
    lines.sort();
    assert_eq!(lines, ["err", "hi"]);
    until("it has exited", async || status().await == json!([true, false, 3])).await;
    assert_eq!(agent.get(&format!("{route}/report")).await.text, "x\n");
    assert_eq!(agent.get(&format!("{route}/report-html")).await.status, 404);
    for _ in 0..2 {
        agent.post(&format!("{route}/stop"), json!({})).await.ok();
    }
    assert_eq!(status().await, json!([false, false, null]));

    start["image"] = "localhost/cfleet-evil/x".into();
    agent.post("/api/containers", start.clone()).await.assert_refused(403, "allowed_image_prefix");
    start["files"] = json!({"../x": ""});
    agent.post("/api/containers", start).await.assert_refused(400, "file name");
}

#[tokio::test]
async fn containers_are_confined_and_running_out_of_memory_is_named() {
    let SingleNode { api, .. } = &SingleNode::start(&[], &[("container.pids", "64")]).await;
    let (_, bot) = api.run_bot(json!({"memoryMib": 32, "env": {"GREETING": "a b"}})).await;
    let inspected: Value =
        serde_json::from_str(&docker(&format!("inspect {}", container(&bot))).await).unwrap();
    let host = &inspected[0]["HostConfig"];
    let config = &inspected[0]["Config"];
    assert_eq!(host["Memory"], 32 << 20);
    assert_eq!(host["CpuQuota"], 200_000);
    assert_eq!(host["PidsLimit"], 64);
    assert_eq!(host["SecurityOpt"], json!(["no-new-privileges"]));
    assert_eq!(host["RestartPolicy"]["Name"], "no");
    assert_eq!(host["LogConfig"]["Config"]["max-file"], "5");
    assert_eq!(config["Tty"], false);
    assert_eq!(config["Env"][0], "GREETING=a b");

    let greedy = api.submit("backtest", "", json!({"memoryMib": 16, "args": ["tail", "/dev/zero"]})).await;
    assert!(text(&api.until_state(&greedy, "failed").await["failureReason"]).contains("out of memory"));
    let impossible = api.submit("backtest", "", json!({"args": ["/no/such/program"]})).await;
    assert!(
        text(&api.until_state(&impossible, "failed").await["failureReason"]).contains("/no/such/program")
    );
}

#[tokio::test]
async fn without_root_it_reads_and_removes_what_a_root_container_leaves() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let data = rig.path("n1");
    let copy = rig.path("cfleet-agent");
    let original = rig.agent_command("n1", rig.address(), &api.url, &[]);
    shell(&format!(
        "install -d -o nobody {}; install '{}' {}",
        data.display(),
        original.get_program().display(),
        copy.display()
    ))
    .await;
    let mut command = std::process::Command::new(copy);
    command.args(original.get_args()).envs(cfleet_tests::variables_of(&original));
    command
        .uid(shell("id -u nobody").await.parse().unwrap())
        .gid(shell("stat -Lc %g /var/run/docker.sock").await.parse().unwrap());
    let _agent = Process::spawn(command, &rig.path("agent.log"));

    let script = "cd /mnt/work; umask 077; cat ctid.pwd > report.json; ln -s /etc/passwd report.html; \
                  mkdir -p deep/er; touch deep/er/litter";
    let route = api.submit("backtest", script, json!({"files": {"ctid.pwd": "MTIz"}})).await;
    api.until_state(&route, "completed").await;
    assert_eq!(api.get(&format!("{route}/report.json")).await.text, "123");
    assert_eq!(api.get(&format!("{route}/report.html")).await.status, 404);
    let litter = format!("find {} -name litter 2>/dev/null || true", data.display());
    until("the folder is gone", async || shell(&litter).await.is_empty()).await;
    api.run_bot(json!({"onNodeLoss": "failover"})).await;
}

#[tokio::test]
async fn a_late_refusal_of_an_unheard_start_leaves_the_container_that_it_has_started() {
    let SingleNode { api, rig, .. } =
        &SingleNode::start(&[("discovery.heartbeat_interval", "200ms")], &[]).await;
    let (route, bot) = api.run_bot(json!({})).await;
    let url = api.get(&api.node("n1").await).await.ok()["baseUrl"].clone();
    let agent = as_coordinator(text(&url), &crate::trust::secret_of(rig, "n1").await);
    agent.post(&format!("/api/containers/{}/halt?ifUnknown=true", container(&bot)), json!({})).await.ok();
    api.heartbeats("n1", 5).await;
    assert_eq!(api.get(&route).await.ok(), bot);
}
