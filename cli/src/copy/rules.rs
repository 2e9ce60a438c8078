//! A destination's rules as flags. A flag without its value takes the rule away.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use cfleet_copy_engine::{Aspect, Guard, Guards, Hours, OrderType, Rules, Side, Sizing, Timeout};
use cfleet_ctrader_cli::Symbol;
use cfleet_types::{HumanDuration, Text};
use rust_decimal::Decimal;

use super::files::{read_rules, read_sheet};
use crate::guards::LimitFlags;
use crate::options::pair;

/// A flag for every field of [`Rules`].
///
/// An absent flag is `None`, and leaves its rule as it is. A flag without a value is `Some(None)` or an empty
/// list, and takes the rule away.
#[derive(Clone, clap::Args)]
pub struct RuleFlags {
    /// Start from the rules in a JSON file that `cfleet copy export` wrote. The other flags override them
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Sizing")]
    size: SizeFlags,
    #[command(flatten, next_help_heading = "Symbols and filters")]
    filters: FilterFlags,
    #[command(flatten, next_help_heading = "Behaviour")]
    behaviour: BehaviourFlags,
    #[command(flatten, next_help_heading = "Guards")]
    guards: GuardFlags,
}

/// The flags that say how large a new copy is.
#[derive(Clone, clap::Args)]
struct SizeFlags {
    /// Give every copy this many lots, whatever the size of the source's trade
    #[arg(long, group = "sizing", value_name = "LOTS")]
    fixed_lots: Option<Decimal>,
    /// Size a copy as the source's lots times this factor
    #[arg(long, group = "sizing", value_name = "FACTOR")]
    lot_multiplier: Option<Decimal>,
    /// Size a copy as the source's volume in units times this factor. The default sizing is this one, with a
    /// factor of 1
    #[arg(long, group = "sizing", value_name = "FACTOR")]
    notional_multiplier: Option<Decimal>,
    /// Size a copy as the source's units, times the destination's balance divided by the source's, times this
    /// factor
    #[arg(long, group = "sizing", value_name = "FACTOR")]
    balance_multiplier: Option<Decimal>,
    /// Size a copy as the source's units, times the destination's equity divided by the source's, times this
    /// factor
    #[arg(long, group = "sizing", value_name = "FACTOR")]
    equity_multiplier: Option<Decimal>,
    /// Size a copy as the source's units, times the destination's free margin divided by the source's, times
    /// this factor
    #[arg(long, group = "sizing", value_name = "FACTOR")]
    free_margin_multiplier: Option<Decimal>,
    /// Size a copy so that it loses this percentage of the destination's balance at the source's stop loss,
    /// such as 0.5
    #[arg(long, group = "sizing", value_name = "PERCENT")]
    risk_percent: Option<Decimal>,
    /// Size a copy so that it is worth the destination's balance times this factor
    #[arg(long, group = "sizing", value_name = "FACTOR")]
    leverage: Option<Decimal>,
    /// The lots to open under --risk-percent when the source's trade has no stop loss. By default, such a
    /// trade is skipped
    #[arg(long, value_name = "LOTS")]
    fallback_lots: Option<Option<Decimal>>,
    /// Multiply the size of these symbols on top of the sizing, such as XAUUSD=0.5,US30=2
    #[arg(long, value_name = "SYMBOL=FACTOR", value_delimiter = ',', num_args = 0..=1)]
    #[arg(value_parser = pair::<Symbol, Decimal>)]
    multiply: Option<Vec<(Symbol, Decimal)>>,
    /// Skip a copy that would be smaller than this many lots. The broker's minimum always applies
    #[arg(long, value_name = "LOTS")]
    min_lots: Option<Option<Decimal>>,
    /// Raise a copy that is too small to --min-lots or the broker's minimum, instead of skipping it
    #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    round_up: Option<bool>,
    /// Cut a larger copy down to this many lots. The broker's maximum always applies
    #[arg(long, value_name = "LOTS")]
    max_lots: Option<Option<Decimal>>,
    /// Skip a copy that works out larger than this many lots, before --max-lots cuts it
    #[arg(long, value_name = "LOTS")]
    sanity_lots: Option<Option<Decimal>>,
    /// Skip a copy that works out larger than the source's units times this factor, before --max-lots cuts it
    #[arg(long, value_name = "FACTOR")]
    sanity_multiple: Option<Option<Decimal>>,
}

/// The flags that say which trades are copied, and under which names.
#[derive(Clone, clap::Args)]
struct FilterFlags {
    /// Copy only these symbols, separated by commas. The default is all symbols
    #[arg(long, value_delimiter = ',', num_args = 0..=1)]
    symbols: Option<Vec<Symbol>>,
    /// Never copy these symbols, separated by commas
    #[arg(long, value_name = "SYMBOLS", value_delimiter = ',', num_args = 0..=1)]
    deny: Option<Vec<Symbol>>,
    /// The destination's names for the source's symbols, such as XAUUSD=GOLD,US30=DJ30. A name that only adds
    /// a suffix is usually found without this
    #[arg(long, value_name = "SOURCE=DESTINATION", value_delimiter = ',', num_args = 0..=1)]
    #[arg(value_parser = pair::<Symbol, Symbol>)]
    map: Option<Vec<(Symbol, Symbol)>>,
    /// Read --map and --multiply from a CSV file; see `cfleet copy symbols`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["map", "multiply"])]
    map_file: Option<PathBuf>,
    /// Copy only the source's trades of this side: buy or sell. The default is both
    #[arg(long, value_name = "SIDE")]
    direction: Option<Option<Side>>,
    /// Copy only trades that these types of order opened, separated by commas: market, marketRange, limit,
    /// stop or stopLimit. The default is all types
    #[arg(long, value_name = "TYPES", value_delimiter = ',', num_args = 0..=1)]
    order_types: Option<Vec<OrderType>>,
    /// Copy only trades that have exactly this label. Repeat the flag for more. By default, labels do not
    /// matter
    #[arg(long = "label", value_name = "LABEL", num_args = 0..=1)]
    labels: Option<Vec<Text>>,
    /// Open copies and add to them only in these hours of UTC, such as 22:00-06:00. The default is any time
    #[arg(long)]
    hours: Option<Option<Hours>>,
    /// Never fill at a price that is more than this many pips worse than the source's. By default there is no
    /// limit
    #[arg(long, value_name = "PIPS")]
    max_slippage: Option<Option<Decimal>>,
    /// Skip a trade that is older than this by the time it could be copied. The default is 180s
    #[arg(long)]
    max_delay: Option<HumanDuration>,
}

/// The flags that say how a copy follows its source.
#[derive(Clone, clap::Args)]
struct BehaviourFlags {
    /// Also copy the trades that the source already has open when the profile starts, unless they were
    /// skipped before
    #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    copy_existing: Option<bool>,
    /// Sell when the source buys and buy when it sells, with the stop loss and the take profit swapped
    #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    reverse: Option<bool>,
    /// Open no new copies and add to none. Open copies still follow the source
    #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    manage_only: Option<bool>,
    /// Try the rules without trading: record new trades in the journal, and send no orders for them
    #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    shadow: Option<bool>,
    /// If the broker refuses a copy's stop loss, close the copy once the price has been beyond that stop for
    /// this long. `never` turns that off. The default is 10s
    #[arg(long, value_name = "DURATION")]
    close_beyond_stop: Option<Option<Timeout>>,
    /// Do not copy these parts of a trade, separated by commas: stopLoss, takeProfit, trailing, partialClose,
    /// scaleIn or expiry
    #[arg(long, value_name = "ASPECTS", value_delimiter = ',', num_args = 0..=1)]
    ignore: Option<Vec<Aspect>>,
}

/// A flag for every field of [`Guards`].
#[derive(Clone, clap::Args)]
struct GuardFlags {
    #[command(flatten)]
    limits: LimitFlags,
    /// Make these guards only stop opening, and leave the open copies: equityFloor, equityCeiling, dailyLoss,
    /// drawdown, trailingFloor or flatDuring, separated by commas. By default, each closes all copies too
    #[arg(long, value_name = "GUARDS", value_delimiter = ',', num_args = 0..=1)]
    keep_copies_on: Option<Vec<Guard>>,

    /// Stop opening for --breaker-pause after the broker has rejected this many new copies in a row. By
    /// default there is no limit
    #[arg(long, value_name = "COUNT")]
    max_rejections: Option<Option<u16>>,
    /// How long opening stops once --max-rejections is reached. The default is 10m
    #[arg(long, value_name = "DURATION")]
    breaker_pause: Option<HumanDuration>,
}

impl RuleFlags {
    /// Returns the loss limits among the flags that look like a percentage without its sign.
    pub fn doubtful_limits(&self) -> Guards {
        self.guards.limits.doubtful_limits()
    }

    pub fn removed_guards(&self) -> Vec<String> {
        self.guards.limits.removals()
    }

    /// Returns `old` with the rules changed that the flags name.
    pub fn apply_to(self, mut old: Rules) -> Result<Rules> {
        let Self { from, size, filters, behaviour, guards } = self;
        if let Some(file) = &from {
            old = read_rules(file)?;
        }
        if let Some(file) = &filters.map_file {
            old = read_sheet(file)?.over(old);
        }
        Ok(Rules {
            sizing: size.sizing().unwrap_or(old.sizing),
            fallback_lots: size.fallback_lots.unwrap_or(old.fallback_lots),
            symbol_multipliers: by_symbol("--multiply", size.multiply, old.symbol_multipliers)?,
            min_lots: size.min_lots.unwrap_or(old.min_lots),
            round_up: size.round_up.unwrap_or(old.round_up),
            max_lots: size.max_lots.unwrap_or(old.max_lots),
            sanity_lots: size.sanity_lots.unwrap_or(old.sanity_lots),
            sanity_multiple: size.sanity_multiple.unwrap_or(old.sanity_multiple),
            symbols: filters.symbols.map_or(old.symbols, BTreeSet::from_iter),
            denied_symbols: filters.deny.map_or(old.denied_symbols, BTreeSet::from_iter),
            symbol_map: by_symbol("--map", filters.map, old.symbol_map)?,
            direction: filters.direction.unwrap_or(old.direction),
            order_types: filters.order_types.map_or(old.order_types, BTreeSet::from_iter),
            labels: filters.labels.map_or(old.labels, BTreeSet::from_iter),
            hours: filters.hours.unwrap_or(old.hours),
            max_slippage_pips: filters.max_slippage.unwrap_or(old.max_slippage_pips),
            max_delay: filters.max_delay.unwrap_or(old.max_delay),
            close_beyond_stop: behaviour.close_beyond_stop.unwrap_or(old.close_beyond_stop),
            copy_existing: behaviour.copy_existing.unwrap_or(old.copy_existing),
            reverse: behaviour.reverse.unwrap_or(old.reverse),
            manage_only: behaviour.manage_only.unwrap_or(old.manage_only),
            shadow: behaviour.shadow.unwrap_or(old.shadow),
            ignore: behaviour.ignore.map_or(old.ignore, BTreeSet::from_iter),
            guards: guards.apply_to(old.guards),
        })
    }
}

impl SizeFlags {
    /// Returns the sizing that was given. Their clap group lets at most one through.
    fn sizing(&self) -> Option<Sizing> {
        (self.fixed_lots.map(Sizing::FixedLots))
            .or(self.lot_multiplier.map(Sizing::LotMultiplier))
            .or(self.notional_multiplier.map(Sizing::NotionalMultiplier))
            .or(self.balance_multiplier.map(Sizing::BalanceMultiplier))
            .or(self.equity_multiplier.map(Sizing::EquityMultiplier))
            .or(self.free_margin_multiplier.map(Sizing::FreeMarginMultiplier))
            .or(self.risk_percent.map(Sizing::RiskPercent))
            .or(self.leverage.map(Sizing::Leverage))
    }
}

impl GuardFlags {
    fn apply_to(self, old: Guards) -> Guards {
        let old = self.limits.apply_to(old);
        Guards {
            keep_copies_on: self.keep_copies_on.map_or(old.keep_copies_on, BTreeSet::from_iter),
            max_rejections: self.max_rejections.unwrap_or(old.max_rejections),
            breaker_pause: self.breaker_pause.unwrap_or(old.breaker_pause),
            ..old
        }
    }
}

/// Returns the map that a flag gives, or `old` if the flag is absent.
fn by_symbol<T>(
    flag: &str,
    given: Option<Vec<(Symbol, T)>>,
    old: BTreeMap<Symbol, T>,
) -> Result<BTreeMap<Symbol, T>> {
    let Some(pairs) = given else { return Ok(old) };
    let mut new = BTreeMap::new();
    for (symbol, value) in pairs {
        ensure!(new.insert(symbol.clone(), value).is_none(), "{flag} names {symbol} twice");
    }
    Ok(new)
}
