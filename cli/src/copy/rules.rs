//! A destination's rules as flags. A flag without its value takes the rule away.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use cfleet_copy_engine::{
    Aspect, Guard, Guards, Hours, Limit, OrderType, Rules, Side, Sizing, TimeOfDay, Timeout, Zone,
};
use cfleet_ctrader_cli::Symbol;
use cfleet_types::{HumanDuration, MIB, Text, json_error_message};
use rust_decimal::Decimal;

use super::symbols::read_sheet;
use crate::files::read_file;
use crate::options::pair;

#[derive(Clone, clap::Args)]
pub struct RuleFlags {
    /// Start from the settings that `cfleet copy export` wrote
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

#[derive(Clone, clap::Args)]
struct SizeFlags {
    /// Open this many lots, whatever the source's size
    #[arg(long, group = "sizing", value_name = "LOTS")]
    fixed_lots: Option<Decimal>,
    /// The source's lots times this
    #[arg(long, group = "sizing", value_name = "FACTOR")]
    lot_multiplier: Option<Decimal>,
    /// The source's units times this [default: 1]
    #[arg(long, group = "sizing", value_name = "FACTOR")]
    notional_multiplier: Option<Decimal>,
    /// In proportion to the two balances, times this
    #[arg(long, group = "sizing", value_name = "FACTOR")]
    balance_multiplier: Option<Decimal>,
    /// In proportion to the two equities, times this
    #[arg(long, group = "sizing", value_name = "FACTOR")]
    equity_multiplier: Option<Decimal>,
    /// In proportion to the two free margins, times this
    #[arg(long, group = "sizing", value_name = "FACTOR")]
    free_margin_multiplier: Option<Decimal>,
    /// Risk this percentage of the balance over the distance of the source's stop
    #[arg(long, group = "sizing", value_name = "PERCENT")]
    risk_percent: Option<Decimal>,
    /// Make each copy worth the balance times this
    #[arg(long, group = "sizing", value_name = "FACTOR")]
    leverage: Option<Decimal>,
    /// For --risk-percent when there is no stop; otherwise such a trade is skipped
    #[arg(long, value_name = "LOTS")]
    fallback_lots: Option<Option<Decimal>>,
    /// Multiply the size of these symbols
    #[arg(long, value_name = "SYMBOL=FACTOR", value_delimiter = ',', num_args = 0..=1, value_parser = pair::<Symbol, Decimal>)]
    multiply: Option<Vec<(Symbol, Decimal)>>,
    /// Skip a smaller copy
    #[arg(long, value_name = "LOTS")]
    min_lots: Option<Option<Decimal>>,
    /// Raise a copy that is too small to the minimum
    #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    round_up: Option<bool>,
    /// Cut a larger copy to this
    #[arg(long, value_name = "LOTS")]
    max_lots: Option<Option<Decimal>>,
    /// Skip a copy that works out larger, before any cut
    #[arg(long, value_name = "LOTS")]
    sanity_lots: Option<Option<Decimal>>,
    /// The same, as a multiple of the source's units
    #[arg(long, value_name = "FACTOR")]
    sanity_multiple: Option<Option<Decimal>>,
}

#[derive(Clone, clap::Args)]
struct FilterFlags {
    /// Copy only these of the source's symbols
    #[arg(long, value_delimiter = ',', num_args = 0..=1)]
    symbols: Option<Vec<Symbol>>,
    /// Never copy these
    #[arg(long, value_name = "SYMBOLS", value_delimiter = ',', num_args = 0..=1)]
    deny: Option<Vec<Symbol>>,
    /// The destination's names for the source's symbols
    #[arg(long, value_name = "SOURCE=DESTINATION", value_delimiter = ',', num_args = 0..=1, value_parser = pair::<Symbol, Symbol>)]
    map: Option<Vec<(Symbol, Symbol)>>,
    /// The names and the multipliers, as CSV; see `cfleet copy symbols`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["map", "multiply"])]
    map_file: Option<PathBuf>,
    /// Copy only the source's trades of this side: buy or sell
    #[arg(long, value_name = "SIDE")]
    direction: Option<Option<Side>>,
    /// Copy only these of market, marketRange, limit, stop and stopLimit
    #[arg(long, value_name = "TYPES", value_delimiter = ',', num_args = 0..=1)]
    order_types: Option<Vec<OrderType>>,
    /// Copy only trades with exactly this label; repeat it for more
    #[arg(long = "label", value_name = "LABEL", num_args = 0..=1)]
    labels: Option<Vec<Text>>,
    /// Open and add only in these hours of UTC, such as 22:00-06:00
    #[arg(long)]
    hours: Option<Option<Hours>>,
    /// Never fill at a price that is more than this worse than the source's
    #[arg(long, value_name = "PIPS")]
    max_slippage: Option<Option<Decimal>>,
    /// Skip a trade that is older than this when it could be copied [default: 180s]
    #[arg(long)]
    max_delay: Option<HumanDuration>,
}

#[derive(Clone, clap::Args)]
struct BehaviourFlags {
    /// Also copy what the source holds at a start, unless that was skipped before
    #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    copy_existing: Option<bool>,
    /// Take the other side, with the stop loss and the take profit swapped
    #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    reverse: Option<bool>,
    /// Open and add nothing, and follow the copies that there are
    #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    manage_only: Option<bool>,
    /// Journal new trades, and send nothing for them
    #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    shadow: Option<bool>,
    /// Close a copy once the price has been beyond a stop that cannot be set for this long, or `never` [default: 10s]
    #[arg(long, value_name = "DURATION")]
    close_beyond_stop: Option<Option<Timeout>>,
    /// Leave out any of stopLoss, takeProfit, trailing, partialClose, scaleIn and expiry
    #[arg(long, value_name = "ASPECTS", value_delimiter = ',', num_args = 0..=1)]
    ignore: Option<Vec<Aspect>>,
}

#[derive(Clone, clap::Args)]
struct GuardFlags {
    /// Lock out when equity falls to this
    #[arg(long, value_name = "AMOUNT")]
    equity_floor: Option<Option<Decimal>>,
    /// Lock out when it rises to this
    #[arg(long, value_name = "AMOUNT")]
    equity_ceiling: Option<Option<Decimal>>,
    /// Lock out for the rest of the day at this loss, such as 2500 or 5%
    #[arg(long, value_name = "LIMIT")]
    daily_loss: Option<Option<Limit>>,
    /// Lock out this far under the highest equity, such as 8% or 2500. Without % it is an amount of money
    #[arg(long, value_name = "LIMIT")]
    drawdown: Option<Option<Limit>>,
    /// Warn at this profit in a day
    #[arg(long, value_name = "LIMIT")]
    daily_profit: Option<Option<Limit>>,
    /// These of equityFloor, equityCeiling, dailyLoss and drawdown only stop opening; the others close all copies too
    #[arg(long, value_name = "GUARDS", value_delimiter = ',', num_args = 0..=1)]
    keep_copies_on: Option<Vec<Guard>>,
    /// Warn this far along the way to a limit [default: 80]
    #[arg(long, value_name = "PERCENT")]
    warn_at: Option<Decimal>,
    /// When the firm's day starts [default: 00:00]
    #[arg(long, value_name = "TIME")]
    day_start: Option<TimeOfDay>,
    /// The firm's, such as Europe/Prague [default: UTC]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<Zone>,
    /// Trip the breaker after this many rejected orders in a row
    #[arg(long, value_name = "COUNT")]
    max_rejections: Option<Option<u16>>,
    /// How long the breaker stops opening [default: 10m]
    #[arg(long, value_name = "DURATION")]
    breaker_pause: Option<HumanDuration>,
}

impl RuleFlags {
    /// The loss limits among the flags that look like a percentage without its sign.
    pub fn doubtful_limits(&self) -> Guards {
        let is_doubtful =
            |limit: &Limit| matches!(limit, Limit::Amount(amount) if *amount <= Decimal::ONE_HUNDRED);
        let [daily_loss, drawdown] =
            [self.guards.daily_loss, self.guards.drawdown].map(|limit| limit?.filter(is_doubtful));
        Guards { daily_loss, drawdown, ..Guards::default() }
    }
    /// What is not given stays as it is.
    pub fn over(self, old: Rules) -> Result<Rules> {
        let Self { from, size, filters, behaviour, guards } = self;
        let mut old = from.as_deref().map_or(Ok(old), read_rules)?;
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
            guards: guards.over(old.guards),
        })
    }
}

impl SizeFlags {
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
    fn over(self, old: Guards) -> Guards {
        Guards {
            equity_floor: self.equity_floor.unwrap_or(old.equity_floor),
            equity_ceiling: self.equity_ceiling.unwrap_or(old.equity_ceiling),
            daily_loss: self.daily_loss.unwrap_or(old.daily_loss),
            drawdown: self.drawdown.unwrap_or(old.drawdown),
            daily_profit: self.daily_profit.unwrap_or(old.daily_profit),
            keep_copies_on: self.keep_copies_on.map_or(old.keep_copies_on, BTreeSet::from_iter),
            warn_at: self.warn_at.unwrap_or(old.warn_at),
            day_start: self.day_start.unwrap_or(old.day_start),
            time_zone: self.time_zone.unwrap_or(old.time_zone),
            max_rejections: self.max_rejections.unwrap_or(old.max_rejections),
            breaker_pause: self.breaker_pause.unwrap_or(old.breaker_pause),
        }
    }
}

pub fn read_rules(path: &Path) -> Result<Rules> {
    let file = read_file(path, MIB)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&file);
    let mut parser = serde_json::Deserializer::from_str(&text);
    let rules =
        serde_path_to_error::deserialize(&mut parser).map_err(|error| anyhow!(json_error_message(&error)));
    rules.and_then(|rules| Ok(parser.end().map(|()| rules)?)).with_context(|| path.display().to_string())
}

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
