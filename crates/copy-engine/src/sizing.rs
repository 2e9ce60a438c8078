//! From the source's volume to the copy's, exactly.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{BalanceVersion, Price, Side, SymbolInfo, Volume};

/// In the deposit currency.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Balance {
    pub balance: Decimal,
    pub equity: Decimal,
    pub balance_version: Option<BalanceVersion>,
}

/// A symbol's prices at one broker.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Spot {
    pub bid: Price,
    pub ask: Price,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Quote {
    pub spot: Spot,
    /// What one of the currency that it is quoted in is worth in the deposit currency.
    pub rate: Ratio,
}

impl Spot {
    /// The price at which an order of that side fills.
    pub fn price(self, side: Side) -> Price {
        if side == Side::Buy { self.ask } else { self.bid }
    }
}

/// Most often the copy's volume over the source's. It stays a fraction, so that rounding never adds up.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Ratio(Decimal, Decimal);

impl Ratio {
    pub const ONE: Self = Self(Decimal::ONE, Decimal::ONE);

    pub fn between(copy: Volume, source: Volume) -> Self {
        Self(copy.0.into(), source.0.into())
    }

    /// `None` unless it is above zero, and has room for the digits.
    pub fn times(self, factor: Decimal) -> Option<Self> {
        (factor > Decimal::ZERO).then_some(Self(self.0.checked_mul(factor)?, self.1))
    }

    pub fn over(self, divisor: Decimal) -> Option<Self> {
        self.inverse().times(divisor).map(Self::inverse)
    }

    pub fn inverse(self) -> Self {
        Self(self.1, self.0)
    }

    /// For growing: never more than the proportion.
    pub fn rounded_down(self, source: Volume, contract: &SymbolInfo) -> Volume {
        self.apply(source, contract, Decimal::ZERO)
    }

    /// For shrinking: the nearest volume that the broker can still hold.
    pub fn rounded(self, source: Volume, contract: &SymbolInfo) -> Volume {
        self.apply(source, contract, Decimal::new(5, 1)).max(contract.min)
    }

    fn apply(self, source: Volume, contract: &SymbolInfo, bias: Decimal) -> Volume {
        let step = Decimal::from(contract.step.0);
        let volume = || {
            let steps = self.0.checked_mul(source.0.into())?.checked_div(self.1.checked_mul(step)?)?;
            steps.checked_add(bias)?.floor().checked_mul(step)?.try_into().ok()
        };
        Volume(volume().unwrap_or(0))
    }
}
