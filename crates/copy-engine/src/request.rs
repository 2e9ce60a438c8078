//! What is asked of a destination's broker, and what can come of it.

use crate::{Distances, Label, OrderId, Pending, PositionId, Price, Side, StopLevels, SymbolId, Volume};

#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    /// With `position`, it adds to that one.
    Market {
        label: Label,
        symbol: SymbolId,
        side: Side,
        volume: Volume,
        position: Option<PositionId>,
        distances: Distances,
        range: Option<Range>,
    },
    Place {
        label: Label,
        symbol: SymbolId,
        side: Side,
        volume: Volume,
        terms: Pending,
    },
    Close {
        position: PositionId,
        volume: Volume,
    },
    Protect {
        position: PositionId,
        protection: StopLevels,
    },
    Amend {
        order: OrderId,
        volume: Volume,
        terms: Pending,
    },
    Cancel {
        order: OrderId,
    },
}

/// A market order with a range never fills at a price that is worse than `base` by more than `points`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Range {
    pub base: Price,
    /// A point is one step of the symbol's last digit.
    pub points: i32,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    /// Its effect arrives as events.
    Accepted,
    /// It certainly had no effect.
    Rejected(Rejection, String),
    /// It may or may not have reached the broker, and may yet.
    Unknown(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rejection {
    /// It was not sent, or the broker was busy.
    Passing,

    /// There is no such position or order.
    Gone,
    /// The broker has refused it for any other reason. An order that opens is not sent again, and all else is.
    Refused,
}
