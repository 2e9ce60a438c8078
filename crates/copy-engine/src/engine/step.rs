//! Whether a trade needs an order that opens or resizes its copy.
//!
//! Each such order is keyed by the source's latest deal. An engine that is behind by several deals
//! catches up with one order.

use super::alerts::{Difference, Topic};
use super::filter::{SkipReason, admit, may_grow, skip};
use super::size::{self, pending_target};
use super::trade::Trade;
use super::view::View;
use super::{Query, Round, entry_price};
use crate::{
    Action, Aspect, Cause, Deal, Entry, Key, Order, OrderType, Position, Ratio, Status, SymbolInfo, Volume,
};

/// What the copy's size has yet to follow.
enum Need<'a> {
    Placement(&'a Order),
    /// The source's position has opened, grown or shrunk.
    Resizing(&'a Position),
    /// This partial close has failed, wholly or in part.
    Retry(&'a Entry),
}

fn need<'a>(trade: &'a Trade, view: &View<'a>) -> Option<Need<'a>> {
    let basis = trade.basis();
    if basis.is_some_and(|basis| basis.status.is_unresolved()) || view.copy.order.is_some() {
        return None;
    }
    let has_filled_first =
        view.copy.position.is_some() && basis.is_some_and(|basis| basis.action == Action::Place);
    match (view.source.position, view.source.pending()) {
        (None, Some((order, _))) if basis.is_none() && view.copy.is_empty() => Some(Need::Placement(order)),
        // The copy waits for the rest of the source's order.
        (Some(_), Some(_)) if has_filled_first => None,
        (Some(position), _) if has_changed(position, basis, view) => Some(Need::Resizing(position)),
        (Some(_), _) => {
            basis.filter(|basis| has_failed_to_reduce(basis, view.copy.volume())).map(Need::Retry)
        }
        (None, _) => None,
    }
}

/// Says why the copy does not have its size yet.
pub fn difference(trade: &Trade, view: &View) -> Option<Difference> {
    let basis = trade.basis();
    let cause = match basis.map(|basis| (basis, basis.status)) {
        // The order has a notification of its own, but what waits behind it has none.
        Some((basis, Status::InDoubt)) => {
            let has_moved_on = basis.is_superseded || view.source.position?.volume != basis.source_volume;
            has_moved_on.then_some(
                "It waits for an earlier order that is in doubt; see the journal, and resolve that".into(),
            )?
        }
        Some((_, Status::Sending | Status::Replacing)) => why_waiting(trade, view),
        _ => need(trade, view).map(|_| why_waiting(trade, view))?,
    };
    let lots = |contract: Option<&SymbolInfo>, volume| {
        contract.map(|contract| contract.lots(volume)).unwrap_or_default()
    };
    let (held, original) = (
        lots(view.copy_contract().ok(), view.copy.volume()),
        lots(view.source_contract(), view.source.volume()),
    );
    let message = format!(
        "The copy's size has not followed the source's, and is {held} lots to its {original}. {cause}"
    );
    Some(Difference { topic: Topic::Size, message })
}

fn why_waiting(trade: &Trade, view: &View) -> String {
    let failed =
        trade.entries().last().filter(|latest| matches!(latest.status, Status::Unsent | Status::Rejected));
    let unread =
        view.copy_account.latest_failure.as_deref().or(view.source_account.latest_failure.as_deref());
    match failed.and_then(|entry| entry.reason.as_deref()).or(unread) {
        Some(cause) => format!("This is being tried again ({cause})"),
        None => "It waits for a broker's answer".to_owned(),
    }
}

/// The next entry for the journal, to be sent or skipped.
pub fn next(trade: &Trade, view: &View, round: &mut Round) -> Option<Entry> {
    let basis = trade.basis();
    let mut entry = match need(trade, view)? {
        Need::Placement(_) | Need::Resizing(_) if view.source_account.catalog().is_none() => return None,
        Need::Retry(_) if view.is_being_closed() => return None,
        Need::Placement(order) => Entry {
            key: Some(Key::Order(order.id)),
            source_volume: order.volume,
            source_at: Some(order.created_at),
            ..view.entry(Action::Place, Status::Sending, round.now)
        },
        Need::Resizing(position) => {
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
        Need::Retry(failed) => {
            let (before, at) = (view.copy.volume(), round.now);
            let (volume, status) = (before - failed.intended, Status::Sending);
            return Some(Entry {
                at,
                status,
                before,
                volume,
                closing_order: None,
                untold: Vec::new(),
                ..failed.clone()
            });
        }
    };
    let (sized, is_shadow) = match entry.action {
        Action::Open | Action::Place => {
            // The levels that the order brings along are not the owner's own.
            let is_bare = entry.action == Action::Open && view.unrounded_levels()?.is_empty();
            entry.mirrored = entry.mirrored.filter(|_| is_bare);
            (open(&mut entry, trade, view, round), view.destination.rules.shadow)
        }
        _ => (resize(&mut entry, basis, view, round), view.shadow.is_some()),
    };
    match sized {
        Ok(()) if is_shadow => entry.status = Status::Shadow,
        Ok(()) => {}
        Err(SkipReason::NotYet) => return None,
        Err(SkipReason::Skip(cause, reason)) => {
            (entry.status, entry.cause, entry.reason) = (Status::Skipped, Some(cause), Some(reason));
        }
        Err(SkipReason::Fail(cause, reason)) => {
            (entry.status, entry.cause) = (Status::Skipped, Some(cause));
            if !is_shadow {
                entry.note_shortfall(&reason);
            }
            entry.reason = Some(reason);
        }
    }
    Some(entry)
}

fn has_failed_to_reduce(basis: &Entry, held: Volume) -> bool {
    // A person dismisses an order after checking at the broker that it does not exist.
    let has_failed = matches!(basis.status, Status::Rejected | Status::Dismissed);
    basis.action == Action::Reduce && has_failed && held > basis.intended
}

fn has_changed(position: &Position, basis: Option<&Entry>, view: &View) -> bool {
    basis.is_none_or(|basis| match pending_target(basis, position.volume, view) {
        _ if basis.action == Action::Place && view.copy.position.is_none() => true,
        Some(target) => target != basis.intended,
        None => position.volume != basis.source_volume,
    })
}

fn is_shrinking(position: &Position, basis: &Entry, view: &View) -> bool {
    let held = view.copy.volume();
    let in_proportion = || Some(basis.ratio?.rounded(position.volume, view.copy_contract().ok()?));
    if has_failed_to_reduce(basis, held) && in_proportion().is_some_and(|target| target < held) {
        return true;
    }
    pending_target(basis, position.volume, view)
        .map_or(position.volume < basis.source_volume, |target| target < basis.intended)
}

fn unused_deal(trade: &Trade, position: &Position, round: &mut Round) -> Option<Deal> {
    let is_covered =
        |deal: &Deal, entry: &Entry| entry.key == Some(Key::Deal(deal.id)) || entry.source_at > Some(deal.at);
    let deal = position.deal.filter(|deal| {
        !trade.all_entries().any(|entry| entry.status != Status::Unsent && is_covered(deal, entry))
    });
    if deal.is_none() {
        round.ask(Query::Deals(position.id));
    }
    deal
}

fn open(entry: &mut Entry, trade: &Trade, view: &View, round: &mut Round) -> Result<(), SkipReason> {
    let (source, kind) = (view.source, *entry.order_type.insert(order_type(trade, view)));
    let opened_at =
        source.position.map(|position| position.opened_at).or(entry.source_at).unwrap_or(round.now);
    let predates = opened_at < view.destination.since;
    if predates && !view.destination.rules.copy_existing {
        return Err(skip(Cause::Predates, "It predates the profile's start"));
    }
    admit(kind, view)?;
    view.copy_contract()?;
    if view.destination.rules.ignores(Aspect::ScaleIn)
        && trade.basis().is_some_and(|basis| basis.action == Action::Open && source.volume() > basis.ordered)
    {
        return Err(skip(Cause::Ignored, "Scale-ins are ignored"));
    }
    may_grow(source.position.filter(|_| !predates).map(|position| position.grown_at), view, round)?;
    let unfilled =
        source.order.filter(|order| source.position.is_none_or(|position| position.side == order.side));
    entry.ordered = source.volume() + unfilled.map_or(Volume::ZERO, |order| order.volume - order.filled);
    size::open(entry, view, round)?;
    entry_price::check(entry, view, round)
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

fn resize(
    entry: &mut Entry,
    basis: Option<&Entry>,
    view: &View,
    round: &mut Round,
) -> Result<(), SkipReason> {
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
        // What an earlier partial close has failed to close does not count towards that.
        let due = if has_failed_to_reduce(basis, held) { basis.intended } else { held };
        let is_over = due > ratio.rounded(basis.source_volume, contract) && basis.action != Action::Place;
        let share = if is_over { Ratio::between(due, basis.source_volume) } else { ratio };
        let excess = held - share.rounded(source, contract);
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
    entry_price::check(entry, view, round)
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
