//! What is asked of a destination's broker, and what can come of it.

use crate::{Label, OrderId, Pending, PositionId, Protection, Side, SymbolId, Volume};

#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    /// With `position`, it adds to that one.
    Market {
        label: Label,
        symbol: SymbolId,
        side: Side,
        volume: Volume,
        position: Option<PositionId>,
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
        protection: Protection,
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
    MarketClosed,
    /// There is no such position or order.
    Gone,
    Final,
}
