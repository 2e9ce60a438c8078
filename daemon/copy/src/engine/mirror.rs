//! One destination. It shares nothing with the others, so its trouble delays none of them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::account::{Account, LookUp};
use super::errand::{self, Errand};
use super::sentry::{Sentry, WatchChange};
use super::trade::Trade;
use super::view::{Holding, View};
use super::{Destination, MOST_UNSAVED_NOTES, Party, Round, Snapshot, Ticket, shadow, step};
use crate::{
    Action, Answer, Book, Cause, Entry, Event, Funds, Label, Mode, Order, Position, PositionId, Rejection,
    Status, Time, Volume,
};

pub struct Mirror {
    destination: Destination,
    pub account: Account,
    sentry: Sentry,
    /// By the source's position.
    trades: BTreeMap<PositionId, Trade>,
    notes: VecDeque<Entry>,
    /// When the snapshot with history was asked for that has been applied since the last round.
    searched_at: Option<Time>,
}

impl Mirror {
    pub fn new(mut destination: Destination) -> Self {
        Self {
            sentry: Sentry::new(std::mem::take(&mut destination.watch)),
            destination,
            account: Account::default(),
            trades: BTreeMap::new(),
            notes: VecDeque::new(),
            searched_at: None,
        }
    }

    pub fn restore(&mut self, entry: Entry) {
        self.trades.entry(entry.trade).or_default().restore(entry);
    }

    pub fn hear(&mut self, event: Event, source: &Book, now: Time) {
        if let Event::Order { order, position } = &event {
            self.see_order(order);
            if let Some(closed) = position.as_ref().filter(|position| position.volume == Volume::ZERO) {
                self.note_close(closed, source, now);
            }
        }
        self.account.hear(event);
    }

    pub fn see_funds(&mut self, funds: Funds, now: Time) {
        self.account.set_funds(funds, now);
        self.sentry.see_funds(&self.destination.rules.guards, funds, now);
    }

    pub fn refresh(&mut self, ticket: Ticket, snapshot: Option<Snapshot>, now: Time) {
        let (searched_at, history) = self.account.refresh(ticket, snapshot, now).unzip();
        let working: Vec<_> = self.account.book.orders.values().cloned().collect();
        working.iter().chain(history.iter().flatten()).for_each(|order| self.see_order(order));
        self.searched_at = searched_at.or(self.searched_at);
    }

    pub fn answer(&mut self, ticket: Ticket, answer: &Answer, now: Time) {
        if matches!(answer, Answer::Unknown(_) | Answer::Rejected(Rejection::Gone, _)) {
            self.account.doubt_book();
        }
        if !self.trades.values_mut().any(|trade| trade.answer(ticket, answer, now)) {
            let note = self.trades.values_mut().find_map(|trade| errand::answer(trade, ticket, answer, now));
            note.flatten().into_iter().for_each(|note| self.note(note));
        }
    }

    pub fn decide(&mut self, source: &Account, round: &mut Round) {
        for is_rejected in self.trades.values_mut().flat_map(Trade::take_outcomes) {
            self.sentry.see_outcome(&self.destination.rules.guards, is_rejected, round.now);
        }
        let (lock_out, mut notes) = (self.sentry.watch.lock_out(round.now), Vec::new());
        let mut is_sending = self.trades.values().any(Trade::is_sending);
        let originals = Holding::at_source(&source.book);
        let copies = Holding::at_destination(&self.account.book, &self.destination);
        let (knows_source, knows_copies) = (source.catalog().is_some(), self.account.catalog().is_some());
        let searched_at = self.searched_at.take();
        let ids: BTreeSet<_> =
            originals.keys().chain(copies.keys()).chain(self.trades.keys()).copied().collect();
        for id in ids {
            let [original, copy] =
                [&originals, &copies].map(|holdings| holdings.get(&id).copied().unwrap_or_default());
            let trade = self.trades.entry(id).or_default();
            let is_opposite =
                original.label_and_side().zip(copy.label_and_side()).map(|(source, copy)| source.1 != copy.1);
            let view = &View {
                trade: id,
                destination: &self.destination,
                source: original,
                copy,
                source_account: source,
                copy_account: &self.account,
                is_reversed: trade.is_reversed().or(is_opposite).unwrap_or(self.destination.rules.reverse),
                shadow: trade.shadow(),
                lock_out,
                is_sending,
            };
            trade.release(view, round);
            if !knows_copies {
                continue;
            }
            trade.see_book(view, round.now);
            if let Some(asked_at) = searched_at {
                trade.searched(asked_at, copy.order.is_some(), round.now);
            }
            let closes_all =
                round.mode == Mode::Flattened || lock_out.is_some_and(|lock_out| lock_out.closes_copies);
            if !closes_all && trade.may_be_successors(view, round.now) {
                round.doubts_source = true;
            } else if !round.is_draining {
                errand::run(trade, view, round);
                if !trade.lacks_history(view, round.now)
                    && knows_source
                    && !view.is_orphaned()
                    && round.is_due(trade.not_before)
                    && let Some(entry) = step::next(trade, view, round)
                {
                    trade.add(entry);
                    is_sending |= trade.is_sending();
                }
            }
            if knows_source {
                notes.extend(shadow::follow(trade, view, round));
            }
            if knows_source && original.is_empty() && copy.is_empty() && trade.retire() {
                self.trades.remove(&id);
            }
        }
        notes.into_iter().for_each(|note| self.note(note));
        if knows_copies {
            Sentry::poll(&self.destination, &self.account, round);
        }
        let look_ups = self.trades.values().filter_map(Trade::look_up);
        let look_up = look_ups.reduce(|a, b| LookUp { due: a.due.min(b.due), since: a.since.min(b.since) });
        self.account.keep_fresh(Party::Destination(self.destination.id), look_up, round);
    }

    pub fn take_unsaved(&mut self) -> impl Iterator<Item = Entry> {
        self.notes.drain(..).chain(self.trades.values_mut().flat_map(Trade::take_unsaved))
    }

    pub fn take_unsaved_watch(&mut self) -> Option<WatchChange> {
        self.sentry.take_unsaved(&self.destination)
    }

    pub fn decision(&self, trade: PositionId) -> Option<&Entry> {
        self.trades.get(&trade)?.entries().next()
    }

    pub fn saved(&mut self) {
        self.trades.values_mut().for_each(Trade::saved);
    }

    pub fn is_at_rest(&self) -> bool {
        self.trades.values().all(Trade::is_at_rest)
    }

    pub fn open_copies(&self) -> Option<usize> {
        self.account.catalog().map(|_| Holding::at_destination(&self.account.book, &self.destination).len())
    }

    pub fn positions(&self) -> Option<Vec<super::OpenPosition>> {
        Some(super::OpenPosition::all(
            Holding::at_destination(&self.account.book, &self.destination),
            self.account.catalog()?,
        ))
    }

    pub fn refused_close(&self) -> Option<&str> {
        let closes = self
            .trades
            .values()
            .filter_map(|trade| trade.errand.as_ref().filter(|errand| errand.is_closing()));
        closes.filter_map(|errand| errand.refusal.as_deref()).next()
    }

    fn see_order(&mut self, order: &Order) {
        if let Some(label) = Label::parse(&order.label, self.destination.path).filter(|_| !order.is_closing) {
            self.trades.entry(label.trade).and_modify(|trade| trade.see_order(label, order));
        }
    }

    fn note_close(&mut self, closed: &Position, source: &Book, now: Time) {
        let Some(copy) = self.account.book.positions.get(&closed.id) else { return };
        let Some(label) = Label::parse(&copy.label, self.destination.path) else { return };
        let errand = self.trades.get(&label.trade).and_then(|trade| trade.errand.as_ref());
        let errand = errand.filter(|errand| errand.is_closing());
        let is_ours = errand.is_some();
        let (original, holding) =
            (source.closing_deal(label.trade), Holding { position: Some(copy), order: None });
        let view = View {
            trade: label.trade,
            destination: &self.destination,
            source: Holding::default(),
            copy: holding,
            source_account: &self.account,
            copy_account: &self.account,
            is_reversed: false,
            shadow: None,
            lock_out: None,
            is_sending: false,
        };
        let note = Entry {
            cause: (!is_ours).then_some(Cause::ClosedAtDestination),
            reason: errand.map_or(
                Some("Closed at the destination, by its own stop or its owner".into()),
                Errand::reason,
            ),
            source_at: original.map(|deal| deal.at),
            source_price: original.and_then(|deal| deal.price),
            volume: copy.volume,
            intended: Volume::ZERO,
            filled_at: closed.deal.map(|deal| deal.at),
            price: closed.deal.and_then(|deal| deal.price),
            ..view.entry(Action::Close, if is_ours { Status::Copied } else { Status::Skipped }, now)
        };
        self.note(note);
        self.trades
            .entry(label.trade)
            .and_modify(|trade| trade.errand.iter_mut().for_each(|errand| errand.refusal = None));
    }

    fn note(&mut self, note: Entry) {
        if self.notes.len() >= MOST_UNSAVED_NOTES {
            self.notes.pop_front();
        }
        self.notes.push_back(note);
    }
}
