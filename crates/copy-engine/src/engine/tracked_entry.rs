//! One journal entry in memory, and what has become of the order that it stands for.
//!
//! An order is sent once, and only after its entry is saved. From then on only a report from the broker, or a person's
//! decision, resolves it.

use super::RequestId;
use crate::{Action, Cause, Entry, Order, OrderStatus, OrderType, Status, Time, Volume};

/// A journal entry with what only this host knows: how far it is saved, and how far its order has got.
pub struct TrackedEntry {
    pub entry: Entry,
    /// The latest revision that was submitted for saving.
    pub submitted_revision: i32,
    /// The latest revision that is committed.
    pub saved_revision: i32,
    pub progress: Progress,
    /// Whether the broker is known to have accepted the order.
    pub is_accepted: bool,
    /// Whether it takes the place of a partial close that has failed.
    pub is_retry: bool,
    /// Whether the breaker has counted how it ended.
    pub is_counted: bool,
}

/// What the entry's order is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    /// It is to be acted on once this revision is saved.
    AwaitingSave(i32),
    /// It has been sent as this request, and awaits the answer.
    Sent(RequestId),
    /// It is to be looked up by a snapshot that is asked for from this time on.
    AwaitingLookUp(Time),
    /// There is nothing more to learn about it.
    Settled,
}

impl TrackedEntry {
    /// Takes over an entry from the journal. An earlier host may have sent its order, so that is never sent again.
    pub fn restored(entry: Entry) -> Self {
        Self {
            submitted_revision: entry.revision,
            saved_revision: entry.revision,
            progress: Progress::AwaitingLookUp(Time::default()),
            is_accepted: false,
            is_retry: false,
            is_counted: !entry.status.is_unresolved(),
            entry,
        }
    }

    /// Tracks a new decision. `replaced` is an earlier try with the same key, whose row in the journal this one takes.
    pub fn new(entry: Entry, replaced: Option<Self>) -> Self {
        let revision = replaced.as_ref().map_or(1, |old| old.entry.revision + 1);
        Self {
            entry: Entry { revision, ..entry },
            submitted_revision: replaced.as_ref().map_or(0, |old| old.submitted_revision),
            saved_revision: replaced.as_ref().map_or(0, |old| old.saved_revision),
            progress: Progress::AwaitingSave(revision),
            is_accepted: false,
            is_retry: replaced.is_some_and(|old| old.entry.status != Status::Unsent),
            is_counted: false,
        }
    }

    /// Edits the entry, and raises its revision if that has changed anything.
    pub fn change(&mut self, change: impl FnOnce(&mut Entry)) {
        let before = self.entry.clone();
        change(&mut self.entry);
        if self.entry != before {
            self.entry.revision += 1;
        }
    }

    /// Sets the status. Without a new reason, the entry keeps its old one, unless it was in doubt.
    pub fn set(&mut self, status: Status, reason: Option<&str>) {
        let was_in_doubt =
            matches!(self.entry.status, Status::InDoubt | Status::Dismissed) && status != self.entry.status;
        let reason = reason.or(was_in_doubt.then_some("It turned up after being in doubt"));
        self.change(|entry| {
            entry.status = status;
            entry.reason = reason.map(str::to_owned).or(entry.reason.take());
        });
    }

    /// Records that the order has certainly had no effect, so that it is decided anew.
    pub fn set_unsent(&mut self, reason: &str) {
        // An earlier try may have closed a part, so later decisions must still start from this entry.
        self.set(if self.is_retry { Status::Rejected } else { Status::Unsent }, Some(reason));
    }

    /// Records that the order has ended without its full effect. A partial close is tried again. For any other order,
    /// the user is notified.
    pub fn set_failed(&mut self, status: Status, reason: &str) {
        self.set(status, Some(reason));
        if self.entry.action != Action::Reduce {
            self.change(|entry| entry.note_shortfall(reason));
        }
    }

    /// Whether it waits for its entry to be saved before it is sent.
    pub fn is_waiting_to_send(&self) -> bool {
        self.entry.status == Status::Sending && matches!(self.progress, Progress::AwaitingSave(_))
    }

    /// Whether the revision that must be committed before the entry is acted on is still unsaved.
    pub fn is_save_outstanding(&self) -> bool {
        matches!(self.progress, Progress::AwaitingSave(revision) if self.saved_revision < revision)
    }

    /// Whether the order may have reached the broker, and how it ended is not known.
    pub fn may_have_been_sent(&self) -> bool {
        (self.entry.status.is_unresolved() || self.entry.status == Status::Dismissed)
            && !self.is_waiting_to_send()
    }

    /// Takes what the broker says of the order that opens, adds or is pending under this entry's label.
    pub fn see_order(&mut self, order: &Order) {
        let is_open = self.may_have_been_sent();
        let is_placement = self.entry.action == Action::Place;
        let is_working = order.status == OrderStatus::Working;
        let is_replacing = self.entry.status == Status::Replacing;
        self.is_accepted |= is_open;
        if is_placement && order.status != OrderStatus::Rejected && self.entry.price.is_none() {
            let volume = if is_working || order.filled == Volume::ZERO { order.volume } else { order.filled };
            self.change(|entry| entry.intended = volume);
        }
        let failure = order.failure().unwrap_or_default();
        match order.status {
            OrderStatus::Working if is_open && is_placement && !is_replacing => {
                self.set(Status::Copied, None)
            }
            OrderStatus::Working => {}
            _ if order.filled > Volume::ZERO => {
                let is_short = order.filled < order.volume && self.entry.volume != order.filled;
                self.change(|entry| {
                    entry.volume = order.filled;
                    entry.price = order.fill_price;
                    entry.filled_at = (!is_placement).then_some(order.updated_at);
                });
                if !is_short {
                    self.set(Status::Copied, None);
                } else if is_placement {
                    self.set(Status::Copied, Some(&failure));
                } else {
                    self.set_failed(Status::Copied, &failure);
                }
            }
            OrderStatus::Expired => self.set(Status::Withdrawn, Some("It expired")),
            // A pending order can be rejected when it is triggered.
            OrderStatus::Rejected if is_placement && self.entry.status == Status::Copied => {
                self.set_failed(Status::Rejected, &failure);
            }
            _ if !is_open => {}
            _ if is_replacing => self.set(Status::Withdrawn, None),
            OrderStatus::Cancelled if order.kind == OrderType::MarketRange => {
                self.change(|entry| entry.cause = Some(Cause::Slippage));
                self.set_failed(
                    Status::Skipped,
                    "The price moved beyond the `maxSlippagePips` before the fill",
                );
            }
            _ => self.set_failed(Status::Rejected, &failure),
        }
    }

    /// Records that a partial close has ended short. The entry keeps the rest, and the result is a note of the part
    /// that filled.
    pub fn fail_reduction(&mut self, order: &Order, reason: &str) -> Option<Entry> {
        let note = (order.filled > Volume::ZERO).then(|| Entry {
            key: None,
            revision: 1,
            status: Status::Copied,
            reason: Some(reason.to_owned()),
            volume: order.filled,
            price: order.fill_price,
            filled_at: Some(order.updated_at),
            untold: Vec::new(),
            ..self.entry.clone()
        });
        self.change(|entry| {
            entry.before = entry.before - order.filled;
            entry.volume = entry.volume - order.filled;
        });
        self.set_failed(Status::Rejected, reason);
        note
    }
}
