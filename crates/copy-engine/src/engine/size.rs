//! How large a copy is: its sizing, and the limits on that.

use chrono::TimeDelta;
use rust_decimal::Decimal;

use super::filter::{SkipReason, fail, skip};
use super::view::View;
use super::{Party, Round};
use crate::symbols::multiplier;
use crate::{Action, Balance, Cause, Entry, Price, Quote, Ratio, Sizing, SymbolInfo, Volume};

/// A bot may set a market order's stop after the fill, in a request of its own.
pub(super) const WAIT_FOR_STOP: TimeDelta = TimeDelta::seconds(2);
/// By then the price may be much further from the stop than the source's entry was.
const LATE: TimeDelta = TimeDelta::seconds(3);

/// Sizes a new copy by the source's whole order, of which a part may have filled.
pub fn open(entry: &mut Entry, view: &View, round: &mut Round) -> Result<(), SkipReason> {
    let (rules, contract, ordered) = (&view.destination.rules, view.copy_contract()?, entry.ordered);
    let original = view.source_contract().ok_or(SkipReason::NotYet)?;
    let (ratio, mut working) = by_sizing(entry, (original, contract), view, round)?;
    let factor = multiplier(original, rules);
    let ratio = ratio.and_then(|ratio| ratio.times(factor.unwrap_or(Decimal::ONE)));
    let ratio = ratio.ok_or_else(|| fail(Cause::NoFunds, "An account has no funds to size it by"))?;
    working.extend(factor.map(|factor| format!(", × {factor} for the symbol")));

    let least = least(contract, view);
    if ratio.rounded_down(ordered, contract) >= least {
        entry.reason = Some(working);
        check_sanity(ratio, ordered, view)?;
        return grow(entry, ratio, Volume::ZERO, view);
    }
    if !rules.round_up || least > most(contract, view) {
        return Err(too_small(least, contract));
    }
    // The ratio is not raised with it, or every scale-in would be as many times too large.
    (entry.ratio, entry.volume, entry.intended) = (Some(ratio), least, least);
    entry.reason = Some(working + ", rounded up to the minimum");
    check_sanity(Ratio::between(least, ordered), ordered, view)
}

/// With its working in words. There is no ratio if some funds are zero or less.
fn by_sizing(
    entry: &Entry,
    (original, contract): (&SymbolInfo, &SymbolInfo),
    view: &View,
    round: &mut Round,
) -> Result<(Option<Ratio>, String), SkipReason> {
    let rules = &view.destination.rules;
    let (sizing, party) = (rules.sizing, Party::Destination(view.destination.id));
    let one_lot = Ratio::between(contract.lot, entry.ordered);
    let mut by_funds = |measure: fn(Balance, Decimal) -> Decimal| {
        let (source, copy) = (view.source_account, view.copy_account);
        let funds =
            source.funds(Party::Source, round).zip(copy.funds(party, round)).ok_or(SkipReason::NotYet)?;
        let (own, theirs) =
            (measure(funds.1, copy.book.margin(..)), measure(funds.0, source.book.margin(..view.trade)));
        let ratio = Ratio::ONE.times(own).and_then(|ratio| ratio.over(theirs));
        Ok::<_, SkipReason>((
            ratio,
            format!(", with {} to the source's {}", own.normalize(), theirs.normalize()),
        ))
    };
    // The ratio that gives as many units as make up the balance, if each counts for `each` in the symbol's currency.
    let by_balance = |(Balance { balance, .. }, quote): (Balance, Quote), each: Price| {
        let ratio = || quote.rate.inverse().times(balance)?.over(each)?.over(entry.ordered.units());
        (ratio(), format!(", on a balance of {}", balance.normalize()))
    };
    let market = |round: &mut Round| {
        view.copy_account.funds(party, round).zip(view.quote(round)).ok_or(SkipReason::NotYet)
    };
    let (ratio, working) = match sizing {
        Sizing::FixedLots(_) => (Some(one_lot), String::new()),
        Sizing::LotMultiplier(_) => (Some(Ratio::between(contract.lot, original.lot)), String::new()),
        Sizing::NotionalMultiplier(_) => (Some(Ratio::ONE), String::new()),
        Sizing::BalanceMultiplier(_) => by_funds(|funds, _| funds.balance)?,
        Sizing::EquityMultiplier(_) => by_funds(|funds, _| funds.equity)?,
        // An order in flight is about to use some.
        Sizing::FreeMarginMultiplier(_) if view.is_sending => return Err(SkipReason::NotYet),
        Sizing::FreeMarginMultiplier(_) => by_funds(|funds, margin| funds.equity.saturating_sub(margin))?,
        Sizing::Leverage(_) => {
            let market = market(round)?;
            by_balance(market, view.terms().map_or(market.1.spot.price(entry.side), |terms| terms.price))
        }
        Sizing::RiskPercent(_) => match view.stop_and_distance() {
            Some((stop, distance)) => {
                let market = market(round)?;
                let is_late =
                    view.source.position.is_some_and(|position| round.now - position.opened_at > LATE);
                let from_here = entry.side.signed(market.1.spot.price(entry.side).saturating_sub(stop));
                let distance = if is_late { distance.max(from_here) } else { distance };
                let (ratio, working) = by_balance(market, distance.saturating_mul(Decimal::ONE_HUNDRED));
                (ratio, format!("{working}, over a stop of {} pips", contract.pips(distance)))
            }
            None if view
                .source
                .position
                .is_some_and(|position| !round.is_due(position.opened_at + WAIT_FOR_STOP)) =>
            {
                return Err(SkipReason::NotYet);
            }
            None => {
                let level = if view.is_reversed { "take profit" } else { "stop" };
                let no_stop = || {
                    skip(
                        Cause::NoStop,
                        format_args!(
                            "It has no {level} to measure the risk by, and there are no fallback lots"
                        ),
                    )
                };
                let lots = rules.fallback_lots.ok_or_else(no_stop)?;
                return Ok((one_lot.times(lots), format!("Fallback lots: {lots}, since it has no {level}")));
            }
        },
    };
    Ok((ratio.and_then(|ratio| ratio.times(sizing.factor())), format!("{sizing}{working}")))
}

/// `counted` is how much of the target has been ordered already.
pub fn grow(entry: &mut Entry, ratio: Ratio, counted: Volume, view: &View) -> Result<(), SkipReason> {
    let contract = view.copy_contract()?;
    let (target, most) = (ratio.rounded_down(entry.source_volume, contract), most(contract, view));
    entry.ratio = Some(ratio);
    if target > most {
        let cut = format!("from {} lots to the maximum of {}", contract.lots(target), contract.lots(most));
        entry.ratio = Some(Ratio::between(most, entry.source_volume));
        entry.reason =
            Some(entry.reason.take().map_or(format!("Cut {cut}"), |working| format!("{working}, cut {cut}")));
        if most - counted < contract.min {
            return Err(skip(Cause::AtMaximum, format_args!("The maximum is {} lots", contract.lots(most))));
        }
    }
    let missing = target.min(most) - counted;
    big_enough(missing, contract)?;
    (entry.volume, entry.intended) = (missing, entry.before + missing);
    check_sanity(ratio, entry.source_volume, view)
}

/// What a pending order's copy should amount to, now that the source holds `volume`.
pub fn pending_target(basis: &Entry, volume: Volume, view: &View) -> Option<Volume> {
    let contract = view.copy_contract().ok().filter(|_| basis.action == Action::Place)?;
    let floor =
        if view.destination.rules.round_up { least(contract, view).min(basis.volume) } else { contract.min };
    Some(basis.ratio?.rounded_down(volume, contract).max(floor).min(most(contract, view)).max(contract.min))
}

pub fn check_sanity(ratio: Ratio, source: Volume, view: &View) -> Result<(), SkipReason> {
    let (rules, contract) = (&view.destination.rules, view.copy_contract()?);
    let volume = ratio.rounded_down(source, contract);
    let too_large = |ceiling| {
        let lots = contract.lots(volume);
        Err(skip(
            Cause::Sanity,
            format_args!("It works out at {lots} lots, over the sanity ceiling of {ceiling}"),
        ))
    };
    match (rules.sanity_lots, rules.sanity_multiple) {
        (Some(lots), _) if volume > contract.at_most(lots) => too_large(lots.to_string()),
        (_, Some(multiple)) if volume.units() > source.units() * multiple => {
            too_large(format!("{multiple} × the source"))
        }
        _ => Ok(()),
    }
}

pub fn big_enough(volume: Volume, contract: &SymbolInfo) -> Result<(), SkipReason> {
    (volume >= contract.min && volume > Volume::ZERO)
        .then_some(())
        .ok_or_else(|| too_small(contract.min, contract))
}

fn too_small(least: Volume, contract: &SymbolInfo) -> SkipReason {
    skip(
        Cause::TooSmall,
        format_args!("Too small: the order would be under the minimum of {} lots", contract.lots(least)),
    )
}

fn least(contract: &SymbolInfo, view: &View) -> Volume {
    view.destination.rules.min_lots.map_or(contract.min, |lots| contract.at_least(lots).max(contract.min))
}

pub fn most(contract: &SymbolInfo, view: &View) -> Volume {
    view.destination.rules.max_lots.map_or(contract.max, |lots| contract.at_most(lots).min(contract.max))
}
