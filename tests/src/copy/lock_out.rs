//! The drill's destination that is locked out at the start, and must stay so through every fault.

use serde_json::{Value, json};

use super::faults::Replica;
use super::{Broker, beta_rules};
use crate::{Api, text};

/// In cents. The simulated accounts start with the first.
const BALANCES: [i64; 2] = [10_000_000, 9_400_000];

pub struct LockOut {
    account: i64,
    route: String,
    /// As the API showed it.
    first: Value,
}

impl LockOut {
    /// Lets the account lose 6%, kills its host once the lock-out is stored, and puts the money back.
    pub async fn bring_about(account: i64, profile: &str, broker: &Broker, replicas: &mut [Replica]) -> Self {
        let (api, mut rules) = (replicas[0].api.clone(), beta_rules());
        rules["guards"] = json!({"drawdown": "5%"});
        let added = api
            .post(&format!("{profile}/destinations"), json!({"account": account, "rules": rules}))
            .await
            .ok();
        let route = format!("{profile}/destinations/{}", text(&added["id"]));
        api.once(&route, "has a peak", |one| one["watch"]["peak"].is_string()).await;
        broker.set_balance(account, BALANCES[1]).await;
        let locked = api.once(&route, "is locked out", |one| one["watch"]["lockOuts"][0].is_object()).await;

        let host = api.until_hosted(profile, |_| true).await;
        let Replica { process, api, .. } = &mut replicas[text(&host["host"])[1..].parse::<usize>().unwrap()];
        process.kill().await;
        broker.set_balance(account, BALANCES[0]).await;
        process.revive();
        *api = Api::log_in(&api.url).await;
        api.until_hosted(profile, |_| true).await;
        Self { account, route, first: locked["watch"]["lockOuts"].clone() }
    }

    /// How many trades it has kept out, unless it has changed or let one in.
    pub async fn review(&self, api: &Api, broker: &Broker) -> Option<u64> {
        let (now, report) =
            (api.get(&self.route).await.ok(), api.get(&format!("{}/report", self.route)).await.ok());
        let skips = crate::items(&report["skips"]).iter().find(|skips| skips["cause"] == "lockedOut");
        let has_held =
            now["watch"]["lockOuts"] == self.first && broker.ledger(self.account).await.holdings.is_empty();
        skips?["count"].as_u64().filter(|_| has_held)
    }
}
