//! Ids and quantities. A broker's ids mean nothing at another broker.

use std::fmt;
use std::ops::{Add, Sub};

use cfleet_types::{id, keyword};
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A moment in UTC, by a broker's clock or by the host's.
pub type Time = DateTime<Utc>;
/// A price, or a difference of prices, with exact digits.
pub type Price = Decimal;

id! {
    /// Identifies one destination of a copy profile. Unlike the other ids here, it is cfleet's own.
    DestinationId
}

macro_rules! number {
    ($($(#[$doc:meta])* $name:ident;)+) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
        pub struct $name(pub i64);

        cfleet_types::sql_as!($name, i64, |number| number.0, |number| Ok($name(number)));
    )+};
}

number! {
    /// What the Open API calls a `ctidTraderAccountId`. It is not the account's number.
    TraderId;
    /// A broker's id for a symbol.
    SymbolId;
    /// A broker's id for a currency, or for whatever else a symbol is bought with.
    AssetId;
    /// A broker's id for a position. A later position has a higher id.
    PositionId;
    /// A broker's id for an order.
    OrderId;
    /// A broker's id for a deal, which is one fill of an order.
    DealId;
    /// A number that rises by one with each change of an account's balance.
    BalanceVersion;
    /// A quantity of a symbol, in hundredths of a unit.
    Volume;
}

impl Volume {
    /// The volume of a position that is closed or does not exist.
    pub const ZERO: Self = Self(0);

    /// Converts it to units of the symbol, such as euros for EURUSD.
    pub fn units(self) -> Decimal {
        Decimal::new(self.0, 2).normalize()
    }

    /// Converts it to lots of that size, to six decimals. Returns `None` if the size is zero.
    pub fn in_lots(self, lot: Self) -> Option<Decimal> {
        Some(Decimal::from(self.0).checked_div(lot.0.into())?.round_dp(6).normalize())
    }
}

impl Add for Volume {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Volume {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} units", self.units())
    }
}

keyword! {
    /// The direction of an order or a position.
    Side {
        /// It gains when the price rises.
        Buy = "buy",
        /// It gains when the price falls.
        Sell = "sell",
    }
}

impl Side {
    /// Returns `amount` for a buy, and its negative for a sell.
    pub fn signed(self, amount: Decimal) -> Decimal {
        if self == Self::Buy { amount } else { -amount }
    }

    /// Returns the side of an order that closes a position of this side.
    pub fn opposite(self) -> Self {
        if self == Self::Buy { Self::Sell } else { Self::Buy }
    }
}
