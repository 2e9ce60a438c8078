//! The funds and prices that are read from a broker to size and check a copy.

use rust_decimal::Decimal;

use crate::{BalanceVersion, Price, Ratio, Side};

/// An account's funds, in its deposit currency.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Balance {
    /// The money in the account, without the results of open positions.
    pub balance: Decimal,
    /// The balance plus the net profit of the open positions.
    pub equity: Decimal,
    /// The version of the balance, if the broker gives one.
    pub balance_version: Option<BalanceVersion>,
}

/// A symbol's prices at one broker.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Spot {
    /// The price at which a sell fills.
    pub bid: Price,
    /// The price at which a buy fills.
    pub ask: Price,
}

/// A symbol's prices, with what is needed to value it in the account's currency.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Quote {
    /// The bid and the ask.
    pub spot: Spot,
    /// What one unit of the currency that the symbol is quoted in is worth in the deposit currency.
    pub rate: Ratio,
}

impl Spot {
    /// Returns the price at which an order of that side fills.
    pub fn price(self, side: Side) -> Price {
        if side == Side::Buy { self.ask } else { self.bid }
    }
}
