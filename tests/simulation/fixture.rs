//! One source and one destination, for examples that are worked out by hand.
//!
//! Every account starts with 100,000. EURUSD is at 1.1, USDJPY at 150, gold at 2,400 and US30 at 42,000.
//! A lot of gold is 100 ounces at Alpha and Gamma and 10 at Beta; of US30 it is 1, 1 and 10 units.

use cfleet_broker_simulator::brokers::accounts;
use cfleet_broker_simulator::{Act, Conditions, Holding, Trigger};
use cfleet_tests::copy::judge::original_of;
use fastrand::Rng;
use serde_json::{Value, from_value, json};

use crate::world::{Event, START, World};

pub const BETA: i64 = 2001;
pub const GAMMA: i64 = 3001;
pub const IN_EUROS: i64 = 3998;

/// A profile that copies from Alpha to one destination. Its methods take volumes in units.
pub struct CopyFixture {
    pub world: World,
}

impl CopyFixture {
    pub fn new(destination: i64, rules: Value) -> Self {
        let mut all = accounts(1, START);
        all.retain(|account| [1001, destination].contains(&account.number));
        let mut fixture = Self { world: World::new(Rng::with_seed(1), all, &[json!({})]) };
        fixture.edit(rules);
        fixture
    }

    pub fn edit(&mut self, mut rules: Value) {
        let names =
            self.world.accounts[1].broker.listings.iter().map(|listing| (listing.market, listing.name));
        rules["symbolMap"] = Value::from_iter(names);
        self.world.destinations[0].rules = from_value(rules).unwrap();
        self.world.reconfigure();
        self.wait();
    }

    pub fn take_over(&mut self, sizing: Value) {
        self.world.destinations[0].rules.sizing = from_value(sizing).unwrap();
        self.world.plan(self.world.now, Event::Takeover);
        self.wait();
    }

    pub fn wait(&mut self) {
        (0..8).for_each(|_| self.world.pass(1000));
    }

    pub fn act(&mut self, account: usize, act: Act) -> i64 {
        let position = self.world.accounts[account].at(self.world.now).act(&act).unwrap();
        self.world.touch(account);
        self.wait();
        position
    }

    pub fn enter(&mut self, symbol: &str, units: f64, stop: Option<f64>, target: Option<f64>) -> i64 {
        self.act(
            0,
            Act::Enter { symbol: symbol.into(), volume: (units * 100.0) as i64, stop, target, label: None },
        )
    }

    pub fn buy(&mut self, units: f64) -> i64 {
        self.enter("EURUSD", units, None, None)
    }

    pub fn place(&mut self, trigger: Trigger, price: f64) -> i64 {
        let stop_loss = Some(1.05);
        let expires_at = Some(self.world.now + 60_000);
        self.act(
            0,
            Act::Place { symbol: "EURUSD".into(), volume: 1_000_000, trigger, price, stop_loss, expires_at },
        )
    }

    /// Adds that many units, or takes them off.
    pub fn resize(&mut self, position: i64, units: i64) {
        let volume = units.abs() * 100;
        self.act(
            0,
            if units > 0 {
                Act::Increase { position, volume }
            } else {
                Act::Close { position, volume: Some(volume) }
            },
        );
    }

    pub fn protect(
        &mut self,
        account: usize,
        position: i64,
        (stop_loss, take_profit): (Option<f64>, Option<f64>),
        is_trailing: bool,
    ) {
        self.act(account, Act::Protect { position, stop_loss, take_profit, is_trailing: Some(is_trailing) });
    }

    pub fn quote(&mut self, accounts: &[usize], price: f64) {
        accounts.iter().for_each(|account| self.world.accounts[*account].set_price("EURUSD", price));
        self.world.follow_equity();
        self.wait();
    }

    pub fn copy(&self, position: i64) -> Option<Holding> {
        self.world.accounts[1].ledger().holdings.into_iter().rfind(|copy| original_of(copy) == Some(position))
    }

    /// Returns the copy's units, which are negative for a sell. Without a copy, it returns the cause of the first skip.
    pub fn outcome(&self, position: i64) -> String {
        let skip = || {
            self.world
                .journal
                .entries
                .iter()
                .find(|entry| entry.trade.0 == position)
                .unwrap()
                .cause
                .unwrap()
                .to_string()
        };
        self.copy(position).map_or_else(skip, |copy| {
            let volume = copy.volume + copy.pending().map_or(0, |order| order.volume);
            (if copy.is_buy { volume } else { -volume } as f64 / 100.0).to_string()
        })
    }

    pub fn set_conditions(&mut self, account: usize, conditions: Conditions) {
        self.world.accounts[account].conditions = conditions;
    }

    /// Crashes the host. What is done before the next takeover happens unseen.
    pub fn crash(&mut self) {
        self.world.hosts.last_mut().unwrap().engine = None;
    }

    /// Whether an alert has all of these words.
    pub fn is_reported(&self, words: &[&str]) -> bool {
        self.world.journal.alerts.iter().any(|alert| words.iter().all(|word| alert.message.contains(word)))
    }

    pub fn levels(&self, position: i64) -> (Option<f64>, Option<f64>, bool) {
        self.copy(position).map(|copy| (copy.stop_loss, copy.take_profit, copy.is_trailing)).unwrap()
    }
}
