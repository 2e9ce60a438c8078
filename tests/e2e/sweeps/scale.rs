//! Large sweeps, and one that loses a node and a replica.

use cfleet_tests::{Api, text};
use serde_json::{Value, json};

use super::{ThreeNodes, request, start, until_ended};
use crate::SingleNode;

pub async fn ranking(api: &Api, route: &str) -> Vec<Value> {
    let members = api.all(&format!("{route}/ranking"), "").await;
    members
        .iter()
        .map(|member| json!([member["number"], member["symbol"], member["parameters"], member["summary"]]))
        .collect()
}

#[tokio::test]
async fn a_sweep_that_loses_an_agent_and_a_replica_half_way_ranks_as_an_undisturbed_one() {
    let ThreeNodes { agents, doomed, first, api, rig, .. } = &mut ThreeNodes::start().await;
    let mut sweep = request(json!({}), json!({"Fast": "2..26", "Slow": "30,40", "Mode": "Trend,Reverse"}));
    (sweep["symbols"], sweep["rank"]) = (json!(["EURUSD", "GBPUSD"]), json!("profit-factor"));

    let undisturbed = start(api, sweep.clone()).await;
    until_ended(api, &undisturbed).await;
    let disturbed = start(first, sweep).await;
    for share in [33, 66, 100] {
        api.once(&disturbed, "advances", |sweep| sweep["members"]["completed"].as_u64() >= Some(share)).await;
    }
    agents[0].kill().await;
    doomed.kill().await;
    let ended = until_ended(api, &disturbed).await;

    assert_eq!(ended["members"]["total"], 200);
    assert_eq!(ended["members"]["completed"], 200);
    assert_eq!(ranking(api, &disturbed).await, ranking(api, &undisturbed).await);
    let setbacks = "select count(*) > 0 from attempts where state = 'failed'";
    assert_eq!(rig.postgres.query(setbacks).await, "t");
    assert_eq!(
        rig.postgres.query("select count(*) from attempts where state = 'completed' and exit_code = 0").await,
        "401"
    );
    assert_eq!(api.count_events("sweep.completed").await, 2);
}

#[tokio::test]
async fn a_huge_sweep_queues_only_a_few_members_and_a_backtest_behind_it_gets_the_next_slot() {
    let SingleNode { api, rig, .. } = &SingleNode::start(&[], &[("max_instances", "1")]).await;
    api.add_cbot().await;
    let too_many = request(json!({}), json!({"Fast": "1..1000", "Slow": "1..251"}));
    api.post("/api/sweeps", too_many).await.assert_refused(400, "251000 members, and the limit is 250000");
    assert_eq!(rig.postgres.query("select count(*) from instances").await, "0");

    let route =
        start(api, request(json!({"Act": "freeze"}), json!({"Fast": "1..1000", "Slow": "1..100"}))).await;
    let sweep = api.once(&route, "runs a member", |sweep| sweep["members"]["running"] == 1).await;
    assert_eq!(sweep["members"]["waiting"], 99_999);
    assert_eq!(api.get("/api/status").await.ok()["instances"]["queued"], 99_999);
    let members = api.all(&format!("{route}/members"), "").await;
    assert_eq!(members.len(), 256);
    let last = api.get(&format!("{route}/members/100000/parameters")).await.ok();
    assert_eq!(last["parameters"], json!({"Act": "freeze", "Fast": "1000", "Slow": "100"}));

    let behind = api.submit("backtest", "true", json!({})).await;
    api.until_waiting(&behind, "free slot").await;
    api.post(&format!("/api/instances/{}/stop", text(&members[255]["instanceId"])), json!({})).await.ok();
    // No member ever ends by itself, so this backtest can only have run in the slot that was freed.
    api.until_state(&behind, "completed").await;
}
