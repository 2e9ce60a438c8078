//! Every route, as every role and as another user.

use std::collections::BTreeSet;

use cfleet_tests::{Api, JOIN_TOKEN, PASSWORD, Rig, items, shell, text, tool};
use serde_json::{Value, json};

use crate::console::PAGES;
use crate::populated::Populated;

/// What a route asks for. `own` is of the owner's work, so any other user is told that there is no such thing.
const ROUTES: &str = "
    public: GET /health, GET /alive, GET /version, GET /metrics, POST /api/auth/token, POST /api/auth/session
    agent: POST /api/nodes/register, POST /api/nodes/check
    anyone: GET /api/auth/me, GET /api/cluster, GET /api/events, GET /api/audit, GET /api/tokens, GET /api/notifications,
        POST /api/notifications/read, GET /api/webhooks, GET /api/instances, GET /api/sweeps, GET /api/accounts, GET /api/cbots,
        GET /api/storage, GET /api/copy/consent, GET /api/copy/links, GET /api/copy/profiles
    own: GET /api/instances/{id}, GET /api/instances/{id}/logs, GET /api/instances/{id}/report.json, GET /api/instances/{id}/report.html,
        GET /api/sweeps/{id}, GET /api/sweeps/{id}/ranking, GET /api/sweeps/{id}/ranking.csv, GET /api/sweeps/{id}/ranking.json,
        GET /api/sweeps/{id}/walk-forward, GET /api/sweeps/{id}/members, GET /api/sweeps/{id}/members/{number}/parameters,
        GET /api/accounts/{id}, GET /api/cbots/{id}, POST /api/cbots/{id}/inspect, GET /api/cbots/{id}/parameter-sets,
        GET /api/cbots/{id}/parameter-sets/{name}, GET /api/copy/links/{id}, GET /api/copy/profiles/{id},
        GET /api/copy/profiles/{id}/destinations, GET /api/copy/profiles/{id}/journal, GET /api/copy/profiles/{id}/destinations/{destination},
        GET /api/copy/profiles/{id}/destinations/{destination}/symbols.csv, GET /api/copy/profiles/{id}/destinations/{destination}/report,
        GET /api/copy/profiles/{id}/symbol-suggestions, GET /api/copy/profiles/{id}/preview
    named: POST /api/sweeps/check
    admin-reads: GET /api/status, GET /api/nodes, GET /api/nodes/{id}, GET /api/nodes/{id}/stats, GET /api/users, GET /api/users/{id}
    login: PUT /api/auth/password, POST /api/tokens, DELETE /api/tokens/{id}
    webhooks: POST /api/webhooks, POST /api/webhooks/{id}/test, DELETE /api/webhooks/{id}
    backtest: POST /api/instances, POST /api/instances/{id}/start, POST /api/instances/{id}/stop, POST /api/sweeps, POST /api/sweeps/{id}/pause,
        POST /api/sweeps/{id}/resume, POST /api/sweeps/{id}/retry, POST /api/sweeps/{id}/cancel, POST /api/cbots,
        PUT /api/cbots/{id}/parameter-sets/{name}, DELETE /api/cbots/{id}/parameter-sets/{name}
    trade: GET /api/instances/{id}/home, DELETE /api/instances/{id}/home, POST /api/storage/clear,
        POST /api/sweeps/{id}/members/{number}/run, POST /api/accounts, PUT /api/accounts/{id}/password, DELETE /api/accounts/{id},
        POST /api/copy/links, POST /api/copy/links/{id}/refresh, POST /api/copy/profiles, POST /api/copy/profiles/{id}/destinations,
        PUT /api/copy/profiles/{id}/destinations/{destination}, POST /api/copy/profiles/{id}/journal/{entry}/resolve,
        PUT /api/copy/profiles/{id}/destinations/{destination}/symbols, POST /api/copy/profiles/{id}/destinations/{destination}/reset-guards,
        POST /api/copy/profiles/{id}/destinations/{destination}/lock,
        POST /api/copy/profiles/{id}/destinations/{destination}/pause,
        POST /api/copy/profiles/{id}/destinations/{destination}/flatten,
        POST /api/copy/profiles/{id}/destinations/{destination}/start,
        POST /api/copy/profiles/{id}/start, POST /api/copy/profiles/{id}/pause, POST /api/copy/profiles/{id}/flatten,
        POST /api/copy/profiles/{id}/stop, DELETE /api/copy/profiles/{id}/destinations/{destination}, DELETE /api/copy/profiles/{id},
        DELETE /api/copy/links/{id}
    backtest: DELETE /api/cbots/{id}
    admin: POST /api/cluster/hold, POST /api/cluster/resume, POST /api/users, PATCH /api/users/{id}, POST /api/users/{id}/stop-work,
        POST /api/nodes, POST /api/nodes/{id}/clean, POST /api/nodes/{id}/rotate-secret, POST /api/nodes/{id}/cordon,
        POST /api/nodes/{id}/drain, POST /api/nodes/{id}/uncordon, POST /api/nodes/{id}/revoke
    last: DELETE /api/nodes/{id}, DELETE /api/auth/token, DELETE /api/auth/session";

fn routes() -> Vec<(&'static str, &'static str, &'static str)> {
    let (mut need, mut words, mut routes) = ("", ROUTES.split_whitespace(), Vec::new());
    while let Some(word) = words.next() {
        match word.strip_suffix(':') {
            Some(next) => need = next,
            None => routes.push((need, word, words.next().unwrap().trim_end_matches(','))),
        }
    }
    routes
}

fn query(route: &str) -> &'static str {
    match route.rsplit('/').next().unwrap() {
        "preview" => "?symbol=EURUSD",
        "symbol-suggestions" => "?account=2001",
        _ => "",
    }
}

/// One that gets as far as the check of the caller's right.
fn body(route: &str, nowhere: &str) -> Value {
    let backtest = json!({"kind": "backtest", "cbot": "demo", "account": 123, "symbol": "EURUSD", "period": "h1", "from": "2025-01-01", "to": "2025-01-02"});
    match route.rsplit('/').next().unwrap() {
        "token" | "session" => json!({"email": "owner@example.com", "password": PASSWORD}),
        "password" if route.contains("auth") => json!({"current": "not it", "new": PASSWORD}),
        "password" => json!({"password": "new"}),
        "read" => json!({"upTo": uuid::Uuid::nil()}),
        "tokens" => json!({"name": "made"}),
        "webhooks" => json!({"name": "made", "format": "json", "url": nowhere}),
        "instances" => json!({"kind": "backtest", "image": "localhost/none"}),
        "sweeps" | "check" => json!({"backtest": backtest}),
        "cbots" => json!({"name": "made", "content": "aGk="}),
        "{name}" => json!({"parameters": {}}),
        "run" => json!({"account": 123}),
        "accounts" => json!({"number": 7, "ctid": "made", "password": "p"}),
        "profiles" => json!({"name": "made", "source": 1001}),
        "symbols" => json!({"csv": ""}),
        "clear" => json!({"olderThan": "1d"}),
        "lock" => json!({"duration": "0s"}),
        "destinations" => json!({"account": 2001}),
        "users" => json!({"email": "made@example.com", "password": PASSWORD}),
        "nodes" => json!({"name": "made", "baseUrl": nowhere, "apiSecret": JOIN_TOKEN}),
        _ => json!({}),
    }
}

#[tokio::test]
async fn every_route_lets_in_only_whom_it_should() {
    let cluster = Populated::start(&[]).await;
    let (owner, nowhere) = (&cluster.api, format!("http://{}", cluster.rig.address()));
    let document = owner.get("/api/openapi.json").await.ok();
    let paths = document["paths"].as_object().unwrap().iter();
    let documented = paths.flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let (documented, listed) = (
        BTreeSet::from_iter(documented),
        BTreeSet::from_iter(routes().iter().map(|(_, method, route)| format!("{method} {route}"))),
    );
    assert_eq!(documented.symmetric_difference(&listed).collect::<Vec<_>>(), [""; 0]);

    let callers = [
        ("nobody", Api::new(&owner.url, "wrong")),
        ("viewer", owner.add_user("viewer", "viewer").await),
        ("user", owner.add_user("user", "user").await),
        ("reads", owner.with_token("reads", &[]).await),
        ("backtest", owner.with_token("backtest", &["backtest"]).await),
        ("trade", owner.with_token("trade", &["trade"]).await),
        ("admin", owner.add_user("admin", "admin").await),
        ("owner", owner.clone()),
    ];
    let mut flaws = Vec::new();
    for page in PAGES {
        for (who, api) in &callers[1..] {
            let is_for_admins = page.starts_with("/nodes") || page.starts_with("/users");
            let expected = match *who {
                "viewer" | "user" if is_for_admins => 403,
                "user" | "admin" if page.contains('{') && !is_for_admins => 404,
                _ => 200,
            };
            let status = api.get(&cluster.path(page)).await.status;
            flaws.extend((status != expected).then(|| format!("{page} as {who}: {status}")));
        }
        assert!(callers[0].1.get(&cluster.path(page)).await.text.contains("<h1>Log in"), "{page}");
    }
    for (need, method, route) in routes() {
        let need = if need == "last" && route.contains("nodes") { "admin" } else { need };
        let (is_of_one, mut has_taken_effect) = (route.contains('{'), false);
        let is_personal = is_of_one && ["login", "webhooks"].contains(&need);
        for (who, api) in &callers {
            let (is_stranger, is_token) =
                (["user", "admin"].contains(who), ["reads", "backtest", "trade"].contains(who));
            let refusal: &[u16] = match (need, *who) {
                ("public", _) if route.ends_with("session") => &[403],
                ("public", _) => &[],
                ("agent", _) | (_, "nobody") => &[401],
                ("last", _) if route.ends_with("session") => &[401],
                ("admin" | "admin-reads", "viewer" | "user") => &[403],
                ("admin", _) if is_token => &[403],
                ("admin" | "admin-reads" | "anyone" | "last", _) => &[],
                // What one caller has deleted, the next does not find.
                _ if has_taken_effect && method == "DELETE" => &[403, 404],
                _ if is_of_one && is_stranger || is_personal && *who == "viewer" => &[404],
                _ if is_stranger && route.starts_with("/api/sweeps") => &[400],
                ("login" | "webhooks", _) if is_token => &[403],
                ("webhooks" | "backtest" | "trade", "viewer") => &[403],
                ("backtest", "trade") if route == "/api/cbots" => &[],
                ("backtest" | "trade", _) if is_token && need != *who => &[403],
                _ => &[],
            };
            let reply = api.call(method, &(cluster.path(route) + query(route)), &body(route, &nowhere)).await;
            let is_let_in = ![401, 403, 404, 429].contains(&reply.status) && reply.status < 500
                || reply.text.contains("does not walk")
                || reply.text.contains("Only a run has")
                || has_taken_effect && reply.status == 404;
            has_taken_effect |= method == "DELETE" && reply.status == 204;
            if if refusal.is_empty() { !is_let_in } else { !refusal.contains(&reply.status) } {
                flaws.push(format!("{method} {route} as {who}: {} {:.120}", reply.status, reply.text));
            }
            if need == "anyone"
                && is_stranger
                && !route.contains("audit")
                && !(*who == "admin" && route.ends_with("events"))
            {
                let shown = reply.text;
                flaws.extend(
                    cluster
                        .ids
                        .as_object()
                        .unwrap()
                        .values()
                        .map(text)
                        .filter(|id| id.len() > 30 && shown.contains(id))
                        .map(|id| format!("{route} shows {who} {id}")),
                );
            }
        }
    }
    assert!(flaws.is_empty(), "{}", flaws.join("\n"));
}

#[tokio::test]
async fn one_rule_decides_who_sees_nodes_and_agents_register_whatever_it_says() {
    let rig = Rig::new().await;
    let (_full, api) = rig.replica(&[]).await;
    let admin = api.add_user("admin", "admin").await;
    let manual =
        json!({"name": "m1", "baseUrl": format!("http://{}", rig.address()), "apiSecret": JOIN_TOKEN});
    for (index, (mode, only_owner, statuses)) in
        [("Monitor", "false", [200, 200]), ("Full", "true", [200, 403]), ("Hidden", "false", [404, 404])]
            .into_iter()
            .enumerate()
    {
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

/// The routes that take an address are left out, so that nothing made up is called.
#[tokio::test]
async fn schemathesis_finds_no_server_error() {
    let cluster = Populated::start(&[]).await;
    let Populated { api, rig, .. } = &cluster;
    // Made-up instances must not run, nor may made-up requests end the hold or the login.
    api.post("/api/cluster/hold", json!({})).await.ok();
    let excluded = ["add_node", "add_webhook", "resume", "log_out", "close_session", "inspect_cbot"];
    let excluded = String::from_iter(excluded.map(|id| format!(" --exclude-operation-id {id}")));
    let examples = std::env::var("EXAMPLES").unwrap_or("10".into());
    let mut settings = String::new();
    for (list, id) in cluster.ids.as_object().unwrap().iter().filter(|(list, _)| {
        !["members", "journal", "parameter-sets", "destinations"].contains(&list.as_str())
    }) {
        settings += &format!(
            "[[operations]]\ninclude-path-regex = '/{list}/'\nexclude-method = 'DELETE'\nparameters = {{ id = {id} }}\n"
        );
    }
    std::fs::write(rig.path("schemathesis.toml"), settings).unwrap();
    let report = shell(&format!(
        "cd {}; {}/bin/schemathesis run {}/api/openapi.json --header 'Authorization: Bearer {}' --checks not_a_server_error \
         --phases fuzzing --max-examples {examples} --seed 1 --no-color --no-shrink --warnings off{excluded} >report || {{ cat report >&2; exit 1; }}; cat report",
        rig.path("").display(), tool("clients").display(), api.url, api.token
    ))
    .await;
    println!("{report}");
    assert!(report.contains("No issues found") && !cluster.replica.log().contains("panicked"));
    api.get("/api/auth/me").await.ok();
}
