//! What is known of one account, and keeping that true.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;
use rust_decimal::Decimal;

use super::{Command, Party, Query, Reading, RequestId, Round, Snapshot};
use crate::{
    Balance, BalanceGap, BalanceVersion, Book, Catalog, DestinationId, Event, Order, OrderStatus, Quote,
    Spot, SymbolId, Time, Transfer, Volume,
};

/// Events should make this needless.
const REFRESH_INTERVAL: TimeDelta = TimeDelta::seconds(60);
const RETRY_PAUSE: TimeDelta = TimeDelta::seconds(1);
/// How long a snapshot waits that is wanted for something that comes in bursts, or may settle by itself.
const RECHECK_PAUSE: TimeDelta = TimeDelta::seconds(2);
/// How old a balance or equity may be when it sizes a copy.
const FUNDS_LIFETIME: TimeDelta = TimeDelta::seconds(10);
const QUOTE_LIFETIME: TimeDelta = TimeDelta::milliseconds(250);
/// How many changes of the balance are remembered for the guards.
const MAX_BALANCE_CHANGES: usize = 4096;

#[derive(Default)]
pub struct Account {
    pub book: Book,
    /// When the latest snapshot that the book has was asked for.
    pub read_at: Time,
    pub connected_at: Option<Time>,
    /// Why it is not connected, or its latest snapshot has failed.
    problem: Option<String>,
    /// Why its cash flow could not be read the last time.
    pub transfers_problem: Option<String>,
    /// Why its funds could not be read the last time.
    pub funds_problem: Option<String>,
    /// Why the latest question about it that has failed did so, until a snapshot or a price has been read.
    pub latest_failure: Option<String>,
    /// An event has contradicted the book, and no snapshot has been asked for since.
    is_contradicted: bool,
    /// This is present while the book is current.
    catalog: Option<Arc<Catalog>>,
    fetch: Option<Fetch>,
    next_fetch: Time,
    /// No snapshot is asked for before this.
    pause_until: Time,
    funds: Option<(Balance, Time)>,
    quotes: BTreeMap<SymbolId, (Quote, Time)>,
    spots: BTreeMap<SymbolId, (Spot, Time)>,
    /// How much each change of the balance has deposited or withdrawn, which is nothing for a deal.
    balance_changes: BTreeMap<BalanceVersion, Decimal>,
    /// The latest gap for which the cash flow has been read.
    searched_gap: Option<BalanceGap>,
}

struct Fetch {
    ticket: RequestId,
    asked_at: Time,
    has_history: bool,
    settles_contradiction: bool,
    /// The events that have come since, which the snapshot may be older than, and when they came.
    events: Vec<(Event, Time)>,
}

/// Orders to look up: from when on a snapshot is wanted for that, and how far back its history must go.
#[derive(Clone, Copy)]
pub struct LookUp {
    pub due: Time,
    pub since: Time,
}

impl Account {
    /// Returns `None` while the book may be out of date.
    pub fn catalog(&self) -> Option<&Catalog> {
        self.catalog.as_deref()
    }

    /// Why the book may be out of date.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref().or(self.catalog.is_none().then_some("Connecting"))
    }

    /// Whether a volume in the book may be wrong until a snapshot has come.
    pub fn has_doubtful_volume(&self) -> bool {
        self.is_contradicted || self.fetch.as_ref().is_some_and(|fetch| fetch.settles_contradiction)
    }

    pub fn connect(&mut self, now: Time) {
        self.disconnect(self.problem.clone());
        self.connected_at = Some(now);
    }

    pub fn disconnect(&mut self, problem: Option<String>) {
        let Self { book, balance_changes, funds_problem, .. } = std::mem::take(self);
        *self = Self { book, balance_changes, funds_problem, problem, ..Self::default() };
    }

    pub fn hear(&mut self, event: Event, now: Time) {
        if self.book.is_contradicted_by(&event) {
            self.is_contradicted = true;
            self.doubt_book();
        }
        self.book.apply(&event, now);
        match &event {
            Event::Transfer(transfer) => self.note_balance_change(*transfer),
            Event::Order { order, position } => {
                if let Some(balance_version) =
                    position.as_ref().and_then(|position| position.deal?.balance_version)
                {
                    self.note_balance_change(Transfer { balance_version, amount: Decimal::ZERO });
                }
                // The broker may say no more about the rest of the order.
                if order.status == OrderStatus::Working && order.filled > Volume::ZERO {
                    self.recheck(now);
                }
            }
            _ => {}
        }
        if let Some(fetch) = &mut self.fetch {
            fetch.events.push((event, now));
        }
    }

    /// Has a snapshot read at once.
    pub fn doubt_book(&mut self) {
        self.next_fetch = Time::default();
    }

    /// Has a snapshot read soon. Copying goes on meanwhile.
    pub fn recheck(&mut self, now: Time) {
        self.next_fetch = self.next_fetch.min(now + RECHECK_PAUSE);
    }

    pub fn keep_fresh(&mut self, party: Party, look_up: Option<LookUp>, round: &mut Round) {
        // History is slow to read, so copying does not wait for it.
        let look_up = look_up.filter(|_| self.catalog.is_some());
        let wishes = look_up.map(|look_up| look_up.due).into_iter().chain(self.book.levels_due());
        let due = wishes.fold(self.next_fetch, Time::min).max(self.pause_until);
        if self.connected_at.is_none() || self.fetch.is_some() || !round.is_due(due) {
            return;
        }
        let ticket = round.ticket();
        self.next_fetch = round.now + REFRESH_INTERVAL;
        self.fetch = Some(Fetch {
            ticket,
            asked_at: round.now,
            has_history: look_up.is_some(),
            settles_contradiction: std::mem::take(&mut self.is_contradicted),
            events: Vec::new(),
        });
        let history_since = look_up.map(|look_up| look_up.since);
        round.plan.commands.push(Command::Read(Reading::Snapshot { party, ticket, history_since }));
    }

    /// If the snapshot has history, returns when it was asked for, and that history.
    pub fn refresh(
        &mut self,
        ticket: RequestId,
        snapshot: Result<Snapshot, String>,
        now: Time,
    ) -> Option<(Time, Vec<Order>)> {
        let fetch = self.fetch.take_if(|fetch| fetch.ticket == ticket)?;
        self.problem = snapshot.as_ref().err().cloned();
        let Ok(Snapshot { catalog, positions, orders, history }) = snapshot else {
            (self.next_fetch, self.pause_until) = (now, now + RETRY_PAUSE);
            self.is_contradicted |= fetch.settles_contradiction;
            return None;
        };
        self.book.replace(positions, orders, fetch.asked_at);
        fetch.events.iter().for_each(|(event, heard_at)| self.book.apply(event, *heard_at));
        if self.book.orders.values().any(|order| order.pending.is_none()) {
            self.recheck(now);
        }
        (self.catalog, self.read_at, self.latest_failure) = (Some(catalog), fetch.asked_at, None);
        fetch.has_history.then_some((fetch.asked_at, history))
    }

    pub fn set_funds(&mut self, funds: Balance, now: Time) {
        (self.funds, self.funds_problem) = (Some((funds, now)), None);
    }

    pub fn funds_read_at(&self) -> Option<Time> {
        self.funds.map(|(_, at)| at)
    }

    /// Asks for the funds unless they are fresh.
    pub fn funds(&self, party: Party, round: &mut Round) -> Option<Balance> {
        let fresh = self.funds.filter(|(_, at)| round.now - *at < FUNDS_LIFETIME);
        if fresh.is_none() {
            round.ask(Query::Balance(party));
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

    /// Asks for the quote unless it is fresh.
    pub fn quote(&self, own: DestinationId, symbol: SymbolId, round: &mut Round) -> Option<Quote> {
        fresh_or_ask(self.quotes.get(&symbol), Query::Quote(own, symbol), round)
    }

    /// Asks for the price unless it is fresh.
    pub fn spot(&self, own: DestinationId, symbol: SymbolId, round: &mut Round) -> Option<Spot> {
        fresh_or_ask(self.spots.get(&symbol), Query::Spot(own, symbol), round)
    }

    /// The latest price that has been read, and when.
    pub fn latest_spot(&self, symbol: SymbolId) -> Option<(Spot, Time)> {
        self.spots.get(&symbol).copied()
    }

    pub fn set_transfers(&mut self, gap: BalanceGap, transfers: Vec<Transfer>) {
        transfers.into_iter().for_each(|transfer| self.note_balance_change(transfer));
        (self.searched_gap, self.transfers_problem) = (Some(gap), None);
    }

    /// Whether each change in the gap has had an event, or lies in a stretch for which the cash flow has been read.
    pub fn knows_transfers(&self, gap: BalanceGap) -> bool {
        let searched = self.searched_gap.filter(|searched| searched.after == gap.after);
        let rest = BalanceGap { after: searched.map_or(gap.after, |searched| searched.up_to), ..gap };
        let heard = self.balance_changes.keys().filter(|version| rest.contains(**version)).count();
        heard as i64 >= rest.up_to.0.saturating_sub(rest.after.0)
    }

    /// The deposits less the withdrawals in the gap.
    pub fn take_transfers(&mut self, gap: BalanceGap) -> Decimal {
        let past = self.balance_changes.extract_if(..=gap.up_to, |_, _| true);
        gap.net_amount(past.map(|(balance_version, amount)| Transfer { balance_version, amount }))
    }

    fn note_balance_change(&mut self, Transfer { balance_version, amount }: Transfer) {
        self.balance_changes.insert(balance_version, amount);
        if self.balance_changes.len() > MAX_BALANCE_CHANGES {
            self.balance_changes.pop_first();
        }
    }
}

fn fresh_or_ask<T: Copy>(known: Option<&(T, Time)>, question: Query, round: &mut Round) -> Option<T> {
    let fresh = known.filter(|(_, at)| round.now - *at < QUOTE_LIFETIME);
    if fresh.is_none() {
        round.ask(question);
    }
    fresh.map(|(value, _)| *value)
}
