//! A destination's rules as flags.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use cfleet_copy::{Rules, Sizing};
use cfleet_ctrader::Symbol;
use cfleet_types::Span;
use rust_decimal::Decimal;

use crate::options::pair;

#[derive(clap::Args)]
pub struct RuleFlags {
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
    /// Copy only these of the source's symbols; without a value, all
    #[arg(long, value_delimiter = ',', num_args = 0..=1)]
    symbols: Option<Vec<Symbol>>,
    /// The destination's names for the source's symbols; without a value, none
    #[arg(long, value_name = "SOURCE=DESTINATION", value_delimiter = ',', num_args = 0..=1, value_parser = pair::<Symbol, Symbol>)]
    map: Option<Vec<(Symbol, Symbol)>>,
    /// Skip a trade that is older than this when it could be copied [default: 180s]
    #[arg(long)]
    max_delay: Option<Span>,
    /// Also copy what the source holds at a start, unless that was skipped before
    #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    copy_existing: Option<bool>,
}

impl RuleFlags {
    /// What is not given stays as it is.
    pub fn over(self, rules: Rules) -> Result<Rules> {
        let mut sources = BTreeSet::new();
        for (source, _) in self.map.iter().flatten() {
            ensure!(sources.insert(source), "--map names {source} twice");
        }
        let sizing = self
            .fixed_lots
            .map(Sizing::FixedLots)
            .or(self.lot_multiplier.map(Sizing::LotMultiplier))
            .or(self.notional_multiplier.map(Sizing::NotionalMultiplier))
            .or(self.balance_multiplier.map(Sizing::BalanceMultiplier))
            .or(self.equity_multiplier.map(Sizing::EquityMultiplier));
        Ok(Rules {
            sizing: sizing.unwrap_or(rules.sizing),
            symbols: self.symbols.map_or(rules.symbols, FromIterator::from_iter),
            symbol_map: self.map.map_or(rules.symbol_map, FromIterator::from_iter),
            max_delay: self.max_delay.unwrap_or(rules.max_delay),
            copy_existing: self.copy_existing.unwrap_or(rules.copy_existing),
        })
    }
}
