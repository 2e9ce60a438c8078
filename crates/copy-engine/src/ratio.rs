//! Scales the source's volume to the copy's, with exact arithmetic.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{SymbolInfo, Volume};

/// A numerator and a denominator, most often the copy's volume and the source's. It stays a fraction, so that rounding
/// errors never add up.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Ratio(Decimal, Decimal);

impl Ratio {
    /// The ratio that leaves a volume as it is.
    pub const ONE: Self = Self(Decimal::ONE, Decimal::ONE);

    /// Returns the ratio that turns the volume `source` into `copy`.
    pub fn between(copy: Volume, source: Volume) -> Self {
        Self(copy.0.into(), source.0.into())
    }

    /// Multiplies it. Returns `None` if the factor is not above zero, or the product overflows.
    pub fn times(self, factor: Decimal) -> Option<Self> {
        if factor <= Decimal::ZERO {
            return None;
        }
        Some(Self(self.0.checked_mul(factor)?, self.1))
    }

    /// Divides it. Returns `None` if the divisor is not above zero, or the denominator overflows.
    pub fn over(self, divisor: Decimal) -> Option<Self> {
        self.inverse().times(divisor).map(Self::inverse)
    }

    /// Scales an amount by it. Returns `None` if that overflows.
    pub fn of(self, amount: Decimal) -> Option<Decimal> {
        amount.checked_mul(self.0)?.checked_div(self.1)
    }

    /// Swaps the numerator and the denominator.
    pub fn inverse(self) -> Self {
        Self(self.1, self.0)
    }

    /// Returns the volume for a copy that grows: whole steps, and never more than the proportion.
    pub fn rounded_down(self, source: Volume, symbol_info: &SymbolInfo) -> Volume {
        self.apply(source, symbol_info, Decimal::ZERO)
    }

    /// Returns the volume for a copy that shrinks: the nearest step, and at least the broker's minimum.
    pub fn rounded(self, source: Volume, symbol_info: &SymbolInfo) -> Volume {
        self.apply(source, symbol_info, Decimal::new(5, 1)).max(symbol_info.min)
    }

    /// Scales `source` to whole steps, adding `bias` steps before rounding down. An overflow gives zero.
    fn apply(self, source: Volume, symbol_info: &SymbolInfo, bias: Decimal) -> Volume {
        let step = Decimal::from(symbol_info.step.0);
        let volume = || {
            let steps = self.0.checked_mul(source.0.into())?.checked_div(self.1.checked_mul(step)?)?;
            steps.checked_add(bias)?.floor().checked_mul(step)?.try_into().ok()
        };
        Volume(volume().unwrap_or(0))
    }
}
