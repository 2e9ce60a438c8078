//! Decides whether a trade needs an order that opens or resizes its copy.
//!
//! Each such order is keyed by the source's latest deal. An engine that is behind by several deals catches up with one
//! order.

use super::alerts::{Difference, Topic};
use super::filter::{admit, may_grow};
use super::size::{self, pending_target};
use super::skip::{SkipReason, skip};
use super::trade::Trade;
use super::view::View;
use super::{Query, Tick, entry_price};
use crate::{
    Action, Aspect, Cause, Deal, Entry, Key, Order, OrderType, Position, Ratio, Status, SymbolInfo, Volume,
};

/// What the copy's size has yet to follow.
enum Need<'a> {
    /// The source has placed this pending order.
    Placement(&'a Order),
    /// The source's position has opened, grown or shrunk.
    Resizing(&'a Position),
    /// This partial close has failed, wholly or in part.
    Retry(&'a Entry),
}

fn need<'a>(trade: &'a Trade, view: &View<'a>) -> Option<Need<'a>> {
    let last_decision = trade.last_decision();
    if last_decision.is_some_and(|last_decision| last_decision.status.is_unresolved())
        || view.copy.order.is_some()
    {
        return None;
    }
    let has_filled_first = view.copy.position.is_some()
        && last_decision.is_some_and(|last_decision| last_decision.action == Action::Place);
    match (view.source.position, view.source.pending()) {
        (None, Some((order, _))) if last_decision.is_none() && view.copy.is_empty() => {
            Some(Need::Placement(order))
        }
        // The copy waits for the rest of the source's order.
        (Some(_), Some(_)) if has_filled_first => None,
        (Some(position), _) if has_changed(position, last_decision, view) => Some(Need::Resizing(position)),
        (Some(_), _) => last_decision
            .filter(|last_decision| has_failed_to_reduce(last_decision, view.copy.volume()))
            .map(Need::Retry),
        (None, _) => None,
    }
}

/// Says why the copy does not have its size yet.
pub fn difference(trade: &Trade, view: &View) -> Option<Difference> {
    let last_decision = trade.last_decision();
    let cause = match last_decision.map(|last_decision| (last_decision, last_decision.status)) {
        // The order has a notification of its own, but what waits behind it has none.
        Some((last_decision, Status::InDoubt)) => {
            let has_moved_on =
                last_decision.is_superseded || view.source.position?.volume != last_decision.source_volume;
            if !has_moved_on {
                return None;
            }
            "It waits for an earlier order that is in doubt; see the journal, and resolve that".into()
        }
        Some((_, Status::Sending | Status::Replacing)) => why_waiting(trade, view),
        _ if need(trade, view).is_some() => why_waiting(trade, view),
        _ => return None,
    };
    let lots = |symbol_info: Option<&SymbolInfo>, volume| {
        symbol_info.map(|symbol_info| symbol_info.lots(volume)).unwrap_or_default()
    };
    let current = lots(view.copy_symbol().ok(), view.copy.volume());
    let original = lots(view.source_symbol(), view.source.volume());
    let message = format!(
        "The copy's size has not followed the source's, and is {current} lots to its {original}. {cause}"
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

/// Returns the next entry for the journal, to be sent or skipped.
pub fn next(trade: &Trade, view: &View, tick: &mut Tick) -> Option<Entry> {
    let last_decision = trade.last_decision();
    let mut entry = match need(trade, view)? {
        Need::Placement(_) | Need::Resizing(_) if view.source_account.catalog().is_none() => return None,
        Need::Retry(_) if view.is_being_closed() => return None,
        Need::Placement(order) => Entry {
            key: Some(Key::Order(order.id)),
            source_volume: order.volume,
            source_at: Some(order.created_at),
            ..view.entry(Action::Place, Status::Sending, tick.now)
        },
        Need::Resizing(position) => {
            let deal = unused_deal(trade, position, tick)?;
            let action = match (view.copy.position, last_decision) {
                (None, _) if trade.is_untouched() => Action::Open,
                (_, Some(last_decision)) if is_shrinking(position, last_decision, view) => Action::Reduce,
                _ => Action::Increase,
            };
            let entry = view.entry(action, Status::Sending, tick.now);
            Entry {
                key: Some(Key::Deal(deal.id)),
                source_at: Some(deal.at),
                source_price: deal.price,
                ..entry
            }
        }
        Need::Retry(failed) => {
            let before = view.copy.volume();
            return Some(Entry {
                at: tick.now,
                status: Status::Sending,
                before,
                volume: before - failed.intended,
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
            if !is_bare {
                entry.mirrored = None;
            }
            (open(&mut entry, trade, view, tick), view.destination.rules.shadow)
        }
        _ => (resize(&mut entry, last_decision, view, tick), view.shadow.is_some()),
    };
    match sized {
        Ok(()) if is_shadow => entry.status = Status::Shadow,
        Ok(()) => {}
        Err(SkipReason::NotYet) => return None,
        Err(SkipReason::Skip(cause, reason)) => {
            entry.status = Status::Skipped;
            entry.cause = Some(cause);
            entry.reason = Some(reason);
        }
        Err(SkipReason::Fail(cause, reason)) => {
            entry.status = Status::Skipped;
            entry.cause = Some(cause);
            if !is_shadow {
                entry.note_shortfall(&reason);
            }
            entry.reason = Some(reason);
        }
    }
    Some(entry)
}

/// Whether the last decision was a partial close that has failed, and the copy is still too large.
fn has_failed_to_reduce(last_decision: &Entry, current: Volume) -> bool {
    // A person dismisses an order after checking at the broker that it does not exist.
    let has_failed = matches!(last_decision.status, Status::Rejected | Status::Dismissed);
    last_decision.action == Action::Reduce && has_failed && current > last_decision.intended
}

/// Whether the source's position is no longer what the last decision was made for.
fn has_changed(position: &Position, last_decision: Option<&Entry>, view: &View) -> bool {
    let Some(last_decision) = last_decision else { return true };
    if last_decision.action == Action::Place && view.copy.position.is_none() {
        return true;
    }
    match pending_target(last_decision, position.volume, view) {
        Some(target) => target != last_decision.intended,
        None => position.volume != last_decision.source_volume,
    }
}

/// Whether following the source's position makes the copy smaller.
fn is_shrinking(position: &Position, last_decision: &Entry, view: &View) -> bool {
    let current = view.copy.volume();
    let in_proportion = || Some(last_decision.ratio?.rounded(position.volume, view.copy_symbol().ok()?));
    if has_failed_to_reduce(last_decision, current) && in_proportion().is_some_and(|target| target < current)
    {
        return true;
    }
    pending_target(last_decision, position.volume, view)
        .map_or(position.volume < last_decision.source_volume, |target| target < last_decision.intended)
}

/// Returns the position's latest deal if no entry covers it yet, and otherwise asks for the position's deals.
fn unused_deal(trade: &Trade, position: &Position, tick: &mut Tick) -> Option<Deal> {
    let is_covered =
        |deal: &Deal, entry: &Entry| entry.key == Some(Key::Deal(deal.id)) || entry.source_at > Some(deal.at);
    let deal = position.deal.filter(|deal| {
        !trade.all_entries().any(|entry| entry.status != Status::Unsent && is_covered(deal, entry))
    });
    if deal.is_none() {
        tick.ask(Query::Deals(position.id));
    }
    deal
}

/// Applies the rules to an entry that opens a copy or places its order, and sizes it.
fn open(entry: &mut Entry, trade: &Trade, view: &View, tick: &mut Tick) -> Result<(), SkipReason> {
    let source = view.source;
    let kind = order_type(trade, view);
    entry.order_type = Some(kind);
    let opened_at =
        source.position.map(|position| position.opened_at).or(entry.source_at).unwrap_or(tick.now);
    let predates = opened_at < view.destination.since;
    if predates && !view.destination.rules.copy_existing {
        return Err(skip(Cause::Predates, "It predates the profile's start"));
    }
    admit(kind, view)?;
    view.copy_symbol()?;
    if view.destination.rules.ignores(Aspect::ScaleIn)
        && trade.last_decision().is_some_and(|last_decision| {
            last_decision.action == Action::Open && source.volume() > last_decision.ordered
        })
    {
        return Err(skip(Cause::Ignored, "Scale-ins are ignored"));
    }
    // `maxDelay` does not apply to what `copyExisting` copies.
    let grown_at = if predates { None } else { source.position.map(|position| position.grown_at) };
    may_grow(grown_at, view, tick)?;
    let unfilled =
        source.order.filter(|order| source.position.is_none_or(|position| position.side == order.side));
    entry.ordered = source.volume() + unfilled.map_or(Volume::ZERO, |order| order.volume - order.filled);
    size::open(entry, view, tick)?;
    entry_price::check(entry, view, tick)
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

/// Applies the rules to an entry that adds to a copy or closes a part of it, and sizes it.
fn resize(
    entry: &mut Entry,
    last_decision: Option<&Entry>,
    view: &View,
    tick: &mut Tick,
) -> Result<(), SkipReason> {
    let rules = &view.destination.rules;
    let current = entry.before;
    let source = entry.source_volume;
    if current == Volume::ZERO {
        return Err(skip(Cause::NoCopy, "There is no copy: it was skipped, or closed at the destination"));
    }
    let Some((last_decision, ratio)) =
        last_decision.and_then(|last_decision| Some((last_decision, last_decision.ratio?)))
    else {
        entry.ratio = Some(Ratio::between(current, source));
        return Err(skip(Cause::Adopted, "Adopted a copy that the journal did not have"));
    };
    // What was skipped, rejected or closed by hand is not made up for later.
    let is_short = current < last_decision.intended && last_decision.action != Action::Place;
    let ratio = if is_short { Ratio::between(current, last_decision.source_volume) } else { ratio };
    entry.ratio = Some(ratio);
    if entry.action == Action::Reduce {
        let symbol_info = view.copy_symbol()?;
        // A copy that was rounded up, or is over a new maximum, shrinks by the source's share and no more.
        // What an earlier partial close has failed to close does not count towards that.
        let due = if has_failed_to_reduce(last_decision, current) { last_decision.intended } else { current };
        let is_over = due > ratio.rounded(last_decision.source_volume, symbol_info)
            && last_decision.action != Action::Place;
        let share = if is_over { Ratio::between(due, last_decision.source_volume) } else { ratio };
        let excess = current - share.rounded(source, symbol_info);
        size::big_enough(excess, symbol_info)?;
        entry.volume = excess;
        entry.intended = current - excess;
        if rules.ignores(Aspect::PartialClose) {
            return Err(skip(Cause::Ignored, "Partial closes are ignored"));
        }
        return Ok(());
    }
    let is_scale_in = source > last_decision.ordered;
    entry.ordered = if is_scale_in { Volume::ZERO } else { last_decision.ordered };
    size::grow(entry, ratio, if is_short { current } else { current.max(last_decision.intended) }, view)?;
    if is_scale_in && rules.ignores(Aspect::ScaleIn) {
        return Err(skip(Cause::Ignored, "Scale-ins are ignored"));
    }
    if rules.shadow && view.shadow.is_none() {
        return Err(skip(Cause::ManageOnly, "In shadow mode, a real copy does not grow"));
    }
    may_grow(view.source.position.map(|position| position.grown_at), view, tick)?;
    entry_price::check(entry, view, tick)
}

/// Returns the volume for the copy's pending order, now that the source's has `volume`. With `None`, it stays as it is.
pub fn amended_volume(trade: &mut Trade, volume: Volume, view: &View, tick: &mut Tick) -> Option<Volume> {
    let last_decision = trade.last_decision()?;
    let symbol_info = view.copy_symbol().ok()?;
    let target = pending_target(last_decision, volume, view)?;
    let ratio = last_decision.ratio?;
    if target > view.copy.order?.volume {
        if view.destination.rules.shadow {
            return None;
        }
        size::check_sanity(ratio, volume, view).ok()?;
        may_grow(None, view, tick).ok()?;
    }
    // Once it is cut, partial closes must start from there.
    if ratio.rounded_down(volume, symbol_info) > size::max_volume(symbol_info, view) {
        trade.set_ratio(Ratio::between(target, volume));
    }
    Some(target)
}
