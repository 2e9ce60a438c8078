//! The symbols of one account, by id and by name.

use std::collections::BTreeMap;

use cfleet_ctrader_cli::Symbol;
use cfleet_types::{Invalid, did_you_mean};

use super::SymbolInfo;
use crate::SymbolId;

/// All the symbols that one account can trade.
#[derive(Debug, Default)]
pub struct Catalog {
    symbol_infos: BTreeMap<SymbolId, SymbolInfo>,
    /// The ids by name, with the names in capitals.
    names: BTreeMap<String, SymbolId>,
}

impl FromIterator<SymbolInfo> for Catalog {
    fn from_iter<I: IntoIterator<Item = SymbolInfo>>(symbol_infos: I) -> Self {
        let symbol_infos: BTreeMap<_, _> =
            symbol_infos.into_iter().map(|symbol_info| (symbol_info.id, symbol_info)).collect();
        Self {
            names: symbol_infos
                .values()
                .map(|symbol_info| (symbol_info.name.to_uppercase(), symbol_info.id))
                .collect(),
            symbol_infos,
        }
    }
}

impl Catalog {
    /// Looks a symbol up by the broker's id.
    pub fn get(&self, id: SymbolId) -> Option<&SymbolInfo> {
        self.symbol_infos.get(&id)
    }

    /// Returns every symbol, in the order of their ids.
    pub fn symbol_infos(&self) -> impl Iterator<Item = &SymbolInfo> {
        self.symbol_infos.values()
    }

    /// Looks a symbol up by its name, in any case.
    pub fn named(&self, name: &str) -> Option<&SymbolInfo> {
        self.get(*self.names.get(&name.to_uppercase())?)
    }

    /// Returns the names that differ from `name` only by a suffix, as `US30.cash` and `US30m` do from `US30`.
    pub(super) fn look_alikes(&self, name: &str) -> Vec<&str> {
        let extends = |long: &str, short: &str| {
            long.strip_prefix(short)
                .is_some_and(|suffix| suffix.starts_with(|c: char| !c.is_uppercase() && !c.is_ascii_digit()))
        };
        self.all_names().filter(|other| extends(other, name) || extends(name, other)).collect()
    }

    pub(super) fn all_names(&self) -> impl Iterator<Item = &str> {
        self.symbol_infos.values().map(|symbol_info| symbol_info.name.as_str())
    }

    /// Looks up a name that a user gave in `field`. The error calls the account `whose`, and suggests a similar name.
    pub fn find(&self, symbol: &Symbol, field: &str, whose: &str) -> Result<&SymbolInfo, Invalid> {
        let missing = || {
            Invalid(format!(
                "{field}: the {whose} has no symbol {symbol}{}",
                did_you_mean(symbol.as_str(), self.all_names())
            ))
        };
        self.named(symbol.as_str()).ok_or_else(missing)
    }

    /// Returns the name as the broker spells it.
    pub(super) fn spelling(&self, symbol: &Symbol, field: &str, whose: &str) -> Result<Symbol, Invalid> {
        self.find(symbol, field, whose)?.name.parse()
    }
}

/// Returns a catalog of symbols with these names, for tests.
#[cfg(test)]
pub(super) fn catalog(names: &[&str]) -> Catalog {
    use crate::{Price, Volume};

    let [lot, step, min, max] = [Volume(1); 4];
    let symbol_info = |(id, name): (_, &&str)| SymbolInfo {
        id: SymbolId(id),
        name: (*name).into(),
        digits: 2,
        pip: Price::ONE,
        quote_asset: None,
        lot,
        step,
        min,
        max,
        min_stop_distance: Price::ZERO,
        min_target_distance: Price::ZERO,
    };
    (1..).zip(names).map(symbol_info).collect()
}
