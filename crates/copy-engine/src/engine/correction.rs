//! Compares what a copy should be with what it is, and sends the requests that are safe to send twice.
//!
//! These are full closes, cancellations, and changes of levels and of a pending order's terms. They wait for no
//! journal. Each is tried until the difference is gone, whatever the broker answers.

use chrono::TimeDelta;

use super::alerts::{Difference, Topic};
use super::retries::Retries;
use super::trade::Trade;
use super::view::View;
use super::{RequestId, Round, levels, step};
use crate::{
    Action, Answer, Entry, Guard, Mode, Order, Pending, Rejection, Request, Status, StopLevels, Time, Volume,
};

/// How long events get to show the effect of an accepted request.
const SETTLING_TIME: TimeDelta = TimeDelta::seconds(3);

/// A request that would make a copy's position or pending order right.
pub struct Wanted {
    pub action: Action,
    pub request: Request,
    /// Requests that each do a part of it. They are tried in turn when the whole is refused.
    pub parts: Vec<Request>,
    /// What the journal says about it.
    pub reason: String,
}

/// The tries at one wanted request.
pub struct Correction {
    wanted: Request,
    /// The latest try, and the journal entry that tells of it.
    sent: Request,
    note: Entry,
    /// How many parts have been tried since the whole was, and how many there are.
    parts_tried: usize,
    part_count: usize,
    state: State,
    retries: Retries,
    /// Why the latest try that failed did so.
    pub failure: Option<String>,
    is_refusal_journalled: bool,
    journalled: Option<Request>,
    /// The copy's levels when the latest try was sent, and whether the broker has refused that try.
    levels_when_sent: Option<StopLevels>,
    is_refused: bool,
    /// The levels of earlier tries that the broker may have set, and that the book has yet to show.
    unseen_levels: Vec<StopLevels>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    InFlight(RequestId),
    /// The request is sent again at `again_at` if the book does not show its effect by then.
    Accepted {
        at: Time,
        again_at: Time,
    },
    Failed {
        again_at: Time,
    },
}

/// Returns the differences that are being corrected.
pub fn run(trade: &mut Trade, view: &View, round: &mut Round) -> Vec<Difference> {
    let (for_position, for_order) = match why_close(trade, view, round) {
        Some(reason) => (close(view, &reason), cancel(view, &reason)),
        None => (levels::wanted(trade, view, round), wanted_for_order(trade, view, round)),
    };
    let slots = [(&mut trade.position_correction, for_position), (&mut trade.order_correction, for_order)];
    slots.into_iter().filter_map(|(correction, wanted)| pursue(correction, wanted, view, round)).collect()
}

fn why_close(trade: &mut Trade, view: &View, round: &mut Round) -> Option<String> {
    if let Some((Mode::Flattened, reason)) = view.restriction(round) {
        return Some(reason);
    }
    if let Some(lock_out) = view.lock_out.filter(|lock_out| lock_out.closes_copies) {
        return Some(lock_out.to_string());
    }
    if view.is_orphaned() {
        let reason =
            if view.source.is_empty() { "The source no longer has it" } else { "The source has reversed it" };
        return Some(reason.into());
    }
    levels::passed_stop(trade, view, round)
}

fn close(view: &View, reason: &str) -> Option<Wanted> {
    let request = view.copy.position.map(|copy| Request::Close { position: copy.id, volume: copy.volume })?;
    Some(Wanted { action: Action::Close, request, parts: Vec::new(), reason: reason.to_owned() })
}

fn cancel(view: &View, reason: &str) -> Option<Wanted> {
    let request = Request::Cancel { order: view.copy.pending()?.0.id };
    Some(Wanted { action: Action::Cancel, request, parts: Vec::new(), reason: reason.to_owned() })
}

fn wanted_for_order(trade: &mut Trade, view: &View, round: &mut Round) -> Option<Wanted> {
    let (copy, held) = view.copy.pending()?;
    // A pending order would open by itself.
    if let Some(lock_out) = view.lock_out.filter(|lock_out| lock_out.guard != Guard::Breaker) {
        return cancel(view, &lock_out.to_string());
    }
    view.source_contract()?;
    let Some((original, _)) = view.source.pending() else {
        // An order that the journal lacks may be a successor's, so it is cancelled only after a fenced write.
        if trade.basis().is_none() {
            trade.add(Entry {
                key: view.copy_key(),
                volume: copy.volume,
                ..view.entry(Action::Place, Status::Copied, round.now)
            });
        }
        return cancel(view, "The source's order filled first").filter(|_| trade.begin_replacing());
    };
    let terms = view.terms()?;
    let terms = Pending { protection: view.with_own_levels(terms.protection, held.protection), ..terms };
    let volume =
        step::amended_volume(trade, (original.volume, copy.volume), view, round).unwrap_or(copy.volume);
    let lots = view.copy_contract().ok()?.lots(volume);
    ((held, copy.volume) != (terms, volume)).then(|| Wanted {
        action: Action::Amend,
        request: Request::Amend { order: copy.id, volume, terms },
        parts: Vec::new(),
        reason: format!("{lots} lots at {}; {}", terms.price, terms.protection),
    })
}

/// Sends the wanted request if it is time for that, and returns the difference that it is to correct.
fn pursue(
    slot: &mut Option<Correction>,
    wanted: Option<Wanted>,
    view: &View,
    round: &mut Round,
) -> Option<Difference> {
    let Some(wanted) = wanted else {
        slot.take_if(|correction| !correction.may_take_effect(round.now));
        return None;
    };
    let is_due = match slot.as_ref().map(|old| (old, old.state)) {
        None => true,
        // A close overtakes anything else.
        Some((old, State::InFlight(_))) => wanted.action == Action::Close && !old.is_closing(),
        Some((old, State::Accepted { again_at, .. } | State::Failed { again_at })) => {
            old.wanted != wanted.request || round.is_due(again_at)
        }
    };
    if is_due && (round.is_confirmed || wanted.action == Action::Close) {
        *slot = Some(Correction::send(slot.take(), &wanted, view, round));
    }
    let (topic, what) = match wanted.action {
        Action::Close => (Topic::Unclosed, format!("The copy could not be closed ({})", wanted.reason)),
        Action::Cancel => {
            (Topic::Uncancelled, format!("Its order could not be cancelled ({})", wanted.reason))
        }
        Action::Amend => (Topic::Terms, "Its pending order could not be changed".to_owned()),
        _ => (Topic::Levels, levels::in_words(&wanted.request, view)),
    };
    let failure = slot.as_ref().and_then(|correction| correction.failure.as_deref());
    let cause = failure.unwrap_or("the broker has not carried out the request");
    Some(Difference { topic, message: format!("{what}, and this is being tried again ({cause})") })
}

impl Correction {
    fn send(old: Option<Self>, wanted: &Wanted, view: &View, round: &mut Round) -> Self {
        let old = old.filter(|old| old.note.action == wanted.action);
        let same = old.as_ref().filter(|old| old.wanted == wanted.request);
        let next_part = same.filter(|old| old.has_untried_part()).map(|old| old.parts_tried);
        let part = next_part.and_then(|index| wanted.parts.get(index));
        let sent = part.unwrap_or(&wanted.request).clone();
        let reason = match &sent {
            Request::Protect { protection, .. } => protection.to_string(),
            _ => wanted.reason.clone(),
        };
        let volume = if let Request::Close { volume, .. } = sent { volume } else { Volume::ZERO };
        let held = view.copy.position.map(|copy| copy.protection);
        Self {
            wanted: wanted.request.clone(),
            state: State::InFlight(round.send(view.destination.id, sent.clone())),
            sent,
            note: Entry {
                reason: Some(reason),
                volume,
                ..view.entry(wanted.action, Status::Copied, round.now)
            },
            levels_when_sent: held,
            unseen_levels: old.as_ref().map(|old| old.unseen_levels(held)).unwrap_or_default(),
            is_refused: false,
            parts_tried: part.and(next_part).map_or(0, |index| index + 1),
            part_count: wanted.parts.len(),
            retries: same.map(|old| old.retries).unwrap_or_default(),
            journalled: same.and_then(|old| old.journalled.clone()),
            is_refusal_journalled: old.as_ref().is_some_and(|old| old.is_refusal_journalled),
            failure: old.and_then(|old| old.failure),
        }
    }

    /// The levels of this try and the earlier ones whose events may still come, now that the book shows `held`.
    fn unseen_levels(&self, held: Option<StopLevels>) -> Vec<StopLevels> {
        let mut tried = self.unseen_levels.clone();
        if let (Request::Protect { protection, .. }, false) = (&self.sent, self.is_refused) {
            tried.push(*protection);
        }
        tried.dedup();
        let shown = tried.iter().position(|levels| Some(*levels) == held);
        tried.split_off(shown.map_or(0, |index| index + 1))
    }

    pub fn awaits(&self, ticket: RequestId) -> bool {
        self.state == State::InFlight(ticket)
    }

    /// Returns what to journal about the answer.
    pub fn answer(&mut self, answer: &Answer, now: Time) -> Option<Entry> {
        match answer {
            Answer::Accepted => {
                self.state =
                    State::Accepted { at: now, again_at: now + self.retries.next_pause().max(SETTLING_TIME) };
                if self.sent == self.wanted && !self.is_closing() {
                    (self.failure, self.is_refusal_journalled) = (None, false);
                }
                // A close is journalled when it fills, with its price.
                let is_news = self.journalled.replace(self.sent.clone()).as_ref() != Some(&self.sent);
                (is_news && !self.is_closing()).then(|| self.note.clone())
            }
            Answer::Rejected(Rejection::Refused, reason) => self.refused(reason, now),
            Answer::Rejected(_, reason) | Answer::Unknown(reason) => {
                (self.failure, self.part_count) = (Some(reason.clone()), 0);
                self.state = State::Failed { again_at: now + self.retries.next_pause() };
                None
            }
        }
    }

    /// A close that was accepted can still be rejected, or fill only in part. Returns what to journal about that.
    pub fn see_closing_order(&mut self, order: &Order, now: Time) -> Option<Entry> {
        let Request::Close { position, volume } = self.sent else { return None };
        let is_awaited = !matches!(self.state, State::Failed { .. });
        let is_own = is_awaited && order.position == Some(position) && order.volume >= volume;
        self.refused(&order.failure().filter(|_| is_own)?, now)
    }

    fn refused(&mut self, reason: &str, now: Time) -> Option<Entry> {
        let pause =
            if self.parts_tried < self.part_count { TimeDelta::zero() } else { self.retries.next_pause() };
        (self.state, self.failure) = (State::Failed { again_at: now + pause }, Some(reason.to_owned()));
        self.is_refused = true;
        let is_news = !std::mem::replace(&mut self.is_refusal_journalled, true);
        is_news.then(|| Entry {
            status: Status::Rejected,
            reason: Some(reason.to_owned()),
            ..self.note.clone()
        })
    }

    fn has_untried_part(&self) -> bool {
        matches!(self.state, State::Failed { .. }) && self.parts_tried < self.part_count
    }

    /// Ends the pause after a failure, because its cause may have passed.
    pub fn hurry(&mut self, now: Time) {
        if let State::Failed { again_at } = &mut self.state {
            *again_at = now.min(*again_at);
        }
    }

    fn may_take_effect(&self, now: Time) -> bool {
        match self.state {
            State::InFlight(_) => true,
            State::Accepted { at, .. } => now < at + SETTLING_TIME,
            State::Failed { .. } => false,
        }
    }

    /// The levels that the broker has just accepted. Their event may reach the book after the answer.
    pub fn accepted_levels(&self, round: &mut Round) -> Option<StopLevels> {
        let (State::Accepted { at, .. }, Request::Protect { protection, .. }) = (self.state, &self.sent)
        else {
            return None;
        };
        (!round.is_due(at + SETTLING_TIME)).then_some(*protection)
    }

    /// Whether someone else has given the copy a stop since the broker refused this request for one.
    pub fn is_stop_overtaken(&self, held: StopLevels) -> bool {
        let Some((before, wanted)) = self.levels_when_sent.zip(self.wanted_levels()) else { return false };
        let explains = |known: &StopLevels| held.has_stop_of(*known) || known.is_trailing && held.is_trailing;
        let is_known =
            held.has_stop_of(wanted) || explains(&before) || self.unseen_levels.iter().any(explains);
        self.is_refused && held.stop_loss.is_some() && !is_known
    }

    /// The levels that it aims at, unless it is about something else.
    pub fn wanted_levels(&self) -> Option<StopLevels> {
        if let Request::Protect { protection, .. } = self.wanted { Some(protection) } else { None }
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self.state, State::InFlight(_))
    }

    pub fn is_closing(&self) -> bool {
        self.note.action == Action::Close
    }

    pub fn reason(&self) -> Option<String> {
        self.note.reason.clone()
    }
}
