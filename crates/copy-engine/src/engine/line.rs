//! One journal entry in memory, and the fate of the order that it stands for.
//!
//! An order is sent once, and only after its entry is saved. From then on only the broker's word, or a person's,
//! resolves it.

use super::RequestId;
use crate::{Action, Cause, Entry, Order, OrderStatus, OrderType, Status, Time, Volume};

pub struct Line {
    pub entry: Entry,
    /// The latest revision that was handed over for saving.
    pub handed: i32,
    /// The latest revision that is committed.
    pub saved: i32,
    pub progress: Progress,
    /// Whether the broker is known to have accepted the order.
    pub is_accepted: bool,
    /// Whether it takes the place of a partial close that has failed.
    pub is_retry: bool,
    /// Whether the breaker has heard how it ended.
    pub is_counted: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    /// It is to be acted on once this revision is saved.
    AwaitingSave(i32),
    Sent(RequestId),
    /// It is to be looked up by a snapshot that is asked for from this time on.
    AwaitingLookUp(Time),
    /// There is no more to learn.
    Over,
}

impl Line {
    pub fn restored(entry: Entry) -> Self {
        Self {
            handed: entry.revision,
            saved: entry.revision,
            progress: Progress::AwaitingLookUp(Time::default()),
            is_accepted: false,
            is_retry: false,
            is_counted: !entry.status.is_unresolved(),
            entry,
        }
    }

    /// `replaced` is the line of an earlier try with the same key, whose row in the journal this one takes.
    pub fn new(entry: Entry, replaced: Option<Self>) -> Self {
        let (revision, handed, saved) =
            replaced.as_ref().map_or((1, 0, 0), |old| (old.entry.revision + 1, old.handed, old.saved));
        Self {
            entry: Entry { revision, ..entry },
            handed,
            saved,
            progress: Progress::AwaitingSave(revision),
            is_accepted: false,
            is_retry: replaced.is_some_and(|old| old.entry.status != Status::Unsent),
            is_counted: false,
        }
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Entry)) {
        let before = self.entry.clone();
        change(&mut self.entry);
        self.entry.revision += i32::from(self.entry != before);
    }

    pub fn set(&mut self, status: Status, reason: Option<&str>) {
        let was_in_doubt =
            matches!(self.entry.status, Status::InDoubt | Status::Dismissed) && status != self.entry.status;
        let reason = reason.or(was_in_doubt.then_some("It turned up after being in doubt"));
        self.change(|entry| {
            (entry.status, entry.reason) = (status, reason.map(str::to_owned).or(entry.reason.take()))
        });
    }

    /// The order has certainly had no effect, and is decided anew.
    pub fn set_unsent(&mut self, reason: &str) {
        // An earlier try may have closed a part, so the entry has to stay the basis of later decisions.
        self.set(if self.is_retry { Status::Rejected } else { Status::Unsent }, Some(reason));
    }

    /// The order has ended without its full effect. A partial close is tried again, and of the others the user is told.
    pub fn set_failed(&mut self, status: Status, reason: &str) {
        self.set(status, Some(reason));
        if self.entry.action != Action::Reduce {
            self.change(|entry| entry.note_shortfall(reason));
        }
    }

    /// Whether it waits for its entry to be saved before it is sent.
    pub fn is_held_back(&self) -> bool {
        self.entry.status == Status::Sending && matches!(self.progress, Progress::AwaitingSave(_))
    }

    pub fn may_have_been_sent(&self) -> bool {
        (self.entry.status.is_unresolved() || self.entry.status == Status::Dismissed) && !self.is_held_back()
    }

    /// Takes what the broker says of the order that opens, adds or is pending under this entry's label.
    pub fn see_order(&mut self, order: &Order) {
        let (is_open, is_placement) = (self.may_have_been_sent(), self.entry.action == Action::Place);
        let (is_working, is_replacing) =
            (order.status == OrderStatus::Working, self.entry.status == Status::Replacing);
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
                    (entry.volume, entry.price) = (order.filled, order.fill_price);
                    entry.filled_at = (!is_placement).then_some(order.updated_at);
                });
                match is_short && !is_placement {
                    true => self.set_failed(Status::Copied, &failure),
                    false => self.set(Status::Copied, is_short.then_some(&failure)),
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

    /// The partial close has ended short. Its entry keeps the rest, and the result is a note of the part that filled.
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
            (entry.before, entry.volume) = (entry.before - order.filled, entry.volume - order.filled)
        });
        self.set_failed(Status::Rejected, reason);
        note
    }
}
