//! Which of the destination's symbols copies which of the source's.

mod catalog;
mod info;
mod setup;
mod sheet;
mod suggest;

use cfleet_ctrader_cli::Symbol;
use rust_decimal::Decimal;

pub use self::catalog::Catalog;
pub use self::info::SymbolInfo;
pub use self::setup::{Unlisted, settle};
pub use self::sheet::{Mapping, Sheet};
pub use self::suggest::{Suggestion, suggest};
use crate::Rules;

/// Returns why the rules leave the source's symbol out, if they do.
pub fn exclusion(source: &SymbolInfo, rules: &Rules) -> Option<String> {
    let is_source = |symbol: &Symbol| symbol.as_str() == source.name;
    if !rules.symbols.is_empty() && !rules.symbols.iter().any(is_source) {
        return Some(format!("{} is not among the destination's `symbols`", source.name));
    }
    let is_denied = rules.denied_symbols.iter().any(is_source);
    is_denied.then(|| format!("{} is among the destination's `deniedSymbols`", source.name))
}

/// Returns the destination's symbol for the source's. While trading, nothing is guessed: a symbol is mapped or has the
/// same name.
pub fn counterpart<'a>(
    source: &SymbolInfo,
    rules: &Rules,
    destination: &'a Catalog,
) -> Result<&'a SymbolInfo, String> {
    let is_source = |symbol: &Symbol| symbol.as_str() == source.name;
    let name = rules
        .symbol_map
        .iter()
        .find(|(from, _)| is_source(from))
        .map_or(source.name.as_str(), |(_, to)| to.as_str());
    destination
        .named(name)
        .ok_or_else(|| format!("The destination has no symbol {name}; add it to the `symbolMap` (--map)"))
}

/// Returns the factor that `symbolMultipliers` has for the source's symbol.
pub fn multiplier(source: &SymbolInfo, rules: &Rules) -> Option<Decimal> {
    rules
        .symbol_multipliers
        .iter()
        .find(|(symbol, _)| symbol.as_str() == source.name)
        .map(|(_, factor)| *factor)
}
