//! One destination. It shares nothing with the others, so its trouble delays none of them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::account::{Account, LookUp};
use super::alerts::{self, Alert, Difference, Finding, Problems, Spacing, Topic};
use super::correction::{self, Correction};
use super::guarding::{Guarding, WatchChange};
use super::trade::Trade;
use super::view::{Holding, View};
use super::{Destination, MOST_UNSAVED_NOTES, OpenPosition, Party, RequestId, Round, Snapshot, shadow, step};
use crate::{
    Action, Answer, Balance, Book, Cause, Entry, Event, Label, Mode, Order, Position, PositionId, Rejection,
    Status, Time, Volume,
};

pub struct Mirror {
    destination: Destination,
    pub account: Account,
    guarding: Guarding,
    /// The key is the source's position.
    trades: BTreeMap<PositionId, Trade>,
    /// Entries without a key that wait to be saved.
    notes: VecDeque<Entry>,
    /// When the snapshot with history was asked for that has been applied since the last round.
    searched_at: Option<Time>,
    differences: Problems<(PositionId, Topic)>,
    spacing: Spacing,
}

impl Mirror {
    pub fn new(mut destination: Destination) -> Self {
        Self {
            guarding: Guarding::new(std::mem::take(&mut destination.watch)),
            destination,
            account: Account::default(),
            trades: BTreeMap::new(),
            notes: VecDeque::new(),
            searched_at: None,
            differences: Problems::default(),
            spacing: Spacing::default(),
        }
    }

    pub fn restore(&mut self, entry: Entry) {
        self.trades.entry(entry.trade).or_default().restore(entry);
    }

    /// Takes the destination's settings as they now are. Returns whether they have changed.
    pub fn reconfigure(&mut self, mut new: Destination) -> bool {
        let watch = std::mem::take(&mut new.watch);
        if new.watch_epoch != self.destination.watch_epoch {
            self.guarding.reset(watch);
        }
        let has_changed = new != self.destination;
        self.destination = new;
        has_changed
    }

    pub fn withdraw_unsent(&mut self) {
        self.trades.values_mut().for_each(Trade::withdraw_unsent);
    }

    pub fn dismiss(&mut self, entry: &Entry) {
        self.trades.entry(entry.trade).and_modify(|trade| trade.dismiss(entry.key));
    }

    pub fn connect(&mut self, now: Time) {
        self.account.connect(now);
        self.trades.values_mut().for_each(|trade| trade.hurry(now));
    }

    pub fn hear(&mut self, event: Event, source: &Book, now: Time) {
        if let Event::Order { order, position } = &event {
            self.see_order(order, now);
            if let Some(closed) = position.as_ref().filter(|position| position.volume == Volume::ZERO) {
                self.note_close(closed, source, now);
            }
        }
        self.account.hear(event, now);
    }

    pub fn see_funds(&mut self, funds: Balance, now: Time) {
        self.account.set_funds(funds, now);
        self.guarding.see_funds(funds);
    }

    pub fn refresh(&mut self, ticket: RequestId, snapshot: Result<Snapshot, String>, now: Time) {
        let (searched_at, history) = self.account.refresh(ticket, snapshot, now).unzip();
        let working: Vec<_> = self.account.book.orders.values().cloned().collect();
        working.iter().chain(history.iter().flatten()).for_each(|order| self.see_order(order, now));
        self.searched_at = searched_at.or(self.searched_at);
    }

    pub fn answer(&mut self, ticket: RequestId, answer: &Answer, now: Time) {
        if matches!(answer, Answer::Unknown(_) | Answer::Rejected(Rejection::Gone, _)) {
            self.account.doubt_book();
        }
        let note = self.trades.values_mut().find_map(|trade| trade.answer(ticket, answer, now));
        self.note(note);
    }

    pub fn decide(&mut self, source: &Account, round: &mut Round) {
        for is_rejected in self.trades.values_mut().flat_map(Trade::take_outcomes) {
            self.guarding.see_outcome(&self.destination.rules.guards, is_rejected, round.now);
        }
        self.guarding.judge(&self.destination, &mut self.account, round);
        // A difference lasts until a comparison shows that it is gone, however often a connection breaks meanwhile.
        let mut differences = self.follow_trades(source, round);
        if source.catalog().is_none() {
            differences.extend(self.differences.known().filter(|((_, topic), _)| *topic == Topic::Size));
        }
        if self.account.catalog().is_some() {
            self.differences.update(differences, round.now);
            Guarding::poll(&self.destination, &self.account, round);
        }
        let look_ups = self.trades.values().filter_map(Trade::look_up);
        let look_up = look_ups.reduce(|a, b| LookUp { due: a.due.min(b.due), since: a.since.min(b.since) });
        self.account.keep_fresh(Party::Destination(self.destination.id), look_up, round);
    }

    /// Compares each trade's copy with what it should be, acts on that, and returns the differences that remain.
    fn follow_trades(&mut self, source: &Account, round: &mut Round) -> Vec<((PositionId, Topic), String)> {
        let is_superseded = |label: Label| {
            self.trades.get(&label.trade).is_some_and(|trade| trade.is_superseded_key(label.key))
        };
        let copies = Holding::at_destination(&self.account.book, self.destination.path, is_superseded);
        let originals = Holding::at_source(&source.book);
        let mut common = View {
            lock_out: self.guarding.watch.lock_out(round.now),
            are_guards_behind: self.guarding.is_behind(),
            is_sending: self.trades.values().any(Trade::is_sending),
            ..View::new(&self.destination, source, &self.account)
        };
        let ids: BTreeSet<_> =
            originals.keys().chain(copies.keys()).chain(self.trades.keys()).copied().collect();
        let (searched_at, mut notes, mut differences) = (self.searched_at.take(), Vec::new(), Vec::new());
        for id in ids {
            let trade = self.trades.entry(id).or_default();
            let [original, copy] = [&originals, &copies].map(|all| all.get(&id).copied().unwrap_or_default());
            let view = View { trade: id, source: original, copy, ..common };
            notes.extend(follow_reversal(trade, &view, round));
            let view = &view.of(trade);
            trade.release(view, round);
            if self.account.catalog().is_none() {
                continue;
            }
            trade.see_book(view, round.now);
            if let Some(asked_at) = searched_at {
                trade.searched(asked_at, view, round.now);
            }
            let found = correct(trade, view, round).into_iter();
            differences.extend(found.map(|Difference { topic, message }| ((id, topic), message)));
            common.is_sending |= trade.is_sending();
            if source.catalog().is_some() {
                notes.extend(shadow::follow(trade, view, round));
                if original.is_empty() && copy.is_empty() && trade.retire() {
                    self.trades.remove(&id);
                }
            }
        }
        self.note(notes);
        differences
    }

    /// What the user is to be told now about this destination's copies.
    pub fn alert(&mut self, round: &mut Round) -> Option<Alert> {
        let is_current = self.account.catalog().is_some();
        let is_due =
            is_current && self.differences.is_due(round) || self.trades.values().any(Trade::has_alerts);
        if !is_due || !self.spacing.admit(round) {
            return None;
        }
        let mut messages =
            Vec::from_iter(self.differences.tell(round.now).map(|((id, _), message)| (id, message)));
        for (id, trade) in &mut self.trades {
            messages.extend(trade.take_alerts().into_iter().map(|message| (*id, message)));
        }
        let finding = |(trade, message)| {
            let latest = self.trades.get(&trade).and_then(|trade| trade.all_entries().last());
            Finding {
                trade,
                symbol: latest.map_or("unjournalled".into(), |entry| entry.symbol.clone()),
                message,
            }
        };
        Some(alerts::mismatch(self.destination.id, messages.into_iter().map(finding).collect()))
    }

    pub fn take_unsaved(&mut self) -> impl Iterator<Item = Entry> {
        self.notes.drain(..).chain(self.trades.values_mut().flat_map(Trade::take_unsaved))
    }

    pub fn take_unsaved_watch(&mut self) -> Option<WatchChange> {
        self.guarding.take_unsaved(&self.destination)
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

    pub fn positions(&self) -> Option<Vec<OpenPosition>> {
        let copies = Holding::at_destination(&self.account.book, self.destination.path, |_| false);
        Some(OpenPosition::all(copies, self.account.catalog()?))
    }

    /// Why the account, or the equity that its guards need, cannot be read.
    pub fn why_unreadable(&self) -> Option<String> {
        let blindness =
            self.account.funds_problem.as_ref().filter(|_| self.destination.rules.guards.watch_equity());
        let blindness = blindness.map(|reason| format!("Its equity cannot be read: {reason}"));
        let unexplained = self.account.transfers_problem.as_ref().filter(|_| self.guarding.is_behind());
        let unexplained = unexplained.map(|reason| {
            format!("Its daily loss and drawdown are not judged until its cash flow has been read: {reason}")
        });
        self.account.problem().map(str::to_owned).or(blindness).or(unexplained)
    }

    /// The most pressing thing that is wrong with the account or its copies.
    pub fn problem(&self) -> Option<String> {
        let closes = self.trades.values().filter_map(|trade| trade.position_correction.as_ref());
        let refusal =
            closes.filter(|correction| correction.is_closing()).find_map(|close| close.failure.as_ref());
        let difference = || {
            self.differences.told().map(|((id, _), message)| format!("Source position {}: {message}", id.0))
        };
        (self.why_unreadable())
            .or_else(|| refusal.map(|reason| format!("A close is being tried again: {reason}")))
            .or_else(difference)
    }

    fn see_order(&mut self, order: &Order, now: Time) {
        let closed =
            order.position.filter(|_| order.is_closing).and_then(|id| self.account.book.positions.get(&id));
        let label = Label::parse(closed.map_or(&order.label, |copy| &copy.label), self.destination.path);
        let Some((label, trade)) = label.and_then(|label| Some((label, self.trades.get_mut(&label.trade)?)))
        else {
            return;
        };
        if closed.is_some() {
            let note = trade.see_closing_order(order, self.account.book.has_finished(order.id), now);
            self.note(note);
        } else if !order.is_closing {
            trade.see_order(label, order);
        }
    }

    fn note_close(&mut self, closed: &Position, source: &Book, now: Time) {
        let Some(copy) = self.account.book.positions.get(&closed.id) else { return };
        let Some(label) = Label::parse(&copy.label, self.destination.path) else { return };
        let correction =
            self.trades.get_mut(&label.trade).and_then(|trade| trade.position_correction.as_mut());
        let own_close = correction.filter(|correction| correction.is_closing());
        let (status, cause, reason) = match own_close {
            Some(close) => {
                close.failure = None;
                (Status::Copied, None, Correction::reason(close))
            }
            None => {
                let reason = "Closed at the destination, by its own stop or its owner".to_owned();
                (Status::Skipped, Some(Cause::ClosedAtDestination), Some(reason))
            }
        };
        let view = View {
            trade: label.trade,
            copy: Holding { position: Some(copy), order: None },
            ..View::new(&self.destination, &self.account, &self.account)
        };
        let original = source.closing_deal(label.trade);
        let note = Entry {
            cause,
            reason,
            source_at: original.map(|deal| deal.at),
            source_price: original.and_then(|deal| deal.price),
            volume: copy.volume,
            intended: Volume::ZERO,
            filled_at: closed.deal.map(|deal| deal.at),
            price: closed.deal.and_then(|deal| deal.price),
            ..view.entry(Action::Close, status, now)
        };
        self.note([note]);
    }

    fn note(&mut self, notes: impl IntoIterator<Item = Entry>) {
        self.notes.extend(notes);
        self.notes.drain(..self.notes.len().saturating_sub(MOST_UNSAVED_NOTES));
    }
}

/// Ends the trade's entries when the source reverses its position, and starts afresh once the old copy is gone.
/// Returns the close of a copy that exists only in the journal.
fn follow_reversal(trade: &mut Trade, view: &View, round: &Round) -> Option<Entry> {
    view.source_account.catalog()?;
    let is_news = trade.see_reversal(view.source.position?);
    let note = is_news.then(|| shadow::close(trade, &view.of(trade), round)).flatten();
    if trade.is_superseded() && view.copy_account.catalog().is_some() && !view.of(trade).is_orphaned() {
        trade.begin_new_side();
    }
    note
}

/// Sends or journals what would make the copy right, and returns the ways in which it is wrong.
fn correct(trade: &mut Trade, view: &View, round: &mut Round) -> Vec<Difference> {
    let is_flattened = matches!(view.restriction(round), Some((Mode::Flattened, _)));
    let closes_all = is_flattened || view.lock_out.is_some_and(|lock_out| lock_out.closes_copies);
    if !closes_all && trade.may_be_successors(view, round.now) {
        round.doubts_source = true;
        return Vec::new();
    }
    if round.is_draining {
        return Vec::new();
    }
    let mut differences = correction::run(trade, view, round);
    let lacks_history = trade.lacks_history(view, round.now);
    if view.is_orphaned() || view.is_on_wrong_side() {
        return differences;
    }
    let are_volumes_sure =
        !view.source_account.has_doubtful_volume() && !view.copy_account.has_doubtful_volume();
    if !lacks_history
        && are_volumes_sure
        && !trade.is_superseded()
        && round.is_confirmed
        && round.is_due(trade.not_before)
        && let Some(entry) = step::next(trade, view, round)
    {
        trade.add(entry);
    }
    if view.source_account.catalog().is_some() {
        differences.extend(step::difference(trade, view));
    }
    differences
}
