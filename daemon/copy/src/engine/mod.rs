//! One profile: a source, its destinations, and the writes to the journal that they share.

mod account;
mod errand;
mod filter;
mod mirror;
mod preview;
mod sentry;
mod shadow;
mod size;
mod step;
mod trade;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;

use self::account::Account;
use self::mirror::Mirror;
pub use self::preview::{Preview, Supposition};
pub use self::sentry::WatchChange;
use self::view::Holding;
pub use self::view::OpenPosition;
use crate::{
    Answer, Catalog, Deal, DestinationId, Entry, Event, Funds, Mode, Order, PathTag, Position, PositionId,
    Quote, Request, Rules, SymbolId, Time, Watch,
};

/// How many entries of what was safe to do wait for Postgres before the oldest are dropped.
const MOST_UNSAVED_NOTES: usize = 10_000;
const PAUSE_BEFORE_ASKING_AGAIN: TimeDelta = TimeDelta::seconds(2);

#[derive(Debug, Clone)]
pub struct Destination {
    pub id: DestinationId,
    pub path: PathTag,
    pub rules: Rules,
    /// What the source opened before this predates the profile.
    pub since: Time,
    /// As it was last stored.
    pub watch: Watch,
    /// Rises when a person resets the watch, which voids the writes of a host that has not heard of it.
    pub watch_epoch: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Source,
    Destination(DestinationId),
}

/// Ties an answer to its question.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ticket(u64);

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
    Disconnected(Party),
    Event(Party, Event),
    /// `None` if it could not be had.
    Snapshot(Party, Ticket, Option<Snapshot>),
    Funds(Party, Funds),
    Quote(DestinationId, SymbolId, Quote),
    Deals {
        position: PositionId,
        deals: Vec<Deal>,
        is_whole: bool,
    },
    NoAnswer(Question),
    Answer(DestinationId, Ticket, Answer),
    /// The last [`Command::Save`] is committed.
    Saved,
    /// Send nothing more, and settle what has been sent.
    Drain,
}

#[derive(Debug)]
pub enum Command {
    /// Write this in one statement, fenced by the lease. If that is refused, the engine is void.
    Save(Batch),
    /// Send this at most once. It must get an answer.
    Send(DestinationId, Ticket, Request),
    /// It must get an answer, unless the connection breaks.
    Read(Reading),
}

#[derive(Debug)]
pub struct Batch {
    pub entries: Vec<Entry>,
    pub watches: Vec<WatchChange>,
}

#[derive(Debug, Clone, Copy)]
pub enum Reading {
    Snapshot { party: Party, ticket: Ticket, history_since: Option<Time> },
    Ask(Question),
}

impl Reading {
    pub fn party(self) -> Party {
        match self {
            Self::Snapshot { party, .. } | Self::Ask(Question::Funds(party)) => party,
            Self::Ask(Question::Quote(id, _)) => Party::Destination(id),
            Self::Ask(Question::Deals(_)) => Party::Source,
        }
    }

    /// What to tell the engine if it could not be done.
    pub fn failed(self) -> Input {
        match self {
            Self::Snapshot { party, ticket, .. } => Input::Snapshot(party, ticket, None),
            Self::Ask(question) => Input::NoAnswer(question),
        }
    }
}

#[derive(Debug)]
pub struct Plan {
    pub commands: Vec<Command>,
    /// When to decide again even without input.
    pub next: Option<Time>,
}

/// What one round of deciding has come to so far.
struct Round<'a> {
    now: Time,
    mode: Mode,
    is_draining: bool,
    doubts_source: bool,
    plan: Plan,
    tickets: &'a mut u64,
    /// When each thing may be asked for again. `None` until it is answered.
    asked: &'a mut BTreeMap<Question, Option<Time>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    Funds(Party),
    Quote(DestinationId, SymbolId),
    /// Of the source's position.
    Deals(PositionId),
}

impl Round<'_> {
    /// If not, the engine wakes then.
    fn is_due(&mut self, time: Time) -> bool {
        if time > self.now {
            self.plan.next = Some(self.plan.next.map_or(time, |next| next.min(time)));
        }
        time <= self.now
    }

    fn ticket(&mut self) -> Ticket {
        *self.tickets += 1;
        Ticket(*self.tickets)
    }

    fn send(&mut self, destination: DestinationId, request: Request) -> Ticket {
        let ticket = self.ticket();
        self.plan.commands.push(Command::Send(destination, ticket, request));
        ticket
    }

    fn ask(&mut self, question: Question) {
        let again = *self.asked.entry(question).or_insert_with(|| {
            self.plan.commands.push(Command::Read(Reading::Ask(question)));
            None
        });
        if let Some(time) = again {
            self.is_due(time);
        }
    }
}

pub struct Engine {
    mode: Mode,
    source: Account,
    mirrors: BTreeMap<DestinationId, Mirror>,
    is_saving: bool,
    is_draining: bool,
    tickets: u64,
    asked: BTreeMap<Question, Option<Time>>,
}

impl Engine {
    /// `journal` is the entries that have a key and are not retired, oldest first.
    pub fn new(mode: Mode, destinations: Vec<Destination>, journal: Vec<Entry>) -> Self {
        let mut mirrors: BTreeMap<_, _> =
            destinations.into_iter().map(|destination| (destination.id, Mirror::new(destination))).collect();
        for entry in journal {
            if let Some(mirror) = mirrors.get_mut(&entry.destination) {
                mirror.restore(entry);
            }
        }
        Self {
            mode,
            source: Account::default(),
            mirrors,
            is_saving: false,
            is_draining: false,
            tickets: 0,
            asked: BTreeMap::new(),
        }
    }

    pub fn take(&mut self, input: Input, now: Time) {
        match input {
            Input::NoAnswer(question) => self.answered(question, now),
            Input::Connected(party) => {
                self.asked.retain(|question, _| Reading::Ask(*question).party() != party);
                self.account(party, Account::connect);
            }
            Input::Disconnected(party) => self.account(party, Account::disconnect),
            Input::Funds(party, funds) => {
                self.asked.remove(&Question::Funds(party));
                match party {
                    Party::Source => self.source.set_funds(funds, now),
                    Party::Destination(id) => {
                        self.mirrors.entry(id).and_modify(|mirror| mirror.see_funds(funds, now));
                    }
                }
            }
            Input::Quote(id, symbol, quote) => {
                self.asked.remove(&Question::Quote(id, symbol));
                self.account(Party::Destination(id), |account| account.set_quote(symbol, quote, now));
            }
            Input::Event(Party::Source, event) => self.source.hear(event),
            Input::Event(Party::Destination(id), event) => {
                self.mirrors.entry(id).and_modify(|mirror| mirror.hear(event, &self.source.book, now));
            }
            Input::Snapshot(Party::Source, ticket, snapshot) => {
                drop(self.source.refresh(ticket, snapshot, now))
            }
            Input::Snapshot(Party::Destination(id), ticket, snapshot) => {
                self.mirrors.entry(id).and_modify(|mirror| mirror.refresh(ticket, snapshot, now));
            }
            Input::Deals { position, deals, is_whole } => {
                self.answered(Question::Deals(position), now);
                self.source.book.explain(position, deals, is_whole);
            }
            Input::Answer(id, ticket, answer) => {
                self.mirrors.entry(id).and_modify(|mirror| mirror.answer(ticket, &answer, now));
            }
            Input::Saved => {
                self.is_saving = false;
                self.mirrors.values_mut().for_each(Mirror::saved);
            }
            Input::Drain => self.is_draining = true,
        }
    }

    /// To be called after any input, and at the time that the last plan named.
    pub fn decide(&mut self, now: Time) -> Plan {
        self.asked.retain(|_, again| again.is_none_or(|again| again > now));
        let plan = Plan { commands: Vec::new(), next: None };
        let mut round = Round {
            now,
            mode: self.mode,
            is_draining: self.is_draining,
            doubts_source: false,
            plan,
            tickets: &mut self.tickets,
            asked: &mut self.asked,
        };
        for mirror in self.mirrors.values_mut() {
            mirror.decide(&self.source, &mut round);
        }
        if round.doubts_source {
            self.source.doubt_book();
        }
        self.source.keep_fresh(Party::Source, None, &mut round);
        if !self.is_saving {
            let entries: Vec<_> = self.mirrors.values_mut().flat_map(Mirror::take_unsaved).collect();
            let watches: Vec<_> = self.mirrors.values_mut().filter_map(Mirror::take_unsaved_watch).collect();
            self.is_saving = !entries.is_empty() || !watches.is_empty();
            round.plan.commands.extend(self.is_saving.then_some(Command::Save(Batch { entries, watches })));
        }
        round.plan
    }

    /// Whether no order awaits its outcome, and all is saved.
    pub fn is_at_rest(&self) -> bool {
        !self.is_saving && self.mirrors.values().all(Mirror::is_at_rest)
    }

    /// How many copies and pending orders the destination has. `None` until it has been read.
    pub fn open_copies(&self, destination: DestinationId) -> Option<usize> {
        self.mirrors.get(&destination)?.open_copies()
    }

    /// Why the destination's broker has not closed a copy that should be closed.
    pub fn refused_close(&self, destination: DestinationId) -> Option<&str> {
        self.mirrors.get(&destination)?.refused_close()
    }

    /// Those of the source, or a destination's copies of them. `None` until it has been read.
    pub fn positions(&self, party: Party) -> Option<Vec<OpenPosition>> {
        match party {
            Party::Source => {
                Some(OpenPosition::all(Holding::at_source(&self.source.book), self.source.catalog()?))
            }
            Party::Destination(id) => self.mirrors.get(&id)?.positions(),
        }
    }

    pub fn knows_source(&self) -> bool {
        self.source.catalog().is_some()
    }

    fn answered(&mut self, question: Question, now: Time) {
        self.asked.insert(question, Some(now + PAUSE_BEFORE_ASKING_AGAIN));
    }

    fn account(&mut self, party: Party, change: impl FnOnce(&mut Account)) {
        match party {
            Party::Source => change(&mut self.source),
            Party::Destination(id) => {
                self.mirrors.entry(id).and_modify(|mirror| change(&mut mirror.account));
            }
        }
    }
}
