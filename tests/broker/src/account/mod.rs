//! One hedged account. Accepting an order and executing it are separate steps, as at a broker.

mod execution;
mod orders;
mod reads;

use std::collections::BTreeMap;

use cfleet_open_api::wire::{self, AccountType, ExecutionType, Frame, OrderStatus, OrderType, TradeSide};
use serde::{Deserialize, Serialize};

use crate::brokers::{Broker, Listing, OPENING_PRICES};
use crate::{Millis, Refusal};

/// So that an account's id is never mistaken for its number.
const ID_OFFSET: i64 = 40_000_000;
/// Relative levels are in these fractions of a price, whatever the symbol's digits.
pub(crate) const RELATIVE_SCALE: f64 = 100_000.0;

/// How the account behaves from now on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Conditions {
    /// Every order is refused with this code.
    pub refusal: Option<String>,
    /// Its requests vanish, while the connection serves other accounts.
    pub is_deaf: bool,
    /// An order fills in two deals, if it can be split.
    pub fills_in_parts: bool,
    /// What is left after an order's first deal is cancelled.
    pub cancels_the_rest: bool,
}

pub struct Account {
    pub broker: &'static Broker,
    pub id: i64,
    pub number: i64,
    pub kind: AccountType,
    pub currency: &'static str,
    /// In cents.
    pub balance: i64,
    pub conditions: Conditions,
    pub(crate) prices: BTreeMap<&'static str, f64>,
    /// Closed ones and the placeholders of pending orders too.
    pub(crate) positions: BTreeMap<i64, wire::Position>,
    pub(crate) peaks: BTreeMap<i64, i64>,
    pub(crate) orders: BTreeMap<i64, wire::Order>,
    pub(crate) deals: Vec<wire::Deal>,
    /// The `clientMsgId` behind each order that came over the API.
    pub(crate) origins: BTreeMap<i64, String>,
    events: Vec<Frame>,
    now: Millis,
    last_id: i64,
}

impl Account {
    /// Ids start from the time, so a restarted simulator repeats none.
    pub fn new(broker: &'static Broker, number: i64, now: Millis) -> Self {
        Self {
            broker,
            id: ID_OFFSET + number,
            number,
            kind: AccountType::Hedged,
            currency: "USD",
            balance: 10_000_000,
            conditions: Conditions::default(),
            prices: OPENING_PRICES.into(),
            positions: BTreeMap::new(),
            peaks: BTreeMap::new(),
            orders: BTreeMap::new(),
            deals: Vec::new(),
            origins: BTreeMap::new(),
            events: Vec::new(),
            now,
            last_id: now,
        }
    }

    /// Lets time pass, and orders expire.
    pub fn at(&mut self, now: Millis) -> &mut Self {
        self.now = self.now.max(now);
        for id in self.working(|order| order.expiration_timestamp.is_some_and(|at| at <= now)) {
            self.end(id, OrderStatus::Expired, None);
        }
        self
    }

    /// What every client of the account is to be told, in order.
    pub fn take_events(&mut self) -> Vec<Frame> {
        std::mem::take(&mut self.events)
    }

    pub(crate) fn listing(&self, symbol: i64) -> Result<&'static Listing, Refusal> {
        self.broker.listings.iter().find(|listing| listing.id == symbol).ok_or("SYMBOL_NOT_FOUND")
    }

    pub(crate) fn price(&self, symbol: i64) -> f64 {
        self.listing(symbol).map_or(0.0, |listing| listing.round(self.prices[listing.market]))
    }

    fn working(&self, is_wanted: impl Fn(&wire::Order) -> bool) -> Vec<i64> {
        let working = self.orders.values().filter(|order| order.order_status() == OrderStatus::Accepted);
        working.filter(|order| is_wanted(order)).map(|order| order.order_id).collect()
    }

    fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    /// Stores the order, and tells of it and of its position as they now stand.
    fn announce(
        &mut self,
        kind: ExecutionType,
        mut order: wire::Order,
        deal: Option<wire::Deal>,
        client_msg_id: Option<String>,
    ) {
        order.utc_last_update_timestamp = Some(self.now);
        if let Some(position) = self.positions.get(&order.position_id()).filter(|_| !order.closing_order()) {
            let peak = self.peaks.entry(position.position_id).or_default();
            *peak =
                (position.trade_data.volume + order.trade_data.volume - order.executed_volume()).max(*peak);
        }
        let event = wire::ExecutionEvent {
            ctid_trader_account_id: self.id,
            execution_type: kind.into(),
            position: self.positions.get(&order.position_id()).cloned(),
            order: Some(order.clone()),
            deal,
            error_code: None,
            is_server_event: Some(is_protective(&order) && client_msg_id.is_none()),
        };
        self.orders.insert(order.order_id, order);
        self.events.push(Frame { client_msg_id, ..Frame::of(&event) });
    }
}

pub(crate) fn is_protective(order: &wire::Order) -> bool {
    order.order_type() == OrderType::StopLossTakeProfit
}

pub(crate) fn is_pending(order: &wire::Order) -> bool {
    matches!(order.order_type(), OrderType::Limit | OrderType::Stop | OrderType::StopLimit)
}

/// Which way the price must go for this side to gain.
pub(crate) fn direction(data: &wire::TradeData) -> f64 {
    if data.trade_side() == TradeSide::Buy { 1.0 } else { -1.0 }
}
