//! Calls every route and opens every page as each kind of caller, and checks who is let in.

mod expected;
mod routes;

use std::collections::BTreeSet;

use cfleet_tests::{Api, JOIN_TOKEN, Rig, items, text};
use serde_json::json;

use self::expected::{Caller, Expected, Target, expected_page_status, was_let_in};
use self::routes::{Route, body, query, routes};
use crate::console::PAGES;
use crate::populated::Populated;

async fn assert_every_documented_route_is_listed(api: &Api) {
    let document = api.get("/api/openapi.json").await.ok();
    let mut documented = BTreeSet::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            documented.insert(format!("{} {path}", method.to_uppercase()));
        }
    }
    let listed = BTreeSet::from_iter(routes().iter().map(|route| format!("{} {}", route.method, route.path)));
    let differences: Vec<_> = documented.symmetric_difference(&listed).collect();
    assert!(differences.is_empty(), "only one of the document and ROUTES has {differences:?}");
}

/// Opens the page as each caller, and describes each wrong status.
async fn check_page(cluster: &Populated, callers: &[(Caller, Api)], page: &str) -> Vec<String> {
    let ((_, nobody), with_valid_tokens) = callers.split_first().unwrap();
    let mut failures = Vec::new();
    for (caller, api) in with_valid_tokens {
        let status = api.get(&cluster.path(page)).await.status;
        if status != expected_page_status(page, *caller) {
            failures.push(format!("{page} as {caller:?}: {status}"));
        }
    }
    assert!(nobody.get(&cluster.path(page)).await.text.contains("<h1>Log in"), "{page}");
    failures
}

/// Calls the route as each caller in turn, and describes each wrong reply.
async fn check_route(
    cluster: &Populated,
    callers: &[(Caller, Api)],
    route: &Route,
    nowhere: &str,
) -> Vec<String> {
    let Route { method, path, .. } = *route;
    let address = cluster.path(path) + &query(path, &cluster.ids);
    let mut target = Target::Exists;
    let mut failures = Vec::new();
    for (caller, api) in callers {
        let reply = api.call(method, &address, &body(path, &cluster.ids, nowhere)).await;
        let is_as_expected = match route.expected(*caller, target) {
            Expected::Allowed => was_let_in(&reply, target),
            Expected::Refused(statuses) => statuses.contains(&reply.status),
        };
        if !is_as_expected {
            failures.push(format!("{method} {path} as {caller:?}: {} {:.120}", reply.status, reply.text));
        }
        if method == "DELETE" && reply.status == 204 && !path.ends_with("/pin") && !path.ends_with("/watch") {
            target = Target::Deleted;
        }
        if route.must_hide_ids_from(*caller) {
            for id in cluster.ids.as_object().unwrap().values().map(text) {
                // The short ones are names and numbers, which could appear in any reply.
                if id.len() > 30 && reply.text.contains(id) {
                    failures.push(format!("{path} shows {caller:?} {id}"));
                }
            }
        }
    }
    failures
}

#[tokio::test]
async fn every_route_lets_in_only_whom_it_should() {
    let cluster = Populated::start(&[]).await;
    let owner = &cluster.api;
    let nowhere = format!("http://{}", cluster.rig.address());
    assert_every_documented_route_is_listed(owner).await;

    let callers = [
        (Caller::Nobody, Api::new(&owner.url, "wrong")),
        (Caller::Viewer, owner.add_user("viewer", "viewer").await),
        (Caller::DeskViewer, owner.add_colleague("viewer").await),
        (Caller::Operator, owner.add_colleague("operator").await),
        (Caller::Trader, owner.add_colleague("trader").await),
        (Caller::User, owner.add_user("user", "user").await),
        (Caller::ReadToken, owner.with_token("reads", &[]).await),
        (Caller::BacktestToken, owner.with_token("backtest", &["backtest"]).await),
        (Caller::TradeToken, owner.with_token("trade", &["trade"]).await),
        (Caller::Admin, owner.add_user("admin", "admin").await),
        (Caller::Owner, owner.clone()),
    ];
    let mut failures = Vec::new();
    for page in PAGES {
        failures.extend(check_page(&cluster, &callers, page).await);
    }
    for route in routes() {
        failures.extend(check_route(&cluster, &callers, &route, &nowhere).await);
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test]
async fn one_rule_decides_who_sees_nodes_and_agents_register_whatever_it_says() {
    let rig = Rig::new().await;
    let (_full, api) = rig.replica(&[]).await;
    let admin = api.add_user("admin", "admin").await;
    let manual =
        json!({"name": "m1", "baseUrl": format!("http://{}", rig.address()), "apiSecret": JOIN_TOKEN});
    // Each case has the two settings, and the statuses that the owner and the admin must get.
    let cases =
        [("Monitor", "false", [200, 200]), ("Full", "true", [200, 403]), ("Hidden", "false", [404, 404])];
    for (index, (mode, only_owner, statuses)) in cases.into_iter().enumerate() {
        let (_replica, branded) = rig
            .replica(&[("branding.nodes_ui", mode), ("branding.restrict_nodes_to_owner", only_owner)])
            .await;
        let _agent = rig.agent_at(&format!("n{index}"), rig.address(), &branded.url, &[]);
        let node = api.node(&format!("n{index}")).await;
        for (caller, status) in
            [&api, &admin].map(|caller| Api::new(&branded.url, &caller.token)).into_iter().zip(statuses)
        {
            let replies = [
                caller.get("/api/nodes").await,
                caller.post(&format!("{node}/cordon"), json!({})).await,
                caller.get("/nodes").await,
            ];
            assert_eq!(replies.map(|reply| reply.status), [status; 3], "{mode}");
            let traces = [
                caller.get("/").await.text.contains("href=\"/nodes"),
                caller.get("/api/status").await.ok()["nodes"].is_object(),
                !items(&caller.get("/api/events").await.ok()).is_empty(),
                caller.get("/api/audit").await.text.contains("the node"),
            ];
            assert_eq!(traces, [status == 200; 4], "{mode}");
            if mode != "Full" {
                let refusal = if status == 200 { 403 } else { 404 };
                assert_eq!(
                    [
                        caller.post("/api/nodes", manual.clone()).await.status,
                        caller.delete(&node).await.status
                    ],
                    [refusal; 2]
                );
                assert!(!caller.get("/nodes").await.text.contains("Add a node"));
            }
        }
    }
}
