//! What is asked of a destination's broker, and what can come of it.

use crate::{Distances, Label, OrderId, Pending, PositionId, Price, Side, StopLevels, SymbolId, Volume};

/// A trading request for a destination's broker.
#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    /// Opens a copy, or adds to one, at the market price.
    Market {
        /// The label that marks the order as a copy.
        label: Label,
        /// The destination's id for the symbol.
        symbol: SymbolId,
        /// Whether to buy or sell.
        side: Side,
        /// How much to trade.
        volume: Volume,
        /// The position to add to. Without one, the order opens a new position.
        position: Option<PositionId>,
        /// The levels that a new position gets.
        distances: Distances,
        /// The limit on slippage, if there is one.
        range: Option<Range>,
    },
    /// Places a pending order.
    Place {
        /// The label that marks the order as a copy.
        label: Label,
        /// The destination's id for the symbol.
        symbol: SymbolId,
        /// Whether to buy or sell.
        side: Side,
        /// How much to trade.
        volume: Volume,
        /// When the order fills, and the levels that it then gets.
        terms: Pending,
    },
    /// Closes all or a part of a position.
    Close {
        /// The destination's position.
        position: PositionId,
        /// How much of it to close.
        volume: Volume,
    },
    /// Replaces both levels of a position.
    Protect {
        /// The destination's position.
        position: PositionId,
        /// The new levels. One that is absent is removed.
        protection: StopLevels,
    },
    /// Changes a pending order.
    Amend {
        /// The destination's order.
        order: OrderId,
        /// Its new volume.
        volume: Volume,
        /// Its new terms.
        terms: Pending,
    },
    /// Cancels a pending order.
    Cancel {
        /// The destination's order.
        order: OrderId,
    },
}

/// A market order with a range never fills at a price that is worse than `base` by more than `points`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Range {
    /// The price from which slippage is measured.
    pub base: Price,
    /// The slippage that is allowed. A point is one step of the symbol's last digit.
    pub points: i32,
}

/// What is known of a [`Request`] once the attempt to send it is over.
#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    /// The broker has accepted it, and its effect arrives as events.
    Accepted,
    /// It certainly had no effect, for this reason.
    Rejected(Rejection, String),
    /// It may or may not have reached the broker, and may yet.
    Unknown(String),
}

/// Why a request had no effect, which decides whether it is tried again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rejection {
    /// It was not sent, or the broker was busy.
    Transient,

    /// There is no such position or order.
    Gone,
    /// The broker has refused it for any other reason. An order that opens is not sent again, and all else is.
    Refused,
}
