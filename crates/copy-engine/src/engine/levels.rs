//! Which stop loss and take profit a copy should have, and what happens when its stop cannot be set.
//!
//! Each level follows the source's when that changes. In between, a level that differs is the owner's, and stays.

use chrono::TimeDelta;

use super::Tick;
use super::correction::{Correction, Wanted};
use super::trade::{Trade, UnsetStop};
use super::view::View;
use crate::{Action, Aspect, LevelState, OwnLevel, Price, Request, StopLevels};

/// How often the price is read while a stop cannot be set.
const PRICE_POLL: TimeDelta = TimeDelta::milliseconds(500);

/// Records the levels that are right, and returns the request that would correct the others.
pub fn wanted(trade: &mut Trade, view: &View, tick: &mut Tick) -> Option<Wanted> {
    let copy = view.copy.position?;
    let source = view.levels()?;
    // A request could be overtaken by the levels that the broker is about to set.
    if copy.awaits_levels_until.is_some() {
        return None;
    }
    let correction = trade.position_correction.as_ref();
    let is_in_flight = correction.is_some_and(Correction::is_in_flight);
    let accepted = correction.and_then(|correction| correction.accepted_levels(tick));
    let current = accepted.unwrap_or(copy.protection);
    let (mut mirrored, mut state) = trade.level_record()?;
    // The owner may step in while the broker refuses the source's stop.
    if correction.is_some_and(|correction| correction.is_stop_overtaken(current)) {
        mirrored = mirrored.with_stop_of(source);
        state.is_stop_changing = false;
    }
    // The first level of an ignored trailing stop has come from the source, so it goes when the source's stop does.
    if view.keeps_own_stop() && state.is_stop_changing {
        mirrored = mirrored.with_stop_of(source);
    }
    let follows_stop = !view.keeps_own_stop() && (state.is_stop_changing || !mirrored.has_stop_of(source));
    let follows_target = !view.destination.rules.ignores(Aspect::TakeProfit)
        && (state.is_target_changing || mirrored.take_profit != source.take_profit);
    let target = if follows_target { source } else { current };
    let wanted = target.with_stop_of(if follows_stop { source } else { current });

    // A level counts as set once the book shows it. A trailing stop may have moved on by then.
    let has_trailed = accepted.is_some() && wanted.is_trailing && copy.protection.is_trailing;
    let is_stop_set = current.has_stop_of(wanted) && (copy.protection.has_stop_of(wanted) || has_trailed);
    let is_target_set =
        [current, copy.protection].iter().all(|levels| levels.take_profit == wanted.take_profit);
    state.is_stop_changing = follows_stop && (is_in_flight || !is_stop_set);
    state.is_target_changing = follows_target && (is_in_flight || !is_target_set);
    let is_changing = state.is_stop_changing || state.is_target_changing;
    if follows_stop && !state.is_stop_changing {
        mirrored = mirrored.with_stop_of(source);
    }
    if follows_target && !state.is_target_changing {
        mirrored.take_profit = source.take_profit;
    }
    if !is_in_flight {
        report_own_levels(trade, &mut state, current, source, view);
    }
    trade.set_level_record(mirrored, state);

    // The broker refuses a request as a whole, so one bad level would cost the other. The stop goes first.
    let parts = [current.with_stop_of(wanted), wanted.with_stop_of(current)].into_iter();
    let request = |protection| Request::Protect { position: copy.id, protection };
    is_changing.then(|| Wanted {
        action: Action::Protect,
        request: request(wanted),
        parts: parts.filter(|part| ![wanted, current].contains(part)).map(request).collect(),
        reason: wanted.to_string(),
    })
}

/// Notifies the user of each level that was changed at the destination, because a late request from an earlier host
/// looks just like the owner's own change.
fn report_own_levels(
    trade: &mut Trade,
    state: &mut LevelState,
    current: StopLevels,
    source: StopLevels,
    view: &View,
) {
    let has_same_stop = current.has_stop_of(source) || current.is_trailing && source.is_trailing;
    let is_stop_own = !has_same_stop && !state.is_stop_changing && !view.keeps_own_stop();
    let is_target_own = current.take_profit != source.take_profit
        && !state.is_target_changing
        && !view.destination.rules.ignores(Aspect::TakeProfit);
    let mut own = Vec::new();
    if is_stop_own {
        own.push(if current.stop_loss.is_some() { OwnLevel::StopLoss } else { OwnLevel::NoStopLoss });
    }
    if is_target_own {
        own.push(OwnLevel::TakeProfit);
    }
    if own.iter().any(|level| !state.own.contains(level)) {
        trade.raise_alert(format!(
            "The copy's levels were changed at the destination ({current}), and stay so until the source's change \
             ({source})"
        ));
    }
    state.own = own;
}

/// Returns why the copy is to be closed, once the price has stayed beyond a stop that could not be set.
pub fn passed_stop(trade: &mut Trade, view: &View, tick: &mut Tick) -> Option<String> {
    let copy = view.copy.position?;
    if let UnsetStop::Closing(reason) = &trade.unset_stop {
        return Some(reason.clone());
    }
    let is_failing = |correction: &&mut Correction| {
        correction.failure.is_some() && !correction.is_stop_overtaken(copy.protection)
    };
    let failing = trade.position_correction.as_mut().filter(is_failing);
    let wanted = failing.as_ref().and_then(|correction| correction.wanted_levels());
    let stop =
        wanted.and_then(|levels| levels.stop_loss).filter(|stop| copy.protection.stop_loss != Some(*stop));
    let spot = if stop.is_some() { view.polled_spot(PRICE_POLL, tick) } else { None };
    let price = spot.map(|spot| spot.price(copy.side.opposite()));
    let is_passed =
        |(stop, price): &(Price, Price)| copy.side.signed(price.saturating_sub(*stop)) <= Price::ZERO;
    let Some((stop, price)) = stop.zip(price).filter(is_passed) else {
        if let UnsetStop::PassedSince(_) = std::mem::take(&mut trade.unset_stop) {
            failing?.retry_now(tick.now);
        }
        return None;
    };
    let since = if let UnsetStop::PassedSince(since) = trade.unset_stop { since } else { tick.now };
    trade.unset_stop = UnsetStop::PassedSince(since);
    let timeout = view.destination.rules.time_beyond_stop()?;
    let close_at = since.checked_add_signed(TimeDelta::from_std(timeout.0).ok()?)?;
    if !tick.is_due(close_at) {
        return None;
    }
    let reason = format!(
        "The price, {price}, stayed beyond its stop of {stop} for {timeout}, and the stop was refused"
    );
    trade.raise_alert(format!("An order was sent to close the copy. {reason}"));
    trade.unset_stop = UnsetStop::Closing(reason.clone());
    Some(reason)
}

/// Describes what is wrong with the copy for as long as this request has not worked.
pub fn in_words(request: &Request, view: &View) -> String {
    let current = view.copy.position.map(|copy| copy.protection).unwrap_or_default();
    let wanted = if let Request::Protect { protection, .. } = request { *protection } else { current };
    let price = |level: Option<Price>| level.map_or("none".into(), |price| price.to_string());
    let unchanged =
        |name, from, to| format!("Its {name} could not be changed from {} to {}", price(from), price(to));
    if current.has_stop_of(wanted) {
        unchanged("take profit", current.take_profit, wanted.take_profit)
    } else if current.stop_loss.is_none() {
        format!("The copy has no stop loss, since {} could not be set", price(wanted.stop_loss))
    } else {
        unchanged("stop loss", current.stop_loss, wanted.stop_loss)
    }
}
