//! One source position at one destination: its journal entries, and the requests that are under way for its copy.

mod settling;

use chrono::TimeDelta;

use self::settling::LostOrder;
use super::correction::Correction;
use super::retries::Retries;
use super::tracked_entry::{Progress, TrackedEntry};
use super::view::View;
use super::{Tick, entry_price};
use crate::{
    Action, Cause, Distances, Entry, Key, Label, LevelState, Position, Ratio, Request, Status, StopLevels,
    Time, Volume,
};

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
            let brings_levels =
                matches!(entry.action, Action::Open | Action::Place) && entry.mirrored.is_none();
            entry.mirrored = latest.mirrored.filter(|_| !brings_levels);
            entry.levels = latest.levels.clone();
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
        Action::Open => {
            // A later host would take levels that the journal does not announce for the owner's own.
            let is_announced =
                |distances: &Distances| entry.mirrored.is_none() || *distances == Distances::default();
            market(entry_price::distances(entry, view).filter(is_announced)?)
        }
        _ => market(Distances::default()),
    })
}
