//! One hedged account. Accepting an order and executing it are separate steps, as at a broker.

mod execution;
mod money;
mod orders;
mod protection;
mod reads;

use std::collections::{BTreeMap, BTreeSet};

use cfleet_ctrader_open_api::wire::{
    self, AccountType, ExecutionType, Frame, OrderStatus, OrderType, TradeSide,
};

use self::money::Costs;
use self::protection::Levels;
use crate::brokers::{Broker, Listing, OPENING_PRICES};
use crate::{Conditions, History, Millis, Refusal, Variant};

/// An account's id is its number plus this, so that one is never mistaken for the other.
const ID_OFFSET: i64 = 40_000_000;
/// Relative levels are in these fractions of a price, whatever the symbol's digits.
pub(crate) const RELATIVE_SCALE: f64 = 100_000.0;

/// One account at a simulated broker, with its own prices and clock.
pub struct Account {
    pub broker: &'static Broker,
    pub id: i64,
    pub number: i64,
    pub kind: AccountType,
    pub currency: &'static str,
    /// The balance in cents.
    pub balance: i64,
    pub balance_version: i64,
    pub conditions: Conditions,
    pub variant: Variant,
    pub(crate) prices: BTreeMap<&'static str, f64>,
    /// Every position, including the closed ones and the placeholders of pending orders.
    pub(crate) positions: BTreeMap<i64, wire::Position>,
    pub(crate) histories: BTreeMap<i64, History>,
    /// The levels that filled positions are about to get, and when.
    coming_levels: BTreeMap<i64, (Millis, Levels)>,
    transfers: Vec<wire::DepositWithdraw>,
    /// The closing orders that were for the whole of their position.
    pub(crate) full_closes: BTreeSet<i64>,
    pub(crate) orders: BTreeMap<i64, wire::Order>,
    pub(crate) deals: Vec<wire::Deal>,
    /// The deals that never filled, which are listed all the same.
    unfilled_deals: Vec<wire::Deal>,
    /// What each open position has cost so far.
    costs: BTreeMap<i64, Costs>,
    /// When each closing deal was made, and by how many cents it moved the balance.
    pub(crate) results: Vec<(Millis, i64)>,
    /// The `clientMsgId` behind each order that came over the API.
    pub(crate) origins: BTreeMap<i64, String>,
    events: Vec<Frame>,
    now: Millis,
    last_id: i64,
}

impl Account {
    /// Creates a hedged account with 100,000 USD. Ids start from the time, so a restarted simulator repeats none.
    pub fn new(broker: &'static Broker, number: i64, now: Millis) -> Self {
        Self {
            broker,
            id: ID_OFFSET + number,
            number,
            kind: AccountType::Hedged,
            currency: "USD",
            balance: 10_000_000,
            balance_version: 1,
            conditions: Conditions::default(),
            variant: Variant::default(),
            prices: OPENING_PRICES.into(),
            positions: BTreeMap::new(),
            histories: BTreeMap::new(),
            coming_levels: BTreeMap::new(),
            transfers: Vec::new(),
            full_closes: BTreeSet::new(),
            orders: BTreeMap::new(),
            deals: Vec::new(),
            unfilled_deals: Vec::new(),
            costs: BTreeMap::new(),
            results: Vec::new(),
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

    /// Returns the events that every client of the account is to get, in order.
    pub fn take_events(&mut self) -> Vec<Frame> {
        std::mem::take(&mut self.events)
    }

    pub(crate) fn listing(&self, symbol: i64) -> Result<&'static Listing, Refusal> {
        self.broker.listings.iter().find(|listing| listing.id == symbol).ok_or("SYMBOL_NOT_FOUND")
    }

    /// Reports to every client that the details of all symbols have changed, in one event for each.
    pub fn change_symbols(&mut self) {
        let change = |listing: &Listing| wire::SymbolChangedEvent {
            ctid_trader_account_id: self.id,
            symbol_id: vec![listing.id],
        };
        self.events.extend(self.broker.listings.iter().map(|listing| Frame::of(&change(listing))));
    }

    fn working(&self, is_wanted: impl Fn(&wire::Order) -> bool) -> Vec<i64> {
        let working = self.orders.values().filter(|order| order.order_status() == OrderStatus::Accepted);
        working.filter(|order| is_wanted(order)).map(|order| order.order_id).collect()
    }

    fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    fn announce(&mut self, kind: ExecutionType, order: wire::Order, origin: Option<String>) {
        let event = self.record(kind, order);
        self.publish(event, origin);
    }

    /// Stores the order, and returns an event with it and its position as they now stand.
    fn record(&mut self, kind: ExecutionType, mut order: wire::Order) -> wire::ExecutionEvent {
        order.utc_last_update_timestamp = Some(self.now);
        let position = self.positions.get(&order.position_id()).cloned();
        if let Some(position) = position.as_ref().filter(|_| !order.closing_order()) {
            let peak = &mut self.histories.entry(position.position_id).or_default().peak;
            *peak =
                (position.trade_data.volume + order.trade_data.volume - order.executed_volume()).max(*peak);
        }
        self.orders.insert(order.order_id, order.clone());
        wire::ExecutionEvent {
            ctid_trader_account_id: self.id,
            execution_type: kind.into(),
            position,
            order: Some(order),
            ..Default::default()
        }
    }

    fn publish(&mut self, mut event: wire::ExecutionEvent, client_msg_id: Option<String>) {
        event.is_server_event =
            Some(event.order.as_ref().is_some_and(is_protective) && client_msg_id.is_none());
        self.events.push(Frame { client_msg_id, ..Frame::of(&event) });
    }
}

pub(crate) fn is_protective(order: &wire::Order) -> bool {
    order.order_type() == OrderType::StopLossTakeProfit
}

fn is_market(order: &wire::Order) -> bool {
    matches!(order.order_type(), OrderType::Market | OrderType::MarketRange)
}

pub(crate) fn is_pending(order: &wire::Order) -> bool {
    matches!(order.order_type(), OrderType::Limit | OrderType::Stop | OrderType::StopLimit)
}

/// Returns 1 for a buy and -1 for a sell, which is the way that the price must go for it to gain.
pub(crate) fn direction(data: &wire::TradeData) -> f64 {
    if data.trade_side() == TradeSide::Buy { 1.0 } else { -1.0 }
}
