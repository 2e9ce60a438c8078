//! What goes into the engine, and what comes out of it.

use std::sync::Arc;

use super::{Alert, WatchChange};
use crate::{
    Answer, Balance, BalanceGap, Catalog, Deal, DestinationId, Entry, Event, Mode, Order, PathTag, Position,
    PositionId, Quote, Request, Rules, Spot, SymbolId, Time, Transfer, Watch,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Destination {
    pub id: DestinationId,
    pub path: PathTag,
    pub rules: Rules,
    /// The stricter of this and the profile's mode applies.
    pub mode: Mode,
    /// What the source opened before this predates the profile.
    pub since: Time,
    /// What its guards remember, as it was last stored.
    pub watch: Watch,
    /// Rises when a person resets the watch, which voids the writes of a host that has not heard of it.
    pub watch_epoch: i32,
}

/// One of a profile's accounts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Source,
    Destination(DestinationId),
}

/// Ties an answer to its question.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RequestId(pub(super) u64);

#[derive(Debug)]
pub struct Snapshot {
    pub catalog: Arc<Catalog>,
    pub positions: Vec<Position>,
    pub orders: Vec<Order>,
    /// Finished orders. They must have been read before the rest.
    pub history: Vec<Order>,
}

#[derive(Debug)]
pub enum Input {
    /// From now on no event of the account is missed.
    Connected(Party),
    /// The account is not logged in, for this reason.
    Disconnected(Party, String),
    Event(Party, Event),
    SymbolsChanged(Party),
    Snapshot(Party, RequestId, Result<Snapshot, String>),
    Balance(Party, Balance),
    Quote(DestinationId, SymbolId, Quote),
    Spot(DestinationId, SymbolId, Spot),
    Transfers(DestinationId, BalanceGap, Vec<Transfer>),
    Deals {
        position: PositionId,
        deals: Vec<Deal>,
        is_whole: bool,
    },
    /// The question could not be answered, for this reason.
    NoAnswer(Query, String),
    Answer(DestinationId, RequestId, Answer),
    /// The last [`Command::Save`] is committed.
    Saved,
    /// Another host may have taken over, so only full closes are sent from now on.
    Unconfirmed,
    /// This host is known to be the profile's again.
    Confirmed,
    /// Send nothing more, and settle what has been sent.
    Drain,
}

#[derive(Debug)]
pub enum Command {
    /// Write this in one statement, fenced by the lease. If that is refused, the engine is void.
    Save(Batch),
    /// Send this at most once. It must get an answer.
    Send(DestinationId, RequestId, Request),
    /// It must get an answer, unless the connection breaks.
    Read(Reading),
}

#[derive(Debug)]
pub struct Batch {
    pub entries: Vec<Entry>,
    pub watches: Vec<WatchChange>,
    pub alerts: Vec<Alert>,
}

#[derive(Debug, Clone, Copy)]
pub enum Reading {
    Snapshot { party: Party, ticket: RequestId, history_since: Option<Time> },
    Ask(Query),
}

impl Reading {
    pub fn party(self) -> Party {
        match self {
            Self::Snapshot { party, .. } => party,
            Self::Ask(question) => question.party(),
        }
    }

    /// What to tell the engine if it could not be done.
    pub fn failed(self, reason: String) -> Input {
        match self {
            Self::Snapshot { party, ticket, .. } => Input::Snapshot(party, ticket, Err(reason)),
            Self::Ask(question) => Input::NoAnswer(question, reason),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Query {
    Balance(Party),
    /// A symbol's prices, with the rate from its currency to the account's.
    Quote(DestinationId, SymbolId),
    /// The prices alone, which take fewer requests.
    Spot(DestinationId, SymbolId),
    /// The deposits and withdrawals that may lie in the gap.
    Transfers(DestinationId, BalanceGap),
    /// The deals of the source's position.
    Deals(PositionId),
}

impl Query {
    pub fn party(self) -> Party {
        match self {
            Self::Balance(party) => party,
            Self::Quote(id, _) | Self::Spot(id, _) | Self::Transfers(id, _) => Party::Destination(id),
            Self::Deals(_) => Party::Source,
        }
    }
}

#[derive(Debug)]
pub struct Plan {
    pub commands: Vec<Command>,
    /// When to decide again even without input.
    pub next: Option<Time>,
}
