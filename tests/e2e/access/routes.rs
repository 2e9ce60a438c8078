//! Every route of the API, with what it requires of its caller and a request that reaches that check.

use cfleet_tests::{JOIN_TOKEN, PASSWORD};
use serde_json::{Value, json};

/// What a route requires of its caller.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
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
            "GET /api/instances/{id}/monte-carlo.json",
            "GET /api/comparison",
            "GET /api/sweeps/{id}/verdict",
            "GET /api/sweeps/{id}/analysis",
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
            "GET /api/pools",
            "GET /api/join-tokens",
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
            "POST /api/sweeps/{id}/extend",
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
            "POST /api/join-tokens",
            "DELETE /api/join-tokens/{id}",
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

pub struct Route {
    pub access: Access,
    pub method: &'static str,
    /// The path as the OpenAPI document has it, with placeholders such as `{id}`.
    pub path: &'static str,
}

pub fn routes() -> Vec<Route> {
    let mut routes = Vec::new();
    for &(access, lines) in ROUTES {
        for &line in lines {
            let (method, path) = line.split_once(' ').unwrap();
            routes.push(Route { access, method, path });
        }
    }
    routes
}

/// Returns the query that the route requires, if any.
pub fn query(route: &str, ids: &Value) -> String {
    match route.rsplit('/').next().unwrap() {
        "preview" => "?symbol=EURUSD".into(),
        "symbol-suggestions" => "?account=2001".into(),
        "comparison" => format!("?instances={}", cfleet_tests::text(&ids["instances"])),
        _ => String::new(),
    }
}

/// Returns a body that is valid enough to reach the access check. `nowhere` is a URL that nothing listens at.
pub fn body(route: &str, ids: &Value, nowhere: &str) -> Value {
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
        "tokens" | "join-tokens" => json!({"name": "made"}),
        "webhooks" => json!({"name": "made", "format": "json", "url": nowhere}),
        "instances" => json!({"kind": "backtest", "image": "localhost/none"}),
        "sweeps" | "check" => json!({"backtest": backtest}),
        "cbots" => json!({"name": "made", "content": "aGk="}),
        "{name}" => json!({"parameters": {}}),
        "extend" => json!({"budget": 9}),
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
