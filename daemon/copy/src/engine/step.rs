//! Whether a trade needs an order that opens or resizes its copy.
//!
//! Each such order is keyed by the source's latest deal. An engine that is behind by several deals
//! catches up with one order.

use super::filter::{Objection, admit, check_slippage, may_grow, skip};
use super::size::{self, pending_target};
use super::trade::Trade;
use super::view::View;
use super::{Question, Round};
use crate::{Action, Aspect, Cause, Deal, Entry, Key, OrderType, Position, Ratio, Status, Volume};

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
                (None, _) if trade.is_untouched() => Action::Open,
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
    let (sized, is_shadow) = match entry.action {
        Action::Open | Action::Place => (open(&mut entry, trade, view, round), view.destination.rules.shadow),
        _ => (resize(&mut entry, basis, view, round), view.shadow.is_some()),
    };
    match sized {
        Ok(()) if is_shadow => entry.status = Status::Shadow,
        Ok(()) => {}
        Err(Objection::NotYet) => return None,
        Err(Objection::Skip(cause, reason)) => {
            (entry.status, entry.cause, entry.reason) = (Status::Skipped, Some(cause), Some(reason));
        }
    }
    Some(entry)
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

fn open(entry: &mut Entry, trade: &Trade, view: &View, round: &mut Round) -> Result<(), Objection> {
    let (source, kind) = (view.source, *entry.order_type.insert(order_type(trade, view)));
    let opened_at =
        source.position.map(|position| position.opened_at).or(entry.source_at).unwrap_or(round.now);
    let predates = opened_at < view.destination.since;
    if predates && !view.destination.rules.copy_existing {
        return Err(skip(Cause::Predates, "It predates the profile's start"));
    }
    view.copy_contract()?;
    admit(kind, view)?;
    if view.destination.rules.ignores(Aspect::ScaleIn)
        && trade.basis().is_some_and(|basis| basis.action == Action::Open && source.volume() > basis.ordered)
    {
        return Err(skip(Cause::Ignored, "Scale-ins are ignored"));
    }
    may_grow(source.position.filter(|_| !predates).map(|position| position.grown_at), view, round)?;
    entry.ordered = source.volume() + source.order.map_or(Volume::ZERO, |order| order.volume - order.filled);
    size::open(entry, view, round)?;
    check_slippage(entry, view, round)
}

/// A snapshot does not say which order opened a position, so one that was never seen pending counts as a market order.
fn order_type(trade: &Trade, view: &View) -> OrderType {
    let seen = view
        .source
        .position
        .and_then(|position| position.origin)
        .or(view.source.order.map(|order| order.kind));
    seen.or(trade.entries().rev().find_map(|entry| entry.order_type)).unwrap_or(OrderType::Market)
}

fn resize(entry: &mut Entry, basis: Option<&Entry>, view: &View, round: &mut Round) -> Result<(), Objection> {
    let (rules, held, source) = (&view.destination.rules, entry.before, entry.source_volume);
    if held == Volume::ZERO {
        return Err(skip(Cause::NoCopy, "There is no copy: it was skipped, or closed at the destination"));
    }
    let Some((basis, ratio)) = basis.and_then(|basis| Some((basis, basis.ratio?))) else {
        entry.ratio = Some(Ratio::between(held, source));
        return Err(skip(Cause::Adopted, "Adopted a copy that the journal did not have"));
    };
    // What was skipped, rejected or closed by hand is not made up for later.
    let is_short = held < basis.intended && basis.action != Action::Place;
    let ratio = if is_short { Ratio::between(held, basis.source_volume) } else { ratio };
    entry.ratio = Some(ratio);
    if entry.action == Action::Reduce {
        let contract = view.copy_contract()?;
        // A copy that was rounded up, or is over a new maximum, shrinks by the source's share and no more.
        let is_over = held > ratio.rounded(basis.source_volume, contract) && basis.action != Action::Place;
        let excess = held
            - if is_over { Ratio::between(held, basis.source_volume) } else { ratio }
                .rounded(source, contract);
        size::big_enough(excess, contract)?;
        (entry.volume, entry.intended) = (excess, held - excess);
        let ignored = || skip(Cause::Ignored, "Partial closes are ignored");
        return (!rules.ignores(Aspect::PartialClose)).then_some(()).ok_or_else(ignored);
    }
    let is_scale_in = source > basis.ordered;
    entry.ordered = if is_scale_in { Volume::ZERO } else { basis.ordered };
    size::grow(entry, ratio, if is_short { held } else { held.max(basis.intended) }, view)?;
    if is_scale_in && rules.ignores(Aspect::ScaleIn) {
        return Err(skip(Cause::Ignored, "Scale-ins are ignored"));
    }
    if rules.shadow && view.shadow.is_none() {
        return Err(skip(Cause::ManageOnly, "In shadow mode, a real copy does not grow"));
    }
    may_grow(view.source.position.map(|position| position.grown_at), view, round)?;
    check_slippage(entry, view, round)
}

/// The volume that a pending order's copy should have, now that the source's is `volume`.
pub fn amended_volume(
    trade: &mut Trade,
    (volume, copy): (Volume, Volume),
    view: &View,
    round: &mut Round,
) -> Option<Volume> {
    let (basis, contract) = (trade.basis()?, view.copy_contract().ok()?);
    let (target, ratio) = (pending_target(basis, volume, view)?, basis.ratio?);
    if target > copy {
        (!view.destination.rules.shadow).then_some(())?;
        size::check_sanity(ratio, volume, view).and_then(|()| may_grow(None, view, round)).ok()?;
    }
    // Once it is cut, partial closes must start from there.
    if ratio.rounded_down(volume, contract) > size::most(contract, view) {
        trade.set_ratio(Ratio::between(target, volume));
    }
    Some(target)
}
