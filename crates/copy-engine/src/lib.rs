//! The decisions of copy trading: what brokers say and the time go in, orders come out.
//!
//! The engine does not react to events one by one. Events only keep a [`Book`] of each account
//! current, and every decision compares the source's book, the destination's and the journal. So
//! copying live, after a reconnect and after a takeover are the same code. See `docs/copy.md`.

mod book;
mod engine;
mod journal;
pub mod paths;
mod request;
mod rules;
mod sizing;
pub mod symbols;
mod trading;
mod units;
mod watch;

pub use book::Book;
pub use engine::{
    Alert, AlertKind, Batch, Command, Destination, Engine, HypotheticalTrade, Input, OpenPosition, Party,
    Plan, Preview, Query, Reading, RequestId, Snapshot, WatchChange,
};
pub use journal::{Action, Cause, Entry, Key, Label, LevelState, OwnLevel, PathTag, Status};
pub use request::{Answer, Range, Rejection, Request};
pub use rules::{Aspect, Guard, Guards, Hours, Limit, Mode, Rules, Sizing, TimeOfDay, Timeout, Zone};
pub use sizing::{Balance, Quote, Ratio, Spot};
pub use symbols::{Catalog, SymbolInfo};
pub use trading::{
    Deal, Distances, Event, Order, OrderStatus, OrderType, Pending, Position, StopLevels, Transfer, Trigger,
};
pub use units::*;
pub use watch::{Alarm, BalanceGap, Day, LockOut, Watch};
