//! What a broker tells of an account: positions, orders, deals, and the events that change them.

use cfleet_types::keyword;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{BalanceVersion, DealId, OrderId, PositionId, Price, Side, SymbolId, Time, Volume};

/// A position's stop loss and take profit, which are called its levels.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StopLevels {
    pub stop_loss: Option<Price>,
    pub take_profit: Option<Price>,
    pub is_trailing: bool,
}

impl StopLevels {
    pub fn is_empty(self) -> bool {
        self.stop_loss.or(self.take_profit).is_none()
    }

    /// The same levels with the stop of `other`, trailing or not.
    pub fn with_stop_of(self, other: Self) -> Self {
        Self { take_profit: self.take_profit, ..other }
    }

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
    pub stop_loss: Option<Price>,
    pub take_profit: Option<Price>,
    pub is_trailing: bool,
}

impl Distances {
    /// The levels of a position on that side that has opened at `entry`.
    pub fn from(self, entry: Price, side: Side) -> StopLevels {
        let stop_loss = self.stop_loss.and_then(|distance| entry.checked_sub(side.signed(distance)));
        let take_profit = self.take_profit.and_then(|distance| entry.checked_add(side.signed(distance)));
        StopLevels { stop_loss, take_profit, is_trailing: self.is_trailing && stop_loss.is_some() }
    }

    /// The reverse of [`Self::from`]. Returns `None` if `entry` has reached one of the levels.
    pub fn to(levels: StopLevels, entry: Price, side: Side) -> Option<Self> {
        let stop_loss = levels.stop_loss.map(|stop| side.signed(entry.saturating_sub(stop)));
        let take_profit = levels.take_profit.map(|target| side.signed(target.saturating_sub(entry)));
        let is_between = stop_loss.into_iter().chain(take_profit).all(|distance| distance > Price::ZERO);
        is_between.then_some(Self { stop_loss, take_profit, is_trailing: levels.is_trailing })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Position {
    pub id: PositionId,
    pub symbol: SymbolId,
    pub side: Side,
    /// This is zero once the position is closed.
    pub volume: Volume,
    /// The average price of its entries.
    pub price: Option<Price>,
    /// The margin that it uses, in the deposit currency.
    pub margin: Decimal,
    pub label: String,
    /// The type of the order that opened it. A snapshot does not say, and only the event of the first fill does.
    pub origin: Option<OrderType>,
    pub protection: StopLevels,
    /// Until then the broker may still be setting the levels, and `protection` is only what they are expected to be.
    pub awaits_levels_until: Option<Time>,
    /// When it opened, or was last reversed.
    pub opened_at: Time,
    /// When it was last reversed, if its deals show that.
    pub reversed_at: Option<Time>,
    pub updated_at: Time,
    /// The deal that brought it to this volume. A snapshot does not say, and a cancellation may not.
    pub deal: Option<Deal>,
    /// When it last grew, as far as is known.
    pub grown_at: Time,
    /// When an event told of its latest fill, by this host's clock.
    pub heard_at: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Deal {
    pub id: DealId,
    pub side: Side,
    pub volume: Volume,
    pub price: Option<Price>,
    pub at: Time,
    /// A deal that closes volume changes the balance, and gives it this version.
    pub balance_version: Option<BalanceVersion>,
}

/// A change of the balance that is not a deal.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Transfer {
    pub balance_version: BalanceVersion,
    /// This is negative for a withdrawal. It is zero for a fee, a dividend or another result of trading.
    pub amount: Decimal,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Order {
    pub id: OrderId,
    pub kind: OrderType,
    /// A pending order has its position's id before it fills.
    pub position: Option<PositionId>,
    pub symbol: SymbolId,
    pub side: Side,
    pub volume: Volume,
    pub filled: Volume,
    pub fill_price: Option<Price>,
    pub status: OrderStatus,
    /// The error code with which it was rejected, if the broker gave one.
    pub error_code: Option<String>,
    pub is_closing: bool,
    pub label: String,
    pub distances: Distances,
    /// This is `None` for a market order.
    pub pending: Option<Pending>,
    pub created_at: Time,
    pub updated_at: Time,
}

impl Order {
    /// The levels that its position gets if it fills at that price.
    pub fn levels_from(&self, price: Price) -> StopLevels {
        let measured = self.distances.from(price, self.side);
        self.pending.filter(|_| measured.is_empty()).map_or(measured, |terms| terms.protection)
    }

    /// Why the order has ended without filling in full. Returns `None` if it has filled, or is still working.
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
    OrderType {
        Market = "market",
        MarketRange = "marketRange",
        Limit = "limit",
        Stop = "stop",
        StopLimit = "stopLimit",
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OrderStatus {
    Working,
    Filled,
    Rejected,
    Cancelled,
    Expired,
}

/// The terms of a pending order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pending {
    pub trigger: Trigger,
    pub price: Price,
    pub protection: StopLevels,
    pub expires_at: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trigger {
    Limit,
    Stop,
    /// The range is in steps of the symbol's last digit.
    StopLimit {
        range: i64,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// It comes with the position as it now stands, unless that is only the placeholder of an unfilled order.
    Order {
        order: Box<Order>,
        position: Option<Box<Position>>,
    },
    Protected {
        position: PositionId,
        protection: StopLevels,
        at: Time,
    },
    Trailed {
        position: PositionId,
        stop_loss: Price,
        at: Time,
    },
    Transfer(Transfer),
}
