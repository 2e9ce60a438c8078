//! At which prices a copy may open or grow, and the terms that its market order carries.

use chrono::TimeDelta;

use super::Tick;
use super::skip::{SkipReason, fail, skip};
use super::view::View;
use crate::{Action, Cause, Distances, Entry, Price, Range, Side, Spot, StopLevels, Time, Trigger};

/// An order that is decided within this time of the source's fill is prompt, and takes the source's distances.
const PROMPT: TimeDelta = TimeDelta::seconds(1);
/// How long a prompt order waits for the first price of a symbol, unless a rule needs the price.
const SPOT_TIMEOUT: TimeDelta = TimeDelta::milliseconds(250);

/// Skips the order if the destination's price has reached the copy's stop or target, or is over `maxSlippagePips`.
pub fn check(entry: &Entry, view: &View, tick: &mut Tick) -> Result<(), SkipReason> {
    let levels = view.levels().ok_or(SkipReason::NotYet)?;
    let limit = view.destination.rules.max_slippage_pips.zip(entry.source_price);
    if levels.is_empty() && limit.is_none() {
        return Ok(());
    }
    let Some(spot) = view.spot(tick) else {
        // A prompt opening takes the source's distances, so it can do without the price unless a rule needs that.
        let can_do_without = limit.is_none() && entry.action == Action::Open;
        if can_do_without && prompt_since(entry, view).is_some_and(|at| tick.is_due(at + SPOT_TIMEOUT)) {
            return Ok(());
        }
        return Err(SkipReason::NotYet);
    };
    let price = spot.price(entry.side);
    if let Some((max_pips, filled)) = limit {
        let pips = view.copy_symbol()?.pips(entry.side.signed(price.saturating_sub(filled)));
        if pips > max_pips {
            let reason =
                format_args!("The price is {price}, which is {pips} pips worse than the source's {filled}");
            return Err(skip(Cause::Slippage, reason));
        }
    }
    // A pending order that is still waiting for its price may have levels on either side of the market.
    let waits = |trigger, at: Price| match trigger {
        Trigger::Limit => entry.side.signed(price.saturating_sub(at)) > Price::ZERO,
        _ => entry.side.signed(price.saturating_sub(at)) < Price::ZERO,
    };
    let is_waiting =
        entry.action == Action::Place && view.terms().is_some_and(|terms| waits(terms.trigger, terms.price));
    if !is_waiting && !is_between(levels, spot, entry.side) {
        return Err(fail(
            Cause::Slippage,
            format_args!("The price is {price}, which is beyond its levels ({levels})"),
        ));
    }
    Ok(())
}

/// Whether both the bid and the ask lie between the stop and the target.
fn is_between(levels: StopLevels, spot: Spot, side: Side) -> bool {
    [spot.bid, spot.ask].into_iter().all(|price| Distances::to(levels, price, side).is_some())
}

/// Returns when the event of the source's fill arrived, if the entry was decided promptly after that.
fn prompt_since(entry: &Entry, view: &View) -> Option<Time> {
    let received_at = view.source.position?.received_at?;
    let was_connected = view.copy_account.connected_at.is_some_and(|at| at <= received_at);
    (was_connected && entry.at - received_at < PROMPT).then_some(received_at)
}

/// Returns the levels for an opening order, or `None` if the price leaves no room for them.
///
/// A prompt copy has the source's distances. A later one has those from the destination's present price.
pub fn distances(entry: &Entry, view: &View) -> Option<Distances> {
    let levels = view.levels()?;
    let symbol_info = view.copy_symbol().ok()?;
    let spot = view.spot_at(entry.at);
    if levels.is_empty() {
        return Some(Distances::default());
    }
    let is_prompt = prompt_since(entry, view).is_some();
    let source_entry =
        if is_prompt { view.source.position.and_then(|position| position.price) } else { None };
    let exact = view.unrounded_levels()?;
    let measured = (source_entry.and_then(|price| Distances::to(exact, price, entry.side)))
        .or_else(|| Distances::to(levels, spot?.price(entry.side), entry.side))?;
    let spread = spot.map_or(Price::ZERO, |spot| spot.ask.saturating_sub(spot.bid));
    Some(symbol_info.distances(measured, spread))
}

/// Returns the range that keeps the fill within `maxSlippagePips` of the source's.
///
/// It is measured from the destination's present price, in case the broker also refuses a much better price.
pub fn range(entry: &Entry, view: &View) -> Option<Range> {
    let (pips, filled) = view.destination.rules.max_slippage_pips.zip(entry.source_price)?;
    let symbol_info = view.copy_symbol().ok()?;
    let worst = filled.saturating_add(entry.side.signed(pips.saturating_mul(symbol_info.pip)));
    let present = view.spot_at(entry.at).map_or(filled, |spot| spot.price(entry.side));
    Some(symbol_info.range(present, worst, entry.side))
}
