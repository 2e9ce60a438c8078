//! At which prices a copy may open or grow, and the terms that its market order carries.

use chrono::TimeDelta;

use super::Round;
use super::filter::{SkipReason, fail, skip};
use super::view::View;
use crate::{Action, Cause, Distances, Entry, Price, Range, Side, Spot, StopLevels, Time, Trigger};

/// An order that is decided within this time of the source's fill takes the source's distances.
const PROMPT: TimeDelta = TimeDelta::seconds(1);
/// How long such an order waits for the first price of a symbol, unless a rule needs the price.
const SPOT_TIMEOUT: TimeDelta = TimeDelta::milliseconds(250);

/// Objects if the destination's price has reached the copy's stop or target, or is over `maxSlippagePips`.
pub fn check(entry: &Entry, view: &View, round: &mut Round) -> Result<(), SkipReason> {
    let levels = view.levels().ok_or(SkipReason::NotYet)?;
    let limit = view.destination.rules.max_slippage_pips.zip(entry.source_price);
    if levels.is_empty() && limit.is_none() {
        return Ok(());
    }
    let Some(spot) = view.spot(round) else {
        let heard_at = prompt_since(entry, view).filter(|_| limit.is_none() && entry.action == Action::Open);
        return heard_at.filter(|at| round.is_due(*at + SPOT_TIMEOUT)).map(drop).ok_or(SkipReason::NotYet);
    };
    let price = spot.price(entry.side);
    if let Some((most, filled)) = limit {
        let pips = view.copy_contract()?.pips(entry.side.signed(price.saturating_sub(filled)));
        if pips > most {
            let reason =
                format_args!("The price is {price}, which is {pips} pips worse than the source's {filled}");
            return Err(skip(Cause::Slippage, reason));
        }
    }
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

fn is_between(levels: StopLevels, spot: Spot, side: Side) -> bool {
    [spot.bid, spot.ask].into_iter().all(|price| Distances::to(levels, price, side).is_some())
}

/// When the source's fill was heard of, if the entry was decided promptly after that.
fn prompt_since(entry: &Entry, view: &View) -> Option<Time> {
    let heard_at = view.source.position?.heard_at?;
    let was_connected = view.copy_account.connected_at.is_some_and(|at| at <= heard_at);
    (was_connected && entry.at - heard_at < PROMPT).then_some(heard_at)
}

/// The levels of an opening order. Returns `None` if the price leaves no room for them.
///
/// A prompt copy has the source's distances. A later one has those from the destination's present price.
pub fn distances(entry: &Entry, view: &View) -> Option<Distances> {
    let (levels, contract, spot) = (view.levels()?, view.copy_contract().ok()?, view.spot_at(entry.at));
    if levels.is_empty() {
        return Some(Distances::default());
    }
    let source_entry = prompt_since(entry, view).and_then(|_| view.source.position?.price);
    let exact = view.unrounded_levels()?;
    let measured = (source_entry.and_then(|price| Distances::to(exact, price, entry.side)))
        .or_else(|| Distances::to(levels, spot?.price(entry.side), entry.side))?;
    Some(contract.distances(measured, spot.map_or(Price::ZERO, |spot| spot.ask.saturating_sub(spot.bid))))
}

/// The range that keeps the fill within `maxSlippagePips` of the source's.
///
/// It is measured from the destination's present price, in case the broker also refuses a much better price.
pub fn range(entry: &Entry, view: &View) -> Option<Range> {
    let (pips, filled) = view.destination.rules.max_slippage_pips.zip(entry.source_price)?;
    let contract = view.copy_contract().ok()?;
    let worst = filled.saturating_add(entry.side.signed(pips.saturating_mul(contract.pip)));
    Some(contract.range(
        view.spot_at(entry.at).map_or(filled, |spot| spot.price(entry.side)),
        worst,
        entry.side,
    ))
}
