//! One source position at one destination: its journal entries, and the requests that are under way for its copy.

use chrono::TimeDelta;

use super::account::LookUp;
use super::correction::Correction;
use super::retries::Retries;
use super::tracked_entry::{Progress, TrackedEntry};
use super::view::View;
use super::{RequestId, Tick, entry_price};
use crate::{
    Action, Answer, Cause, Distances, Entry, Key, Label, LevelState, Order, OrderStatus, Position, Ratio,
    Rejection, Request, Status, StopLevels, Time, Volume,
};

/// How long events get to settle an accepted order before it is looked up.
const SETTLING_TIME: TimeDelta = TimeDelta::seconds(2);
const LONGEST_LOOK_UP_PAUSE: TimeDelta = TimeDelta::seconds(60);
/// A look-up goes back this much further, in case the broker's clock differs from this machine's.
const HISTORY_MARGIN: TimeDelta = TimeDelta::minutes(5);
/// How long the broker's history may take to list an order that has ended.
const HISTORY_DELAY: TimeDelta = TimeDelta::seconds(5);
/// An order that waited this long for the journal is decided anew.
const LONGEST_WAIT_TO_SEND: TimeDelta = TimeDelta::seconds(2);

const PAUSE_BEFORE_DECIDING_ANEW: TimeDelta = TimeDelta::milliseconds(100);

/// What the engine remembers about copying one source position to one destination.
#[derive(Default)]
pub struct Trade {
    /// The entries since the source's position opened, or was last reversed.
    since_reversal: Vec<TrackedEntry>,
    /// The entries from before its last reversal.
    before_reversal: Vec<TrackedEntry>,
    /// The close or the change of levels that is being tried for the copy's position.
    pub position_correction: Option<Correction>,
    /// The cancellation or the change of terms that is being tried for the copy's pending order.
    pub order_correction: Option<Correction>,
    pub unset_stop: UnsetStop,
    /// No new entry is decided before this.
    pub not_before: Time,
    retries: Retries,
    lost_order: Option<LostOrder>,
    /// Since when there is a copy that neither the journal nor the source accounts for.
    stray_since: Option<Time>,
}

/// What the destination's price has done while a copy's stop could not be set.
#[derive(Default)]
pub enum UnsetStop {
    #[default]
    NotPassed,
    PassedSince(Time),
    /// The price has stayed beyond the stop for too long, so the copy is to be closed for this reason.
    Closing(String),
}

/// A pending order of the copy's that has left the book without an event that says how it ended.
#[derive(Clone, Copy)]
struct LostOrder {
    since: Time,
    look_up_at: Time,
}

impl Trade {
    /// Takes an entry that an earlier host has journalled. Entries must come oldest first.
    pub fn restore(&mut self, entry: Entry) {
        if self.is_superseded() && !entry.is_superseded {
            self.before_reversal.append(&mut self.since_reversal);
        }
        self.since_reversal.push(TrackedEntry::restored(entry));
    }

    /// Returns the entries since the last reversal, oldest first.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.since_reversal.iter().map(|tracked| &tracked.entry)
    }

    /// Returns the entries from before and after any reversal, oldest first.
    pub fn all_entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.before_reversal.iter().map(|tracked| &tracked.entry).chain(self.entries())
    }

    fn all_tracked(&mut self) -> impl Iterator<Item = &mut TrackedEntry> {
        self.before_reversal.iter_mut().chain(&mut self.since_reversal)
    }

    /// Returns the latest decision that stands, from which the next one starts.
    pub fn last_decision(&self) -> Option<&Entry> {
        self.entries().rfind(|entry| entry.status != Status::Unsent)
    }

    fn last_decision_mut(&mut self) -> Option<&mut TrackedEntry> {
        self.since_reversal.iter_mut().rfind(|tracked| tracked.entry.status != Status::Unsent)
    }

    /// Whether it has never had a copy. A copy that ever existed is never opened again, whoever closed it.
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
        if self.is_untouched() {
            return None;
        }
        self.entries().last().map(|latest| latest.is_reversed)
    }

    /// Adds what the journal says to a view that has only what the books say.
    pub fn complete_view<'a>(&self, view: View<'a>) -> View<'a> {
        let sides = view.source.label_and_side().zip(view.copy.label_and_side());
        let is_opposite = sides.map(|((_, source), (_, copy))| source != copy);
        View {
            is_reversed: self.is_reversed().or(is_opposite).unwrap_or(view.destination.rules.reverse),
            shadow: self.shadow(),
            is_copy_superseded: view.copy_key().is_some_and(|key| self.is_superseded_key(key)),
            ..view
        }
    }

    /// Marks the entries as superseded if the source has reversed its position since. Returns whether this call did so.
    pub fn see_reversal(&mut self, source: &Position) -> bool {
        // After two reversals that no host saw, it is on the same side again.
        let is_older =
            |entry: &Entry| matches!(entry.key, Some(Key::Deal(_))) && entry.source_at < source.reversed_at;
        let is_over = |first: &Entry| first.source_side() != source.side || is_older(first);
        let is_new = !self.is_superseded() && self.entries().next().is_some_and(is_over);
        if is_new {
            self.since_reversal
                .iter_mut()
                .for_each(|tracked| tracked.change(|entry| entry.is_superseded = true));
        }
        is_new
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
            self.before_reversal.append(&mut self.since_reversal);
            self.unset_stop = UnsetStop::NotPassed;
            self.not_before = Time::default();
            self.retries = Retries::default();
            self.lost_order = None;
        }
    }

    /// Returns the volume of a copy that exists only in the journal.
    pub fn shadow(&self) -> Option<Volume> {
        let latest =
            self.entries().rfind(|entry| entry.status == Status::Shadow && entry.action != Action::Place);
        latest.map(|entry| entry.intended)
    }

    /// Yields, for each order that opens or adds and has ended since the last call, whether it was rejected.
    pub fn take_outcomes(&mut self) -> impl Iterator<Item = bool> {
        let has_ended = |entry: &Entry| {
            entry.action != Action::Reduce && matches!(entry.status, Status::Copied | Status::Rejected)
        };
        self.all_tracked().filter(move |tracked| !tracked.is_counted && has_ended(&tracked.entry)).map(
            |tracked| {
                tracked.is_counted = true;
                tracked.entry.status == Status::Rejected
            },
        )
    }

    /// Returns the source's levels as they were last copied, and how the copy's stand. The latest entry keeps them,
    /// even if it was not sent.
    pub fn level_record(&self) -> Option<(StopLevels, LevelState)> {
        let latest = self.entries().last()?;
        let unknown = LevelState { is_stop_changing: true, is_target_changing: true, own: Vec::new() };
        Some(match latest.mirrored {
            Some(levels) => (levels, latest.levels.clone()),
            None => (StopLevels::default(), unknown),
        })
    }

    pub fn set_level_record(&mut self, mirrored: StopLevels, state: LevelState) {
        let is_same = |latest: &Entry| latest.mirrored == Some(mirrored) && latest.levels == state;
        if let Some(tracked) = self.since_reversal.last_mut().filter(|tracked| !is_same(&tracked.entry)) {
            tracked.change(|entry| {
                entry.mirrored = Some(mirrored);
                entry.levels = state;
            });
        }
    }

    pub fn set_ratio(&mut self, ratio: Ratio) {
        if let Some(tracked) = self.last_decision_mut() {
            tracked.change(|entry| entry.ratio = Some(ratio));
        }
    }

    /// Queues a notification for the user. The journal keeps it until it is sent, so a takeover does not lose it.
    pub fn raise_alert(&mut self, message: String) {
        if let Some(tracked) = self.since_reversal.last_mut() {
            tracked.change(|entry| entry.untold.push(message));
        }
    }

    pub fn has_alerts(&self) -> bool {
        self.all_entries().any(|entry| !entry.untold.is_empty())
    }

    pub fn take_alerts(&mut self) -> Vec<String> {
        let mut messages = Vec::new();
        for tracked in self.all_tracked().filter(|tracked| !tracked.entry.untold.is_empty()) {
            tracked.change(|entry| messages.append(&mut entry.untold));
        }
        messages
    }

    /// Adds a decision, which takes the place of an earlier try with the same key.
    pub fn add(&mut self, mut entry: Entry) {
        if let Some(latest) = self.entries().last() {
            entry.mirrored = latest.mirrored;
            entry.levels = latest.levels.clone();
        }
        // This is saved before the order is sent, so no later host takes the levels that it brings for the owner's.
        if entry.action == Action::Open && entry.status == Status::Sending {
            entry.mirrored = None;
        }
        let is_same = |tracked: &mut TrackedEntry| tracked.entry.key == entry.key;
        let replaced = self
            .since_reversal
            .extract_if(.., is_same)
            .chain(self.before_reversal.extract_if(.., is_same))
            .next();
        entry.untold.extend(replaced.iter().flat_map(|old| old.entry.untold.clone()));
        if replaced.is_none() {
            self.retries = Retries::default();
        }
        self.since_reversal.push(TrackedEntry::new(entry, replaced));
    }

    /// Sends the order whose entry has been saved, if it still makes sense.
    pub fn release(&mut self, view: &View, tick: &mut Tick) {
        let Some(tracked) = self.last_decision_mut().filter(|tracked| tracked.is_waiting_to_send()) else {
            return;
        };
        if tracked.is_save_outstanding() {
            return;
        }
        let is_fresh =
            tick.is_confirmed && !tick.is_draining && tick.now - tracked.entry.at < LONGEST_WAIT_TO_SEND;
        let request = if is_fresh { request(&tracked.entry, view) } else { None };
        let Some(request) = request else {
            tracked.set_unsent("Things changed before it could be sent");
            self.not_before = tick.now + PAUSE_BEFORE_DECIDING_ANEW;
            return;
        };
        // The levels that the order brings along are not the owner's own.
        if matches!(request, Request::Market { distances, .. } if distances != Distances::default()) {
            tracked.change(|entry| entry.mirrored = None);
        }
        tracked.progress = Progress::Sent(tick.send(view.destination.id, request));
    }

    /// Withdraws an order that has not been sent yet, so that it is decided anew under changed rules or a new mode.
    pub fn withdraw_unsent(&mut self) {
        if let Some(tracked) = self.last_decision_mut().filter(|tracked| tracked.is_waiting_to_send()) {
            tracked.set_unsent("The settings changed before it could be sent");
        }
    }

    /// Ends all pauses after the account has connected, so that what failed meanwhile is tried at once.
    pub fn retry_now(&mut self, now: Time) {
        self.not_before = now;
        self.position_correction
            .iter_mut()
            .chain(&mut self.order_correction)
            .for_each(|one| one.retry_now(now));
    }

    /// Records that a person has given up waiting for the order with this key.
    pub fn dismiss(&mut self, key: Option<Key>) {
        let in_doubt = self
            .all_tracked()
            .filter(|tracked| tracked.entry.key == key && tracked.entry.status == Status::InDoubt);
        in_doubt.for_each(|tracked| tracked.entry.status = Status::Dismissed);
    }

    /// Journals that the copy's pending order is to give way. Returns whether that is saved.
    pub fn begin_replacing(&mut self) -> bool {
        let Some(tracked) = self.last_decision_mut().filter(|tracked| tracked.entry.action == Action::Place)
        else {
            return true;
        };
        if tracked.entry.status == Status::Copied {
            tracked.set(Status::Replacing, Some("The source's order filled first"));
            tracked.progress = Progress::AwaitingSave(tracked.entry.revision);
        }
        tracked.entry.status == Status::Replacing && !tracked.is_save_outstanding()
    }

    /// Takes an answer if the request is this trade's. Returns what to journal beside the trade's own entries.
    pub fn answer(&mut self, request_id: RequestId, answer: &Answer, now: Time) -> Option<Entry> {
        let mut corrections = self.position_correction.iter_mut().chain(&mut self.order_correction);
        if let Some(correction) = corrections.find(|correction| correction.awaits(request_id)) {
            return correction.answer(answer, now);
        }
        let tracked = self.all_tracked().find(|tracked| tracked.progress == Progress::Sent(request_id))?;
        tracked.is_accepted |= *answer == Answer::Accepted;
        tracked.progress =
            Progress::AwaitingLookUp(if tracked.is_accepted { now + SETTLING_TIME } else { now });
        match answer {
            Answer::Rejected(..) if tracked.entry.status != Status::Sending => return None,
            Answer::Rejected(Rejection::Transient, reason) => tracked.set_unsent(reason),
            Answer::Rejected(_, reason) => tracked.set_failed(Status::Rejected, reason),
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
        if let Some(tracked) = self.all_tracked().find(|tracked| tracked.entry.key == Some(label.key)) {
            tracked.see_order(order);
        }
    }

    /// Takes what the broker says of an order that closes the copy, and returns what to journal about it.
    ///
    /// A partial close is sent again only once the very order that the broker accepted for it is known to have ended.
    pub fn see_closing_order(&mut self, order: &Order, has_finished: bool, now: Time) -> Option<Entry> {
        let is_awaited = |tracked: &&mut TrackedEntry| {
            tracked.may_have_been_sent() && tracked.entry.action == Action::Reduce
        };
        let tracked = self.last_decision_mut().filter(is_awaited);
        let is_new = order.status == OrderStatus::Working && !has_finished;
        let is_own = |tracked: &&mut TrackedEntry| match tracked.entry.closing_order {
            Some(id) => id == order.id,
            None => is_new && order.volume == tracked.entry.volume,
        };
        let Some(tracked) = tracked.filter(is_own) else {
            return self.position_correction.as_mut()?.see_closing_order(order, now);
        };
        tracked.is_accepted = true;
        tracked.change(|entry| entry.closing_order = Some(order.id));
        let note = tracked.fail_reduction(order, &order.failure()?);
        self.back_off(now);
        note
    }

    /// Whether the copy may have been opened by a newer host, which has learnt of the source's trade or its reversal
    /// sooner. Only a later snapshot of the source can settle that.
    pub fn may_belong_to_newer_host(&mut self, view: &View, now: Time) -> bool {
        let is_known = |key| self.all_entries().any(|entry| entry.key == Some(key));
        let is_unknown = view.copy_key().is_some_and(|key| !is_known(key));
        let is_stray = is_unknown
            && (view.is_on_wrong_side() || self.since_reversal.is_empty() && view.source.is_empty());
        self.stray_since = is_stray.then(|| self.stray_since.unwrap_or(now));
        self.stray_since.is_some_and(|since| view.source_account.read_at < since)
    }

    /// Whether it matters how the copy's pending order ended, and the broker's history has yet to show that.
    pub fn lacks_history(&mut self, view: &View, now: Time) -> bool {
        let is_outcome_unknown = |tracked: &mut TrackedEntry| {
            let Entry { action, status, price, .. } = tracked.entry;
            action == Action::Place
                && status == Status::Copied
                && price.is_none()
                && tracked.progress != Progress::Settled
        };
        let matters = view.copy.order.is_none() && view.source.position.is_some();
        let lacks = matters && self.last_decision_mut().is_some_and(is_outcome_unknown);
        self.lost_order = lacks.then(|| self.lost_order.unwrap_or(LostOrder { since: now, look_up_at: now }));
        lacks
    }

    /// Settles what the destination's book proves. A close has no label, so its volume is the proof.
    pub fn see_book(&mut self, view: &View, now: Time) {
        let is_others = view.is_copy_superseded && !self.is_superseded();
        let can_tell = view.copy.order.is_none() && !view.copy_account.has_doubtful_volume() && !is_others;
        let Some(tracked) =
            self.last_decision_mut().filter(|tracked| tracked.may_have_been_sent() && can_tell)
        else {
            return;
        };
        let current = view.copy.volume();
        let deal = view.copy.position.and_then(|position| position.deal);
        let is_done = match tracked.entry.action {
            Action::Reduce => current <= tracked.entry.intended,
            Action::Increase => current >= tracked.entry.intended,
            _ => current > Volume::ZERO,
        };
        if !is_done {
            if tracked.entry.status == Status::Replacing
                && matches!(tracked.progress, Progress::AwaitingSave(_))
            {
                tracked.progress = Progress::AwaitingLookUp(now);
            }
            return;
        }
        if let Some(deal) =
            deal.filter(|deal| deal.side == tracked.entry.side && tracked.entry.action != Action::Place)
        {
            tracked.change(|entry| {
                entry.price = deal.price;
                entry.filled_at = Some(deal.at);
            });
        }
        if tracked.entry.action == Action::Open && current < tracked.entry.intended {
            tracked.change(|entry| entry.volume = current);
            tracked.set_failed(Status::Copied, "The broker has only a part of the order");
        } else {
            tracked.set(Status::Copied, None);
        }
    }

    /// Handles a snapshot with history, asked for at `asked_at`, that has been applied. If it has not settled the
    /// latest order, that is looked up again later, and may be marked as in doubt.
    pub fn see_history(&mut self, asked_at: Time, view: &View, now: Time) {
        let is_history_final =
            self.lost_order.take_if(|lost| lost.since + HISTORY_DELAY <= asked_at).is_some();
        if let Some(lost) = self.lost_order.as_mut().filter(|lost| lost.since <= asked_at) {
            lost.look_up_at = lost.since + HISTORY_DELAY;
        }
        let Some(tracked) = self.last_decision_mut() else { return };
        let Progress::AwaitingLookUp(from) = tracked.progress else { return };
        if is_history_final {
            tracked.progress = Progress::Settled;
        }
        if is_history_final || !tracked.entry.status.is_unresolved() || asked_at < from {
            return;
        }
        let pause = (now - tracked.entry.at).clamp(SETTLING_TIME, LONGEST_LOOK_UP_PAUSE);
        tracked.progress = Progress::AwaitingLookUp(now + pause);
        if view.copy.order.is_some() || view.is_being_closed() || view.copy_account.has_doubtful_volume() {
            return;
        }
        let reason = if tracked.is_accepted {
            "The broker accepted it and has not said how it ended, so it may still fill"
        } else {
            "It got no answer and the broker has no trace of it, yet it may still arrive"
        };
        tracked.set(Status::InDoubt, Some(reason));
    }

    /// Returns when the broker's history should be read for this trade, if at all.
    pub fn look_up(&self) -> Option<LookUp> {
        let unresolved = self.since_reversal.iter().filter(|tracked| tracked.entry.status.is_unresolved());
        let mut awaiting_look_up = unresolved.filter_map(|tracked| match tracked.progress {
            Progress::AwaitingLookUp(due) => Some((due, &tracked.entry)),
            _ => None,
        });
        let for_lost_order = self.lost_order.map(|lost| lost.look_up_at).zip(self.last_decision());
        let (due, entry) = awaiting_look_up.next().or(for_lost_order)?;
        Some(LookUp { due, since: entry.at - HISTORY_MARGIN })
    }

    /// Marks the trade as over, if nothing can come of it. Returns whether it can be forgotten.
    pub fn retire(&mut self) -> bool {
        let has_unresolved = self.entries().any(|entry| entry.status.is_unresolved());
        if has_unresolved || !self.is_at_rest() || self.has_alerts() {
            return false;
        }
        self.all_tracked().for_each(|tracked| tracked.change(|entry| entry.is_retired = true));
        self.all_tracked().all(|tracked| tracked.saved_revision == tracked.entry.revision)
    }

    /// Whether an order that sizes the copy is journalled and has no outcome yet.
    pub fn is_sending(&self) -> bool {
        self.last_decision().is_some_and(|last_decision| last_decision.status == Status::Sending)
    }

    /// Whether no request waits to be sent or answered.
    pub fn is_at_rest(&self) -> bool {
        let is_under_way = |tracked: &TrackedEntry| {
            tracked.entry.status == Status::Sending || matches!(tracked.progress, Progress::Sent(_))
        };
        let mut corrections = self.position_correction.iter().chain(&self.order_correction);
        !self.since_reversal.iter().any(is_under_way) && !corrections.any(Correction::is_in_flight)
    }

    /// Returns the entries that have changed, and counts them as submitted for saving.
    pub fn take_unsaved(&mut self) -> impl Iterator<Item = Entry> {
        let unsaved =
            self.all_tracked().filter(|tracked| tracked.submitted_revision < tracked.entry.revision);
        unsaved.map(|tracked| {
            tracked.submitted_revision = tracked.entry.revision;
            tracked.entry.clone()
        })
    }

    /// Records that all that was submitted for saving is committed.
    pub fn mark_saved(&mut self) {
        self.all_tracked().for_each(|tracked| tracked.saved_revision = tracked.submitted_revision);
    }
}

/// Builds the order for a saved entry. Returns `None` if the books are no longer what the entry was decided on.
fn request(entry: &Entry, view: &View) -> Option<Request> {
    let is_barred =
        entry.action != Action::Reduce && (view.lock_out.is_some() || view.source_symbol().is_none());
    let is_as_decided = view.copy.volume() == entry.before && !entry.is_superseded;
    if is_barred || !is_as_decided {
        return None;
    }
    let symbol_info = view.copy_symbol().ok()?;
    let label = Label { path: view.destination.path, trade: entry.trade, key: entry.key? };
    let symbol = symbol_info.id;
    let side = entry.side;
    let volume = entry.volume;
    let position = view.copy.position.map(|position| position.id);
    let range = entry_price::range(entry, view);
    let market = |distances| Request::Market { label, symbol, side, volume, position, distances, range };
    Some(match entry.action {
        Action::Reduce => Request::Close { position: position?, volume },
        Action::Place => Request::Place { label, symbol, side, volume, terms: view.terms()? },
        Action::Open => market(entry_price::distances(entry, view)?),
        _ => market(Distances::default()),
    })
}
