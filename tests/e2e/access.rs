//! Calls every route and opens every page as each kind of caller, and checks who is let in.

use std::collections::BTreeSet;

use cfleet_tests::{Api, JOIN_TOKEN, PASSWORD, Reply, Rig, items, shell, text, tool};
use serde_json::{Value, json};

use crate::console::PAGES;
use crate::populated::Populated;

/// What a route requires of its caller.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Access {
    /// The route needs no token.
    Public,
    /// The route needs an agent's secret, which no user has.
    Agent,
    /// Every caller with a valid token may use the route, and sees only what they are entitled to.
    AnyUser,
    /// The route reads the owner's work. A user who may not see that is told that there is no such thing.
    ReadWork,
    /// The route changes nothing, but its body names the owner's cBot.
    CheckWork,
    /// The route needs the role of an admin. An admin's API token will do.
    AdminRead,
    /// The route needs a login. An API token will not do.
    Login,

    /// The route is closed to viewers and operators, and an API token needs the scope `backtest`.
    Backtest,
    /// The route is closed to viewers and operators, and an API token needs the scope `trade`.
    Trade,
    /// The route is like one of `Backtest`, and open to operators too.
    StopBacktest,
    /// The route is like one of `Trade`, and open to operators too.
    StopTrading,
    /// The route needs the owner's login.
    OwnerWrite,
    /// The route needs an admin's login.
    AdminWrite,
    /// The route ends the caller's own login or token.
    LogOut,
}

/// Every route of the API. They are called in this order, so a route that deletes something comes after all routes
/// that need it.
const ROUTES: &[(Access, &[&str])] = &[
    (
        Access::Public,
        &[
            "GET /health",
            "GET /alive",
            "GET /version",
            "GET /metrics",
            "POST /api/auth/token",
            "POST /api/auth/session",
        ],
    ),
    (Access::Agent, &["POST /api/nodes/register", "POST /api/nodes/check"]),
    (
        Access::AnyUser,
        &[
            "GET /api/auth/me",
            "GET /api/cluster",
            "GET /api/events",
            "GET /api/audit",
            "GET /api/tokens",
            "GET /api/notifications",
            "POST /api/notifications/read",
            "GET /api/webhooks",
            "GET /api/instances",
            "GET /api/sweeps",
            "GET /api/rollouts",
            "GET /api/shares",
            "GET /api/accounts",
            "GET /api/cbots",
            "GET /api/storage",
            "GET /api/copy/consent",
            "GET /api/copy/links",
            "GET /api/copy/profiles",
            "GET /api/trading-accounts",
            "GET /api/flattenings",
            "GET /api/pnl",
        ],
    ),
    (
        Access::ReadWork,
        &[
            "GET /api/instances/{id}",
            "GET /api/instances/{id}/logs",
            "GET /api/instances/{id}/revisions",
            "GET /api/rollouts/{id}",
            "GET /api/instances/{id}/report.json",
            "GET /api/instances/{id}/report.html",
            "GET /api/sweeps/{id}",
            "GET /api/sweeps/{id}/ranking",
            "GET /api/sweeps/{id}/ranking.csv",
            "GET /api/sweeps/{id}/ranking.json",
            "GET /api/sweeps/{id}/walk-forward",
            "GET /api/sweeps/{id}/members",
            "GET /api/sweeps/{id}/members/{number}/parameters",
            "GET /api/accounts/{id}",
            "GET /api/cbots/{id}",
            "POST /api/cbots/{id}/inspect",
            "GET /api/cbots/{id}/parameter-sets",
            "GET /api/cbots/{id}/parameter-sets/{name}",
            "GET /api/copy/links/{id}",
            "GET /api/copy/profiles/{id}",
            "GET /api/copy/profiles/{id}/destinations",
            "GET /api/copy/profiles/{id}/journal",
            "GET /api/copy/profiles/{id}/destinations/{destination}",
            "GET /api/copy/profiles/{id}/destinations/{destination}/symbols.csv",
            "GET /api/copy/profiles/{id}/destinations/{destination}/report",
            "GET /api/copy/profiles/{id}/symbol-suggestions",
            "GET /api/copy/profiles/{id}/preview",
            "GET /api/copy/profiles/{id}/status",
            "GET /api/trading-accounts/{login}",
            "GET /api/trading-accounts/{login}/trades",
            "GET /api/trading-accounts/{login}/equity",
            "GET /api/flattenings/{id}",
            "GET /api/instances/{id}/drift",
        ],
    ),
    (Access::CheckWork, &["POST /api/sweeps/check"]),
    (
        Access::AdminRead,
        &[
            "GET /api/status",
            "GET /api/nodes",
            "GET /api/nodes/{id}",
            "GET /api/nodes/{id}/stats",
            "GET /api/users",
            "GET /api/users/{id}",
        ],
    ),
    (
        Access::Login,
        &[
            "PUT /api/auth/password",
            "POST /api/tokens",
            "DELETE /api/tokens/{id}",
            "POST /api/auth/second-factor",
            "POST /api/auth/second-factor/confirm",
            "POST /api/auth/second-factor/remove",
            "POST /api/shares",
            "PATCH /api/shares/{id}",
            "DELETE /api/shares/{id}",
            "POST /api/webhooks",
            "POST /api/webhooks/{id}/test",
            "DELETE /api/webhooks/{id}",
        ],
    ),
    (Access::OwnerWrite, &["PUT /api/cluster/second-factor"]),
    (
        Access::StopBacktest,
        &[
            "POST /api/instances/{id}/stop",
            "POST /api/instances/batch",
            "POST /api/sweeps/{id}/pause",
            "POST /api/sweeps/{id}/cancel",
        ],
    ),
    (
        Access::StopTrading,
        &[
            "POST /api/rollouts/{id}/pause",
            "POST /api/rollouts/{id}/cancel",
            "POST /api/copy/profiles/{id}/destinations/{destination}/pause",
            "POST /api/copy/profiles/{id}/destinations/{destination}/flatten",
            "POST /api/copy/profiles/{id}/flatten",
            "POST /api/trading-accounts/{login}/flatten",
            "POST /api/instances/{id}/flatten",
            "POST /api/panic",
            "POST /api/copy/profiles/{id}/stop",
        ],
    ),
    (
        Access::Backtest,
        &[
            "POST /api/instances",
            "POST /api/instances/{id}/start",
            "POST /api/sweeps",
            "POST /api/sweeps/{id}/resume",
            "POST /api/sweeps/{id}/retry",
            "POST /api/cbots",
            "PUT /api/cbots/{id}/parameter-sets/{name}",
            "DELETE /api/cbots/{id}/parameter-sets/{name}",
        ],
    ),
    (
        Access::Trade,
        &[
            "GET /api/instances/{id}/home",
            "DELETE /api/instances/{id}/home",
            "POST /api/storage/clear",
            "POST /api/instances/{id}/drift",
            "POST /api/flattenings/{id}/cancel",
            "PUT /api/trading-accounts/{login}/watch",
            "POST /api/trading-accounts/{login}/reset-guards",
            "DELETE /api/trading-accounts/{login}/watch",
            "POST /api/rollouts/plan",
            "POST /api/rollouts",
            "POST /api/rollouts/{id}/resume",
            "GET /api/desk",
            "POST /api/desk/plan",
            "POST /api/desk/apply",
            "PUT /api/cbots/{id}/pin",
            "DELETE /api/cbots/{id}/pin",
            "POST /api/sweeps/{id}/members/{number}/run",
            "POST /api/accounts",
            "PUT /api/accounts/{id}/password",
            "DELETE /api/accounts/{id}",
            "POST /api/copy/links",
            "POST /api/copy/links/{id}/refresh",
            "POST /api/copy/profiles",
            "POST /api/copy/profiles/{id}/destinations",
            "PUT /api/copy/profiles/{id}/destinations/{destination}",
            "POST /api/copy/profiles/{id}/journal/{entry}/resolve",
            "PUT /api/copy/profiles/{id}/destinations/{destination}/symbols",
            "POST /api/copy/profiles/{id}/destinations/{destination}/reset-guards",
            "POST /api/copy/profiles/{id}/destinations/{destination}/lock",
            "POST /api/copy/profiles/{id}/destinations/{destination}/start",
            // The profile is not running, so pausing it is a start.
            "POST /api/copy/profiles/{id}/pause",
            "POST /api/copy/profiles/{id}/start",
            "DELETE /api/copy/profiles/{id}/destinations/{destination}",
            "DELETE /api/copy/profiles/{id}",
            "DELETE /api/copy/links/{id}",
        ],
    ),
    (Access::Backtest, &["DELETE /api/cbots/{id}"]),
    (
        Access::AdminWrite,
        &[
            "POST /api/cluster/hold",
            "POST /api/cluster/resume",
            "POST /api/users",
            "PATCH /api/users/{id}",
            "POST /api/users/{id}/stop-work",
            "POST /api/nodes",
            "POST /api/nodes/{id}/clean",
            "POST /api/nodes/{id}/rotate-secret",
            "POST /api/nodes/{id}/cordon",
            "POST /api/nodes/{id}/drain",
            "POST /api/nodes/{id}/uncordon",
            "POST /api/nodes/{id}/revoke",
            "DELETE /api/nodes/{id}",
        ],
    ),
    (Access::LogOut, &["DELETE /api/auth/token", "DELETE /api/auth/session"]),
];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Caller {
    /// This caller's token is wrong.
    Nobody,
    /// This viewer may read the owner's work.
    Viewer,
    /// These three are users with a share in the owner's desk, and name that desk.
    DeskViewer,
    Operator,
    Trader,
    User,
    /// This is an API token of the owner's that has no scope.
    ReadToken,
    /// This is an API token of the owner's that has the scope `backtest`.
    BacktestToken,
    /// This is an API token of the owner's that has the scope `trade`.
    TradeToken,
    Admin,
    Owner,
}

impl Caller {
    /// Returns whether the owner's work is hidden from the caller.
    fn is_stranger(self) -> bool {
        matches!(self, Self::User | Self::Admin)
    }

    fn is_token(self) -> bool {
        matches!(self, Self::ReadToken | Self::BacktestToken | Self::TradeToken)
    }

    fn is_below_admin(self) -> bool {
        self.is_colleague() || self == Self::User
    }

    fn is_colleague(self) -> bool {
        matches!(self, Self::Viewer | Self::DeskViewer | Self::Operator | Self::Trader)
    }
}

#[derive(Debug, Clone, Copy)]
enum Expected {
    /// The request passes the access check. It may still fail for another reason, such as a conflict.
    Allowed,
    /// The request is refused with one of these statuses.
    Refused(&'static [u16]),
}

const BAD_REQUEST: Expected = Expected::Refused(&[400]);
const UNAUTHORIZED: Expected = Expected::Refused(&[401]);
const FORBIDDEN: Expected = Expected::Refused(&[403]);
const NOT_FOUND: Expected = Expected::Refused(&[404]);
const FORBIDDEN_OR_NOT_FOUND: Expected = Expected::Refused(&[403, 404]);

/// Whether an earlier caller of the same route has deleted what the route names.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    Exists,
    Deleted,
}

struct Route {
    access: Access,
    method: &'static str,
    /// The path as the OpenAPI document has it, with placeholders such as `{id}`.
    path: &'static str,
}

fn routes() -> Vec<Route> {
    let mut routes = Vec::new();
    for &(access, lines) in ROUTES {
        for &line in lines {
            let (method, path) = line.split_once(' ').unwrap();
            routes.push(Route { access, method, path });
        }
    }
    routes
}

impl Route {
    /// Returns what the route must answer to the caller.
    fn expected(&self, caller: Caller, target: Target) -> Expected {
        // A session is a browser's login, which needs a CSRF token and a cookie. No caller here sends either.
        let is_for_browsers = self.path.ends_with("session");
        match self.access {
            Access::Public if is_for_browsers => FORBIDDEN,
            Access::Public => Expected::Allowed,
            Access::Agent => UNAUTHORIZED,
            _ if caller == Caller::Nobody => UNAUTHORIZED,
            Access::LogOut if is_for_browsers => UNAUTHORIZED,
            Access::AdminRead | Access::AdminWrite if caller.is_below_admin() => FORBIDDEN,
            Access::AdminWrite if caller.is_token() => FORBIDDEN,
            Access::OwnerWrite if caller != Caller::Owner => FORBIDDEN,
            Access::AdminRead
            | Access::AdminWrite
            | Access::OwnerWrite
            | Access::AnyUser
            | Access::LogOut => Expected::Allowed,
            _ => self.expected_for_owned_things(caller, target),
        }
    }

    /// Returns what a route must answer that is about things which belong to one user.
    fn expected_for_owned_things(&self, caller: Caller, target: Target) -> Expected {
        if target == Target::Deleted {
            FORBIDDEN_OR_NOT_FOUND
        } else if self.is_hidden_from(caller) {
            NOT_FOUND
        } else if caller.is_stranger() && self.path.starts_with("/api/sweeps") {
            // The body names the owner's cBot, which a stranger does not have.
            BAD_REQUEST
        } else if self.is_permitted_to(caller) {
            Expected::Allowed
        } else {
            FORBIDDEN
        }
    }

    /// Returns whether the path names something of the owner's that the caller may not know of.
    fn is_hidden_from(&self, caller: Caller) -> bool {
        let names_it_in_the_body =
            ["/api/instances/batch", "/api/rollouts", "/api/rollouts/plan"].contains(&self.path);
        let names_one_thing = self.path.contains('{') || names_it_in_the_body;
        // A colleague sees the owner's work, but not the owner's tokens, webhooks and other shares.
        names_one_thing && (caller.is_stranger() || (self.access == Access::Login && caller.is_colleague()))
    }

    /// Returns whether the caller's role and scopes are enough for the route.
    fn is_permitted_to(&self, caller: Caller) -> bool {
        match (self.access, caller) {
            (Access::ReadWork | Access::CheckWork, _) => true,
            (Access::Login, Caller::Viewer) => self.path != "/api/shares",
            (Access::Login, _) => !caller.is_token(),
            (_, Caller::Viewer | Caller::DeskViewer) => false,
            (_, Caller::Operator) => matches!(self.access, Access::StopBacktest | Access::StopTrading),
            (Access::Backtest | Access::StopBacktest, Caller::BacktestToken) => true,
            (Access::Trade | Access::StopTrading, Caller::TradeToken) => true,
            // Either scope is enough to upload a cBot.
            (Access::Backtest, Caller::TradeToken) => self.path == "/api/cbots",
            _ => !caller.is_token(),
        }
    }

    /// Returns whether the reply to this caller must not contain any id of the owner's.
    fn must_hide_ids_from(&self, caller: Caller) -> bool {
        // The audit trail and an admin's events may rightly name what others have made.
        let may_name_others =
            self.path.contains("audit") || (caller == Caller::Admin && self.path.ends_with("events"));
        self.access == Access::AnyUser && caller.is_stranger() && !may_name_others
    }
}

/// Returns whether the reply shows that the request has passed the access check.
fn was_let_in(reply: &Reply, target: Target) -> bool {
    let is_refusal = [401, 403, 404, 429].contains(&reply.status) || reply.status >= 500;
    // The owner's sweep is no walk-forward, and the owner's instance is no run, so these parts of them do not exist.
    let lacks_that_part = reply.text.contains("does not walk") || reply.text.contains("Only a run has");
    let is_gone = target == Target::Deleted && reply.status == 404;
    !is_refusal || lacks_that_part || is_gone
}

/// Returns the status with which a page of the console must answer a caller who has a valid token.
fn expected_page_status(page: &str, caller: Caller) -> u16 {
    let is_for_admins = page.starts_with("/nodes") || page.starts_with("/users");
    if is_for_admins && caller.is_below_admin() {
        403
    } else if !is_for_admins && page.contains('{') && caller.is_stranger() {
        404
    } else {
        200
    }
}

/// Returns the query that the route requires, if any.
fn query(route: &str) -> &'static str {
    match route.rsplit('/').next().unwrap() {
        "preview" => "?symbol=EURUSD",
        "symbol-suggestions" => "?account=2001",
        _ => "",
    }
}

/// Returns a body that is valid enough to reach the access check. `nowhere` is a URL that nothing listens at.
fn body(route: &str, ids: &Value, nowhere: &str) -> Value {
    let backtest = json!({"kind": "backtest", "cbot": "demo", "account": 123, "symbol": "EURUSD", "period": "h1",
        "from": "2025-01-01", "to": "2025-01-02"});
    match route.rsplit('/').next().unwrap() {
        "token" | "session" => json!({"email": "owner@example.com", "password": PASSWORD}),
        "password" if route.contains("auth") => json!({"current": "not it", "new": PASSWORD}),
        "password" => json!({"password": "new"}),
        "second-factor" if route.contains("cluster") => json!({"isRequired": false}),
        "second-factor" => json!({"password": PASSWORD}),
        "confirm" => json!({"code": "wrong"}),
        "remove" => json!({"password": PASSWORD, "code": "wrong"}),
        "shares" => json!({"email": "nobody@example.com", "role": "viewer"}),
        "{id}" if route.contains("shares") => json!({"isNotified": true}),
        "batch" => json!({"action": "stop", "instances": [ids["instances"]]}),
        "plan" | "apply" if route.contains("desk") => json!({"file": "made", "desk": {}}),
        "plan" | "rollouts" => json!({"instances": [ids["instances"]], "set": {}}),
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
    let address = cluster.path(path) + query(path);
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

/// The routes that take an address are left out, so that nothing made up is called.
#[tokio::test]
async fn schemathesis_finds_no_server_error() {
    let cluster = Populated::start(&[]).await;
    let Populated { api, rig, .. } = &cluster;
    // Made-up instances must not run, nor may made-up requests end the hold or the login.
    api.post("/api/cluster/hold", json!({})).await.ok();
    let excluded = [
        "add_node",
        "add_webhook",
        "resume",
        "log_out",
        "close_session",
        "inspect_cbot",
        "require_second_factor",
    ];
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
        "cd {}; {}/bin/schemathesis run {}/api/openapi.json --header 'Authorization: Bearer {}' \
         --checks not_a_server_error --phases fuzzing --max-examples {examples} --seed 1 --no-color \
         --no-shrink --warnings off{excluded} >report || {{ cat report >&2; exit 1; }}; cat report",
        rig.path("").display(),
        tool("clients").display(),
        api.url,
        api.token
    ))
    .await;
    println!("{report}");
    assert!(report.contains("No issues found") && !cluster.replica.log().contains("panicked"));
    api.get("/api/auth/me").await.ok();
}
