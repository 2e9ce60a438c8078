//! Tests how one release handles another's requests and data. `make test-upgrade` tries the released programs
//! themselves.

use axum::Json;
use axum::response::IntoResponse;
use cfleet_tests::{Fake, Rig, docker, items, text};
use serde_json::{Value, json};

use crate::{SingleNode, container};

#[tokio::test]
async fn a_client_that_names_no_version_gets_the_nearest_released_kind_with_the_same_message() {
    let SingleNode { api, .. } = &SingleNode::start(&[], &[]).await;
    let (route, run) = api.run_bot(json!({"onNodeLoss": "failover"})).await;
    docker(&format!("stop {}", container(&run))).await;
    api.until_notified(&["Interrupted"]).await;
    let interruption = |list: &Value| {
        let found = items(list).iter().find(|one| text(&one["message"]).contains("Interrupted")).unwrap();
        text(&found["kind"]).to_owned()
    };
    for (api, kind) in [(api, "instance.reclaimed"), (&api.in_version_2(), "instance.restarting")] {
        assert_eq!(interruption(&api.get(&route).await.ok()["events"]), kind);
        for list in ["/api/notifications", "/api/events", &format!("/api/events?kind={kind}")] {
            assert_eq!(interruption(&api.get(list).await.ok()), kind);
        }
    }
}

#[tokio::test]
async fn the_command_line_and_a_replica_pass_over_what_a_later_release_has_added() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let route = api.submit("run", "true", json!({"restart": {"limit": 1}})).await;
    rig.postgres
        .query(
            "update events set exact_kind = 'instance.novel'; \
             update instances set policy = policy || '{\"novel\": 1}'",
        )
        .await;
    let mut instance = api.in_version_2().get(&route).await.ok();
    assert_eq!(instance["events"][0]["kind"], "instance.queued");

    (instance["events"][0]["kind"], instance["activity"]) = (json!("instance.novel"), json!("novel"));
    (instance["novel"], instance["restart"]["novel"]) = (json!(1), json!(1));
    let page = json!({"items": [instance], "next": null});
    let later =
        Fake::start(rig.address(), move |_| std::future::ready(Json(page.clone()).into_response())).await;
    let list = rig.cfleet(&["list"], &[("CFLEET_URL", &later.url), ("CFLEET_TOKEN", "any")]);
    let output = tokio::process::Command::from(list).output().await.unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("queued"),
        "{output:?}"
    );
}
