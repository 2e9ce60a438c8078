//! Requests that are safe to send twice: full closes, cancellations, and changes of stops and terms.
//! They wait for no journal, so they go on while Postgres is away.

use chrono::TimeDelta;

use super::trade::Trade;
use super::view::View;
use super::{Round, Ticket, step};
use crate::{Action, Answer, Entry, Guard, Mode, Pending, Protection, Rejection, Request, Status, Time};

const FIRST_PAUSE: TimeDelta = TimeDelta::milliseconds(500);
/// How long events get to show the effect of an accepted request.
const SETTLING_TIME: TimeDelta = TimeDelta::seconds(3);
const MOST_DOUBLINGS: u32 = 6;

/// The latest such request for a trade.
pub struct Errand {
    request: Request,
    /// What to journal about it.
    note: Entry,
    tries: u32,
    state: State,
    /// Why the broker last refused it.
    pub refusal: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    InFlight(Ticket),
    /// It is sent again then, if it is still needed.
    Until(Time),
    Over,
}

impl Errand {
    pub fn is_in_flight(&self) -> bool {
        matches!(self.state, State::InFlight(_))
    }

    pub fn is_closing(&self) -> bool {
        self.note.action == Action::Close
    }

    pub fn reason(&self) -> Option<String> {
        self.note.reason.clone()
    }

    fn ends_exposure(&self) -> bool {
        matches!(self.note.action, Action::Close | Action::Cancel)
    }
}

pub fn run(trade: &mut Trade, view: &View, round: &mut Round) {
    let Some((action, request, reason)) = needed(trade, view, round) else { return };
    let (tries, refusal) = match &mut trade.errand {
        // A close overtakes anything else.
        Some(errand) if errand.is_in_flight() && (action != Action::Close || errand.is_closing()) => return,
        Some(errand) if errand.request == request => match errand.state {
            State::Until(time) if round.is_due(time) => (errand.tries, errand.refusal.take()),
            _ => return,
        },
        _ => (0, None),
    };
    if action == Action::Protect {
        trade.set_mirrored(None);
    }
    let note = Entry {
        reason: Some(reason),
        mirrored: view.protection(),
        ..view.entry(action, Status::Copied, round.now)
    };
    let state = State::InFlight(round.send(view.destination.id, request.clone()));
    trade.errand = Some(Errand { request, note, tries: tries + 1, state, refusal });
}

fn needed(trade: &mut Trade, view: &View, round: &mut Round) -> Option<(Action, Request, String)> {
    let cancel = |reason: &str| {
        view.copy
            .pending()
            .map(|(order, _)| (Action::Cancel, Request::Cancel { order: order.id }, reason.to_owned()))
    };
    let why_close = match view.lock_out {
        _ if round.mode == Mode::Flattened => Some("The profile is flattened".to_owned()),
        Some(lock_out) if lock_out.closes_copies => Some(lock_out.to_string()),
        _ => view.is_orphaned().then(|| "The source no longer has it".to_owned()),
    };
    if let Some(reason) = why_close {
        let close = view.copy.position.map(|copy| Request::Close { position: copy.id, volume: copy.volume });
        return cancel(&reason).or(close.map(|close| (Action::Close, close, reason)));
    }
    // A pending order would open by itself.
    let bar = view.lock_out.filter(|lock_out| lock_out.guard != Guard::Breaker);
    if let Some(cancellation) = bar.and_then(|lock_out| cancel(&lock_out.to_string())) {
        return Some(cancellation);
    }
    view.source_contract()?;
    match (view.copy.pending(), view.source.pending()) {
        (Some(_), None) => cancel("The source's order filled first").filter(|_| trade.begin_replacing()),
        (Some((copy, old)), Some((order, _))) => {
            let terms = view.terms()?;
            let terms =
                Pending { protection: view.with_own_levels(terms.protection, old.protection), ..terms };
            let volume =
                step::amended_volume(trade, (order.volume, copy.volume), view, round).unwrap_or(copy.volume);
            let reason = format!("{volume} at {}; {}", terms.price, describe(terms.protection));
            ((old, copy.volume) != (terms, volume)).then_some((
                Action::Amend,
                Request::Amend { order: copy.id, volume, terms },
                reason,
            ))
        }
        (None, _) => {
            let (copy, mirrored) = (view.copy.position?, view.protection()?);
            let protection = view.with_own_levels(mirrored, copy.protection);
            // The book may not show yet what this host has asked for.
            let has_asked = trade.errand.as_ref().is_some_and(|errand| errand.note.action == Action::Protect);
            if copy.protection == protection && !has_asked {
                // The levels of a pending order follow its fill.
                if round.is_due(copy.opened_at + SETTLING_TIME) {
                    trade.set_mirrored(Some(mirrored));
                }
                return None;
            }
            let is_mirrored = trade.entries().last().is_none_or(|latest| latest.mirrored == Some(mirrored));
            (!is_mirrored).then(|| {
                (Action::Protect, Request::Protect { position: copy.id, protection }, describe(protection))
            })
        }
    }
}

/// `None` if the ticket is not this trade's; else what to journal, if anything.
pub fn answer(trade: &mut Trade, ticket: Ticket, answer: &Answer, now: Time) -> Option<Option<Entry>> {
    let errand = trade.errand.as_mut().filter(|errand| errand.state == State::InFlight(ticket))?;
    let pause = FIRST_PAUSE * 2i32.pow((errand.tries - 1).min(MOST_DOUBLINGS));
    errand.state = match answer {
        Answer::Rejected(Rejection::Final, _) if !errand.ends_exposure() => State::Over,
        Answer::Accepted => State::Until(now + pause.max(SETTLING_TIME)),
        _ => State::Until(now + pause),
    };
    let note = match answer {
        // A close is journalled when it fills, with its price.
        Answer::Accepted => (!errand.is_closing()).then(|| errand.note.clone()),
        Answer::Rejected(Rejection::Passing | Rejection::Gone, _) | Answer::Unknown(_) => None,
        Answer::Rejected(_, reason) => errand.refusal.replace(reason.clone()).is_none().then(|| Entry {
            status: Status::Rejected,
            reason: Some(reason.clone()),
            ..errand.note.clone()
        }),
    };
    if (answer, errand.note.action) == (&Answer::Accepted, Action::Protect) {
        let mirrored = errand.note.mirrored;
        trade.set_mirrored(mirrored);
    }
    Some(note)
}

pub fn describe(protection: Protection) -> String {
    let [stop_loss, take_profit] = [protection.stop_loss, protection.take_profit]
        .map(|level| level.map_or("none".into(), |price| price.to_string()));
    format!(
        "{} loss {stop_loss}, take profit {take_profit}",
        if protection.is_trailing { "Trailing stop" } else { "Stop" }
    )
}
