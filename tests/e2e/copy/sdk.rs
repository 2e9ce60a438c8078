//! The client and the simulator have one author, so Spotware's own Python SDK checks both.

use cfleet_broker_simulator::server::{CLIENT_ID, CLIENT_SECRET};
use cfleet_tests::copy::Broker;
use cfleet_tests::{Rig, shell, tool};
use serde_json::{Value, json};

async fn python(arguments: &str) -> String {
    shell(&format!("no_proxy='*' {}/bin/python -B clients/{arguments}", tool("sdk").display())).await
}

#[tokio::test]
async fn every_field_has_the_number_type_and_label_that_the_sdk_has() {
    let found: Value =
        serde_json::from_str(&python("schema.py ../crates/ctrader-open-api/src/wire").await).unwrap();
    // In these fields cfleet follows Spotware's schema, which is newer than the SDK. The types are alike on the wire.
    let known = [
        "the SDK lacks ErrorRes.retry_after",
        "DealListByPositionIdRes.has_more has another type",
        "PositionUnrealizedPnL.net_unrealized_pn_l has another type",
    ];
    assert_eq!(found["remarks"], json!(known));
    assert_eq!(found["fields"], found["declared"]);
}

#[tokio::test]
async fn the_sdk_logs_in_trades_and_decodes_the_documented_events() {
    let rig = Rig::new().await;
    let broker = Broker::start(&rig, "").await;
    let web = &broker.web.url;
    let host = broker.demo.ip();
    let port = broker.demo.port();
    let tokens = broker.tokens("alpha");
    let refresh_token = tokens.lines().last().unwrap();
    let heard =
        python(&format!("trade.py {web} {host} {port} {CLIENT_ID} {CLIENT_SECRET} {refresh_token}")).await;
    let expected = [
        "1001 Simulated Alpha EURUSD 10000000",
        "INVALID_REQUEST",
        "ORDER_ACCEPTED MARKET CREATED 0 0.0",
        "ORDER_FILLED MARKET OPEN 10000000 0.0",
        "ORDER_ACCEPTED STOP_LOSS_TAKE_PROFIT OPEN 10000000 1.09*",
        "ORDER_REPLACED STOP_LOSS_TAKE_PROFIT OPEN 10000000 1.08",
        "sdk",
        "ORDER_ACCEPTED MARKET OPEN 10000000 1.08",
        "ORDER_FILLED MARKET OPEN 7500000 1.08",
        "ORDER_REPLACED STOP_LOSS_TAKE_PROFIT OPEN 7500000 1.08*",
        "ORDER_ACCEPTED MARKET OPEN 7500000 1.08",
        "ORDER_FILLED MARKET CLOSED 0 1.08",
        "ORDER_CANCELLED STOP_LOSS_TAKE_PROFIT CLOSED 0 0.0*",
        "ORDER_ACCEPTED LIMIT CREATED 0 0.0",
        "ORDER_CANCELLED LIMIT CLOSED 0 0.0",
        "7500000 2500000 10000000",
    ];
    assert_eq!(heard.lines().collect::<Vec<_>>(), expected);
}
