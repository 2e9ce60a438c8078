//! Watched accounts, on real replicas, Postgres and Docker. The broker and the cTrader CLI are simulated.

mod attribution;
mod console;
mod figures;
mod flattening;
mod guards;

use cfleet_tests::copy::{Broker, watched};
use cfleet_tests::{Api, OWNER, PASSWORD, Process, Rig, Settings, items, until};
use serde_json::{Value, json};

use crate::command_line::{Ran, cfleet};

/// One lot of a currency pair at Alpha and Beta, in hundredths of a unit. A move of 0.01 in EURUSD is worth 1,000 USD.
const LOT: i64 = 10_000_000;

/// A replica with every cTID linked, and a node whose bots trade on the simulated broker. The command line is logged
/// in. The fields are dropped in this order.
struct Desk {
    agent: Process,
    replica: Process,
    api: Api,
    broker: Broker,
    rig: Rig,
}

impl Desk {
    async fn start(settings: Settings<'_>) -> Self {
        Self::with_broker("--accounts 3", settings).await
    }

    async fn with_broker(flags: &str, settings: Settings<'_>) -> Self {
        let rig = Rig::new().await;
        let broker = Broker::start(&rig, &format!("{flags} --agent-data {}", rig.path("n1").display())).await;
        let (replica, api) = broker.replica(&rig, "r0", settings).await;
        let agent = rig.agent("n1", &api, &[("max_instances", "16")]).await;
        for ctid in ["alpha", "beta", "gamma"] {
            broker.link(&api, ctid).await;
        }
        api.add_cbot().await;
        for number in [1001, 1002, 2001] {
            api.post("/api/accounts", json!({"number": number, "ctid": "stand-in"})).await.ok();
        }
        cfleet(&rig, &format!("login {} --email {OWNER}", api.url), PASSWORD).await.ok();
        Self { agent, replica, api: api.in_version_2(), broker, rig }
    }

    async fn cfleet(&self, line: &str) -> Ran {
        cfleet(&self.rig, line, "").await
    }

    /// Watches the account with these flags, and waits until its host has read it.
    async fn watch(&self, account: i64, flags: &str) {
        self.cfleet(&format!("account watch {account} {flags}")).await.ok();
        self.account_once(account, "is watched", |one| {
            let is_judged = flags.is_empty() || one["watch"]["headroom"][0].is_object();
            one["watch"]["waitReason"].is_null() && one["equity"].is_string() && is_judged
        })
        .await;
    }

    async fn account_once(&self, account: i64, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        self.api.once(&format!("/api/trading-accounts/{account}"), what, condition).await
    }

    /// Starts a bot that opens a position five times a second until it holds `hold`. Returns its route.
    async fn bot(&self, name: &str, account: i64, hold: usize) -> String {
        let parameters = json!({"TradeMillis": 200, "Hold": hold});
        self.api
            .act(
                "run",
                "normal",
                json!({"name": name, "account": account, "parameters": parameters, "unchecked": true}),
            )
            .await
    }

    /// Waits until the account's positions have these owners, in any order. An unattributed one has the owner `-`.
    async fn until_owned_by(&self, account: i64, owners: &[&str]) -> Value {
        self.account_once(account, &format!("has positions of {owners:?}"), |one| {
            let name = |position: &Value| position["attribution"]["name"].as_str().unwrap_or("-").to_owned();
            let mut found = Vec::from_iter(items(&one["positions"]).iter().map(name));
            found.sort();
            found == owners
        })
        .await
    }

    async fn open_count(&self, account: i64) -> usize {
        self.broker.ledger(account).await.open().count()
    }

    async fn until_open(&self, account: i64, count: usize) {
        until(&format!("{account} has {count} open"), async || self.open_count(account).await == count).await;
    }

    async fn until_equal_to_the_ledger(&self, account: i64) {
        let mut last = None;
        until("the figures equal the broker's", async || {
            let difference = watched::difference(&self.api, &self.broker, account).await;
            if std::mem::replace(&mut last, difference.clone()) != difference {
                println!("{difference:?}");
            }
            difference.is_none()
        })
        .await;
    }

    async fn restart_replica(&mut self) {
        self.replica.restart();
        self.api = Api::log_in(&self.api.url).await.in_version_2();
    }
}
