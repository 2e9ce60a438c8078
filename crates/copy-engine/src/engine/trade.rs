//! One source position at one destination: its journal entries, and the requests that are under way for its copy.

use chrono::TimeDelta;

use super::account::LookUp;
use super::correction::Correction;
use super::levels::UnsetStop;
use super::line::{Line, Progress};
use super::retries::Retries;
use super::view::View;
use super::{RequestId, Round, entry_price};
use crate::{
    Action, Answer, Cause, Distances, Entry, Key, Label, LevelState, Order, OrderStatus, Position, Ratio,
    Rejection, Request, Status, StopLevels, Time, Volume,
};

/// How long events get to settle an accepted order before it is looked up.
const SETTLING_TIME: TimeDelta = TimeDelta::seconds(2);
const LONGEST_LOOK_UP_PAUSE: TimeDelta = TimeDelta::seconds(60);
/// Allows for the broker's clock differing from ours.
const HISTORY_MARGIN: TimeDelta = TimeDelta::minutes(5);
/// How long the broker's history may take to list an order that has ended.
const HISTORY_DELAY: TimeDelta = TimeDelta::seconds(5);
/// An order that waited this long for the journal is decided anew.
const LONGEST_WAIT_TO_SEND: TimeDelta = TimeDelta::seconds(2);

const PAUSE_BEFORE_DECIDING_ANEW: TimeDelta = TimeDelta::milliseconds(100);

#[derive(Default)]
pub struct Trade {
    /// The entries since the source's position opened, or was last reversed.
    lines: Vec<Line>,
    /// The entries from before its last reversal.
    earlier: Vec<Line>,
    pub position_correction: Option<Correction>,
    pub order_correction: Option<Correction>,
    pub unset_stop: UnsetStop,
    /// No new entry is decided before this.
    pub not_before: Time,
    retries: Retries,
    lost_order: Option<LostOrder>,
    /// Since when there is a copy that neither the journal nor the source accounts for.
    stray_since: Option<Time>,
}

/// The copy's pending order is gone without a word of how it ended.
#[derive(Clone, Copy)]
struct LostOrder {
    since: Time,
    look_up_at: Time,
}

impl Trade {
    pub fn restore(&mut self, entry: Entry) {
        if self.is_superseded() && !entry.is_superseded {
            self.earlier.append(&mut self.lines);
        }
        self.lines.push(Line::restored(entry));
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.lines.iter().map(|line| &line.entry)
    }

    /// Also those from before a reversal.
    pub fn all_entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.earlier.iter().map(|line| &line.entry).chain(self.entries())
    }

    fn all_lines(&mut self) -> impl Iterator<Item = &mut Line> {
        self.earlier.iter_mut().chain(&mut self.lines)
    }

    /// The latest decision that stands.
    pub fn basis(&self) -> Option<&Entry> {
        self.entries().rfind(|entry| entry.status != Status::Unsent)
    }

    fn basis_line(&mut self) -> Option<&mut Line> {
        self.lines.iter_mut().rfind(|line| line.entry.status != Status::Unsent)
    }

    /// Whether it has never had a copy. One that ever existed is never opened again, whoever closed it.
    pub fn is_untouched(&self) -> bool {
        self.entries().all(|entry| match (entry.action, entry.status) {
            (_, Status::Unsent) => true,
            (Action::Place, Status::Skipped | Status::Rejected | Status::Withdrawn | Status::Shadow) => true,
            (Action::Open, Status::Skipped) => entry.cause == Some(Cause::TooSmall),
            _ => false,
        })
    }

    /// Whether the copy takes the other side. Returns `None` until that is settled by a copy.
    pub fn is_reversed(&self) -> Option<bool> {
        self.entries().last().filter(|_| !self.is_untouched()).map(|latest| latest.is_reversed)
    }

    /// Marks the entries as superseded if the source has reversed its position since. Returns whether that is news.
    pub fn see_reversal(&mut self, source: &Position) -> bool {
        // After two reversals that no host saw, it is on the same side again.
        let is_older =
            |entry: &Entry| matches!(entry.key, Some(Key::Deal(_))) && entry.source_at < source.reversed_at;
        let is_over = |first: &Entry| first.source_side() != source.side || is_older(first);
        let is_news = !self.is_superseded() && self.entries().next().is_some_and(is_over);
        if is_news {
            self.lines.iter_mut().for_each(|line| line.change(|entry| entry.is_superseded = true));
        }
        is_news
    }

    /// Whether the source has reversed the position since the present entries were made.
    pub fn is_superseded(&self) -> bool {
        self.entries().last().is_some_and(|latest| latest.is_superseded)
    }

    /// Whether an order with this key copies the side that the source had before a reversal.
    pub fn is_superseded_key(&self, key: Key) -> bool {
        self.all_entries().any(|entry| entry.is_superseded && entry.key == Some(key))
    }

    /// Starts afresh for the source's new side, once nothing more can come of the orders for the old one.
    pub fn begin_new_side(&mut self) {
        if self.is_superseded() && !self.entries().any(|entry| entry.status.is_unresolved()) {
            self.earlier.append(&mut self.lines);
            (self.unset_stop, self.not_before, self.retries, self.lost_order) = Default::default();
        }
    }

    /// The volume of a copy that exists only in the journal.
    pub fn shadow(&self) -> Option<Volume> {
        let latest =
            self.entries().rfind(|entry| entry.status == Status::Shadow && entry.action != Action::Place);
        latest.map(|entry| entry.intended)
    }

    /// Whether each order that opens or adds, and has ended since the last call, was rejected.
    pub fn take_outcomes(&mut self) -> impl Iterator<Item = bool> {
        let has_ended = |entry: &Entry| {
            entry.action != Action::Reduce && matches!(entry.status, Status::Copied | Status::Rejected)
        };
        self.all_lines().filter(move |line| !line.is_counted && has_ended(&line.entry)).map(|line| {
            line.is_counted = true;
            line.entry.status == Status::Rejected
        })
    }

    /// The source's levels as they were last copied, and how the copy's stand. The latest entry keeps them.
    pub fn level_record(&self) -> Option<(StopLevels, LevelState)> {
        let latest = self.entries().last()?;
        let unknown = LevelState { is_stop_changing: true, is_target_changing: true, own: Vec::new() };
        Some(
            latest
                .mirrored
                .map_or((StopLevels::default(), unknown), |levels| (levels, latest.levels.clone())),
        )
    }

    pub fn set_level_record(&mut self, mirrored: StopLevels, state: LevelState) {
        let is_same = |latest: &Entry| latest.mirrored == Some(mirrored) && latest.levels == state;
        if let Some(line) = self.lines.last_mut().filter(|line| !is_same(&line.entry)) {
            line.change(|entry| (entry.mirrored, entry.levels) = (Some(mirrored), state));
        }
    }

    pub fn set_ratio(&mut self, ratio: Ratio) {
        if let Some(line) = self.basis_line() {
            line.change(|entry| entry.ratio = Some(ratio));
        }
    }

    /// Has the user told of something that has happened. The journal keeps it until then.
    pub fn raise_alert(&mut self, message: String) {
        if let Some(line) = self.lines.last_mut() {
            line.change(|entry| entry.untold.push(message));
        }
    }

    pub fn has_alerts(&self) -> bool {
        self.all_entries().any(|entry| !entry.untold.is_empty())
    }

    pub fn take_alerts(&mut self) -> Vec<String> {
        let mut messages = Vec::new();
        for line in self.all_lines().filter(|line| !line.entry.untold.is_empty()) {
            line.change(|entry| messages.append(&mut entry.untold));
        }
        messages
    }

    /// The entry takes the place of an earlier try with the same key.
    pub fn add(&mut self, mut entry: Entry) {
        if let Some(latest) = self.entries().last() {
            (entry.mirrored, entry.levels) = (latest.mirrored, latest.levels.clone());
        }
        let is_same = |line: &mut Line| line.entry.key == entry.key;
        let replaced = self.lines.extract_if(.., is_same).chain(self.earlier.extract_if(.., is_same)).next();
        entry.untold.extend(replaced.iter().flat_map(|old| old.entry.untold.clone()));
        if replaced.is_none() {
            self.retries = Retries::default();
        }
        self.lines.push(Line::new(entry, replaced));
    }

    /// Sends the order whose entry has been saved, if it still makes sense.
    pub fn release(&mut self, view: &View, round: &mut Round) {
        let Some(line) = self.basis_line().filter(|line| line.is_held_back()) else { return };
        if matches!(line.progress, Progress::AwaitingSave(revision) if line.saved < revision) {
            return;
        }
        let is_fresh =
            round.is_confirmed && !round.is_draining && round.now - line.entry.at < LONGEST_WAIT_TO_SEND;
        let Some(request) = request(&line.entry, view).filter(|_| is_fresh) else {
            line.set_unsent("Things changed before it could be sent");
            self.not_before = round.now + PAUSE_BEFORE_DECIDING_ANEW;
            return;
        };
        // The levels that the order brings along are not the owner's own.
        if matches!(request, Request::Market { distances, .. } if distances != Distances::default()) {
            line.change(|entry| entry.mirrored = None);
        }
        line.progress = Progress::Sent(round.send(view.destination.id, request));
    }

    /// The rules or the mode have changed, so an order that has not been sent yet is decided anew.
    pub fn withdraw_unsent(&mut self) {
        if let Some(line) = self.basis_line().filter(|line| line.is_held_back()) {
            line.set_unsent("The settings changed before it could be sent");
        }
    }

    /// The account has connected, so what has failed without it is tried at once.
    pub fn hurry(&mut self, now: Time) {
        self.not_before = now;
        self.position_correction.iter_mut().chain(&mut self.order_correction).for_each(|one| one.hurry(now));
    }

    /// A person has given up waiting for the order.
    pub fn dismiss(&mut self, key: Option<Key>) {
        let in_doubt =
            self.all_lines().filter(|line| line.entry.key == key && line.entry.status == Status::InDoubt);
        in_doubt.for_each(|line| line.entry.status = Status::Dismissed);
    }

    /// Journals that the copy's pending order is to give way. Returns whether that is saved.
    pub fn begin_replacing(&mut self) -> bool {
        let Some(line) = self.basis_line().filter(|line| line.entry.action == Action::Place) else {
            return true;
        };
        if line.entry.status == Status::Copied {
            line.set(Status::Replacing, Some("The source's order filled first"));
            line.progress = Progress::AwaitingSave(line.entry.revision);
        }
        line.entry.status == Status::Replacing
            && !matches!(line.progress, Progress::AwaitingSave(revision) if line.saved < revision)
    }

    /// Does nothing unless the ticket is this trade's. Returns what to journal beside the trade's own entries.
    pub fn answer(&mut self, ticket: RequestId, answer: &Answer, now: Time) -> Option<Entry> {
        let mut corrections = self.position_correction.iter_mut().chain(&mut self.order_correction);
        if let Some(correction) = corrections.find(|correction| correction.awaits(ticket)) {
            return correction.answer(answer, now);
        }
        let line = self.all_lines().find(|line| line.progress == Progress::Sent(ticket))?;
        line.is_accepted |= *answer == Answer::Accepted;
        line.progress = Progress::AwaitingLookUp(if line.is_accepted { now + SETTLING_TIME } else { now });
        match answer {
            Answer::Rejected(..) if line.entry.status != Status::Sending => return None,
            Answer::Rejected(Rejection::Passing, reason) => line.set_unsent(reason),
            Answer::Rejected(_, reason) => line.set_failed(Status::Rejected, reason),
            Answer::Accepted | Answer::Unknown(_) => return None,
        }
        self.back_off(now);
        None
    }

    fn back_off(&mut self, now: Time) {
        self.not_before = now + self.retries.next_pause();
    }

    /// Takes what the broker says of an order with one of this trade's labels.
    pub fn see_order(&mut self, label: Label, order: &Order) {
        if let Some(line) = self.all_lines().find(|line| line.entry.key == Some(label.key)) {
            line.see_order(order);
        }
    }

    /// Takes what the broker says of an order that closes the copy, and returns what to journal about it.
    ///
    /// A partial close is sent again only once the very order that the broker accepted for it is known to have ended.
    pub fn see_closing_order(&mut self, order: &Order, has_finished: bool, now: Time) -> Option<Entry> {
        let is_awaited = |line: &&mut Line| line.may_have_been_sent() && line.entry.action == Action::Reduce;
        let line = self.basis_line().filter(is_awaited);
        let is_new = order.status == OrderStatus::Working && !has_finished;
        let is_own = |line: &&mut Line| match line.entry.closing_order {
            Some(id) => id == order.id,
            None => is_new && order.volume == line.entry.volume,
        };
        let Some(line) = line.filter(is_own) else {
            return self.position_correction.as_mut()?.see_closing_order(order, now);
        };
        line.is_accepted = true;
        line.change(|entry| entry.closing_order = Some(order.id));
        let note = line.fail_reduction(order, &order.failure()?);
        self.back_off(now);
        note
    }

    /// Whether the copy may be that of a successor, who has heard of the source's trade or its reversal sooner.
    /// Only a later snapshot of the source can tell.
    pub fn may_be_successors(&mut self, view: &View, now: Time) -> bool {
        let is_known = |key| self.all_entries().any(|entry| entry.key == Some(key));
        let is_unknown = view.copy_key().is_some_and(|key| !is_known(key));
        let is_stray =
            is_unknown && (view.is_on_wrong_side() || self.lines.is_empty() && view.source.is_empty());
        self.stray_since = is_stray.then(|| self.stray_since.unwrap_or(now));
        self.stray_since.is_some_and(|since| view.source_account.read_at < since)
    }

    /// Whether it matters how the copy's pending order ended, and history has yet to tell.
    pub fn lacks_history(&mut self, view: &View, now: Time) -> bool {
        let is_untold = |line: &mut Line| {
            let Entry { action, status, price, .. } = line.entry;
            (action, status, price) == (Action::Place, Status::Copied, None)
                && line.progress != Progress::Over
        };
        let matters = view.copy.order.is_none() && view.source.position.is_some();
        let lacks = matters && self.basis_line().is_some_and(is_untold);
        self.lost_order = lacks.then(|| self.lost_order.unwrap_or(LostOrder { since: now, look_up_at: now }));
        lacks
    }

    /// Settles what the destination's book proves. A close has no label, so its volume is the proof.
    pub fn see_book(&mut self, view: &View, now: Time) {
        let is_others = view.is_copy_superseded && !self.is_superseded();
        let can_tell = view.copy.order.is_none() && !view.copy_account.has_doubtful_volume() && !is_others;
        let Some(line) = self.basis_line().filter(|line| line.may_have_been_sent() && can_tell) else {
            return;
        };
        let (held, deal) = (view.copy.volume(), view.copy.position.and_then(|position| position.deal));
        let is_done = match line.entry.action {
            Action::Reduce => held <= line.entry.intended,
            Action::Increase => held >= line.entry.intended,
            _ => held > Volume::ZERO,
        };
        if !is_done {
            if line.entry.status == Status::Replacing && matches!(line.progress, Progress::AwaitingSave(_)) {
                line.progress = Progress::AwaitingLookUp(now);
            }
            return;
        }
        if let Some(deal) =
            deal.filter(|deal| deal.side == line.entry.side && line.entry.action != Action::Place)
        {
            line.change(|entry| (entry.price, entry.filled_at) = (deal.price, Some(deal.at)));
        }
        if line.entry.action == Action::Open && held < line.entry.intended {
            line.change(|entry| entry.volume = held);
            line.set_failed(Status::Copied, "The broker holds only a part of the order");
        } else {
            line.set(Status::Copied, None);
        }
    }

    /// A snapshot with history, asked for at `asked_at`, has been applied and has not settled the latest order.
    pub fn searched(&mut self, asked_at: Time, view: &View, now: Time) {
        let is_told = self.lost_order.take_if(|lost| lost.since + HISTORY_DELAY <= asked_at).is_some();
        if let Some(lost) = self.lost_order.as_mut().filter(|lost| lost.since <= asked_at) {
            lost.look_up_at = lost.since + HISTORY_DELAY;
        }
        let Some(line) = self.basis_line() else { return };
        let Progress::AwaitingLookUp(from) = line.progress else { return };
        if is_told {
            line.progress = Progress::Over;
        }
        if is_told || !line.entry.status.is_unresolved() || asked_at < from {
            return;
        }
        let pause = (now - line.entry.at).clamp(SETTLING_TIME, LONGEST_LOOK_UP_PAUSE);
        line.progress = Progress::AwaitingLookUp(now + pause);
        if view.copy.order.is_some() || view.is_being_closed() || view.copy_account.has_doubtful_volume() {
            return;
        }
        let reason = match line.is_accepted {
            true => "The broker accepted it and has not said how it ended, so it may still fill",
            false => "It got no answer and the broker has no trace of it, yet it may still arrive",
        };
        line.set(Status::InDoubt, Some(reason));
    }

    pub fn look_up(&self) -> Option<LookUp> {
        let unresolved = self.lines.iter().filter(|line| line.entry.status.is_unresolved());
        let mut sought = unresolved.filter_map(|line| match line.progress {
            Progress::AwaitingLookUp(due) => Some((due, &line.entry)),
            _ => None,
        });
        let (due, entry) = sought.next().or(self.lost_order.map(|lost| lost.look_up_at).zip(self.basis()))?;
        Some(LookUp { due, since: entry.at - HISTORY_MARGIN })
    }

    /// Marks the trade as over, if nothing can come of it. Returns whether it can be forgotten.
    pub fn retire(&mut self) -> bool {
        if self.entries().any(|entry| entry.status.is_unresolved()) || !self.is_at_rest() || self.has_alerts()
        {
            return false;
        }
        self.all_lines().for_each(|line| line.change(|entry| entry.is_retired = true));
        self.all_lines().all(|line| line.saved == line.entry.revision)
    }

    pub fn is_sending(&self) -> bool {
        self.basis().is_some_and(|basis| basis.status == Status::Sending)
    }

    pub fn is_at_rest(&self) -> bool {
        let is_under_way =
            |line: &Line| line.entry.status == Status::Sending || matches!(line.progress, Progress::Sent(_));
        let mut corrections = self.position_correction.iter().chain(&self.order_correction);
        !self.lines.iter().any(is_under_way) && !corrections.any(Correction::is_in_flight)
    }

    pub fn take_unsaved(&mut self) -> impl Iterator<Item = Entry> {
        self.all_lines().filter(|line| line.handed < line.entry.revision).map(|line| {
            line.handed = line.entry.revision;
            line.entry.clone()
        })
    }

    pub fn saved(&mut self) {
        self.all_lines().for_each(|line| line.saved = line.handed);
    }
}

/// Returns `None` if the books are no longer what the entry was decided on.
fn request(entry: &Entry, view: &View) -> Option<Request> {
    let is_barred =
        entry.action != Action::Reduce && (view.lock_out.is_some() || view.source_contract().is_none());
    let is_as_decided = view.copy.volume() == entry.before && !entry.is_superseded;
    let contract = view.copy_contract().ok().filter(|_| is_as_decided && !is_barred)?;
    let label = Label { path: view.destination.path, trade: entry.trade, key: entry.key? };
    let (symbol, side, volume) = (contract.id, entry.side, entry.volume);
    let (position, range) = (view.copy.position.map(|position| position.id), entry_price::range(entry, view));
    let market = |distances| Request::Market { label, symbol, side, volume, position, distances, range };
    Some(match entry.action {
        Action::Reduce => Request::Close { position: position?, volume },
        Action::Place => Request::Place { label, symbol, side, volume, terms: view.terms()? },
        Action::Open => market(entry_price::distances(entry, view)?),
        _ => market(Distances::default()),
    })
}
