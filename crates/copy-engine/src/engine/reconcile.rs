//! Compares what a copy should be with what it is, and sends the requests that are safe to send twice.
//!
//! These are full closes, cancellations, and changes of levels and of a pending order's terms. They do not wait for the
//! journal. Each is tried until the difference is gone, whatever the broker answers.

use super::alerts::{Difference, Topic};
use super::correction::{Correction, Wanted};
use super::trade::Trade;
use super::view::View;
use super::{Tick, levels, step};
use crate::{Action, Entry, Guard, Mode, Pending, Request, Status};

/// Sends what is due for the copy's position and its pending order. Returns the differences that are being corrected.
pub fn run(trade: &mut Trade, view: &View, tick: &mut Tick) -> Vec<Difference> {
    let (for_position, for_order) = match why_close(trade, view, tick) {
        Some(reason) => (close(view, &reason), cancel(view, &reason)),
        None => (levels::wanted(trade, view, tick), wanted_for_order(trade, view, tick)),
    };
    let slots = [(&mut trade.position_correction, for_position), (&mut trade.order_correction, for_order)];
    slots.into_iter().filter_map(|(correction, wanted)| pursue(correction, wanted, view, tick)).collect()
}

/// Returns why the copy is to be closed, if it is.
fn why_close(trade: &mut Trade, view: &View, tick: &mut Tick) -> Option<String> {
    if let Some((Mode::Flattened, reason)) = view.restriction(tick) {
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
    levels::passed_stop(trade, view, tick)
}

fn close(view: &View, reason: &str) -> Option<Wanted> {
    let request = view.copy.position.map(|copy| Request::Close { position: copy.id, volume: copy.volume })?;
    Some(Wanted { action: Action::Close, request, parts: Vec::new(), reason: reason.to_owned() })
}

fn cancel(view: &View, reason: &str) -> Option<Wanted> {
    let request = Request::Cancel { order: view.copy.pending()?.0.id };
    Some(Wanted { action: Action::Cancel, request, parts: Vec::new(), reason: reason.to_owned() })
}

/// Returns the request that would cancel the copy's pending order, or bring its terms into line with the source's.
fn wanted_for_order(trade: &mut Trade, view: &View, tick: &mut Tick) -> Option<Wanted> {
    let (copy, current) = view.copy.pending()?;
    // A pending order would open by itself.
    if let Some(lock_out) = view.lock_out.filter(|lock_out| lock_out.guard != Guard::Breaker) {
        return cancel(view, &lock_out.to_string());
    }
    view.source_symbol()?;
    let Some((original, _)) = view.source.pending() else {
        // An order that the journal lacks may belong to a newer host. So it is cancelled only after a write to the
        // journal has shown that this host still owns the lease.
        if trade.last_decision().is_none() {
            trade.add(Entry {
                key: view.copy_key(),
                volume: copy.volume,
                ..view.entry(Action::Place, Status::Copied, tick.now)
            });
        }
        let cancellation = cancel(view, "The source's order filled first")?;
        return if trade.begin_replacing() { Some(cancellation) } else { None };
    };
    let terms = view.terms()?;
    let terms = Pending { protection: view.with_own_levels(terms.protection, current.protection), ..terms };
    let volume = step::amended_volume(trade, original.volume, view, tick).unwrap_or(copy.volume);
    let lots = view.copy_symbol().ok()?.lots(volume);
    if current == terms && copy.volume == volume {
        return None;
    }
    Some(Wanted {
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
    tick: &mut Tick,
) -> Option<Difference> {
    let Some(wanted) = wanted else {
        slot.take_if(|correction| !correction.may_take_effect(tick.now));
        return None;
    };
    let is_due = slot.as_ref().is_none_or(|old| old.is_next_try_due(&wanted, tick));
    if is_due && (tick.is_confirmed || wanted.action == Action::Close) {
        *slot = Some(Correction::send(slot.take(), &wanted, view, tick));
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
