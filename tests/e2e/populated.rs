//! A cluster in which the owner has one of everything. The broker and the cTrader CLI are simulated.

use cfleet_tests::copy::{Broker, beta_rules};
use cfleet_tests::{Api, Process, Rig, Settings, text};
use serde_json::{Value, json};

/// A name that would run a script if a page did not escape it.
pub const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// The cluster and the ids of what is in it. The fields are dropped in this order.
pub struct Populated {
    _agent: Process,
    pub replica: Process,
    pub api: Api,
    pub broker: Broker,
    /// The id of one item of each list, by the list's name, such as `instances`.
    pub ids: Value,
    pub rig: Rig,
}

impl Populated {
    pub async fn start(settings: Settings<'_>) -> Self {
        let rig = Rig::new().await;
        let broker = Broker::start(&rig, "").await;
        let hook = rig.address();
        let own = [
            ("copy.redirect_uri", "http://localhost/"),
            ("pool.spare.provider", "metric"),
            ("pool.spare.min_nodes", "1"),
            ("pool.spare.max_nodes", "4"),
            ("pool.spare.max_node_hours_a_day", "20"),
            ("notifications.allowed_networks", &*format!("{}/32", hook.ip())),
        ];
        let (replica, api) = broker.replica(&rig, "r0", &[&own, settings].concat()).await;
        let _agent = rig.agent("n1", &api, &[]).await;
        api.add_cbot().await;
        let make = async |route: &str, body| text(&api.post(route, body).await.ok()["id"]).to_owned();
        let first = async |route| api.all(route, "").await[0]["id"].clone();

        let backtest = json!({"kind": "backtest", "cbot": "demo", "account": 123, "symbol": "EURUSD", "period": "h1",
            "monteCarlo": {"method": "block"},
            "from": "2025-01-01", "to": "2025-03-31", "parameters": {"Mode": 1}});
        let instance = make("/api/instances", backtest.clone()).await;
        let sweep =
            make("/api/sweeps", json!({"backtest": backtest, "vary": {"Fast": "4..8:4", "Slow": [20, 40]}}))
                .await;
        api.put("/api/cbots/demo/parameter-sets/tuned", json!({"parameters": {"Fast": 3}})).await.ok();
        for ctid in ["alpha", "beta"] {
            broker.link(&api, ctid).await;
        }
        let profile = api.profile(1001, &[(2001, beta_rules())]).await;
        api.with_token("script", &[]).await;
        let colleague = api.add_user("colleague", "user").await.get("/api/auth/me").await.ok();
        let profile = api.get(&profile).await.ok();
        let webhook = json!({"name": MARKUP, "format": "slack", "url": format!("http://{hook}/")});
        // Its label is on no node, so the run never starts.
        let run =
            make("/api/instances", json!({"kind": "run", "image": "localhost/none", "labels": ["none"]}))
                .await;
        let rollout = make("/api/rollouts", json!({"instances": [run], "set": {"group": MARKUP}})).await;
        api.put("/api/trading-accounts/1002/watch", json!({"guards": {"dailyLoss": "5%"}})).await.ok();
        let flattening = make("/api/trading-accounts/2002/flatten", json!({})).await;
        let ids = json!({
            "trading-accounts": "1002",
            "flattenings": flattening,
            "join-tokens": make("/api/join-tokens", json!({"name": MARKUP, "pool": "spare", "maxUses": 3})).await,
            "rollouts": rollout,
            "shares": make("/api/shares", json!({"email": colleague["email"], "role": "viewer"})).await,
            "instances": instance,
            "sweeps": sweep,
            "members": "1",
            "journal": "1",
            "parameter-sets": "tuned",
            "users": colleague["id"],
            "profiles": profile["id"],
            "destinations": profile["destinations"][0]["id"],
            "cbots": first("/api/cbots").await,
            "accounts": first("/api/accounts").await,
            "links": first("/api/copy/links").await,
            "nodes": first("/api/nodes").await,
            "tokens": first("/api/tokens").await,
            "webhooks": make("/api/webhooks", webhook).await,
        });
        api.until_state(&format!("/api/instances/{instance}"), "completed").await;
        api.once(&format!("/api/sweeps/{sweep}"), "ends", |sweep| sweep["state"] == "completed").await;
        Self { _agent, replica, api, broker, ids, rig }
    }

    /// Fills each `{…}` with the id for the list before it. The console's `copy` is a list of profiles.
    pub fn path(&self, template: &str) -> String {
        let parts: Vec<_> = template.split('/').collect();
        let fill = |(index, part): (usize, &&str)| {
            if part.starts_with('{') {
                text(&self.ids[parts[index - 1].replace("copy", "profiles")]).to_owned()
            } else {
                (*part).to_owned()
            }
        };
        Vec::from_iter(parts.iter().enumerate().map(fill)).join("/")
    }
}
