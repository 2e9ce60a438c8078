//! What goes into the engine, and what comes out of it.

use std::sync::Arc;

use serde::Serialize;

use crate::{
    Alarm, Answer, Balance, BalanceGap, Catalog, Deal, DestinationId, Entry, Event, GuardState, Mode, Order,
    PathTag, Position, PositionId, Quote, Request, Rules, Spot, SymbolId, Time, Transfer,
};

/// The settings of one account that a profile copies to.
#[derive(Debug, Clone, PartialEq)]
pub struct Destination {
    /// Identifies it in inputs, commands and the journal.
    pub id: DestinationId,
    /// The tag in the labels of its copies.
    pub path: PathTag,
    /// How it copies.
    pub rules: Rules,
    /// Its own mode. The stricter of this and the profile's mode applies.
    pub mode: Mode,
    /// When it began to copy. What the source opened earlier is copied only under `copyExisting`.
    pub since: Time,
    /// What its guards remember, as it was last stored.
    pub watch: GuardState,
    /// A number that rises when a person resets the guards, which voids the writes of a host that has missed that.
    pub watch_epoch: i32,
}

/// One of a profile's accounts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    /// The account that is copied from.
    Source,
    /// An account that is copied to.
    Destination(DestinationId),
}

/// Ties an answer to the request that it answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RequestId(pub(super) u64);

/// All that an account has open, as read from its broker.
#[derive(Debug, Clone)]
pub struct Snapshot {
    /// The symbols that the account can trade.
    pub catalog: Arc<Catalog>,
    /// The open positions.
    pub positions: Vec<Position>,
    /// The working orders.
    pub orders: Vec<Order>,
    /// The finished orders, if they were asked for. They must have been read before the rest.
    pub history: Vec<Order>,
}

/// Something that the host reports to the engine.
#[derive(Debug)]
pub enum Input {
    /// The account is logged in, and from now on none of its events is missed.
    Connected(Party),
    /// The account is not logged in, for this reason.
    Disconnected(Party, String),
    /// The broker has reported a change in the account.
    Event(Party, Event),
    /// The details of some of the account's symbols have changed.
    SymbolsChanged(Party),
    /// The answer to a [`ReadRequest::Snapshot`], or the reason why it failed.
    Snapshot(Party, RequestId, Result<Snapshot, String>),
    /// The answer to a [`Query::Balance`], or funds that were read because prices have moved.
    Balance(Party, Balance),
    /// The answer to a [`Query::Quote`].
    Quote(DestinationId, SymbolId, Quote),
    /// The answer to a [`Query::Spot`].
    Spot(DestinationId, SymbolId, Spot),
    /// The answer to a [`Query::Transfers`].
    Transfers(DestinationId, BalanceGap, Vec<Transfer>),
    /// The answer to a [`Query::Deals`].
    Deals {
        /// The source's position.
        position: PositionId,
        /// Its deals, in any order.
        deals: Vec<Deal>,
        /// Whether these are all of its deals. The broker cuts a long list short.
        is_complete: bool,
    },
    /// The query could not be answered, for this reason.
    NoAnswer(Query, String),
    /// The outcome of a [`Command::Send`].
    Answer(DestinationId, RequestId, Answer),
    /// The last [`Command::Save`] is committed.
    Saved,
    /// Another host may have taken over, so only full closes are sent from now on.
    Unconfirmed,
    /// This host is known to own the profile's lease again.
    Confirmed,
    /// The host is stopping, so the engine sends nothing more and settles what has been sent.
    Drain,
}

/// Something that the engine asks its host to do.
#[derive(Debug)]
pub enum Command {
    /// Write this in one statement that checks the lease token. If another host has taken over, drop the engine.
    Save(Batch),
    /// Send this to the destination's broker at most once, and always report an [`Input::Answer`].
    Send(DestinationId, RequestId, Request),
    /// Read this from the broker, and report the outcome unless the connection breaks.
    Read(ReadRequest),
}

/// All that is to be saved in one write. Only one batch is under way at a time.
#[derive(Debug)]
pub struct Batch {
    /// The journal entries that are new or have changed.
    pub entries: Vec<Entry>,
    /// The guard states that have changed.
    pub watches: Vec<GuardStateChange>,
    /// The notifications to send to the user.
    pub alerts: Vec<Alert>,
}

/// A destination's guard state as it now stands, and the alarms that its user has yet to get.
#[derive(Debug, Serialize)]
pub struct GuardStateChange {
    /// The destination whose guards these are.
    pub destination: DestinationId,
    /// The [`Destination::watch_epoch`] that the host knew. The change is void if the guards have been reset since.
    pub epoch: i32,
    /// A number that rises with each change that this host saves.
    pub revision: i64,
    /// The guard state to store.
    pub watch: GuardState,
    /// The warnings and lock-outs since the previous change.
    pub alarms: Vec<Alarm>,
}

/// A notification for the profile's user.
#[derive(Debug, Clone, PartialEq)]
pub struct Alert {
    /// What has happened.
    pub kind: AlertKind,
    /// The accounts that it is about.
    pub parties: Vec<Party>,
    /// The text for the user.
    pub message: String,
}

/// The occasion of an [`Alert`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AlertKind {
    /// A copy does not have the size or the levels that it should have.
    Mismatch,
    /// An account cannot be read, so nothing is copied from or to it.
    Unreadable,
    /// An account that was reported as unreadable can be read again.
    ReadableAgain,
}

/// Something to read from a broker.
#[derive(Debug, Clone, Copy)]
pub enum ReadRequest {
    /// Read the account's [`Snapshot`].
    Snapshot {
        /// The account to read.
        party: Party,
        /// The id that the answer must carry.
        request_id: RequestId,
        /// If this is present, the orders that have finished since then are read too.
        history_since: Option<Time>,
    },
    /// Answer a query.
    Ask(Query),
}

impl ReadRequest {
    /// Returns the account that is to be read.
    pub fn party(self) -> Party {
        match self {
            Self::Snapshot { party, .. } => party,
            Self::Ask(query) => query.party(),
        }
    }

    /// Returns the input that reports that the read has failed.
    pub fn failed(self, reason: String) -> Input {
        match self {
            Self::Snapshot { party, request_id, .. } => Input::Snapshot(party, request_id, Err(reason)),
            Self::Ask(query) => Input::NoAnswer(query, reason),
        }
    }
}

/// A read that is smaller than a snapshot. The engine does not repeat one while it awaits the answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Query {
    /// The account's balance and equity.
    Balance(Party),
    /// A symbol's prices, with the rate from its currency to the account's.
    Quote(DestinationId, SymbolId),
    /// A symbol's prices alone, which take fewer requests than a quote.
    Spot(DestinationId, SymbolId),
    /// The deposits and withdrawals that may lie in the gap.
    Transfers(DestinationId, BalanceGap),
    /// The deals of the source's position.
    Deals(PositionId),
}

impl Query {
    /// Returns the account whose broker can answer it.
    pub fn party(self) -> Party {
        match self {
            Self::Balance(party) => party,
            Self::Quote(id, _) | Self::Spot(id, _) | Self::Transfers(id, _) => Party::Destination(id),
            Self::Deals(_) => Party::Source,
        }
    }
}

/// The result of [`Engine::decide`](crate::Engine::decide).
#[derive(Debug)]
pub struct Plan {
    /// What the host is to do now.
    pub commands: Vec<Command>,
    /// When to decide again even without input.
    pub next: Option<Time>,
}
