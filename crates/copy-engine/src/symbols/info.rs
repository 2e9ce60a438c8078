//! One symbol at one broker, and how volumes and prices are fitted to it.

use rust_decimal::{Decimal, RoundingStrategy};

use crate::{AssetId, Distances, Pending, Price, Range, Side, StopLevels, SymbolId, Trigger, Volume};

/// An order's distances are sent in steps of this digit, whatever the symbol's digits.
const DISTANCE_DIGITS: u32 = 5;

/// A symbol as one broker trades it.
#[derive(Debug, Clone, PartialEq)]
pub struct SymbolInfo {
    /// The broker's id for it.
    pub id: SymbolId,
    /// The broker's name for it, such as `EURUSD.r`.
    pub name: String,
    /// How many decimals its prices have.
    pub digits: u32,
    /// The size of a pip, such as 0.0001.
    pub pip: Price,
    /// The asset that its prices are in.
    pub quote_asset: Option<AssetId>,
    /// The volume of one lot.
    pub lot: Volume,
    /// An order's volume must be a multiple of this.
    pub step: Volume,
    /// The smallest volume of an order.
    pub min: Volume,
    /// The largest volume of an order.
    pub max: Volume,
    /// How near the price a stop loss may be.
    pub min_stop_distance: Price,
    /// How near the price a take profit may be.
    pub min_target_distance: Price,
}

impl SymbolInfo {
    /// Converts a volume to lots.
    pub fn lots(&self, volume: Volume) -> Decimal {
        volume.in_lots(self.lot).unwrap_or_default()
    }

    /// Returns the largest volume in whole steps that is no more than so many lots.
    pub fn at_most(&self, lots: Decimal) -> Volume {
        self.in_steps(lots, Decimal::floor)
    }

    /// Returns the smallest volume in whole steps that is no less than so many lots.
    pub fn at_least(&self, lots: Decimal) -> Volume {
        self.in_steps(lots, Decimal::ceil)
    }

    /// Converts a difference of prices to pips.
    pub fn pips(&self, distance: Price) -> Decimal {
        distance.checked_div(self.pip).unwrap_or(distance).normalize()
    }

    fn in_steps(&self, lots: Decimal, round: fn(&Decimal) -> Decimal) -> Volume {
        let step = Decimal::from(self.step.0);
        let steps = round(&(lots.saturating_mul(self.lot.0.into()) / step));
        Volume(steps.saturating_mul(step).try_into().unwrap_or(i64::MAX))
    }

    fn price(&self, price: Price) -> Price {
        price.round_dp_with_strategy(self.digits, RoundingStrategy::MidpointAwayFromZero)
    }

    /// Rounds the source's levels to this symbol's digits.
    pub fn round_levels(&self, source: StopLevels) -> StopLevels {
        let stop_loss = source.stop_loss.map(|level| self.price(level));
        let take_profit = source.take_profit.map(|level| self.price(level));
        StopLevels { stop_loss, take_profit, is_trailing: source.is_trailing && stop_loss.is_some() }
    }

    /// Returns the nearest distances that the broker takes. One that is off its grid would fail the whole order.
    pub fn distances(&self, exact: Distances, spread: Price) -> Distances {
        let digits = self.digits.min(DISTANCE_DIGITS);
        let fit = |distance: Price, least: Price| {
            let least = least.max(Decimal::new(1, digits)).saturating_add(spread);
            let nearest = distance.round_dp_with_strategy(digits, RoundingStrategy::MidpointAwayFromZero);
            nearest.max(least.round_dp_with_strategy(digits, RoundingStrategy::AwayFromZero))
        };
        Distances {
            stop_loss: exact.stop_loss.map(|distance| fit(distance, self.min_stop_distance)),
            take_profit: exact.take_profit.map(|distance| fit(distance, self.min_target_distance)),
            is_trailing: exact.is_trailing && exact.stop_loss.is_some(),
        }
    }

    /// Returns the range from `price` that ends at `worst`, or just short of it. It is at least one point wide.
    pub fn range(&self, price: Price, worst: Price, side: Side) -> Range {
        let price = self.price(price);
        let point = Decimal::new(1, self.digits);
        let room =
            side.signed(worst.saturating_sub(price)).checked_div(point).unwrap_or(Decimal::MAX).floor();
        let base = price.saturating_sub(side.signed((Decimal::ONE - room).max(Decimal::ZERO) * point));
        Range { base, points: room.max(Decimal::ONE).try_into().unwrap_or(i32::MAX) }
    }

    /// Converts the terms of a pending order from the digits of `source` to this symbol's.
    pub fn terms(&self, terms: Pending, source: &Self) -> Pending {
        let trigger = match terms.trigger {
            Trigger::StopLimit { range } => {
                let scale = |digits| 10i64.saturating_pow(digits);
                Trigger::StopLimit {
                    range: (range.saturating_mul(scale(self.digits)) / scale(source.digits)).max(1),
                }
            }
            other => other,
        };
        Pending {
            trigger,
            price: self.price(terms.price),
            protection: self.round_levels(terms.protection),
            ..terms
        }
    }
}
