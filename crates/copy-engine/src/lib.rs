//! The decisions of copy trading: what brokers say and the time go in, orders come out.
//!
//! The engine does not react to events one by one. Events only keep a [`Book`] of each account
//! current, and every decision compares the source's book, the destination's and the journal. So
//! copying live, after a reconnect and after a takeover are the same code. See `docs/copy.md`.
//!
//! These terms are used throughout:
//! - A *trade* is one position of the source's, and its *copy* is the position that follows it at a destination.
//! - The *levels* of a position are its stop loss and its take profit, which is also called its target.
//! - The *host* is the task that runs a profile's [`Engine`], and does all of its I/O.
//! - An [`Entry`] with a [`Key`] is saved before its order is sent, so that no host sends that order again. A *note* is
//!   an entry without a key, and records afterwards what needs no such care.

#![warn(missing_docs)]

mod book;
mod engine;
mod guards;
mod journal;
mod market;
pub mod paths;
mod ratio;
mod request;
mod rules;
pub mod symbols;
mod trading;
mod units;

pub use book::Book;
pub use engine::{
    Alert, AlertKind, Batch, Command, Destination, Engine, GuardStateChange, HypotheticalTrade, Input,
    OpenPosition, Party, Plan, Preview, Query, ReadRequest, RequestId, Snapshot,
};
pub use guards::{
    Alarm, BalanceGap, Day, EquityBand, GuardMonitor, GuardState, Headroom, Holdings, LockOut, Urgency,
};
pub use journal::{Action, Cause, Entry, Key, Label, LevelState, OwnLevel, PathTag, Status};
pub use market::{Balance, Quote, Spot};
pub use ratio::Ratio;
pub use request::{Answer, Range, Rejection, Request};
pub use rules::{Aspect, DailyLossFrom, Guard, Guards, Hours, Limit, Mode, Rules, Sizing, Timeout};
pub use symbols::{Catalog, SymbolInfo};
pub use trading::{
    Deal, Distances, Event, Order, OrderStatus, OrderType, Pending, Position, StopLevels, Transfer, Trigger,
};
pub use units::*;
