//! Shared desks, and the outcomes in the audit trail. The cTrader CLI is simulated.

use cfleet_tests::{OWNER, PASSWORD, text};
use serde_json::{Value, json};

use crate::SingleNode;
use crate::command_line::{cfleet, logged_in, start_trend};

#[tokio::test]
async fn an_operator_stops_and_is_notified_a_trader_updates_and_the_trail_says_what_came_of_it() {
    let SingleNode { api, rig, .. } = &logged_in(&[], &[]).await;
    let route = start_trend(rig, "trend", "").await;
    let operator = api.add_user("operator", "user").await;
    let trader = api.add_user("trader", "user").await;
    for role in ["operator", "trader"] {
        cfleet(rig, &format!("share add {role}@example.com --role {role}"), "").await.ok();
    }
    let log_in =
        async |name: &str| cfleet(rig, &format!("login --email {name}@example.com"), PASSWORD).await.ok();
    let on_desk = async |line: &str| cfleet(rig, &format!("--desk {OWNER} {line}"), "").await;

    log_in("operator").await;
    cfleet(rig, &format!("share notify {OWNER}"), "").await.ok();
    cfleet(rig, "stop trend", "").await.assert_failed("there is no instance");
    on_desk("stop --all --yes").await.ok();
    on_desk("start trend").await.assert_failed("An operator may only stop");
    api.until_notified(&["operator@example.com has stopped it"]).await;
    operator.until_notified(&[&format!("[{OWNER}] The run trend")]).await;
    assert_eq!(trader.notifications().await, Vec::<String>::new());

    log_in("trader").await;
    on_desk("update trend -p Fast=3 --yes").await.ok();
    on_desk("start trend").await.ok();
    on_desk("start trend").await.assert_failed("only one that has ended");
    assert_eq!(api.all(&format!("{route}/revisions"), "").await[0]["author"], "trader@example.com");
    let starts = api
        .all("/api/audit", "")
        .await
        .into_iter()
        .filter(|entry| text(&entry["action"]).starts_with("Start again"));
    let starts = Value::from_iter(
        starts.map(|entry| json!([entry["outcome"], entry["desk"], entry["problem"].is_string()])),
    );
    assert_eq!(starts, json!([["failed", OWNER, true], ["done", OWNER, false], ["refused", OWNER, true]]));

    // An admin who could set the trader's password could trade on the owner's desk.
    let admin = api.add_user("admin", "admin").await;
    let user = format!("/api/users/{}", text(&trader.get("/api/auth/me").await.ok()["id"]));
    admin.call("PATCH", &user, &json!({"password": PASSWORD})).await.assert_refused(403, "of a lower role");
    api.delete(&format!("/api/shares/{}", text(&trader.all("/api/shares", "").await[0]["id"]))).await.ok();
    trader.on_desk(OWNER).get(&route).await.assert_refused(403, "not shared with you");
    api.until_trading(&route).await;
}

#[tokio::test]
async fn only_a_trader_sees_secrets_in_the_reports_of_backtests_and_sweeps() {
    const SECRET: &str = "licence<\"key\">-4711";
    let SingleNode { api, .. } = &SingleNode::start(&[], &[]).await;
    api.add_cbot().await;
    let backtest = json!({"kind": "backtest", "cbot": "demo", "account": 123, "symbol": "EURUSD", "period": "h1",
        "from": "2025-01-01", "to": "2025-02-01", "parameters": {"Note": SECRET}, "secretParameters": ["Note"]});
    let single = api.act("backtest", "normal", backtest.clone()).await;
    let sweep = api.post("/api/sweeps", json!({"backtest": backtest, "vary": {"Fast": [4]}})).await.ok();
    let sweep = format!("/api/sweeps/{}", text(&sweep["id"]));
    api.until_state(&single, "completed").await;
    api.until_state(&sweep, "completed").await;
    let member =
        format!("/api/instances/{}", text(&api.all(&format!("{sweep}/members"), "").await[0]["instanceId"]));

    let viewer = api.add_user("viewer", "viewer").await;
    let operator = api.add_colleague("operator").await;
    let trader = api.add_colleague("trader").await;
    for route in [&single, &member] {
        for part in ["", "/logs", "/report.json", "/report.html"] {
            for (colleague, sees) in
                [(&viewer, false), (&operator, false), (&trader, part.contains("report"))]
            {
                let reply = colleague.get(&format!("{route}{part}")).await;
                assert_eq!((reply.status, reply.text.contains(">-4711")), (200, sees), "{route}{part}");
            }
        }
        let report = format!("{route}/report.json");
        assert_eq!(operator.get(&report).await.ok()["equity"], api.get(&report).await.ok()["equity"]);
    }
}
