//! What the engine knows of one account, and when it reads the account again to keep that true.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;

use super::{Command, Party, Query, ReadRequest, RequestId, Snapshot, Tick};
use crate::{
    Balance, Book, Catalog, DestinationId, Event, Order, OrderStatus, Quote, Spot, SymbolId, Time, Volume,
};

/// How often a snapshot is read as a safety net. Events alone should keep the book current.
const REFRESH_INTERVAL: TimeDelta = TimeDelta::seconds(60);
const RETRY_PAUSE: TimeDelta = TimeDelta::seconds(1);
/// How long a snapshot is put off when its occasion comes in bursts, or may settle by itself.
const RECHECK_PAUSE: TimeDelta = TimeDelta::seconds(2);
/// How old a balance or equity may be when it sizes a copy.
const FUNDS_LIFETIME: TimeDelta = TimeDelta::seconds(10);
/// How old a price may be when it sizes or checks a copy.
const QUOTE_LIFETIME: TimeDelta = TimeDelta::milliseconds(250);

/// The book, symbols, funds and prices of the source or of one destination.
#[derive(Default)]
pub struct Account {
    pub book: Book,
    /// When the latest snapshot that the book has was asked for.
    pub read_at: Time,
    /// When it logged in. This is `None` while it is not logged in.
    pub connected_at: Option<Time>,
    /// Why it is not connected, or why its latest snapshot failed.
    problem: Option<String>,
    /// Why its cash flow could not be read the last time.
    pub transfers_problem: Option<String>,
    /// Why its funds could not be read the last time.
    pub funds_problem: Option<String>,
    /// Why the latest failed query about it failed. Reading a snapshot or a price clears this.
    pub latest_failure: Option<String>,
    /// Whether an event has contradicted the book, and no snapshot has been asked for since.
    is_contradicted: bool,
    /// The account's symbols. They are present only while the book is current.
    catalog: Option<Arc<Catalog>>,
    /// The snapshot that is being read.
    fetch: Option<Fetch>,
    /// When the next snapshot is due.
    next_fetch: Time,
    /// No snapshot is asked for before this.
    pause_until: Time,
    /// The latest funds, with the time when they were read. The quotes and the spots have that time too.
    funds: Option<(Balance, Time)>,
    quotes: BTreeMap<SymbolId, (Quote, Time)>,
    spots: BTreeMap<SymbolId, (Spot, Time)>,
}

/// A snapshot that has been asked for and has not arrived.
struct Fetch {
    request_id: RequestId,
    asked_at: Time,
    has_history: bool,
    /// Whether it was asked for after an event contradicted the book.
    settles_contradiction: bool,
    /// The events that have arrived since, with their times. The snapshot may be older, so they are applied again.
    events: Vec<(Event, Time)>,
}

/// A need to find out from the broker's history how some orders ended.
#[derive(Clone, Copy)]
pub struct LookUp {
    /// When a snapshot with history is wanted.
    pub due: Time,
    /// How far back its history must go.
    pub since: Time,
}

impl Account {
    /// Returns the account's symbols, or `None` while the book may be out of date.
    pub fn catalog(&self) -> Option<&Catalog> {
        self.catalog.as_deref()
    }

    /// Returns why the book may be out of date.
    pub fn problem(&self) -> Option<&str> {
        match &self.problem {
            Some(problem) => Some(problem),
            None if self.catalog.is_none() => Some("Connecting"),
            None => None,
        }
    }

    /// Whether a volume in the book may be wrong until a snapshot has come.
    pub fn has_doubtful_volume(&self) -> bool {
        self.is_contradicted || self.fetch.as_ref().is_some_and(|fetch| fetch.settles_contradiction)
    }

    /// Records a login. Events may have been missed before it, so the book is stale until a snapshot arrives.
    pub fn connect(&mut self, now: Time) {
        self.disconnect(self.problem.clone());
        self.connected_at = Some(now);
    }

    /// Forgets all that is valid only while the account is logged in.
    pub fn disconnect(&mut self, problem: Option<String>) {
        let Self { book, funds_problem, .. } = std::mem::take(self);
        *self = Self { book, funds_problem, problem, ..Self::default() };
    }

    /// Applies an event to the book, and schedules a snapshot if the event leaves something unclear.
    pub fn apply_event(&mut self, event: Event, now: Time) {
        if self.book.is_contradicted_by(&event) {
            self.is_contradicted = true;
            self.mark_stale();
        }
        self.book.apply(&event, now);
        // The broker may say no more about the rest of an order that has filled in part.
        if let Event::Order { order, .. } = &event
            && order.status == OrderStatus::Working
            && order.filled > Volume::ZERO
        {
            self.recheck(now);
        }
        if let Some(fetch) = &mut self.fetch {
            fetch.events.push((event, now));
        }
    }

    /// Schedules a snapshot for at once.
    pub fn mark_stale(&mut self) {
        self.next_fetch = Time::default();
    }

    /// Schedules a snapshot for soon. Copying goes on meanwhile.
    pub fn recheck(&mut self, now: Time) {
        self.next_fetch = self.next_fetch.min(now + RECHECK_PAUSE);
    }

    /// Asks for a snapshot if one is due and none is being read.
    pub fn keep_fresh(&mut self, party: Party, look_up: Option<LookUp>, tick: &mut Tick) {
        // History is slow to read, so copying does not wait for it.
        let look_up = if self.catalog.is_some() { look_up } else { None };
        let wanted_at = look_up.map(|look_up| look_up.due).into_iter().chain(self.book.levels_due());
        let due = wanted_at.fold(self.next_fetch, Time::min).max(self.pause_until);
        if self.connected_at.is_none() || self.fetch.is_some() || !tick.is_due(due) {
            return;
        }
        let request_id = tick.next_request_id();
        self.next_fetch = tick.now + REFRESH_INTERVAL;
        self.fetch = Some(Fetch {
            request_id,
            asked_at: tick.now,
            has_history: look_up.is_some(),
            settles_contradiction: std::mem::take(&mut self.is_contradicted),
            events: Vec::new(),
        });
        let history_since = look_up.map(|look_up| look_up.since);
        tick.plan.commands.push(Command::Read(ReadRequest::Snapshot { party, request_id, history_since }));
    }

    /// Takes the answer to a request for a snapshot. If that has history, returns when it was asked for, and the
    /// history.
    pub fn refresh(
        &mut self,
        request_id: RequestId,
        snapshot: Result<Snapshot, String>,
        now: Time,
    ) -> Option<(Time, Vec<Order>)> {
        let fetch = self.fetch.take_if(|fetch| fetch.request_id == request_id)?;
        self.problem = snapshot.as_ref().err().cloned();
        let Ok(Snapshot { catalog, positions, orders, history }) = snapshot else {
            self.next_fetch = now;
            self.pause_until = now + RETRY_PAUSE;
            self.is_contradicted |= fetch.settles_contradiction;
            return None;
        };
        self.book.replace(positions, orders, fetch.asked_at);
        fetch.events.iter().for_each(|(event, received_at)| self.book.apply(event, *received_at));
        if self.book.orders.values().any(|order| order.pending.is_none()) {
            self.recheck(now);
        }
        self.catalog = Some(catalog);
        self.read_at = fetch.asked_at;
        self.latest_failure = None;
        fetch.has_history.then_some((fetch.asked_at, history))
    }

    pub fn set_funds(&mut self, funds: Balance, now: Time) {
        self.funds = Some((funds, now));
        self.funds_problem = None;
    }

    /// Returns the funds if they are fresh, and otherwise asks for them.
    pub fn funds(&self, party: Party, tick: &mut Tick) -> Option<Balance> {
        let fresh = self.funds.filter(|(_, at)| tick.now - *at < FUNDS_LIFETIME);
        if fresh.is_none() {
            tick.ask(Query::Balance(party));
        }
        fresh.map(|(funds, _)| funds)
    }

    pub fn set_quote(&mut self, symbol: SymbolId, quote: Quote, now: Time) {
        self.quotes.insert(symbol, (quote, now));
        self.set_spot(symbol, quote.spot, now);
    }

    pub fn set_spot(&mut self, symbol: SymbolId, spot: Spot, now: Time) {
        self.spots.insert(symbol, (spot, now));
        self.latest_failure = None;
    }

    /// Returns the quote if it is fresh, and otherwise asks for it.
    pub fn quote(&self, own: DestinationId, symbol: SymbolId, tick: &mut Tick) -> Option<Quote> {
        fresh_or_ask(self.quotes.get(&symbol), Query::Quote(own, symbol), tick)
    }

    /// Returns the price if it is fresh, and otherwise asks for it.
    pub fn spot(&self, own: DestinationId, symbol: SymbolId, tick: &mut Tick) -> Option<Spot> {
        fresh_or_ask(self.spots.get(&symbol), Query::Spot(own, symbol), tick)
    }

    /// Returns the latest price that has been read, however old, and when it was read.
    pub fn latest_spot(&self, symbol: SymbolId) -> Option<(Spot, Time)> {
        self.spots.get(&symbol).copied()
    }
}

fn fresh_or_ask<T: Copy>(known: Option<&(T, Time)>, query: Query, tick: &mut Tick) -> Option<T> {
    let fresh = known.filter(|(_, at)| tick.now - *at < QUOTE_LIFETIME);
    if fresh.is_none() {
        tick.ask(query);
    }
    fresh.map(|(value, _)| *value)
}
