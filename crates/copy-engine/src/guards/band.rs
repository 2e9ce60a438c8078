//! Estimates from price ticks when an account's equity is worth reading again.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rust_decimal::Decimal;

use crate::{Position, Quote, Side, SymbolId, Volume};

/// The open volume of an account, by symbol and side.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Holdings(BTreeMap<(SymbolId, Side), Volume>);

impl<'a> FromIterator<&'a Position> for Holdings {
    fn from_iter<I: IntoIterator<Item = &'a Position>>(positions: I) -> Self {
        let mut volumes = BTreeMap::<_, Volume>::new();
        for position in positions {
            let volume = volumes.entry((position.symbol, position.side)).or_default();
            *volume = *volume + position.volume;
        }
        Self(volumes)
    }
}

impl Holdings {
    /// Yields the symbols that are held. One that is held on both sides comes twice.
    pub fn symbols(&self) -> impl Iterator<Item = SymbolId> {
        self.0.keys().map(|(symbol, _)| *symbol)
    }

    /// Returns what the holdings gain, in the deposit currency, when the prices go from `before` to `after`. It is
    /// `None` if a price is missing.
    pub fn gain(
        &self,
        before: &BTreeMap<SymbolId, Quote>,
        after: &BTreeMap<SymbolId, Quote>,
    ) -> Option<Decimal> {
        self.0.iter().try_fold(Decimal::ZERO, |sum, ((symbol, side), volume)| {
            let (before, after) = before.get(symbol).zip(after.get(symbol))?;
            let rise = after.spot.price(side.opposite()).checked_sub(before.spot.price(side.opposite()))?;
            sum.checked_add(after.rate.of(side.signed(rise).checked_mul(volume.units())?)?)
        })
    }
}

/// What to follow, so that the guards see every equity that matters to them.
#[derive(Debug, Clone, PartialEq)]
pub struct EquityBand {
    /// The positions whose prices move the equity.
    pub holdings: Holdings,
    /// While the estimate stays in this range, the broker need not be asked.
    pub quiet: RangeInclusive<Decimal>,
    /// The highest equity at which a guard against losses locks out.
    pub floor: Option<Decimal>,
    /// The equity at which the ceiling locks out.
    pub ceiling: Option<Decimal>,
}

/// How soon an estimate of the equity needs the broker's own figure.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Urgency {
    /// The guards would have nothing to do.
    Quiet,
    /// The equity has moved far enough to be read again.
    Due,
    /// A guard locks out if the broker confirms the estimate.
    PastLimit,
}

impl EquityBand {
    /// Says what to do about an estimate of the equity. `stated` is the broker's latest figure. If that is past a limit
    /// already, the guards are waiting for something else, and another reading would not help them.
    pub fn urgency(&self, stated: Decimal, estimate: Decimal) -> Urgency {
        let is_past_limit = |equity| {
            self.floor.is_some_and(|floor| equity <= floor)
                || self.ceiling.is_some_and(|ceiling| equity >= ceiling)
        };
        if is_past_limit(estimate) && !is_past_limit(stated) {
            Urgency::PastLimit
        } else if self.quiet.contains(&estimate) {
            Urgency::Quiet
        } else {
            Urgency::Due
        }
    }
}
