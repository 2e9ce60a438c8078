//! Checks a user's rules against both brokers' symbols before they are stored.

use std::collections::{BTreeMap, BTreeSet};

use cfleet_ctrader_cli::Symbol;
use cfleet_types::Invalid;

use super::Catalog;
use crate::Rules;

/// What set-up does about a symbol that the destination has only with a suffix, when the rules list no `symbols`.
#[derive(Clone, Copy, PartialEq)]
pub enum Unlisted {
    /// The rules are refused until the user maps the symbol or lists the symbols to copy.
    Refuse,
    /// It is mapped if only one name fits. Otherwise it is left unmapped, and its first trade raises an alert.
    MapBySuffix,
}

/// A suffix that starts with a letter is trusted only if so many symbols have it, since `Cocoa` is not `C` with one.
const MIN_SYMBOLS_WITH_SUFFIX: usize = 3;

/// Prepares rules for storing: spells every name as its broker does, and maps each listed symbol that the destination
/// has only with one suffix. A missing or ambiguous match of a listed symbol is an error.
pub fn settle(
    rules: Rules,
    source: &Catalog,
    destination: &Catalog,
    unlisted: Unlisted,
) -> Result<Rules, Invalid> {
    let spelled = |symbols: &BTreeSet<Symbol>, field| {
        symbols.iter().map(|symbol| source.spelling(symbol, field, "source")).collect::<Result<_, _>>()
    };
    let mut settled = Rules {
        symbols: spelled(&rules.symbols, "symbols")?,
        denied_symbols: spelled(&rules.denied_symbols, "deniedSymbols")?,
        symbol_map: BTreeMap::new(),
        symbol_multipliers: BTreeMap::new(),
        ..rules
    };
    for (symbol, factor) in rules.symbol_multipliers {
        let symbol = source.spelling(&symbol, "symbolMultipliers", "source")?;
        if settled.symbol_multipliers.insert(symbol.clone(), factor).is_some_and(|earlier| earlier != factor)
        {
            return Err(Invalid(format!("symbolMultipliers: {symbol} has two")));
        }
    }
    for (from, to) in &rules.symbol_map {
        let from = source.spelling(from, "symbolMap", "source")?;
        let to = destination.spelling(to, "symbolMap", "destination")?;
        if settled.symbol_map.insert(from.clone(), to.clone()).is_some_and(|earlier| earlier != to) {
            return Err(Invalid(format!("symbolMap: {from} is mapped twice")));
        }
    }
    map_by_suffix(&mut settled, source, destination, unlisted)?;
    settled.check()?;
    Ok(settled)
}

/// Adds to the `symbolMap` the source's symbols that the destination has only under a name with another suffix.
fn map_by_suffix(
    settled: &mut Rules,
    source: &Catalog,
    destination: &Catalog,
    unlisted: Unlisted,
) -> Result<(), Invalid> {
    let is_listed = !settled.symbols.is_empty();
    let mut by_suffix = BTreeMap::<_, Vec<_>>::new();
    for name in source.all_names() {
        let Ok(symbol) = name.parse::<Symbol>() else { continue };
        if is_listed && !settled.symbols.contains(&symbol)
            || settled.denied_symbols.contains(&symbol)
            || settled.symbol_map.contains_key(&symbol)
            || destination.named(name).is_some()
        {
            continue;
        }
        match (&destination.look_alikes(name)[..], is_listed) {
            ([], false) => {}
            ([only], true) => {
                settled.symbol_map.insert(symbol, only.parse()?);
            }
            ([only], false) if unlisted == Unlisted::MapBySuffix => {
                let suffix = only.strip_prefix(name).or(name.strip_prefix(only)).unwrap_or_default();
                by_suffix.entry(suffix).or_default().extend(only.parse().ok().map(|only| (symbol, only)));
            }
            (_, false) if unlisted == Unlisted::MapBySuffix => {}
            ([], true) => {
                return Err(Invalid(format!(
                    "symbols: the destination has nothing like {name}; put it in the `symbolMap`"
                )));
            }
            (several, _) => {
                let or_list = if is_listed { "" } else { ", or list the `symbols` to copy (--symbols)" };
                let alike = several.join(" and ");
                return Err(Invalid(format!(
                    "symbolMap: the destination has no {name}, only {alike}; map it (--map){or_list}"
                )));
            }
        }
    }
    by_suffix.retain(|suffix, pairs| {
        pairs.len() >= MIN_SYMBOLS_WITH_SUFFIX || !suffix.starts_with(char::is_alphabetic)
    });
    settled.symbol_map.extend(by_suffix.into_values().flatten());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbols::catalog::catalog;

    #[test]
    fn a_suffix_is_matched_only_for_listed_symbols_and_only_if_it_is_the_only_one() {
        let source = catalog(&["EURUSD", "US30", "XAUUSD", "BTCUSD"]);
        let destination = catalog(&["EURUSD.r", "US30.cash", "US30.fut", "US300", "xauusd"]);
        let settled = |symbols: &[&str]| {
            let rules = Rules {
                symbols: symbols.iter().map(|symbol| symbol.parse().unwrap()).collect(),
                ..Rules::default()
            };
            settle(rules, &source, &destination, Unlisted::Refuse)
                .map(|rules| format!("{:?}", rules.symbol_map))
                .unwrap_or_else(|error| error.0)
        };
        assert_eq!(settled(&["eurusd", "XAUUSD"]), r#"{Symbol("EURUSD"): Symbol("EURUSD.r")}"#);
        assert!(settled(&["US30"]).contains("only US30.cash and US30.fut;"));
        assert!(settled(&["BTCUSD"]).contains("nothing like BTCUSD"));
        assert!(settled(&["EURUDS"]).contains("did you mean `EURUSD`"));
        assert!(settled(&[]).contains("no EURUSD, only EURUSD.r"));
    }

    #[test]
    fn without_a_list_only_a_marked_or_common_suffix_is_mapped() {
        let source = catalog(&["EURUSD", "GBPUSD", "USDJPY", "US30", "XAUUSD", "C"]);
        let destination =
            catalog(&["EURUSDm", "GBPUSDm", "USDJPYm", "US30.cash", "XAUUSD.a", "XAUUSD.b", "Cocoa"]);
        let map = settle(Rules::default(), &source, &destination, Unlisted::MapBySuffix).unwrap().symbol_map;
        assert_eq!(
            Vec::from_iter(map.values().map(Symbol::as_str)),
            ["EURUSDm", "GBPUSDm", "US30.cash", "USDJPYm"]
        );
    }
}
