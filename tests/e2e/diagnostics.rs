//! What an operator sees of the services' inner workings: the loops in `doctor`, and the ids in the log.

use cfleet_tests::{ProxyMode, Rig, SECRET_KEY, eventually, program, text, until};
use reqwest::Method;
use serde_json::json;

use crate::SingleNode;

/// Returns the line that `cfleetd doctor` prints for a loop of the replica that listens at `url`.
async fn doctors_line(rig: &Rig, url: &str, loop_name: &str) -> Option<String> {
    let mut doctor = tokio::process::Command::new(program("cfleetd"));
    doctor.arg("doctor").env_clear().env("CFLEETD_LISTEN", url.trim_start_matches("http://"));
    doctor.env("CFLEETD_DATABASE__URL", rig.postgres.url()).env("CFLEETD_SECRET_KEY", SECRET_KEY);
    let printed = String::from_utf8(doctor.output().await.unwrap().stdout).unwrap();
    printed.lines().find(|line| line.contains(&format!("The {loop_name} "))).map(str::to_owned)
}

#[tokio::test]
async fn the_coordinators_doctor_shows_why_a_loop_keeps_failing_and_the_log_says_it_once() {
    let rig = Rig::new().await;
    let (replica, api) = rig.replica(&[]).await;
    let notifier = async |severity: &str| {
        doctors_line(&rig, &api.url, "notifier").await.filter(|line| line.starts_with(severity))
    };
    eventually("the notifier has run", async || notifier("ok").await.filter(|line| line.contains(" ran ")))
        .await;

    rig.postgres.query("alter table outbox rename to misplaced").await;
    let line = eventually("doctor warns of the notifier", async || notifier("warning").await).await;
    assert!(line.contains("in a row") && line.contains(r#""outbox" does not exist"#), "{line}");

    rig.postgres.query("alter table misplaced rename to outbox").await;
    eventually("the notifier has recovered", async || notifier("ok").await).await;
    let log = replica.log();
    assert_eq!(log.matches("the notifier will try again").count(), 1, "{log}");
    assert!(log.contains("the notifier works again"), "{log}");
}

#[tokio::test]
async fn the_agents_doctor_shows_the_last_result_of_each_loop() {
    let rig = Rig::new().await;
    let (mut replica, api) = rig.replica(&[]).await;
    let address = rig.address();
    let _agent = rig.agent_at("n1", address, &api.url, &[("heartbeat_interval_seconds", "1")]);
    api.node("n1").await;
    replica.kill().await;

    let settings = [("listen", &*address.to_string()), ("main_url", &api.url)];
    let printed = eventually("doctor warns of the heartbeat", async || {
        let printed = rig.on_node("n1", &["doctor"], &settings).await.unwrap_err();
        let warns =
            printed.lines().any(|line| line.starts_with("warning") && line.contains("The heartbeat failed"));
        warns.then_some(printed)
    })
    .await;
    for name in ["Docker resync", "pruner", "trash emptier"] {
        assert!(printed.contains(&format!("The {name} ran ")), "{printed}");
    }
}

#[tokio::test]
async fn the_log_line_of_a_failed_request_has_the_id_that_its_reply_names() {
    let rig = Rig::new().await;
    let (replica, api) = rig.replica(&[]).await;
    rig.postgres.query("alter table cbots rename to misplaced").await;
    let reply = api.request(Method::GET, "/api/cbots").send().await.unwrap();
    assert_eq!(reply.status(), 500);

    let id = reply.headers()["x-request-id"].to_str().unwrap();
    let log = replica.log();
    let line = log.lines().find(|line| line.contains(&format!("request={id}")));
    assert!(line.is_some_and(|line| line.contains("/api/cbots") && line.contains("does not exist")), "{log}");
}

#[tokio::test]
async fn log_lines_about_an_attempt_name_its_instance() {
    let rig = Rig::new().await;
    let (replica, api) = rig.replica(&[]).await;
    let address = rig.address();
    let proxy = rig.proxy(address).await;
    let _agent = rig.agent_at("n1", address, &api.url, &[("advertise_url", &proxy.url())]);
    api.node("n1").await;
    proxy.set(ProxyMode::LosesReplies);
    let route = api.submit("run", "sleep 1000", json!({})).await;

    let field = format!("instance={}", text(&api.get(&route).await.ok()["id"]));
    until("a warning names the instance", async || {
        replica.log().lines().any(|line| line.contains("WARN") && line.contains(&field))
    })
    .await;
}

#[tokio::test]
async fn an_inspection_is_audited_even_if_a_refused_caller_asked_for_it_first() {
    let SingleNode { api, .. } = &SingleNode::start(&[], &[]).await;
    api.add_cbot().await;
    let reader = api.with_token("reader", &[]).await;
    assert_eq!(reader.post("/api/cbots/demo/inspect", json!({})).await.status, 403);

    let route = "/api/cbots/demo/inspect";
    until("cTrader has described the cBot", async || {
        !api.post(route, json!({})).await.ok()["metadata"].is_null()
    })
    .await;
    let mut entries = api.all("/api/audit", "").await;
    entries.retain(|entry| text(&entry["action"]) == "Read the parameters of demo");
    let refusals: Vec<_> = entries.iter().map(|entry| entry["isRefused"].clone()).collect();
    assert_eq!(refusals, [false, true], "{entries:#?}");
}
