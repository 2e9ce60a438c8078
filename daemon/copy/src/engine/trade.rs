//! One source position's entries at one destination, and the fate of the order that each stands for.
//!
//! An order is sent once, and only after its entry is saved. From then on only the broker's word,
//! or a person's, resolves it.

use chrono::TimeDelta;

use super::account::LookUp;
use super::errand::Errand;
use super::view::View;
use super::{Round, Ticket};
use crate::{
    Action, Answer, Cause, Entry, Label, Order, OrderStatus, Protection, Ratio, Rejection, Request, Status,
    Time, Volume,
};

/// How long events get to settle an accepted order before it is looked up.
const SETTLING_TIME: TimeDelta = TimeDelta::seconds(2);
const LONGEST_LOOK_UP_PAUSE: TimeDelta = TimeDelta::seconds(60);
/// Allows for the broker's clock differing from ours.
const HISTORY_MARGIN: TimeDelta = TimeDelta::minutes(5);
/// An order that waited this long for the journal is decided anew.
const LONGEST_WAIT_TO_SEND: TimeDelta = TimeDelta::seconds(2);
const RETRY_PAUSE: TimeDelta = TimeDelta::milliseconds(500);
const CLOSED_MARKET_PAUSE: TimeDelta = TimeDelta::seconds(10);

#[derive(Default)]
pub struct Trade {
    lines: Vec<Line>,
    pub errand: Option<Errand>,
    /// No new entry is decided before this.
    pub not_before: Time,
    /// Since when the copy's pending order is gone without a word of how it ended.
    lost_sight_at: Option<Time>,
    /// Since when there is a copy that neither the journal nor the source accounts for.
    stray_since: Option<Time>,
}

struct Line {
    entry: Entry,
    /// The latest revisions that were handed over for saving, and that are committed.
    handed: i32,
    saved: i32,
    flight: Flight,
    /// Whether the breaker has heard how it ended.
    is_counted: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Flight {
    /// To be acted on once this revision is saved.
    Held(i32),
    Sent(Ticket),
    /// To be looked up by a snapshot that is asked for from this time on.
    Sought(Time),
    /// There is no more to learn.
    Over,
}

impl Line {
    fn change(&mut self, change: impl FnOnce(&mut Entry)) {
        let before = self.entry.clone();
        change(&mut self.entry);
        self.entry.revision += i32::from(self.entry != before);
    }

    fn set(&mut self, status: Status, reason: Option<&str>) {
        let was_in_doubt =
            matches!(self.entry.status, Status::InDoubt | Status::Dismissed) && status != self.entry.status;
        let reason = reason.or(was_in_doubt.then_some("It turned up after being in doubt"));
        self.change(|entry| {
            (entry.status, entry.reason) = (status, reason.map(str::to_owned).or(entry.reason.take()))
        });
    }

    fn may_have_been_sent(&self) -> bool {
        let is_unsent = self.entry.status == Status::Sending && matches!(self.flight, Flight::Held(_));
        (self.entry.status.is_unresolved() || self.entry.status == Status::Dismissed) && !is_unsent
    }
}

impl Trade {
    pub fn restore(&mut self, entry: Entry) {
        self.lines.push(Line {
            handed: entry.revision,
            saved: entry.revision,
            is_counted: !entry.status.is_unresolved(),
            entry,
            flight: Flight::Sought(Time::default()),
        });
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.lines.iter().map(|line| &line.entry)
    }

    /// The latest decision that stands.
    pub fn basis(&self) -> Option<&Entry> {
        self.entries().rfind(|entry| entry.status != Status::Unsent)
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

    /// `None` until that is settled by a copy.
    pub fn is_reversed(&self) -> Option<bool> {
        self.entries().last().filter(|_| !self.is_untouched()).map(|latest| latest.is_reversed)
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
        self.lines.iter_mut().filter(move |line| !line.is_counted && has_ended(&line.entry)).map(|line| {
            line.is_counted = true;
            line.entry.status == Status::Rejected
        })
    }

    fn basis_line(&mut self) -> Option<&mut Line> {
        self.lines.iter_mut().rfind(|line| line.entry.status != Status::Unsent)
    }

    /// It is the latest entry that keeps this, even one that was not sent.
    pub fn set_mirrored(&mut self, protection: Option<Protection>) {
        if let Some(line) = self.lines.last_mut() {
            line.change(|entry| entry.mirrored = protection);
        }
    }

    pub fn set_ratio(&mut self, ratio: Ratio) {
        if let Some(line) = self.basis_line() {
            line.change(|entry| entry.ratio = Some(ratio));
        }
    }

    /// Takes the place of an unsent entry with the same key.
    pub fn add(&mut self, mut entry: Entry) {
        let earlier = self
            .lines
            .iter()
            .position(|line| line.entry.key == entry.key)
            .map(|index| self.lines.remove(index));
        let (revision, handed, saved) =
            earlier.map_or((0, 0, 0), |line| (line.entry.revision, line.handed, line.saved));
        entry.revision = revision + 1;
        self.lines.push(Line {
            flight: Flight::Held(entry.revision),
            entry,
            handed,
            saved,
            is_counted: false,
        });
    }

    /// Sends the order whose entry has been saved, if it still makes sense.
    pub fn release(&mut self, view: &View, round: &mut Round) {
        let Some(line) = self.basis_line().filter(|line| line.entry.status == Status::Sending) else {
            return;
        };
        let Flight::Held(revision) = line.flight else { return };
        if line.saved < revision {
            return;
        }
        let is_fresh = !round.is_draining && round.now - line.entry.at < LONGEST_WAIT_TO_SEND;
        match request(&line.entry, view).filter(|_| is_fresh) {
            Some(request) => line.flight = Flight::Sent(round.send(view.destination.id, request)),
            None => line.set(Status::Unsent, Some("Things changed before it could be sent")),
        }
    }

    /// Journals that the copy's pending order is to give way. Returns whether that is saved.
    pub fn begin_replacing(&mut self) -> bool {
        let Some(line) = self.basis_line().filter(|line| line.entry.action == Action::Place) else {
            return true;
        };
        if line.entry.status == Status::Copied {
            line.set(Status::Replacing, Some("The source's order filled first"));
            line.flight = Flight::Held(line.entry.revision);
        }
        line.entry.status == Status::Replacing
            && !matches!(line.flight, Flight::Held(revision) if line.saved < revision)
    }

    /// Returns whether the ticket is this trade's.
    pub fn answer(&mut self, ticket: Ticket, answer: &Answer, now: Time) -> bool {
        let Some(line) = self.lines.iter_mut().find(|line| line.flight == Flight::Sent(ticket)) else {
            return false;
        };
        line.flight = Flight::Sought(if *answer == Answer::Accepted { now + SETTLING_TIME } else { now });
        match (answer, line.entry.status, line.entry.action) {
            (Answer::Rejected(Rejection::Passing, reason), Status::Sending, _) => {
                line.set(Status::Unsent, Some(reason));
                self.not_before = now + RETRY_PAUSE;
            }
            (Answer::Rejected(Rejection::MarketClosed, reason), Status::Sending, Action::Reduce) => {
                line.set(Status::Unsent, Some(reason));
                self.not_before = now + CLOSED_MARKET_PAUSE;
            }
            (Answer::Rejected(_, reason), Status::Sending | Status::Rejected, _) => {
                line.set(Status::Rejected, Some(reason))
            }
            _ => {}
        }
        true
    }

    /// What the broker says of an order with one of this trade's labels.
    pub fn see_order(&mut self, label: Label, order: &Order) {
        let Some(line) = self.lines.iter_mut().find(|line| line.entry.key == Some(label.key)) else { return };
        let (is_open, is_placement) = (line.may_have_been_sent(), line.entry.action == Action::Place);
        let is_working = order.status == OrderStatus::Working;
        if is_placement && order.status != OrderStatus::Rejected && line.entry.price.is_none() {
            let volume = if is_working || order.filled == Volume::ZERO { order.volume } else { order.filled };
            line.change(|entry| entry.intended = volume);
        }
        match order.status {
            OrderStatus::Working if is_open && is_placement && line.entry.status != Status::Replacing => {
                line.set(Status::Copied, None)
            }
            OrderStatus::Working => {}
            _ if order.filled > Volume::ZERO => {
                line.change(|entry| (entry.volume, entry.price) = (order.filled, order.fill_price));
                line.change(|entry| entry.filled_at = (!is_placement).then_some(order.updated_at));
                line.set(
                    Status::Copied,
                    (order.filled < order.volume).then_some("The broker filled only a part"),
                );
            }
            OrderStatus::Expired => line.set(Status::Withdrawn, Some("It expired")),
            _ if !is_open => {}
            _ if line.entry.status == Status::Replacing => line.set(Status::Withdrawn, None),
            _ => line.set(Status::Rejected, Some("The broker did not fill it")),
        }
    }

    /// Whether the copy may be that of a successor, who has heard of the source's trade sooner.
    /// Only a later snapshot of the source can tell.
    pub fn may_be_successors(&mut self, view: &View, now: Time) -> bool {
        let is_stray = self.lines.is_empty() && view.source.is_empty() && !view.copy.is_empty();
        self.stray_since = is_stray.then(|| self.stray_since.unwrap_or(now));
        self.stray_since.is_some_and(|since| view.source_account.read_at < since)
    }

    /// Whether it matters how the copy's pending order ended, and history has yet to tell.
    pub fn lacks_history(&mut self, view: &View, now: Time) -> bool {
        let is_untold = |line: &mut Line| {
            let Entry { action, status, price, .. } = line.entry;
            (action, status, price) == (Action::Place, Status::Copied, None) && line.flight != Flight::Over
        };
        let matters = view.copy.order.is_none() && view.source.position.is_some();
        let lacks = matters && self.basis_line().is_some_and(is_untold);
        self.lost_sight_at = lacks.then(|| self.lost_sight_at.unwrap_or(now));
        lacks
    }

    /// Settles what the destination's book proves. A close has no label, so its volume is the proof.
    pub fn see_book(&mut self, view: &View, now: Time) {
        let Some(line) =
            self.basis_line().filter(|line| line.may_have_been_sent() && view.copy.order.is_none())
        else {
            return;
        };
        let (held, deal) = (view.copy.volume(), view.copy.position.and_then(|position| position.deal));
        let is_done = match line.entry.action {
            Action::Reduce => held <= line.entry.intended,
            Action::Increase => held >= line.entry.intended,
            _ => held > Volume::ZERO,
        };
        if is_done {
            if let Some(deal) =
                deal.filter(|deal| deal.side == line.entry.side && line.entry.action != Action::Place)
            {
                line.change(|entry| (entry.price, entry.filled_at) = (deal.price, Some(deal.at)));
            }
            line.set(Status::Copied, None);
        } else if line.entry.status == Status::Replacing && matches!(line.flight, Flight::Held(_)) {
            line.flight = Flight::Sought(now);
        }
    }

    /// A snapshot with history, asked for at `asked_at`, has been applied and has not settled this.
    pub fn searched(&mut self, asked_at: Time, is_working: bool, now: Time) {
        let is_told = self.lost_sight_at.take_if(|at| *at <= asked_at).is_some();
        let Some(line) = self.basis_line() else { return };
        let Flight::Sought(from) = line.flight else { return };
        if is_told {
            line.flight = Flight::Over;
        } else if line.entry.status.is_unresolved() && from <= asked_at {
            line.flight =
                Flight::Sought(now + (now - line.entry.at).clamp(SETTLING_TIME, LONGEST_LOOK_UP_PAUSE));
            if !is_working {
                line.set(
                    Status::InDoubt,
                    Some("It got no answer and the broker has no trace of it, yet it may still arrive"),
                );
            }
        }
    }

    pub fn look_up(&self) -> Option<LookUp> {
        let unresolved = self.lines.iter().filter(|line| line.entry.status.is_unresolved());
        let mut sought = unresolved.filter_map(|line| match line.flight {
            Flight::Sought(due) => Some((due, &line.entry)),
            _ => None,
        });
        let (due, entry) = sought.next().or(self.lost_sight_at.zip(self.basis()))?;
        Some(LookUp { due, since: entry.at - HISTORY_MARGIN })
    }

    /// Marks the trade as over, if nothing can come of it. Returns whether it can be forgotten.
    pub fn retire(&mut self) -> bool {
        if self.entries().any(|entry| entry.status.is_unresolved()) || !self.is_at_rest() {
            return false;
        }
        self.lines.iter_mut().for_each(|line| line.change(|entry| entry.is_retired = true));
        self.lines.iter().all(|line| line.saved == line.entry.revision)
    }

    pub fn is_sending(&self) -> bool {
        self.basis().is_some_and(|basis| basis.status == Status::Sending)
    }

    pub fn is_at_rest(&self) -> bool {
        let is_flying =
            |line: &Line| line.entry.status == Status::Sending || matches!(line.flight, Flight::Sent(_));
        !self.lines.iter().any(is_flying) && !self.errand.as_ref().is_some_and(Errand::is_in_flight)
    }

    pub fn take_unsaved(&mut self) -> impl Iterator<Item = Entry> {
        self.lines.iter_mut().filter(|line| line.handed < line.entry.revision).map(|line| {
            line.handed = line.entry.revision;
            line.entry.clone()
        })
    }

    pub fn saved(&mut self) {
        self.lines.iter_mut().for_each(|line| line.saved = line.handed);
    }
}

/// `None` if the books no longer are what the entry was decided on.
fn request(entry: &Entry, view: &View) -> Option<Request> {
    let is_barred = view.lock_out.is_some() && entry.action != Action::Reduce;
    let contract = view.source_contract().and(view.copy_contract().ok());
    let contract = contract.filter(|_| view.copy.volume() == entry.before && !is_barred)?;
    let label = Label { path: view.destination.path, trade: entry.trade, key: entry.key? };
    let (symbol, side, volume, position) =
        (contract.id, entry.side, entry.volume, view.copy.position.map(|position| position.id));
    Some(match entry.action {
        Action::Reduce => Request::Close { position: position?, volume },
        Action::Place => Request::Place { label, symbol, side, volume, terms: view.terms()? },
        _ => Request::Market { label, symbol, side, volume, position },
    })
}
