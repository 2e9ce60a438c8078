//! What a user decides about copying.

mod guards;
mod hours;
mod limit;
mod timeout;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cfleet_ctrader_cli::Symbol;
use cfleet_types::{Fingerprint, HumanDuration, Invalid, Text, keyword};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::guards::{DailyLossFrom, Guard, Guards};
pub use self::hours::Hours;
pub use self::limit::Limit;
pub use self::timeout::Timeout;
use crate::{OrderType, Side};

/// This is long enough to outlast a takeover with the default lease.
const DEFAULT_MAX_DELAY: HumanDuration = HumanDuration(Duration::from_secs(180));
const DEFAULT_TIME_BEYOND_STOP: HumanDuration = HumanDuration(Duration::from_secs(10));
pub(crate) const LARGEST_FACTOR: Decimal = Decimal::from_parts(10_000, 0, 0, false, 0);
pub(crate) const MAX_SYMBOLS: usize = 2000;
const MAX_LABELS: usize = 100;

keyword! {
    /// What a profile, or one of its destinations, is doing.
    Mode {
        /// It copies by its rules.
        Running = "running",
        /// It opens nothing, and still follows closes and stops.
        Paused = "paused",
        /// It closes all copies, and opens nothing.
        Flattened = "flattened",
        /// It has no host, and leaves positions as they are.
        Stopped = "stopped",
    }
}

keyword! {
    /// A part of a trade that can be left out of its copy. The trade's last close cannot.
    Aspect {
        /// The source's stop loss is not copied.
        StopLoss = "stopLoss",
        /// The source's take profit is not copied.
        TakeProfit = "takeProfit",
        /// A trailing stop gives the copy its first stop loss, which then does not trail.
        Trailing = "trailing",
        /// The copy does not shrink when the source closes a part.
        PartialClose = "partialClose",
        /// The copy does not grow when the source adds to its position.
        ScaleIn = "scaleIn",
        /// A pending order's expiry is not copied. The copy is still cancelled when the source's order expires.
        Expiry = "expiry",
    }
}

/// How large a new copy is. From then on it keeps its proportion to the source.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Sizing {
    /// The copy has this many of the destination's lots.
    FixedLots(Decimal),
    /// The copy's lots are the source's lots times this.
    LotMultiplier(Decimal),
    /// The copy's units are the source's units times this.
    NotionalMultiplier(Decimal),
    /// The copy's units are the source's units times this, times the destination's balance over the source's.
    BalanceMultiplier(Decimal),
    /// This works like `balanceMultiplier`, and compares equity.
    EquityMultiplier(Decimal),
    /// This works like `balanceMultiplier`, and compares the free margin before the trade.
    FreeMarginMultiplier(Decimal),
    /// The copy loses this percentage of the balance over the distance of the source's stop.
    RiskPercent(Decimal),
    /// The copy is worth the balance times this.
    Leverage(Decimal),
}

impl Sizing {
    /// Whether the size depends on the destination's funds over the source's.
    pub fn compares_funds(self) -> bool {
        matches!(self, Self::BalanceMultiplier(_) | Self::EquityMultiplier(_) | Self::FreeMarginMultiplier(_))
    }

    /// Returns the method's number, whether that is lots, a multiplier or a percentage.
    pub fn factor(self) -> Decimal {
        let (Self::FixedLots(factor)
        | Self::LotMultiplier(factor)
        | Self::NotionalMultiplier(factor)
        | Self::BalanceMultiplier(factor)
        | Self::EquityMultiplier(factor)
        | Self::FreeMarginMultiplier(factor)
        | Self::RiskPercent(factor)
        | Self::Leverage(factor)) = self;
        factor
    }
}

impl std::fmt::Display for Sizing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::FixedLots(lots) => write!(f, "Fixed lots: {lots}"),
            Self::LotMultiplier(factor) => write!(f, "Lots × {factor}"),
            Self::NotionalMultiplier(factor) => write!(f, "Units × {factor}"),
            Self::BalanceMultiplier(factor) => write!(f, "By balance × {factor}"),
            Self::EquityMultiplier(factor) => write!(f, "By equity × {factor}"),
            Self::FreeMarginMultiplier(factor) => write!(f, "By free margin × {factor}"),
            Self::RiskPercent(percent) => write!(f, "{percent}% at risk"),
            Self::Leverage(leverage) => write!(f, "Leverage {leverage}"),
        }
    }
}

/// How one destination copies. Lots are the destination's, and symbols go by the source's names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rules {
    /// How large a new copy is. The default is a `notionalMultiplier` of 1.
    pub sizing: Sizing,
    /// The size of a copy under `riskPercent` when the trade has no stop. Without it, such a trade is skipped.
    pub fallback_lots: Option<Decimal>,
    /// The size of a copy in one of these symbols is multiplied by its factor, on top of the sizing.
    pub symbol_multipliers: BTreeMap<Symbol, Decimal>,
    /// A copy that is smaller than this is skipped.
    pub min_lots: Option<Decimal>,
    /// Raises a copy that is too small to `minLots`, or the broker's minimum.
    pub round_up: bool,
    /// A copy that is larger than this is cut to it.
    pub max_lots: Option<Decimal>,
    /// A copy that works out larger than this, before any cut, is skipped.
    pub sanity_lots: Option<Decimal>,
    /// A copy that works out at more than this multiple of the source's units, before any cut, is skipped.
    pub sanity_multiple: Option<Decimal>,

    /// The symbols to copy. If the list is empty, all are copied.
    pub symbols: BTreeSet<Symbol>,
    /// The symbols that are never copied.
    pub denied_symbols: BTreeSet<Symbol>,
    /// Maps the source's names of symbols to the destination's. Other symbols go by the same name.
    pub symbol_map: BTreeMap<Symbol, Symbol>,
    /// Copies only the source's trades of this side.
    pub direction: Option<Side>,
    /// Copies only trades that were opened by these types of order. If the list is empty, all are copied.
    pub order_types: BTreeSet<OrderType>,
    /// Copies only trades whose label is exactly one of these. If the list is empty, all are copied.
    pub labels: BTreeSet<Text>,
    /// The hours in which copies may open or grow. Without them, they may at any time.
    pub hours: Option<Hours>,
    /// No order fills at a price that is worse than the source's fill by more than this.
    pub max_slippage_pips: Option<Decimal>,
    /// A trade that is older when it could be copied is skipped. The default is 180s.
    pub max_delay: HumanDuration,
    /// How long the price may stay beyond a stop that cannot be set before the copy is closed. The default is 10s,
    /// and is left out. Replies of API version 1 always leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub close_beyond_stop: Option<Timeout>,
    /// Also copies the trades that the source already has when the profile starts.
    pub copy_existing: bool,

    /// Takes the other side, with the stop loss and the take profit swapped.
    pub reverse: bool,
    /// Opens and adds nothing, and follows the copies that there are.
    pub manage_only: bool,
    /// Decides and journals new trades, and sends nothing for them.
    pub shadow: bool,
    /// The parts of a trade that are left out of its copy.
    pub ignore: BTreeSet<Aspect>,
    /// The risk limits of the destination's account.
    pub guards: Guards,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            sizing: Sizing::NotionalMultiplier(Decimal::ONE),
            fallback_lots: None,
            symbol_multipliers: BTreeMap::new(),
            min_lots: None,
            round_up: false,
            max_lots: None,
            sanity_lots: None,
            sanity_multiple: None,
            symbols: BTreeSet::new(),
            denied_symbols: BTreeSet::new(),
            symbol_map: BTreeMap::new(),
            direction: None,
            order_types: BTreeSet::new(),
            labels: BTreeSet::new(),
            hours: None,
            max_slippage_pips: None,
            max_delay: DEFAULT_MAX_DELAY,
            close_beyond_stop: None,
            copy_existing: false,
            reverse: false,
            manage_only: false,
            shadow: false,
            ignore: BTreeSet::new(),
            guards: Guards::default(),
        }
    }
}

impl Rules {
    /// Whether this part of a trade is left out of its copy.
    pub fn ignores(&self, aspect: Aspect) -> bool {
        self.ignore.contains(&aspect)
    }

    /// Returns `closeBeyondStop` or its default. It is `None` if a copy is never closed for being beyond its stop.
    pub fn time_beyond_stop(&self) -> Option<HumanDuration> {
        self.close_beyond_stop.map_or(Some(DEFAULT_TIME_BEYOND_STOP), |timeout| timeout.0)
    }

    /// Leaves out the rules that release 0.1.0 cannot read, where they only repeat the default.
    pub fn without_new_defaults(self) -> Self {
        let close_beyond_stop =
            self.close_beyond_stop.filter(|timeout| timeout.0 != Some(DEFAULT_TIME_BEYOND_STOP));
        Self { close_beyond_stop, ..self }
    }

    /// Returns only the rules that release 0.1.0 has.
    pub fn in_first_release(self) -> Self {
        Self { close_beyond_stop: None, guards: self.guards.in_first_release(), ..self }
    }

    /// Returns these rules, with those that release 0.1.0 does not have taken from `other` where they are not set.
    pub fn with_newer_rules_of(self, other: &Self) -> Self {
        let close_beyond_stop = self.close_beyond_stop.or(other.close_beyond_stop);
        Self { close_beyond_stop, guards: self.guards.with_newer_guards_of(&other.guards), ..self }
    }

    /// Returns a hash of the rules, which changes whenever they do.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(serde_json::json!(self).to_string().as_bytes())
    }

    /// Returns the names of the switches that are on and that nobody should overlook, such as shadow mode.
    pub fn mode_flags(&self) -> impl Iterator<Item = &'static str> {
        let all = [(self.shadow, "shadow"), (self.manage_only, "manage only"), (self.reverse, "reversed")];
        all.into_iter().filter_map(|(is_on, word)| is_on.then_some(word))
    }

    /// Checks that each value is in range, and that the values agree. The error names the field.
    pub fn check(&self) -> Result<(), Invalid> {
        let factors = [
            ("sizing", Some(self.sizing.factor())),
            ("fallbackLots", self.fallback_lots),
            ("minLots", self.min_lots),
            ("maxLots", self.max_lots),
            ("sanityLots", self.sanity_lots),
            ("sanityMultiple", self.sanity_multiple),
            ("maxSlippagePips", self.max_slippage_pips),
        ];
        let multipliers = self.symbol_multipliers.values().map(|factor| ("symbolMultipliers", Some(*factor)));
        for (field, factor) in factors.into_iter().chain(multipliers) {
            require(
                factor.is_none_or(is_factor),
                format_args!("{field}: must be above 0 and at most {LARGEST_FACTOR}"),
            )?;
        }
        let is_too_risky =
            matches!(self.sizing, Sizing::RiskPercent(percent) if percent > Decimal::ONE_HUNDRED);
        require(!is_too_risky, "sizing: at most 100% can be at risk")?;
        let lowest_cap = self.max_lots.into_iter().chain(self.sanity_lots).min();
        require(
            self.min_lots.zip(lowest_cap).is_none_or(|(min, cap)| min <= cap),
            "minLots: must not be above maxLots or sanityLots",
        )?;
        require(self.max_delay.0 >= Duration::from_secs(1), "maxDelay: must be 1s or longer")?;
        let lists = [
            self.symbols.len(),
            self.denied_symbols.len(),
            self.symbol_map.len(),
            self.symbol_multipliers.len(),
        ];
        require(
            lists.into_iter().all(|length| length <= MAX_SYMBOLS),
            format_args!("symbols: the limit is {MAX_SYMBOLS} in each list"),
        )?;
        require(self.labels.len() <= MAX_LABELS, format_args!("labels: the limit is {MAX_LABELS}"))?;
        self.guards.check()
    }
}

pub(crate) fn is_factor(factor: Decimal) -> bool {
    factor > Decimal::ZERO && factor <= LARGEST_FACTOR
}

fn require(condition: bool, otherwise: impl std::fmt::Display) -> Result<(), Invalid> {
    if condition { Ok(()) } else { Err(Invalid(otherwise.to_string())) }
}
