//! What is known of one account, and keeping that true.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;

use super::{Command, Party, Question, Reading, Round, Snapshot, Ticket};
use crate::{Book, Catalog, DestinationId, Event, Funds, Order, Quote, SymbolId, Time};

/// Events should make this needless.
const REFRESH_INTERVAL: TimeDelta = TimeDelta::seconds(60);
const RETRY_PAUSE: TimeDelta = TimeDelta::seconds(1);
/// How old a balance or equity may be when it sizes a copy.
const FUNDS_LIFETIME: TimeDelta = TimeDelta::seconds(10);
const QUOTE_LIFETIME: TimeDelta = TimeDelta::milliseconds(250);

#[derive(Default)]
pub struct Account {
    pub book: Book,
    /// When the latest snapshot that the book has was asked for.
    pub read_at: Time,
    is_connected: bool,
    /// Present while the book is current.
    catalog: Option<Arc<Catalog>>,
    fetch: Option<Fetch>,
    next_fetch: Time,
    /// No snapshot is asked for before this.
    pause_until: Time,
    funds: Option<(Funds, Time)>,
    quotes: BTreeMap<SymbolId, (Quote, Time)>,
}

struct Fetch {
    ticket: Ticket,
    asked_at: Time,
    has_history: bool,
    /// What has been heard since, which the snapshot may be older than.
    events: Vec<Event>,
}

/// Orders to look up: from when on a snapshot is wanted for that, and how far back its history must go.
#[derive(Clone, Copy)]
pub struct LookUp {
    pub due: Time,
    pub since: Time,
}

impl Account {
    /// `None` while the book may be out of date.
    pub fn catalog(&self) -> Option<&Catalog> {
        self.catalog.as_deref()
    }

    pub fn connect(&mut self) {
        self.disconnect();
        self.is_connected = true;
    }

    pub fn disconnect(&mut self) {
        *self = Self { book: std::mem::take(&mut self.book), ..Self::default() };
    }

    pub fn hear(&mut self, event: Event) {
        if self.book.is_puzzled_by(&event) {
            self.doubt_book();
        }
        self.book.apply(&event);
        if let Some(fetch) = &mut self.fetch {
            fetch.events.push(event);
        }
    }

    pub fn doubt_book(&mut self) {
        self.next_fetch = Time::default();
    }

    pub fn keep_fresh(&mut self, party: Party, look_up: Option<LookUp>, round: &mut Round) {
        // History is slow to read, so copying does not wait for it.
        let look_up = look_up.filter(|_| self.catalog.is_some());
        let due = look_up.map_or(self.next_fetch, |look_up| look_up.due.min(self.next_fetch));
        if self.is_connected && self.fetch.is_none() && round.is_due(due.max(self.pause_until)) {
            let ticket = round.ticket();
            (self.fetch, self.next_fetch) = (
                Some(Fetch {
                    ticket,
                    asked_at: round.now,
                    has_history: look_up.is_some(),
                    events: Vec::new(),
                }),
                round.now + REFRESH_INTERVAL,
            );
            round.plan.commands.push(Command::Read(Reading::Snapshot {
                party,
                ticket,
                history_since: look_up.map(|look_up| look_up.since),
            }));
        }
    }

    /// If it has history, returns when it was asked for, and that history.
    pub fn refresh(
        &mut self,
        ticket: Ticket,
        snapshot: Option<Snapshot>,
        now: Time,
    ) -> Option<(Time, Vec<Order>)> {
        let fetch = self.fetch.take_if(|fetch| fetch.ticket == ticket)?;
        let Some(Snapshot { catalog, positions, orders, history }) = snapshot else {
            (self.next_fetch, self.pause_until) = (now, now + RETRY_PAUSE);
            return None;
        };
        self.book.replace(positions, orders);
        fetch.events.iter().for_each(|event| self.book.apply(event));
        (self.catalog, self.read_at) = (Some(catalog), fetch.asked_at);
        fetch.has_history.then_some((fetch.asked_at, history))
    }

    pub fn set_funds(&mut self, funds: Funds, now: Time) {
        self.funds = Some((funds, now));
    }

    pub fn funds_read_at(&self) -> Option<Time> {
        self.funds.map(|(_, at)| at)
    }

    pub fn set_quote(&mut self, symbol: SymbolId, quote: Quote, now: Time) {
        self.quotes.insert(symbol, (quote, now));
    }

    /// Asks for it unless it is fresh.
    pub fn quote(&self, own: DestinationId, symbol: SymbolId, round: &mut Round) -> Option<Quote> {
        let fresh = self.quotes.get(&symbol).filter(|(_, at)| round.now - *at < QUOTE_LIFETIME);
        if fresh.is_none() {
            round.ask(Question::Quote(own, symbol));
        }
        fresh.map(|(quote, _)| *quote)
    }

    /// Asks for them unless they are fresh.
    pub fn funds(&self, party: Party, round: &mut Round) -> Option<Funds> {
        let fresh = self.funds.filter(|(_, at)| round.now - *at < FUNDS_LIFETIME);
        if fresh.is_none() {
            round.ask(Question::Funds(party));
        }
        fresh.map(|(funds, _)| funds)
    }
}
