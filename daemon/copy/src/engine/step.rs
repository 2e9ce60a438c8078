//! Whether a trade needs an order that opens or resizes its copy, and how large.
//!
//! Each such order is keyed by the source's latest deal. An engine that is behind by several deals
//! catches up with one order.

use cfleet_types::Span;

use super::trade::Trade;
use super::view::View;
use super::{Party, Question, Round};
use crate::{Action, Contract, Deal, Entry, Funds, Key, Mode, Position, Ratio, Status, Time, Volume};

const BELOW_MINIMUM: &str = "Too small";

/// Why no order is sent. `None` means that there is no deciding yet.
type Objection = Option<String>;

/// The next entry for the journal, to be sent or skipped.
pub fn next(trade: &Trade, view: &View, round: &mut Round) -> Option<Entry> {
    let basis = trade.basis();
    if basis.is_some_and(|basis| basis.status.is_unresolved()) || view.copy.order.is_some() {
        return None;
    }
    let mut entry = match (view.source.position, view.source.pending()) {
        (None, Some((order, _))) if basis.is_none() && view.copy.is_empty() => {
            let entry = view.entry(Action::Place, Status::Sending, round.now);
            Entry {
                key: Some(Key::Order(order.id)),
                source_volume: order.volume,
                source_at: Some(order.created_at),
                // Its position will come with the levels that the order has by then.
                mirrored: None,
                ..entry
            }
        }
        // The copy has filled first, and waits for the rest of the source's order.
        (Some(_), Some(_))
            if view.copy.position.is_some() && basis.is_some_and(|basis| basis.action == Action::Place) =>
        {
            return None;
        }
        (Some(position), _) if has_changed(position, basis, view) => {
            let deal = unused_deal(trade, position, round)?;
            let action = match (view.copy.position, basis) {
                (None, _) if trade.entries().all(left_no_trace) => Action::Open,
                (_, Some(basis)) if is_shrinking(position, basis, view) => Action::Reduce,
                _ => Action::Increase,
            };
            let entry = view.entry(action, Status::Sending, round.now);
            Entry {
                key: Some(Key::Deal(deal.id)),
                source_at: Some(deal.at),
                source_price: deal.price,
                ..entry
            }
        }
        _ => return None,
    };
    entry.mirrored = trade.entries().last().map_or(entry.mirrored, |latest| latest.mirrored);
    let sized = match entry.action {
        Action::Open | Action::Place => open(&mut entry, view, round),
        _ => resize(&mut entry, basis, view, round),
    };
    if let Err(objection) = sized {
        (entry.status, entry.reason) = (Status::Skipped, Some(objection?));
    }
    Some(entry)
}

/// What a pending order's copy should amount to, now that the source holds `volume`.
pub fn pending_target(basis: &Entry, volume: Volume, view: &View) -> Option<Volume> {
    let contract = view.copy_contract().ok().filter(|_| basis.action == Action::Place)?;
    Some(basis.ratio?.rounded_down(volume, contract).max(contract.min).min(contract.max))
}

fn has_changed(position: &Position, basis: Option<&Entry>, view: &View) -> bool {
    basis.is_none_or(|basis| match pending_target(basis, position.volume, view) {
        _ if basis.action == Action::Place && view.copy.position.is_none() => true,
        Some(target) => target != basis.intended,
        None => position.volume != basis.source_volume,
    })
}

fn is_shrinking(position: &Position, basis: &Entry, view: &View) -> bool {
    pending_target(basis, position.volume, view)
        .map_or(position.volume < basis.source_volume, |target| target < basis.intended)
}

/// A copy that ever existed is never opened again, whoever closed it.
fn left_no_trace(entry: &Entry) -> bool {
    match (entry.action, entry.status) {
        (_, Status::Unsent) | (Action::Place, Status::Skipped | Status::Rejected | Status::Withdrawn) => true,
        (Action::Open, Status::Skipped) => {
            entry.reason.as_ref().is_some_and(|reason| reason.starts_with(BELOW_MINIMUM))
        }
        _ => false,
    }
}

fn unused_deal(trade: &Trade, position: &Position, round: &mut Round) -> Option<Deal> {
    let is_covered =
        |deal: &Deal, entry: &Entry| entry.key == Some(Key::Deal(deal.id)) || entry.source_at > Some(deal.at);
    let deal = position.deal.filter(|deal| {
        !trade.entries().any(|entry| entry.status != Status::Unsent && is_covered(deal, entry))
    });
    if deal.is_none() {
        round.ask(Question::Deals(position.id));
    }
    deal
}

fn open(entry: &mut Entry, view: &View, round: &mut Round) -> Result<(), Objection> {
    let (rules, source) = (&view.destination.rules, view.source);
    let opened_at =
        source.position.map(|position| position.opened_at).or(entry.source_at).unwrap_or(round.now);
    let predates = opened_at < view.destination.since;
    if predates && !rules.copy_existing {
        return Err(Some("It predates the profile's start".into()));
    }
    may_grow(source.position.filter(|_| !predates).map(|position| position.grown_at), view, round)?;
    let contract = view.copy_contract()?;
    let funds = match rules.sizing.needs_funds() {
        true => {
            let party = Party::Destination(view.destination.id);
            view.source_account
                .funds(Party::Source, round)
                .zip(view.copy_account.funds(party, round))
                .ok_or(None)?
        }
        false => (Funds::default(), Funds::default()),
    };
    let ordered = source.volume() + source.order.map_or(Volume::ZERO, |order| order.volume - order.filled);
    let ratio = view
        .source_contract()
        .and_then(|original| Ratio::of(rules.sizing, ordered, (original, contract), funds));
    grow(entry, ratio.ok_or("An account has no funds to size it by".to_owned())?, Volume::ZERO, contract)
}

fn resize(entry: &mut Entry, basis: Option<&Entry>, view: &View, round: &Round) -> Result<(), Objection> {
    let (held, source) = (entry.before, entry.source_volume);
    if held == Volume::ZERO {
        return Err(Some("There is no copy: it was skipped, or closed at the destination".into()));
    }
    let Some((basis, ratio)) = basis.and_then(|basis| Some((basis, basis.ratio?))) else {
        entry.ratio = Some(Ratio::between(held, source));
        return Err(Some("Adopted a copy that the journal did not have".into()));
    };
    // What was skipped, rejected or closed by hand is not made up for later.
    let is_short = held < basis.intended && basis.action != Action::Place;
    let ratio = if is_short { Ratio::between(held, basis.source_volume) } else { ratio };
    entry.ratio = Some(ratio);
    let contract = view.copy_contract()?;
    if entry.action == Action::Increase {
        grow(entry, ratio, if is_short { held } else { held.max(basis.intended) }, contract)?;
        return may_grow(view.source.position.map(|position| position.grown_at), view, round);
    }
    let excess = held - ratio.rounded(source, contract);
    big_enough(excess, contract)?;
    (entry.volume, entry.intended) = (excess, held - excess);
    Ok(())
}

/// `counted` is how much of the target has been ordered already.
fn grow(entry: &mut Entry, ratio: Ratio, counted: Volume, contract: &Contract) -> Result<(), Objection> {
    let target = ratio.rounded_down(entry.source_volume, contract);
    entry.ratio = Some(ratio);
    if target > contract.max {
        entry.ratio = Some(Ratio::between(contract.max, entry.source_volume));
        entry.reason = Some(format!("Cut from {target} to the broker's maximum"));
    }
    let missing = target.min(contract.max) - counted;
    big_enough(missing, contract)?;
    (entry.volume, entry.intended) = (missing, entry.before + missing);
    Ok(())
}

fn big_enough(volume: Volume, contract: &Contract) -> Result<(), String> {
    let is_enough = volume >= contract.min && volume > Volume::ZERO;
    is_enough.then_some(()).ok_or_else(|| {
        format!("{BELOW_MINIMUM}: the order would be under the broker's minimum of {}", contract.min)
    })
}

fn may_grow(source_at: Option<Time>, view: &View, round: &Round) -> Result<(), Objection> {
    let age = source_at.and_then(|at| (round.now - at).to_std().ok()).unwrap_or_default();
    if round.mode != Mode::Running {
        Err(Some(format!("The profile is {}", round.mode)))
    } else if age > view.destination.rules.max_delay.0 {
        Err(Some(format!("It is {} old, which is over the `maxDelay`", Span::rounded(age))))
    } else {
        Ok(())
    }
}
