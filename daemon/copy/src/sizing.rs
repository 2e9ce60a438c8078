//! From the source's volume to the copy's, exactly.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{Contract, Sizing, Volume};

/// In the deposit currency.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Funds {
    pub balance: Decimal,
    pub equity: Decimal,
}

/// The copy's volume over the source's. It stays a fraction, so that rounding never adds up.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Ratio(Decimal, Decimal);

impl Ratio {
    pub fn between(copy: Volume, source: Volume) -> Self {
        Self(copy.0.into(), source.0.into())
    }

    /// Each pair is the source's, then the destination's. `ordered` is the source's whole order.
    pub fn of(
        sizing: Sizing,
        ordered: Volume,
        contracts: (&Contract, &Contract),
        funds: (Funds, Funds),
    ) -> Option<Self> {
        let lots = (Decimal::from(contracts.0.lot.0), Decimal::from(contracts.1.lot.0));
        let (source, copy) = match sizing {
            Sizing::FixedLots(_) => (ordered.0.into(), lots.1),
            Sizing::LotMultiplier(_) => lots,
            Sizing::NotionalMultiplier(_) => (Decimal::ONE, Decimal::ONE),
            Sizing::BalanceMultiplier(_) => (funds.0.balance, funds.1.balance),
            Sizing::EquityMultiplier(_) => (funds.0.equity, funds.1.equity),
        };
        (source > Decimal::ZERO && copy > Decimal::ZERO)
            .then_some(Self(copy.checked_mul(sizing.factor())?, source))
    }

    /// For growing: never more than the proportion.
    pub fn rounded_down(self, source: Volume, contract: &Contract) -> Volume {
        self.apply(source, contract, Decimal::ZERO)
    }

    /// For shrinking: the nearest volume that the broker can still hold.
    pub fn rounded(self, source: Volume, contract: &Contract) -> Volume {
        self.apply(source, contract, Decimal::new(5, 1)).max(contract.min)
    }

    fn apply(self, source: Volume, contract: &Contract, bias: Decimal) -> Volume {
        let step = Decimal::from(contract.step.0);
        let volume = || {
            let steps = self.0.checked_mul(source.0.into())?.checked_div(self.1.checked_mul(step)?)?;
            steps.checked_add(bias)?.floor().checked_mul(step)?.try_into().ok()
        };
        Volume(volume().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lot and the step are in hundredths of a unit, and the step is the minimum too.
    fn contract(lot: i64, step: i64) -> Contract {
        let (lot, step) = (Volume(lot), Volume(step));
        Contract {
            id: crate::SymbolId(1),
            name: "X".into(),
            digits: 2,
            lot,
            step,
            min: step,
            max: Volume(i64::MAX),
        }
    }

    fn size(sizing: Sizing, source: i64, contracts: (Contract, Contract)) -> String {
        let funds = |balance: i64, equity: i64| Funds { balance: balance.into(), equity: equity.into() };
        let ratio = Ratio::of(
            sizing,
            Volume(source),
            (&contracts.0, &contracts.1),
            (funds(30_000, 20_000), funds(10_000, 12_000)),
        );
        ratio.unwrap().rounded_down(Volume(source), &contracts.1).to_string()
    }

    #[test]
    fn each_mode_goes_through_both_brokers_contracts() {
        let (one, forex) = (Decimal::ONE, || (contract(10_000_000, 100_000), contract(10_000_000, 100_000)));
        // 0.1 lot of an index, where a lot is 1 unit at the source and 10 at the destination.
        let index = || (contract(100, 1), contract(1000, 10));
        assert_eq!(size(Sizing::LotMultiplier(one), 10, index()), "1 units");
        assert_eq!(size(Sizing::NotionalMultiplier(one), 10, index()), "0.1 units");
        assert_eq!(size(Sizing::NotionalMultiplier(Decimal::new(5, 1)), 10, index()), "0 units");
        assert_eq!(size(Sizing::FixedLots(Decimal::new(7, 2)), 30_000_000, forex()), "7000 units");
        // A third of 0.3 lots is exactly 0.1, which floating point would round down to 0.09.
        assert_eq!(size(Sizing::BalanceMultiplier(one), 3_000_000, forex()), "10000 units");
        assert_eq!(size(Sizing::EquityMultiplier(Decimal::TWO), 1_100_000, forex()), "13000 units");
    }
}
