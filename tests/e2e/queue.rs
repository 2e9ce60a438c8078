//! Tests the order in which queued work starts, and the choice of its node.

use cfleet_tests::{Api, Rig, text};
use serde_json::{Value, json};

use crate::SingleNode;

async fn stop(api: &Api, route: &str) {
    api.post(&format!("{route}/stop"), json!({})).await.ok();
}

#[tokio::test]
async fn runs_go_first_then_users_take_turns_each_by_their_own_priorities() {
    let SingleNode { api, rig, .. } = &SingleNode::start(&[], &[("max_instances", "1")]).await;
    let other = &api.add_user("other", "user").await;
    let (blocker, _) = api.run_bot(json!({})).await;
    let mut routes = Vec::new();
    for (user, kind, name, priority) in [
        (api, "backtest", "a1", 0),
        (api, "backtest", "a2", 0),
        (api, "backtest", "urgent", 50),
        (other, "backtest", "b1", -9),
        (other, "backtest", "b2", -9),
        (api, "run", "run", -100),
    ] {
        routes.push((user, user.submit(kind, "true", json!({"name": name, "priority": priority})).await));
    }
    stop(api, &blocker).await;
    for (user, route) in routes {
        user.until_state(&route, "completed").await;
    }
    let order = "select string_agg(name, ' ' order by placed_at) from attempts join instances i on i.id = instance_id";
    assert_eq!(rig.postgres.query(order).await, "run b1 urgent b2 a1 a2");
}

#[tokio::test]
async fn limits_labels_and_memory_keep_work_waiting_with_their_reason() {
    let agent = [("labels", "Fast,region=eu"), ("memory_mib", "1000")];
    let SingleNode { api, .. } = &SingleNode::start(&[("queue.max_backtests_per_user", "2")], &agent).await;
    let wait = async |options: Value, reason| {
        let route = api.submit("backtest", "sleep 999", options).await;
        api.until_waiting(&route, reason).await;
        route
    };
    wait(json!({"labels": ["fast", "gpu"]}), "has the label gpu").await;
    wait(json!({"memoryMib": 1001}), "has 1001 MiB").await;
    let large = api.submit("backtest", "sleep 999", json!({"labels": ["REGION=EU"], "memoryMib": 700})).await;
    api.until_state(&large, "running").await;
    let second = wait(json!({"memoryMib": 400}), "Waiting for 400 MiB").await;
    stop(api, &large).await;
    api.until_state(&second, "running").await;
    api.until_state(&api.submit("backtest", "sleep 999", json!({})).await, "running").await;

    let third = wait(json!({}), "queue.max_backtests_per_user").await;
    let other = api.add_user("other", "user").await;
    other.until_state(&other.submit("backtest", "true", json!({})).await, "completed").await;
    assert_eq!(api.get(&third).await.ok()["state"], "queued");
    assert_eq!(api.get(&api.node("n1").await).await.ok()["reservedMib"], 400);
}

#[tokio::test]
async fn a_backtest_goes_where_its_market_data_is_and_its_cbot_is_sent_once_to_each_node() {
    let rig = Rig::new().await;
    let (_replica, api) = rig.replica(&[]).await;
    let _agents = [
        rig.agent("n1", &api, &[("labels", "one")]).await,
        rig.agent("n2", &api, &[("labels", "two")]).await,
    ];
    api.add_cbot().await;
    let node_of = async |symbol: &str, labels: &[&str]| {
        let request = json!({"kind": "backtest", "cbot": "demo", "account": 123, "symbol": symbol, "period": "h1",
            "from": "2025-01-01", "to": "2025-01-03", "labels": labels});
        let route = format!("/api/instances/{}", text(&api.post("/api/instances", request).await.ok()["id"]));
        api.until_state(&route, "completed").await["node"].clone()
    };
    assert_eq!(node_of("EURUSD", &["one"]).await, "n1");
    assert_eq!(node_of("GBPUSD", &["two"]).await, "n2");
    // From now on only the nodes have the file.
    rig.postgres.query("update cbots set sealed_content = ''").await;
    assert_eq!(node_of("GBPUSD", &[]).await, "n2");
    assert_eq!(node_of("EURUSD", &[]).await, "n1");
}
