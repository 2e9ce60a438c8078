//! What a broker reports of an account: positions, orders, deals, and the events that change them.

use cfleet_types::keyword;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{BalanceVersion, DealId, OrderId, PositionId, Price, Side, SymbolId, Time, Volume};

/// A position's stop loss and take profit, which are called its levels.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StopLevels {
    /// The price at which the broker closes the position to limit a loss.
    pub stop_loss: Option<Price>,
    /// The price at which the broker closes the position to take its profit.
    pub take_profit: Option<Price>,
    /// Whether the broker moves the stop loss after the price.
    pub is_trailing: bool,
}

impl StopLevels {
    /// Whether there is neither a stop loss nor a take profit.
    pub fn is_empty(self) -> bool {
        self.stop_loss.or(self.take_profit).is_none()
    }

    /// Returns the same take profit with the stop of `other`, trailing or not.
    pub fn with_stop_of(self, other: Self) -> Self {
        Self { take_profit: self.take_profit, ..other }
    }

    /// Whether both have the same stop loss, and both trail or neither does.
    pub fn has_stop_of(self, other: Self) -> bool {
        self == self.with_stop_of(other)
    }
}

impl std::fmt::Display for StopLevels {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [stop_loss, take_profit] = [self.stop_loss, self.take_profit]
            .map(|level| level.map_or("none".into(), |price| price.to_string()));
        let stop = if self.is_trailing { "Trailing stop" } else { "Stop" };
        write!(f, "{stop} loss {stop_loss}, take profit {take_profit}")
    }
}

/// Levels as distances from an order's fill, which is the only form that a market order takes them in.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Distances {
    /// How far the stop loss is from the fill.
    pub stop_loss: Option<Price>,
    /// How far the take profit is from the fill.
    pub take_profit: Option<Price>,
    /// Whether the stop loss trails.
    pub is_trailing: bool,
}

impl Distances {
    /// Returns the levels of a position on that side that has opened at `entry`.
    pub fn from(self, entry: Price, side: Side) -> StopLevels {
        let stop_loss = self.stop_loss.and_then(|distance| entry.checked_sub(side.signed(distance)));
        let take_profit = self.take_profit.and_then(|distance| entry.checked_add(side.signed(distance)));
        StopLevels { stop_loss, take_profit, is_trailing: self.is_trailing && stop_loss.is_some() }
    }

    /// Does the reverse of [`Self::from`]. Returns `None` if `entry` has reached one of the levels.
    pub fn to(levels: StopLevels, entry: Price, side: Side) -> Option<Self> {
        let stop_loss = levels.stop_loss.map(|stop| side.signed(entry.saturating_sub(stop)));
        let take_profit = levels.take_profit.map(|target| side.signed(target.saturating_sub(entry)));
        let is_between = stop_loss.into_iter().chain(take_profit).all(|distance| distance > Price::ZERO);
        is_between.then_some(Self { stop_loss, take_profit, is_trailing: levels.is_trailing })
    }
}

/// One trade of a hedged account, which can have several in one symbol.
#[derive(Debug, Clone, PartialEq)]
pub struct Position {
    /// The broker's id, which stays the same when the position grows, shrinks or is reversed.
    pub id: PositionId,
    /// What it trades.
    pub symbol: SymbolId,
    /// Whether it is long or short.
    pub side: Side,
    /// Its present size, which is zero once it is closed.
    pub volume: Volume,
    /// The average price of its entries.
    pub price: Option<Price>,
    /// The margin that it uses, in the deposit currency.
    pub margin: Decimal,
    /// The text that its opening order carried. A copy's is a [`Label`](crate::Label).
    pub label: String,
    /// The type of the order that opened it. A snapshot does not say, and only the event of the first fill does.
    pub origin: Option<OrderType>,
    /// Its stop loss and take profit, which cTrader calls its protection.
    pub protection: StopLevels,
    /// Until then the broker may still be setting the levels, and `protection` is only what they are expected to be.
    pub awaits_levels_until: Option<Time>,
    /// When it opened, or was last reversed.
    pub opened_at: Time,
    /// When it was last reversed, if its deals show that.
    pub reversed_at: Option<Time>,
    /// When it last changed, by the broker's clock.
    pub updated_at: Time,
    /// The deal that brought it to this volume. A snapshot does not say, and a cancellation may not.
    pub deal: Option<Deal>,
    /// When it last grew, as far as is known.
    pub grown_at: Time,
    /// When the event of its latest fill arrived, by this host's clock.
    pub received_at: Option<Time>,
}

/// One fill of an order. An order may fill in several deals.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Deal {
    /// The broker's id, which orders the deals of one millisecond.
    pub id: DealId,
    /// Whether it bought or sold.
    pub side: Side,
    /// How much it filled.
    pub volume: Volume,
    /// The price of the fill.
    pub price: Option<Price>,
    /// When it filled, by the broker's clock.
    pub at: Time,
    /// A deal that closes volume changes the balance, and gives it this version.
    pub balance_version: Option<BalanceVersion>,
}

/// A change of the balance that is not a deal.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Transfer {
    /// The version that the change gave the balance.
    pub balance_version: BalanceVersion,
    /// The sum deposited, which is negative for a withdrawal. It is zero for a fee, a dividend or another result of
    /// trading.
    pub amount: Decimal,
}

/// An instruction to trade, as the broker has it.
#[derive(Debug, Clone, PartialEq)]
pub struct Order {
    /// The broker's id for the order.
    pub id: OrderId,
    /// Whether it fills at the market or waits for a price.
    pub kind: OrderType,
    /// The position that it opens, adds to or closes. A pending order has its position's id before it fills.
    pub position: Option<PositionId>,
    /// What it trades.
    pub symbol: SymbolId,
    /// Whether it buys or sells.
    pub side: Side,
    /// How much was ordered.
    pub volume: Volume,
    /// How much of that has filled.
    pub filled: Volume,
    /// The price at which it filled, once it has.
    pub fill_price: Option<Price>,
    /// Whether it is still working, or how it ended.
    pub status: OrderStatus,
    /// The error code with which it was rejected, if the broker gave one.
    pub error_code: Option<String>,
    /// Whether it closes all or a part of its position.
    pub is_closing: bool,
    /// The text that it carries. That of an order which opens or adds to a copy is a [`Label`](crate::Label).
    pub label: String,
    /// The levels that it was given as distances from its fill.
    pub distances: Distances,
    /// The terms of a pending order. This is `None` for a market order.
    pub pending: Option<Pending>,
    /// When it was placed, by the broker's clock.
    pub created_at: Time,
    /// When it last changed, by the broker's clock.
    pub updated_at: Time,
}

impl Order {
    /// Returns the levels that its position gets if it fills at that price.
    pub fn levels_from(&self, price: Price) -> StopLevels {
        let measured = self.distances.from(price, self.side);
        match self.pending {
            Some(terms) if measured.is_empty() => terms.protection,
            _ => measured,
        }
    }

    /// Returns why the order has ended without filling in full, or `None` if it has filled or is still working.
    pub fn failure(&self) -> Option<String> {
        if self.status == OrderStatus::Working || self.filled >= self.volume {
            return None;
        }
        let outcome = if self.filled > Volume::ZERO { "filled only a part of it" } else { "did not fill it" };
        let code = self.error_code.as_ref().map(|code| format!(": {code}")).unwrap_or_default();
        Some(format!("The broker accepted the order and {outcome}{code}"))
    }
}

keyword! {
    /// How an order fills.
    OrderType {
        /// It fills at once, at any price.
        Market = "market",
        /// It fills at once, unless the price has slipped beyond a range.
        MarketRange = "marketRange",
        /// It waits for its price or a better one.
        Limit = "limit",
        /// It waits until the market moves through its price, and then fills at any price.
        Stop = "stop",
        /// It waits like a stop order, and then fills only within a range.
        StopLimit = "stopLimit",
    }
}

/// Whether an order is working, or how it ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OrderStatus {
    /// The broker has accepted it, and more of it may fill.
    Working,
    /// It has ended by filling.
    Filled,
    /// The broker has refused it, perhaps after accepting it.
    Rejected,
    /// It was cancelled, perhaps after a part had filled.
    Cancelled,
    /// It reached its expiry.
    Expired,
}

/// The terms of a pending order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pending {
    /// How the market must reach the price.
    pub trigger: Trigger,
    /// The price that the order waits for.
    pub price: Price,
    /// The levels that its position will have.
    pub protection: StopLevels,
    /// When the broker ends it. Without a time, it waits until it is cancelled.
    pub expires_at: Option<Time>,
}

/// What makes a pending order fill.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trigger {
    /// It fills at its price or a better one.
    Limit,
    /// It fills once the market has moved through its price.
    Stop,
    /// It is triggered like a stop, and then fills only within a range.
    StopLimit {
        /// The slippage that is allowed, in steps of the symbol's last digit.
        range: i64,
    },
}

/// A change in an account that its broker reports.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// An order was accepted, changed, filled or ended.
    Order {
        /// The order as it now stands.
        order: Box<Order>,
        /// Its position as it now stands, unless that is only the placeholder of an unfilled order.
        position: Option<Box<Position>>,
    },
    /// A position's levels were set, changed or removed.
    Protected {
        /// The position that has changed.
        position: PositionId,
        /// Both of its levels as they now stand.
        protection: StopLevels,
        /// When they changed, by the broker's clock.
        at: Time,
    },
    /// The broker has moved a trailing stop.
    Trailed {
        /// The position that has changed.
        position: PositionId,
        /// The stop's new price.
        stop_loss: Price,
        /// The time that the broker gives for the change.
        at: Time,
    },
    /// The balance has changed without a deal.
    Transfer(Transfer),
}
