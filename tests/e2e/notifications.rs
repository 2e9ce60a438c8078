//! Notifications, and their delivery to a webhook that the test serves.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use cfleet_tests::{FAST_TIMERS, Fake, Rig, shell, text, tool, until};
use serde_json::json;

#[tokio::test]
async fn failures_reach_a_webhook_signed_in_order_and_once_through_an_outage_and_two_replicas() {
    let rig = Rig::new().await;
    let address = rig.address();
    let hook = Fake::start(address, async |call| {
        (if call.repeats < 2 { StatusCode::BAD_GATEWAY } else { StatusCode::OK }).into_response()
    })
    .await;
    let allowed = [("notifications.allowed_networks", &*format!("{}/32", address.ip()))];
    let (_first, owner) = rig.replica(&allowed).await;
    let (_second, _) = rig.replica(&allowed).await;
    let _agent = rig.agent("n1", &owner, &[]).await;
    let user = owner.add_user("user", "user").await;
    let added = user
        .post(
            "/api/webhooks",
            json!({"name": "mine", "format": "json", "url": format!("{}/s3cret", hook.url)}),
        )
        .await
        .ok();
    for name in ["a", "b", "c"] {
        user.until_state(&user.submit("backtest", "exit 3", json!({"name": name})).await, "failed").await;
    }
    let listed = user
        .once("/api/webhooks", "has delivered all", |list| {
            hook.calls("s3cret").len() >= 5 && list["items"][0]["pending"] == 0
        })
        .await;

    let calls = hook.calls("s3cret");
    let failure_message = |name| format!("The backtest {name} failed: The container exited with code 3");
    assert_eq!(
        Vec::from_iter(calls.iter().map(|call| text(&call.json()["message"]).to_owned())),
        ["a", "a", "a", "b", "c"].map(failure_message)
    );
    assert_eq!(BTreeSet::from_iter(calls.iter().map(|call| &call.headers["webhook-id"])).len(), 3);
    assert_eq!(user.notifications().await, ["a", "b", "c"].map(failure_message));
    assert_eq!(owner.notifications().await, ["Node n1 registered"]);
    assert!(!listed.to_string().contains("s3cret") && listed["items"][0]["problem"].is_null());

    let headers = ["webhook-id", "webhook-timestamp", "webhook-signature"]
        .map(|name| calls[4].headers[name].to_str().unwrap());
    std::fs::write(rig.path("body"), &calls[4].body).unwrap();
    let python = tool("clients").join("bin/python");
    let body = rig.path("body");
    shell(&format!(
        "{} clients/verify_webhook.py {} {} <{}",
        python.display(),
        text(&added["secret"]),
        headers.join(" "),
        body.display()
    ))
    .await;
}

/// Nothing listens on the name's port, so not even a broken rule would reach anything.
#[tokio::test]
async fn a_webhook_may_not_lead_to_a_local_address_by_number_or_by_name() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let add = async |url: String| {
        api.post("/api/webhooks", json!({"name": "w", "format": "slack", "url": url})).await
    };
    add(format!("http://{}/", rig.address())).await.assert_refused(400, "notifications.allowed_networks");
    let own = tokio::net::TcpSocket::new_v4().unwrap();
    own.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let id = add(format!("http://localhost:{}/", own.local_addr().unwrap().port())).await.ok()["id"].take();
    api.post(&format!("/api/webhooks/{}/test", text(&id)), json!({})).await.ok();
    let failing =
        api.once("/api/webhooks", "has tried", |list| list["items"][0]["problem"].is_string()).await;
    assert!(text(&failing["items"][0]["problem"]).contains("private or local"), "{failing}");
}

#[tokio::test]
async fn a_flapping_node_is_reported_three_times_and_then_once_more_and_a_reclaimed_run_to_its_user() {
    let rig = Rig::new().await;
    let (_replica, api) = rig
        .replica(
            &[
                FAST_TIMERS,
                &[("discovery.heartbeat_interval", "300ms"), ("discovery.heartbeat_ttl", "1500ms")],
            ]
            .concat(),
        )
        .await;
    let mut agent = rig.agent("n1", &api, &[]).await;
    let user = api.add_user("user", "user").await;
    for messages in [2, 4, 4] {
        agent.freeze();
        api.until_reachable("n1", false).await;
        until("it is told", async || api.notifications().await.len() >= messages).await;
        agent.unfreeze();
        api.until_reachable("n1", true).await;
    }
    // Notifications are made in order, so once this one is there, whatever is missing has been suppressed.
    api.submit("backtest", "exit 1", json!({})).await;
    until("the failure is told", async || {
        api.notifications().await.last().is_some_and(|last| last.contains("failed"))
    })
    .await;
    let messages = api.notifications().await;
    assert!(messages.len() == 5 && messages[3] == "Node n1 went offline", "{messages:?}");
    rig.postgres
        .query("update news set told_at = told_at - interval '10 minutes' where topic is not null")
        .await;
    until("the latest is told", async || {
        api.notifications()
            .await
            .last()
            .is_some_and(|last| last.starts_with("Node n1 came online (the last of"))
    })
    .await;

    user.run_bot(json!({"name": "bot", "onNodeLoss": "failover"})).await;
    agent.kill().await;
    let reclaimed =
        "The run bot: Node unreachable - instance reclaimed; its lease has ended, so it fails over in 1s";
    until("its user is told", async || user.notifications().await == [reclaimed]).await;
}

#[tokio::test]
async fn a_refusal_by_telegram_is_shown_with_its_reason_and_loses_no_alert() {
    let rig = Rig::new().await;
    let address = rig.address();
    let hook = Fake::start(address, async |call| {
        let (status, body) = match call.repeats {
            0 => {
                (StatusCode::BAD_REQUEST, json!({"ok": false, "description": "Bad Request: chat not found"}))
            }
            _ => (
                StatusCode::TOO_MANY_REQUESTS,
                json!({"description": "Too Many", "parameters": {"retry_after": 500}}),
            ),
        };
        (status, axum::Json(body)).into_response()
    })
    .await;
    let (_replica, api) =
        rig.replica(&[("notifications.allowed_networks", &*format!("{}/32", address.ip()))]).await;
    let request =
        json!({"name": "chat", "format": "telegram", "chatId": "7", "url": format!("{}/send", hook.url)});
    let id = api.post("/api/webhooks", request).await.ok()["id"].take();
    api.post(&format!("/api/webhooks/{}/test", text(&id)), json!({})).await.ok();
    let is_limited = |list: &serde_json::Value| {
        list["items"][0]["problem"].as_str().is_some_and(|why| why.ends_with("Too Many"))
    };
    assert_eq!(api.once("/api/webhooks", "has tried again", is_limited).await["items"][0]["pending"], 1);
    assert_eq!(rig.postgres.query("select due_at > now() + interval '400 s' from outbox").await, "t");
    assert!(hook.calls("send")[0].headers["user-agent"].to_str().unwrap().starts_with("cfleet/"));
    assert!(api.get("/").await.text.contains("Webhook chat"));
}
