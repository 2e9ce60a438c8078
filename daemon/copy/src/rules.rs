//! What a user decides about copying.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cfleet_ctrader::Symbol;
use cfleet_types::{Invalid, Span, keyword};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Long enough to outlast a takeover with the default lease.
const DEFAULT_MAX_DELAY: Span = Span(Duration::from_secs(180));
const LARGEST_FACTOR: Decimal = Decimal::from_parts(10_000, 0, 0, false, 0);
const MOST_SYMBOLS: usize = 2000;

keyword! {
    /// What a profile is doing.
    Mode {
        Running = "running",
        /// Opens nothing, and still mirrors closes and stops.
        Paused = "paused",
        /// Closes all copies, and opens nothing.
        Flattened = "flattened",
        /// Has no host, and leaves positions as they are.
        Stopped = "stopped",
    }
}

/// How large a new copy is. From then on it keeps its proportion to the source.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Sizing {
    /// This many of the destination's lots.
    FixedLots(Decimal),
    /// The source's lots times this, as the destination's lots.
    LotMultiplier(Decimal),
    /// The source's units times this.
    NotionalMultiplier(Decimal),
    /// The source's units times this, times the destination's balance over the source's.
    BalanceMultiplier(Decimal),
    /// As `balanceMultiplier`, by equity.
    EquityMultiplier(Decimal),
}

impl Sizing {
    pub fn needs_funds(self) -> bool {
        matches!(self, Self::BalanceMultiplier(_) | Self::EquityMultiplier(_))
    }

    pub fn factor(self) -> Decimal {
        let (Self::FixedLots(factor)
        | Self::LotMultiplier(factor)
        | Self::NotionalMultiplier(factor)
        | Self::BalanceMultiplier(factor)
        | Self::EquityMultiplier(factor)) = self;
        factor
    }
}

/// How one destination copies.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Rules {
    /// The default is a `notionalMultiplier` of 1.
    pub sizing: Sizing,
    /// The source's symbols to copy. Empty means all.
    pub symbols: BTreeSet<Symbol>,
    /// From the source's names to the destination's. Other symbols go by the same name.
    pub symbol_map: BTreeMap<Symbol, Symbol>,
    /// A trade that is older when it could be copied is skipped. The default is 180s.
    pub max_delay: Span,
    /// Also copy what the source already holds when the profile starts.
    pub copy_existing: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            sizing: Sizing::NotionalMultiplier(Decimal::ONE),
            symbols: BTreeSet::new(),
            symbol_map: BTreeMap::new(),
            max_delay: DEFAULT_MAX_DELAY,
            copy_existing: false,
        }
    }
}

impl Rules {
    pub fn check(&self) -> Result<(), Invalid> {
        let factor = self.sizing.factor();
        if factor <= Decimal::ZERO || factor > LARGEST_FACTOR {
            Err(Invalid(format!("sizing: must be above 0 and at most {LARGEST_FACTOR}")))
        } else if self.max_delay.0 < Duration::from_secs(1) {
            Err(Invalid("maxDelay: must be 1s or longer".into()))
        } else if self.symbols.len().max(self.symbol_map.len()) > MOST_SYMBOLS {
            Err(Invalid(format!("symbols and symbolMap: the limit is {MOST_SYMBOLS} each")))
        } else {
            Ok(())
        }
    }
}
