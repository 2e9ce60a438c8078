//! Ids and quantities. A broker's ids mean nothing at another broker.

use std::fmt;
use std::ops::{Add, Sub};

use cfleet_types::{id, keyword};
use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub type Time = DateTime<Utc>;
pub type Price = Decimal;

id!(DestinationId);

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
    SymbolId;
    /// A currency, or whatever else a symbol is bought with.
    AssetId;
    PositionId;
    OrderId;
    DealId;
    /// It rises by one with each change of an account's balance.
    BalanceVersion;
    /// In hundredths of a unit.
    Volume;
}

impl Volume {
    pub const ZERO: Self = Self(0);

    pub fn units(self) -> Decimal {
        Decimal::new(self.0, 2).normalize()
    }

    /// Returns `None` if a lot has no size.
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
    Side { Buy = "buy", Sell = "sell" }
}

impl Side {
    /// `amount` for a buy, and its negative for a sell.
    pub fn signed(self, amount: Decimal) -> Decimal {
        if self == Self::Buy { amount } else { -amount }
    }

    pub fn opposite(self) -> Self {
        if self == Self::Buy { Self::Sell } else { Self::Buy }
    }
}
