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
mod units;
mod watch;

pub use book::{Book, Deal, Event, Order, OrderStatus, OrderType, Pending, Position, Protection, Trigger};
pub use engine::{
    Batch, Command, Destination, Engine, Input, OpenPosition, Party, Plan, Preview, Question, Reading,
    Snapshot, Supposition, Ticket, WatchChange,
};
pub use journal::{Action, Cause, Entry, Key, Label, PathTag, Status};
pub use request::{Answer, Rejection, Request};
pub use rules::{Aspect, Guard, Guards, Hours, Limit, Mode, Rules, Sizing, TimeOfDay, Zone};
pub use sizing::{Funds, Quote, Ratio};
pub use symbols::{Catalog, Contract};
pub use units::*;
pub use watch::{Alarm, Day, LockOut, Watch};
