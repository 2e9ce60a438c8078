//! Finds out how a trade's orders have ended, from the broker's answers, events, book and history.

use chrono::TimeDelta;

use super::Trade;
use crate::engine::RequestId;
use crate::engine::account::LookUp;
use crate::engine::tracked_entry::{Progress, TrackedEntry};
use crate::engine::view::View;
use crate::{Action, Answer, Entry, Label, Order, OrderStatus, Rejection, Status, Time, Volume};

/// How long events get to settle an accepted order before it is looked up.
const SETTLING_TIME: TimeDelta = TimeDelta::seconds(2);
const LONGEST_LOOK_UP_PAUSE: TimeDelta = TimeDelta::seconds(60);
/// A look-up goes back this much further, in case the broker's clock differs from this machine's.
const HISTORY_MARGIN: TimeDelta = TimeDelta::minutes(5);
/// How long the broker's history may take to list an order that has ended.
const HISTORY_DELAY: TimeDelta = TimeDelta::seconds(5);

/// A pending order of the copy's that has left the book without an event that says how it ended.
#[derive(Clone, Copy)]
pub(super) struct LostOrder {
    since: Time,
    look_up_at: Time,
}

impl Trade {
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
}
