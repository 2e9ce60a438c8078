//! The drill's destination that is locked out at the start, and must stay so through every fault.

use serde_json::{Value, json};

use super::faults::Replica;
use super::{Broker, beta_rules};
use crate::{Api, text};

/// The balance with which the simulated accounts start.
const OPENING_BALANCE_CENTS: i64 = 10_000_000;
/// This is 6% less, which is beyond the drawdown guard of 5%.
const LOW_BALANCE_CENTS: i64 = 9_400_000;

/// A destination that its drawdown guard has locked out.
pub struct LockOut {
    account: i64,
    route: String,
    /// The lock-outs as the API showed them at the start.
    first: Value,
}

impl LockOut {
    /// Lets the account lose 6%, kills its host once the lock-out is stored, and puts the money back.
    pub async fn trigger(account: i64, profile: &str, broker: &Broker, replicas: &mut [Replica]) -> Self {
        let api = replicas[0].api.clone();
        let mut rules = beta_rules();
        rules["guards"] = json!({"drawdown": "5%"});
        let added = api
            .post(&format!("{profile}/destinations"), json!({"account": account, "rules": rules}))
            .await
            .ok();
        let route = format!("{profile}/destinations/{}", text(&added["id"]));
        api.once(&route, "has a peak", |one| one["watch"]["peak"].is_string()).await;
        broker.set_balance(account, LOW_BALANCE_CENTS).await;
        let locked = api.once(&route, "is locked out", |one| one["watch"]["lockOuts"][0].is_object()).await;

        let host = api.until_hosted(profile, |_| true).await;
        // The replicas are named `r0`, `r1` and so on.
        let index: usize = text(&host["host"])[1..].parse().unwrap();
        let Replica { process, api, .. } = &mut replicas[index];
        process.kill().await;
        broker.set_balance(account, OPENING_BALANCE_CENTS).await;
        process.restart();
        *api = Api::log_in(&api.url).await;
        api.until_hosted(profile, |_| true).await;
        Self { account, route, first: locked["watch"]["lockOuts"].clone() }
    }

    /// Returns how many orders the lock-out has skipped, or `None` if it has changed or has let a trade in.
    pub async fn review(&self, api: &Api, broker: &Broker) -> Option<u64> {
        let now = api.get(&self.route).await.ok();
        let report = api.get(&format!("{}/report", self.route)).await.ok();
        let skips = crate::items(&report["skips"]).iter().find(|skips| skips["cause"] == "lockedOut");
        let has_lasted =
            now["watch"]["lockOuts"] == self.first && broker.ledger(self.account).await.holdings.is_empty();
        if has_lasted { skips?["count"].as_u64() } else { None }
    }
}
