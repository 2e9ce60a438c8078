//! The tries at one request that is safe to send twice, with their pauses and their notes for the journal.

use chrono::TimeDelta;

use super::retries::Retries;
use super::view::View;
use super::{RequestId, Tick};
use crate::{Action, Answer, Entry, Order, Rejection, Request, Status, StopLevels, Time, Volume};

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
    /// The whole request that is to take effect.
    wanted: Request,
    /// The latest try, which is the whole request or a part of it.
    sent: Request,
    /// The journal entry that describes the latest try.
    note: Entry,
    /// How many parts have been tried since the whole request was.
    parts_tried: usize,
    /// How many parts there are to try.
    part_count: usize,
    state: State,
    retries: Retries,
    /// Why the latest failed try failed.
    pub failure: Option<String>,
    /// Whether the journal has a refusal already. Only the first of a series is written.
    is_refusal_journalled: bool,
    /// The latest accepted request that the journal has, so that a repeat is not written again.
    journalled: Option<Request>,
    /// The copy's levels when the latest try was sent.
    levels_when_sent: Option<StopLevels>,
    /// Whether the broker has refused the latest try.
    is_refused: bool,
    /// The levels of earlier tries that the broker may have set, and that the book has yet to show.
    unseen_levels: Vec<StopLevels>,
}

/// How the latest try stands.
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

impl Correction {
    /// Whether `wanted` is to be sent now, given how the latest try stands.
    pub fn is_next_try_due(&self, wanted: &Wanted, tick: &mut Tick) -> bool {
        match self.state {
            // A close overtakes anything else.
            State::InFlight(_) => wanted.action == Action::Close && !self.is_closing(),
            State::Accepted { again_at, .. } | State::Failed { again_at } => {
                self.wanted != wanted.request || tick.is_due(again_at)
            }
        }
    }

    /// Sends the wanted request, or its next part if the broker has refused the whole. `old` is the earlier try.
    pub fn send(old: Option<Self>, wanted: &Wanted, view: &View, tick: &mut Tick) -> Self {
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
        let current = view.copy.position.map(|copy| copy.protection);
        Self {
            wanted: wanted.request.clone(),
            state: State::InFlight(tick.send(view.destination.id, sent.clone())),
            sent,
            note: Entry {
                reason: Some(reason),
                volume,
                ..view.entry(wanted.action, Status::Copied, tick.now)
            },
            levels_when_sent: current,
            unseen_levels: old.as_ref().map(|old| old.unseen_levels(current)).unwrap_or_default(),
            is_refused: false,
            parts_tried: part.and(next_part).map_or(0, |index| index + 1),
            part_count: wanted.parts.len(),
            retries: same.map(|old| old.retries).unwrap_or_default(),
            journalled: same.and_then(|old| old.journalled.clone()),
            is_refusal_journalled: old.as_ref().is_some_and(|old| old.is_refusal_journalled),
            failure: old.and_then(|old| old.failure),
        }
    }

    /// Returns the levels of this try and the earlier ones whose events may still come, now that the book shows
    /// `current`.
    fn unseen_levels(&self, current: Option<StopLevels>) -> Vec<StopLevels> {
        let mut tried = self.unseen_levels.clone();
        if let Request::Protect { protection, .. } = &self.sent
            && !self.is_refused
        {
            tried.push(*protection);
        }
        tried.dedup();
        let shown = tried.iter().position(|levels| Some(*levels) == current);
        tried.split_off(shown.map_or(0, |index| index + 1))
    }

    /// Whether the latest try is the request with this id, and has no answer yet.
    pub fn awaits(&self, request_id: RequestId) -> bool {
        self.state == State::InFlight(request_id)
    }

    /// Takes the broker's answer to the latest try, and returns what to journal about it.
    pub fn answer(&mut self, answer: &Answer, now: Time) -> Option<Entry> {
        match answer {
            Answer::Accepted => {
                self.state =
                    State::Accepted { at: now, again_at: now + self.retries.next_pause().max(SETTLING_TIME) };
                if self.sent == self.wanted && !self.is_closing() {
                    self.failure = None;
                    self.is_refusal_journalled = false;
                }
                // A close is journalled when it fills, with its price.
                let is_new = self.journalled.replace(self.sent.clone()).as_ref() != Some(&self.sent);
                if is_new && !self.is_closing() { Some(self.note.clone()) } else { None }
            }
            Answer::Rejected(Rejection::Refused, reason) => self.refused(reason, now),
            Answer::Rejected(_, reason) | Answer::Unknown(reason) => {
                self.failure = Some(reason.clone());
                self.part_count = 0;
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
        if !is_own {
            return None;
        }
        self.refused(&order.failure()?, now)
    }

    /// Records a refusal. The next part is tried at once, and the whole request only after a pause.
    fn refused(&mut self, reason: &str, now: Time) -> Option<Entry> {
        let pause =
            if self.parts_tried < self.part_count { TimeDelta::zero() } else { self.retries.next_pause() };
        self.state = State::Failed { again_at: now + pause };
        self.failure = Some(reason.to_owned());
        self.is_refused = true;
        if self.is_refusal_journalled {
            return None;
        }
        self.is_refusal_journalled = true;
        Some(Entry { status: Status::Rejected, reason: Some(reason.to_owned()), ..self.note.clone() })
    }

    fn has_untried_part(&self) -> bool {
        matches!(self.state, State::Failed { .. }) && self.parts_tried < self.part_count
    }

    /// Ends the pause after a failure, because its cause may have passed.
    pub fn retry_now(&mut self, now: Time) {
        if let State::Failed { again_at } = &mut self.state {
            *again_at = now.min(*again_at);
        }
    }

    /// Whether the latest try may still change the copy.
    pub fn may_take_effect(&self, now: Time) -> bool {
        match self.state {
            State::InFlight(_) => true,
            State::Accepted { at, .. } => now < at + SETTLING_TIME,
            State::Failed { .. } => false,
        }
    }

    /// Returns the levels that the broker has just accepted. Their event may reach the book after the answer.
    pub fn accepted_levels(&self, tick: &mut Tick) -> Option<StopLevels> {
        let (State::Accepted { at, .. }, Request::Protect { protection, .. }) = (self.state, &self.sent)
        else {
            return None;
        };
        if tick.is_due(at + SETTLING_TIME) { None } else { Some(*protection) }
    }

    /// Whether someone else has given the copy a stop since the broker refused this request for one.
    pub fn is_stop_overtaken(&self, current: StopLevels) -> bool {
        let Some((before, wanted)) = self.levels_when_sent.zip(self.wanted_levels()) else { return false };
        let explains =
            |known: &StopLevels| current.has_stop_of(*known) || known.is_trailing && current.is_trailing;
        let is_known =
            current.has_stop_of(wanted) || explains(&before) || self.unseen_levels.iter().any(explains);
        self.is_refused && current.stop_loss.is_some() && !is_known
    }

    /// Returns the levels that the correction aims at, unless it is about something else.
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
