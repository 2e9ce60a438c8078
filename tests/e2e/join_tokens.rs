//! Join tokens that expire, run out, and fix what their nodes may do.

use cfleet_tests::{Api, FAST_TIMERS, OWNER, PASSWORD, Rig, until};
use serde_json::json;

use crate::command_line::cfleet;

const REFUSED: &str = "the join token was refused";

#[tokio::test]
async fn a_token_fixes_its_nodes_mode_and_labels_and_enrols_no_more_than_it_may() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(FAST_TIMERS).await;
    cfleet(&rig, &format!("login {} --email {OWNER}", api.url), PASSWORD).await.ok();
    let create = async |flags: &str| {
        cfleet(&rig, &format!("node token create {flags}"), "").await.ok().trim().to_owned()
    };
    let start = |name, token: &str| {
        rig.agent_at(name, rig.address(), &api.url, &[("jwt_secret", token), ("labels", "vip")])
    };

    let once = create("once --max-uses 1 --mode Backtest --label home").await;
    let mut first = start("n1", &once);
    api.heartbeats("n1", 2).await;
    let node = api.get(&api.node("n1").await).await.ok();
    assert_eq!(json!([node["mode"], node["labels"]]), json!(["Backtest", ["home"]]));
    start("n2", &once).until_logged(REFUSED).await;
    assert!(cfleet(&rig, "node token", "").await.ok().contains("1 of 1"));

    cfleet(&rig, "node token revoke once", "").await.ok();
    first.terminate().await;
    first.restart();
    api.until_state(&api.submit("backtest", "true", json!({"labels": ["home"]})).await, "completed").await;

    let brief = Api::new(&api.url, &create("brief --expires-in 1s").await);
    until("the token has expired", async || brief.post("/api/nodes/check", json!({})).await.status == 401)
        .await;
    cfleet(&rig, "node token create pooled --pool spot", "").await.assert_failed("no pool spot");
}

#[tokio::test]
async fn a_token_cannot_take_over_the_name_of_a_node_that_is_away() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(FAST_TIMERS).await;
    rig.agent("trading", &api, &[]).await.kill().await;
    api.until_reachable("trading", false).await;
    let issued = api.post("/api/join-tokens", json!({"name": "research", "mode": "Backtest"})).await.ok();
    let settings = [("jwt_secret", cfleet_tests::text(&issued["token"])), ("node_name", "trading")];
    rig.agent_at("other", rig.address(), &api.url, &settings).until_logged("enrols only new nodes").await;
    assert_eq!(api.count_events("node.reenrolled").await, 0);
}
