//! Tests `cfleetd mcp` through the official Python client, with the stand-in for the cTrader CLI.

use cfleet_tests::{Api, Rig, balance, shell, tool};
use serde_json::json;

#[tokio::test]
async fn the_official_client_backtests_and_sweeps_on_two_processes_and_trades_only_with_the_scope() {
    let rig = Rig::new().await;
    let front = rig.address();
    let addresses = [rig.address(), rig.address()];
    // The MCP servers start before any replica, so one of them has to migrate the database.
    let servers = addresses
        .map(|address| rig.cfleetd(&["mcp"], rig.address(), &[("mcp.listen", &address.to_string())]));
    for server in &servers {
        server.until_logged("is listening").await;
    }
    let _balancer = balance(front, addresses.into()).await;
    let (_replica, api) = rig.replica(&[]).await;
    let _agent = rig.agent("n1", &api, &[]).await;
    api.add_cbot().await;
    let url = format!("http://{front}");
    for token in ["wrong", &api.token] {
        assert_eq!(Api::new(&url, token).post("/mcp", json!({})).await.status, 401);
    }
    let tester = api.with_token("tester", &["backtest"]).await;
    let trader = api.with_token("trader", &["trade"]).await;
    let from_a_page = Api::new(&url, &tester.token).request(reqwest::Method::POST, "/mcp");
    let from_a_page = from_a_page.header("origin", "https://example.com").json(&json!({}));
    cfleet_tests::Reply::to(from_a_page).await.unwrap().assert_refused(403, "Origin");
    shell(&format!(
        "{}/bin/python clients/use_mcp.py {url}/mcp {} {}",
        tool("clients").display(),
        tester.token,
        trader.token
    ))
    .await;

    let by_tokens = api
        .all("/api/audit", "")
        .await
        .into_iter()
        .filter(|entry| entry["action"].as_str().unwrap().contains(" the run "));
    let by_tokens = Vec::from_iter(by_tokens.rev().map(|entry| json!([entry["token"], entry["isRefused"]])));
    assert_eq!(
        json!(by_tokens),
        json!([["tester", true], ["trader", false], ["tester", true], ["trader", false]])
    );
}
