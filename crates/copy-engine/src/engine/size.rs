//! How large a copy is: its sizing, and the limits on that.

use chrono::TimeDelta;
use rust_decimal::Decimal;

use super::skip::{SkipReason, fail, skip};
use super::view::View;
use super::{Party, Tick};
use crate::symbols::multiplier;
use crate::{Action, Balance, Cause, Entry, Price, Quote, Ratio, Sizing, SymbolInfo, Volume};

/// How long `riskPercent` waits for a stop, since a bot may set it after the fill in a request of its own.
pub(super) const WAIT_FOR_STOP: TimeDelta = TimeDelta::seconds(2);
/// A copy is late after this time. The price may then be much further from the stop than the source's entry was.
const LATE: TimeDelta = TimeDelta::seconds(3);

/// Sizes a new copy by the source's whole order, of which a part may have filled.
pub fn open(entry: &mut Entry, view: &View, tick: &mut Tick) -> Result<(), SkipReason> {
    let rules = &view.destination.rules;
    let symbol_info = view.copy_symbol()?;
    let ordered = entry.ordered;
    let original = view.source_symbol().ok_or(SkipReason::NotYet)?;
    let Calculation { ratio, mut explanation } = by_sizing(entry, original, symbol_info, view, tick)?;
    let factor = multiplier(original, rules);
    let ratio = ratio.and_then(|ratio| ratio.times(factor.unwrap_or(Decimal::ONE)));
    let ratio = ratio.ok_or_else(|| fail(Cause::NoFunds, "An account has no funds to size it by"))?;
    explanation.extend(factor.map(|factor| format!(", × {factor} for the symbol")));

    let min_volume = min_volume(symbol_info, view);
    if ratio.rounded_down(ordered, symbol_info) >= min_volume {
        entry.reason = Some(explanation);
        check_sanity(ratio, ordered, view)?;
        return grow(entry, ratio, Volume::ZERO, view);
    }
    if !rules.round_up || min_volume > max_volume(symbol_info, view) {
        return Err(too_small(min_volume, symbol_info));
    }
    // The ratio is not raised with it, or every scale-in would be as many times too large.
    entry.ratio = Some(ratio);
    entry.volume = min_volume;
    entry.intended = min_volume;
    entry.reason = Some(explanation + ", rounded up to the minimum");
    check_sanity(Ratio::between(min_volume, ordered), ordered, view)
}

/// The result of a sizing method.
struct Calculation {
    /// The copy's volume over the source's. There is none if a balance or the like is zero or less.
    ratio: Option<Ratio>,
    /// How the ratio came about, in words for the journal.
    explanation: String,
}

/// Applies the destination's `sizing`. `original` is the source's symbol.
fn by_sizing(
    entry: &Entry,
    original: &SymbolInfo,
    symbol_info: &SymbolInfo,
    view: &View,
    tick: &mut Tick,
) -> Result<Calculation, SkipReason> {
    let sizing = view.destination.rules.sizing;
    let one_lot = Ratio::between(symbol_info.lot, entry.ordered);
    let plain = |ratio| Calculation { ratio: Some(ratio), explanation: String::new() };
    let Calculation { ratio, explanation } = match sizing {
        Sizing::FixedLots(_) => plain(one_lot),
        Sizing::LotMultiplier(_) => plain(Ratio::between(symbol_info.lot, original.lot)),
        Sizing::NotionalMultiplier(_) => plain(Ratio::ONE),
        Sizing::BalanceMultiplier(_) => by_funds(|funds, _| funds.balance, view, tick)?,
        Sizing::EquityMultiplier(_) => by_funds(|funds, _| funds.equity, view, tick)?,
        // An order in flight is about to use some of the free margin.
        Sizing::FreeMarginMultiplier(_) if view.is_sending => return Err(SkipReason::NotYet),
        Sizing::FreeMarginMultiplier(_) => {
            by_funds(|funds, margin| funds.equity.saturating_sub(margin), view, tick)?
        }
        Sizing::Leverage(_) => {
            let (funds, quote) = funds_and_quote(view, tick)?;
            let price = view.terms().map_or(quote.spot.price(entry.side), |terms| terms.price);
            by_balance(entry, funds, quote, price)
        }
        Sizing::RiskPercent(_) => {
            let Some((stop, distance)) = view.stop_and_distance() else {
                return by_fallback_lots(one_lot, view, tick);
            };
            let (funds, quote) = funds_and_quote(view, tick)?;
            let is_late = view.source.position.is_some_and(|position| tick.now - position.opened_at > LATE);
            let from_here = entry.side.signed(quote.spot.price(entry.side).saturating_sub(stop));
            let distance = if is_late { distance.max(from_here) } else { distance };
            // The sizing's factor is a percentage, so this is the size that risks one percent.
            let sized = by_balance(entry, funds, quote, distance.saturating_mul(Decimal::ONE_HUNDRED));
            let explanation =
                format!("{}, over a stop of {} pips", sized.explanation, symbol_info.pips(distance));
            Calculation { explanation, ..sized }
        }
    };
    Ok(Calculation {
        ratio: ratio.and_then(|ratio| ratio.times(sizing.factor())),
        explanation: format!("{sizing}{explanation}"),
    })
}

/// Compares the two accounts by `measure`, which takes an account's funds and the margin that it used before the trade.
fn by_funds(
    measure: fn(Balance, Decimal) -> Decimal,
    view: &View,
    tick: &mut Tick,
) -> Result<Calculation, SkipReason> {
    // Both are asked for before either is waited for.
    let source_funds = view.source_account.funds(Party::Source, tick);
    let own_funds = view.copy_account.funds(Party::Destination(view.destination.id), tick);
    let (source_funds, own_funds) = source_funds.zip(own_funds).ok_or(SkipReason::NotYet)?;
    let own = measure(own_funds, view.copy_account.book.margin(..));
    let theirs = measure(source_funds, view.source_account.book.margin(..view.trade));
    Ok(Calculation {
        ratio: Ratio::ONE.times(own).and_then(|ratio| ratio.over(theirs)),
        explanation: format!(", with {} to the source's {}", own.normalize(), theirs.normalize()),
    })
}

/// Gives as many units as make up the balance, if each counts for `per_unit` in the symbol's currency.
fn by_balance(entry: &Entry, funds: Balance, quote: Quote, per_unit: Price) -> Calculation {
    let ratio = || quote.rate.inverse().times(funds.balance)?.over(per_unit)?.over(entry.ordered.units());
    Calculation { ratio: ratio(), explanation: format!(", on a balance of {}", funds.balance.normalize()) }
}

/// Sizes a trade under `riskPercent` that has no stop, once the source has had time to set one.
fn by_fallback_lots(one_lot: Ratio, view: &View, tick: &mut Tick) -> Result<Calculation, SkipReason> {
    if view.source.position.is_some_and(|position| !tick.is_due(position.opened_at + WAIT_FOR_STOP)) {
        return Err(SkipReason::NotYet);
    }
    let level = if view.is_reversed { "take profit" } else { "stop" };
    let Some(lots) = view.destination.rules.fallback_lots else {
        let reason = format!("It has no {level} to measure the risk by, and there are no fallback lots");
        return Err(skip(Cause::NoStop, reason));
    };
    Ok(Calculation {
        ratio: one_lot.times(lots),
        explanation: format!("Fallback lots: {lots}, since it has no {level}"),
    })
}

/// Returns the destination's funds and its quote for the symbol. Both are asked for before either is waited for.
fn funds_and_quote(view: &View, tick: &mut Tick) -> Result<(Balance, Quote), SkipReason> {
    let funds = view.copy_account.funds(Party::Destination(view.destination.id), tick);
    funds.zip(view.quote(tick)).ok_or(SkipReason::NotYet)
}

/// Sizes an order that brings the copy up to `ratio` of the source. `counted` is how much has been ordered already.
pub fn grow(entry: &mut Entry, ratio: Ratio, counted: Volume, view: &View) -> Result<(), SkipReason> {
    let symbol_info = view.copy_symbol()?;
    let target = ratio.rounded_down(entry.source_volume, symbol_info);
    let max_volume = max_volume(symbol_info, view);
    entry.ratio = Some(ratio);
    if target > max_volume {
        let cut = format!(
            "from {} lots to the maximum of {}",
            symbol_info.lots(target),
            symbol_info.lots(max_volume)
        );
        entry.ratio = Some(Ratio::between(max_volume, entry.source_volume));
        entry.reason = Some(match entry.reason.take() {
            Some(explanation) => format!("{explanation}, cut {cut}"),
            None => format!("Cut {cut}"),
        });
        if max_volume - counted < symbol_info.min {
            return Err(skip(
                Cause::AtMaximum,
                format_args!("The maximum is {} lots", symbol_info.lots(max_volume)),
            ));
        }
    }
    let missing = target.min(max_volume) - counted;
    big_enough(missing, symbol_info)?;
    entry.volume = missing;
    entry.intended = entry.before + missing;
    check_sanity(ratio, entry.source_volume, view)
}

/// Returns the volume that the copy of a pending order should have, now that the source has `volume`.
pub fn pending_target(last_decision: &Entry, volume: Volume, view: &View) -> Option<Volume> {
    if last_decision.action != Action::Place {
        return None;
    }
    let symbol_info = view.copy_symbol().ok()?;
    let floor = if view.destination.rules.round_up {
        min_volume(symbol_info, view).min(last_decision.volume)
    } else {
        symbol_info.min
    };
    Some(
        last_decision
            .ratio?
            .rounded_down(volume, symbol_info)
            .max(floor)
            .min(max_volume(symbol_info, view))
            .max(symbol_info.min),
    )
}

/// Skips a copy that works out larger than `sanityLots` or `sanityMultiple`.
pub fn check_sanity(ratio: Ratio, source: Volume, view: &View) -> Result<(), SkipReason> {
    let rules = &view.destination.rules;
    let symbol_info = view.copy_symbol()?;
    let volume = ratio.rounded_down(source, symbol_info);
    let too_large = |ceiling| {
        let lots = symbol_info.lots(volume);
        Err(skip(
            Cause::Sanity,
            format_args!("It works out at {lots} lots, over the sanity ceiling of {ceiling}"),
        ))
    };
    match (rules.sanity_lots, rules.sanity_multiple) {
        (Some(lots), _) if volume > symbol_info.at_most(lots) => too_large(lots.to_string()),
        (_, Some(multiple)) if volume.units() > source.units() * multiple => {
            too_large(format!("{multiple} × the source"))
        }
        _ => Ok(()),
    }
}

/// Skips an order that is under the broker's minimum.
pub fn big_enough(volume: Volume, symbol_info: &SymbolInfo) -> Result<(), SkipReason> {
    if volume >= symbol_info.min && volume > Volume::ZERO {
        Ok(())
    } else {
        Err(too_small(symbol_info.min, symbol_info))
    }
}

fn too_small(min_volume: Volume, symbol_info: &SymbolInfo) -> SkipReason {
    skip(
        Cause::TooSmall,
        format_args!(
            "Too small: the order would be under the minimum of {} lots",
            symbol_info.lots(min_volume)
        ),
    )
}

/// Returns the smallest copy that both the rules and the broker allow.
fn min_volume(symbol_info: &SymbolInfo, view: &View) -> Volume {
    view.destination
        .rules
        .min_lots
        .map_or(symbol_info.min, |lots| symbol_info.at_least(lots).max(symbol_info.min))
}

/// Returns the largest copy that both the rules and the broker allow.
pub fn max_volume(symbol_info: &SymbolInfo, view: &View) -> Volume {
    view.destination
        .rules
        .max_lots
        .map_or(symbol_info.max, |lots| symbol_info.at_most(lots).min(symbol_info.max))
}
