//! Judges watched accounts by the simulated broker's ledger: their figures, and their guards under faults.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::Broker;
use crate::{Api, items, text};

/// One lot of EURUSD at Alpha, and ten at Gamma. A move of 0.01 is worth 1,000 USD.
const VOLUME: i64 = 10_000_000;
const OPENING_PRICE: f64 = 1.1;

/// After a round of faults, the figures and the guards get this long to be right.
const SETTLING_TIMEOUT: Duration = Duration::from_secs(60);

/// Reads an amount of the API as cents.
pub fn cents(amount: &Value) -> i64 {
    (text(amount).parse::<f64>().unwrap() * 100.0).round() as i64
}

/// Describes how an account's figures differ from the broker's ledger, if they do.
pub async fn difference(api: &Api, broker: &Broker, account: i64) -> Option<String> {
    let shown = api.get(&format!("/api/trading-accounts/{account}")).await.ok();
    let ledger = broker.ledger(account).await;
    if !shown["problem"].is_null() {
        return Some(format!("{account}: {}", shown["problem"]));
    }
    let since: DateTime<Utc> = text(&shown["today"]["since"]).parse().unwrap();
    let amounts =
        [&shown["balance"], &shown["equity"], &shown["today"]["realized"], &shown["today"]["floating"]];
    let realized = ledger.realized_since(since.timestamp_millis());
    let open = ledger.holdings.iter().filter(|holding| holding.volume > 0).map(|holding| holding.id);

    let ours = (
        amounts.map(cents),
        Vec::from_iter(items(&shown["positions"]).iter().filter_map(|one| one["id"].as_i64())),
    );
    let theirs =
        ([ledger.balance, ledger.equity, realized, ledger.equity - ledger.balance], Vec::from_iter(open));
    (ours != theirs).then(|| format!("{account}: cfleet shows {ours:?}, and the broker has {theirs:?}"))
}

/// Two accounts with a daily loss limit of 500. One loses more than that in each round, and the other never does.
pub struct Guarded {
    /// The account that loses too much.
    pub losing: i64,
    /// The account that comes close to its limit.
    pub surviving: i64,
}

impl Guarded {
    /// Watches both accounts.
    pub async fn watch(&self, api: &Api, broker: &Broker) {
        for account in [self.losing, self.surviving] {
            let route = format!("/api/trading-accounts/{account}");
            api.put(&format!("{route}/watch"), json!({"guards": {"dailyLoss": "500"}})).await.ok();
            api.once(&route, "is guarded", |one| one["watch"]["headroom"][0].is_object()).await;
        }
        broker.open(self.surviving, "EURUSD", VOLUME).await;
    }

    /// Gives the losing account a fresh start, and two positions.
    pub async fn arm(&self, api: &Api, broker: &Broker) {
        let route = format!("/api/trading-accounts/{}", self.losing);
        broker.quote(self.losing, "EURUSD", OPENING_PRICE).await;
        broker.quote(self.surviving, "EURUSD", OPENING_PRICE).await;
        api.post(&format!("{route}/reset-guards"), json!({})).await.ok();
        api.once(&route, "is guarded anew", |one| one["watch"]["headroom"][0].is_object()).await;
        for _ in 0..2 {
            broker.open(self.losing, "EURUSD", VOLUME).await;
        }
    }

    /// Moves the prices, so that one account has lost 600 and the other 450.
    pub async fn trip(&self, broker: &Broker) {
        broker.quote(self.losing, "EURUSD", OPENING_PRICE - 0.003).await;
        broker.quote(self.surviving, "EURUSD", OPENING_PRICE - 0.0045).await;
    }

    /// Waits for the figures of `watched` and for the guards to be right, and describes what is still wrong then.
    pub async fn review(&self, api: &Api, broker: &Broker, watched: &[i64], trips: usize) -> Vec<String> {
        let deadline = Instant::now() + SETTLING_TIMEOUT;
        loop {
            let mut wrong = self.wrong_guards(api, broker, trips).await;
            for account in watched.iter().chain(&[self.losing, self.surviving]) {
                wrong.extend(difference(api, broker, *account).await);
            }
            if wrong.is_empty() || Instant::now() > deadline {
                return wrong;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn wrong_guards(&self, api: &Api, broker: &Broker, trips: usize) -> Vec<String> {
        let losing = api.get(&format!("/api/trading-accounts/{}", self.losing)).await.ok();
        let reported = api.clone().in_version_2().count_events("account.lockedOut").await;
        let checks = [
            (broker.ledger(self.losing).await.open().count() == 0, "the account past its limit is not flat"),
            (losing["watch"]["lockOut"].is_object(), "the account past its limit is not locked out"),
            (items(&losing["flattenings"]).is_empty(), "a flattening has not ended"),
            (
                broker.ledger(self.surviving).await.open().count() == 1,
                "the account within its limit was closed",
            ),
            (reported == trips, &format!("{trips} lock-outs were reported {reported} times")),
        ];
        checks.into_iter().filter(|(is_right, _)| !is_right).map(|(_, flaw)| flaw.to_owned()).collect()
    }
}
