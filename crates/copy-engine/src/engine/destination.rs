//! Copying to one destination. It shares nothing with the others, so its trouble delays none of them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::account::{Account, LookUp};
use super::alerts::{self, Difference, Finding, Problems, Spacing, Topic};
use super::correction::Correction;
use super::exposure::Exposure;

use super::trade::Trade;
use super::view::View;
use super::{
    Alert, Destination, GuardStateChange, OpenPosition, Party, Query, RequestId, Snapshot, Tick, reconcile,
    shadow, step,
};
use crate::{
    Action, Answer, Balance, BalanceGap, Book, Cause, Entry, EquityBand, Event, GuardMonitor, Label, Mode,
    Order, Position, PositionId, Rejection, Status, Time, Transfer, Volume,
};

/// How many of a destination's notes wait for Postgres before the oldest are dropped.
const MAX_UNSAVED_NOTES: usize = 10_000;

/// All that the engine knows of one destination.
pub struct DestinationState {
    destination: Destination,
    pub account: Account,
    guard_monitor: GuardMonitor,
    /// How many changes of the guard state have been submitted for saving.
    guard_revision: i64,
    /// The trades, by the id of the source's position.
    trades: BTreeMap<PositionId, Trade>,
    /// The notes that wait to be saved. A note is an entry without a key.
    notes: VecDeque<Entry>,
    /// If a snapshot with history has been applied since the last tick, this is when it was asked for.
    history_asked_at: Option<Time>,
    /// The ways in which its copies are wrong.
    differences: Problems<(PositionId, Topic)>,
    spacing: Spacing,
}

impl DestinationState {
    pub fn new(mut destination: Destination) -> Self {
        Self {
            guard_monitor: GuardMonitor::new(std::mem::take(&mut destination.watch)),
            guard_revision: 0,
            destination,
            account: Account::default(),
            trades: BTreeMap::new(),
            notes: VecDeque::new(),
            history_asked_at: None,
            differences: Problems::default(),
            spacing: Spacing::default(),
        }
    }

    /// Takes an entry that an earlier host has journalled.
    pub fn restore(&mut self, entry: Entry) {
        self.trades.entry(entry.trade).or_default().restore(entry);
    }

    /// Takes the destination's settings as they now are. Returns whether they have changed.
    pub fn reconfigure(&mut self, mut new: Destination) -> bool {
        let watch = std::mem::take(&mut new.watch);
        if new.watch_epoch != self.destination.watch_epoch {
            self.guard_monitor = GuardMonitor::new(watch);
        } else if new.rules.guards != self.destination.rules.guards {
            self.guard_monitor.forget_funds();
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
        self.guard_monitor.forget_funds();
        self.trades.values_mut().for_each(|trade| trade.retry_now(now));
    }

    pub fn apply_event(&mut self, event: Event, source: &Book, now: Time) {
        if let Event::Order { order, position } = &event {
            self.see_order(order, now);
            if let Some(closed) = position.as_ref().filter(|position| position.volume == Volume::ZERO) {
                self.note_close(closed, source, now);
            }
        }
        self.guard_monitor.see_event(&event, now);
        self.account.apply_event(event, now);
    }

    pub fn see_funds(&mut self, funds: Balance, now: Time) {
        self.account.set_funds(funds, now);
        self.guard_monitor.see_funds(funds, now);
    }

    pub fn see_transfers(&mut self, gap: BalanceGap, transfers: Vec<Transfer>) {
        self.account.transfers_problem = None;
        self.guard_monitor.see_transfers(gap, transfers);
    }

    pub fn equity_band(&self, now: Time) -> Option<EquityBand> {
        self.guard_monitor.band(
            &self.destination.rules.guards,
            || self.account.book.positions.values().collect(),
            now,
        )
    }

    /// Lets the guards judge, and asks for what they need.
    fn consult_guards(&mut self, tick: &mut Tick) {
        let Destination { id, rules, .. } = &self.destination;
        for is_rejected in self.trades.values_mut().flat_map(Trade::take_outcomes) {
            self.guard_monitor.see_outcome(&rules.guards, is_rejected, tick.now);
        }
        if let Some(gap) = self.guard_monitor.judge(&rules.guards, tick.now) {
            tick.ask(Query::Transfers(*id, gap));
        }
        if let Some(window) = rules.guards.flat_window(tick.now) {
            tick.is_due(window.start);
        }
        let may_read = self.account.catalog().is_some() && !tick.is_draining;
        if may_read && self.guard_monitor.funds_due(&rules.guards).is_some_and(|due| tick.is_due(due)) {
            tick.ask(Query::Balance(Party::Destination(*id)));
        }
    }

    pub fn refresh(&mut self, request_id: RequestId, snapshot: Result<Snapshot, String>, now: Time) {
        let (history_asked_at, history) = self.account.refresh(request_id, snapshot, now).unzip();
        let working: Vec<_> = self.account.book.orders.values().cloned().collect();
        working.iter().chain(history.iter().flatten()).for_each(|order| self.see_order(order, now));
        self.history_asked_at = history_asked_at.or(self.history_asked_at);
    }

    pub fn answer(&mut self, request_id: RequestId, answer: &Answer, now: Time) {
        if matches!(answer, Answer::Unknown(_) | Answer::Rejected(Rejection::Gone, _)) {
            self.account.mark_stale();
        }
        let note = self.trades.values_mut().find_map(|trade| trade.answer(request_id, answer, now));
        self.note(note);
    }

    /// Lets the guards judge, follows every trade, and asks for a snapshot if one is due.
    pub fn decide(&mut self, source: &Account, tick: &mut Tick) {
        self.consult_guards(tick);
        // A difference lasts until a comparison shows that it is gone, however often a connection breaks meanwhile.
        let mut differences = self.follow_trades(source, tick);
        if source.catalog().is_none() {
            differences.extend(self.differences.known().filter(|((_, topic), _)| *topic == Topic::Size));
        }
        if self.account.catalog().is_some() {
            self.differences.update(differences, tick.now);
        }
        let look_ups = self.trades.values().filter_map(Trade::look_up);
        let look_up = look_ups.reduce(|a, b| LookUp { due: a.due.min(b.due), since: a.since.min(b.since) });
        self.account.keep_fresh(Party::Destination(self.destination.id), look_up, tick);
    }

    /// Compares each trade's copy with what it should be, acts on that, and returns the differences that remain.
    fn follow_trades(&mut self, source: &Account, tick: &mut Tick) -> Vec<((PositionId, Topic), String)> {
        let is_superseded = |label: Label| {
            self.trades.get(&label.trade).is_some_and(|trade| trade.is_superseded_key(label.key))
        };
        let copies = Exposure::at_destination(&self.account.book, self.destination.path, is_superseded);
        let originals = Exposure::at_source(&source.book);
        let mut common = View {
            lock_out: self.guard_monitor.state().lock_out(tick.now),
            are_guards_behind: self.guard_monitor.is_behind(),
            is_sending: self.trades.values().any(Trade::is_sending),
            ..View::new(&self.destination, source, &self.account)
        };
        let ids: BTreeSet<_> =
            originals.keys().chain(copies.keys()).chain(self.trades.keys()).copied().collect();
        let history_asked_at = self.history_asked_at.take();
        let mut notes = Vec::new();
        let mut differences = Vec::new();
        for id in ids {
            let trade = self.trades.entry(id).or_default();
            let original = originals.get(&id).copied().unwrap_or_default();
            let copy = copies.get(&id).copied().unwrap_or_default();
            let view = View { trade: id, source: original, copy, ..common };
            notes.extend(follow_reversal(trade, &view, tick));
            let view = &trade.complete_view(view);
            trade.release(view, tick);
            if self.account.catalog().is_none() {
                continue;
            }
            trade.see_book(view, tick.now);
            if let Some(asked_at) = history_asked_at {
                trade.see_history(asked_at, view, tick.now);
            }
            let found = correct(trade, view, tick).into_iter();
            differences.extend(found.map(|Difference { topic, message }| ((id, topic), message)));
            common.is_sending |= trade.is_sending();
            if source.catalog().is_some() {
                notes.extend(shadow::follow(trade, view, tick));
                if original.is_empty() && copy.is_empty() && trade.retire() {
                    self.trades.remove(&id);
                }
            }
        }
        self.note(notes);
        differences
    }

    /// Returns the notification about this destination's copies, if one is due.
    pub fn alert(&mut self, tick: &mut Tick) -> Option<Alert> {
        let is_current = self.account.catalog().is_some();
        let is_due =
            is_current && self.differences.is_due(tick) || self.trades.values().any(Trade::has_alerts);
        if !is_due || !self.spacing.admit(tick) {
            return None;
        }
        let mut messages =
            Vec::from_iter(self.differences.take_due(tick.now).map(|((id, _), message)| (id, message)));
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

    pub fn take_unsaved_guard_state(&mut self) -> Option<GuardStateChange> {
        let (watch, mut alarms) = self.guard_monitor.take_unsaved()?;
        for alarm in
            alarms.iter_mut().filter(|alarm| alarm.lock_out.as_ref().is_some_and(|one| one.closes_copies))
        {
            alarm.message += ". Its copies are being closed";
        }
        self.guard_revision += 1;
        let Destination { id, watch_epoch, .. } = self.destination;
        Some(GuardStateChange {
            destination: id,
            epoch: watch_epoch,
            revision: self.guard_revision,
            watch,
            alarms,
        })
    }

    /// Returns the first decision about a trade.
    pub fn decision(&self, trade: PositionId) -> Option<&Entry> {
        self.trades.get(&trade)?.entries().next()
    }

    /// Records that all that was submitted for saving is committed.
    pub fn mark_saved(&mut self) {
        self.trades.values_mut().for_each(Trade::mark_saved);
    }

    pub fn is_at_rest(&self) -> bool {
        self.trades.values().all(Trade::is_at_rest)
    }

    pub fn positions(&self) -> Option<Vec<OpenPosition>> {
        let copies = Exposure::at_destination(&self.account.book, self.destination.path, |_| false);
        Some(OpenPosition::all(copies, self.account.catalog()?))
    }

    /// Returns why the account, or the equity that its guards need, cannot be read.
    pub fn why_unreadable(&self) -> Option<String> {
        if let Some(problem) = self.account.problem() {
            return Some(problem.to_owned());
        }
        if let Some(reason) = &self.account.funds_problem
            && self.destination.rules.guards.needs_equity()
        {
            return Some(format!("Its equity cannot be read: {reason}"));
        }
        if let Some(reason) = &self.account.transfers_problem
            && self.guard_monitor.is_behind()
        {
            return Some(format!(
                "Its daily loss and drawdown are not judged until its cash flow has been read: {reason}"
            ));
        }
        None
    }

    /// Returns the most pressing thing that is wrong with the account or its copies.
    pub fn problem(&self) -> Option<String> {
        let closes = self.trades.values().filter_map(|trade| trade.position_correction.as_ref());
        let refusal =
            closes.filter(|correction| correction.is_closing()).find_map(|close| close.failure.as_ref());
        let difference = || {
            self.differences
                .first_reported()
                .map(|((id, _), message)| format!("Source position {}: {message}", id.0))
        };
        (self.why_unreadable())
            .or_else(|| refusal.map(|reason| format!("A close is being tried again: {reason}")))
            .or_else(difference)
    }

    /// Passes the state of an order on to the trade that it belongs to, if there is one.
    fn see_order(&mut self, order: &Order, now: Time) {
        // A closing order has no label, so it is traced by the label of the position that it closes.
        let closed = match order.position {
            Some(id) if order.is_closing => self.account.book.positions.get(&id),
            _ => None,
        };
        let text = closed.map_or(&order.label, |copy| &copy.label);
        let Some(label) = Label::parse(text, self.destination.path) else { return };
        let Some(trade) = self.trades.get_mut(&label.trade) else { return };
        if closed.is_some() {
            let note = trade.see_closing_order(order, self.account.book.has_finished(order.id), now);
            self.note(note);
        } else if !order.is_closing {
            trade.see_order(label, order);
        }
    }

    /// Journals that a copy has been closed, whether by the engine or at the destination.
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
            copy: Exposure { position: Some(copy), order: None },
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

    /// Queues notes for saving, and drops the oldest if too many are waiting.
    fn note(&mut self, notes: impl IntoIterator<Item = Entry>) {
        self.notes.extend(notes);
        self.notes.drain(..self.notes.len().saturating_sub(MAX_UNSAVED_NOTES));
    }
}

/// Ends the trade's entries when the source reverses its position, and starts afresh once the old copy is gone.
/// Returns the close of a copy that exists only in the journal.
fn follow_reversal(trade: &mut Trade, view: &View, tick: &Tick) -> Option<Entry> {
    view.source_account.catalog()?;
    let is_new = trade.see_reversal(view.source.position?);
    let note = if is_new { shadow::close(trade, &trade.complete_view(*view), tick) } else { None };
    if trade.is_superseded()
        && view.copy_account.catalog().is_some()
        && !trade.complete_view(*view).is_orphaned()
    {
        trade.begin_new_side();
    }
    note
}

/// Sends or journals what would make the copy right, and returns the ways in which it is wrong.
fn correct(trade: &mut Trade, view: &View, tick: &mut Tick) -> Vec<Difference> {
    let is_flattened = matches!(view.restriction(tick), Some((Mode::Flattened, _)));
    let closes_all = is_flattened || view.lock_out.is_some_and(|lock_out| lock_out.closes_copies);
    if !closes_all && trade.may_belong_to_newer_host(view, tick.now) {
        tick.is_source_stale = true;
        return Vec::new();
    }
    if tick.is_draining {
        return Vec::new();
    }
    let mut differences = reconcile::run(trade, view, tick);
    let lacks_history = trade.lacks_history(view, tick.now);
    if view.is_orphaned() || view.is_on_wrong_side() {
        return differences;
    }
    let are_volumes_sure =
        !view.source_account.has_doubtful_volume() && !view.copy_account.has_doubtful_volume();
    if !lacks_history
        && are_volumes_sure
        && !trade.is_superseded()
        && tick.is_confirmed
        && tick.is_due(trade.not_before)
        && let Some(entry) = step::next(trade, view, tick)
    {
        trade.add(entry);
    }
    if view.source_account.catalog().is_some() {
        differences.extend(step::difference(trade, view));
    }
    differences
}
