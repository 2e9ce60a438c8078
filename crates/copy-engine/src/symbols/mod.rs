//! Which of the destination's symbols copies which of the source's.

mod sheet;
mod suggest;

use std::collections::{BTreeMap, BTreeSet};

use cfleet_ctrader_cli::Symbol;
use cfleet_types::{Invalid, did_you_mean};
use rust_decimal::{Decimal, RoundingStrategy};

pub use self::sheet::{Mapping, Sheet};
pub use self::suggest::{Suggestion, suggest};
use crate::{AssetId, Distances, Pending, Price, Range, Rules, Side, StopLevels, SymbolId, Trigger, Volume};

/// An order's distances are sent in steps of this digit, whatever the symbol's digits.
const DISTANCE_DIGITS: u32 = 5;

/// A symbol as one broker trades it.
#[derive(Debug, Clone, PartialEq)]
pub struct SymbolInfo {
    pub id: SymbolId,
    pub name: String,
    pub digits: u32,
    pub pip: Price,
    /// What its prices are in.
    pub quote_asset: Option<AssetId>,
    pub lot: Volume,
    pub step: Volume,
    pub min: Volume,
    pub max: Volume,
    /// How near the price a stop loss and a take profit may be.
    pub min_stop_distance: Price,
    pub min_target_distance: Price,
}

impl SymbolInfo {
    pub fn lots(&self, volume: Volume) -> Decimal {
        volume.in_lots(self.lot).unwrap_or_default()
    }

    /// The largest volume in whole steps that is no more than so many lots.
    pub fn at_most(&self, lots: Decimal) -> Volume {
        self.in_steps(lots, Decimal::floor)
    }

    pub fn at_least(&self, lots: Decimal) -> Volume {
        self.in_steps(lots, Decimal::ceil)
    }

    pub fn pips(&self, distance: Price) -> Decimal {
        distance.checked_div(self.pip).unwrap_or(distance).normalize()
    }

    fn in_steps(&self, lots: Decimal, round: fn(&Decimal) -> Decimal) -> Volume {
        let step = Decimal::from(self.step.0);
        Volume(
            round(&(lots.saturating_mul(self.lot.0.into()) / step))
                .saturating_mul(step)
                .try_into()
                .unwrap_or(i64::MAX),
        )
    }

    fn price(&self, price: Price) -> Price {
        price.round_dp_with_strategy(self.digits, RoundingStrategy::MidpointAwayFromZero)
    }

    pub fn protection(&self, source: StopLevels) -> StopLevels {
        let [stop_loss, take_profit] =
            [source.stop_loss, source.take_profit].map(|level| level.map(|level| self.price(level)));
        StopLevels { stop_loss, take_profit, is_trailing: source.is_trailing && stop_loss.is_some() }
    }

    /// The nearest distances that the broker takes. One that is off its grid would fail the whole order.
    pub fn distances(&self, exact: Distances, spread: Price) -> Distances {
        let digits = self.digits.min(DISTANCE_DIGITS);
        let fit = |distance: Price, least: Price| {
            let least = least.max(Decimal::new(1, digits)).saturating_add(spread);
            let nearest = distance.round_dp_with_strategy(digits, RoundingStrategy::MidpointAwayFromZero);
            nearest.max(least.round_dp_with_strategy(digits, RoundingStrategy::AwayFromZero))
        };
        Distances {
            stop_loss: exact.stop_loss.map(|distance| fit(distance, self.min_stop_distance)),
            take_profit: exact.take_profit.map(|distance| fit(distance, self.min_target_distance)),
            is_trailing: exact.is_trailing && exact.stop_loss.is_some(),
        }
    }

    /// The range from `price` that ends at `worst`, or just short of it. It is at least one point wide.
    pub fn range(&self, price: Price, worst: Price, side: Side) -> Range {
        let (price, point) = (self.price(price), Decimal::new(1, self.digits));
        let room =
            side.signed(worst.saturating_sub(price)).checked_div(point).unwrap_or(Decimal::MAX).floor();
        let base = price.saturating_sub(side.signed((Decimal::ONE - room).max(Decimal::ZERO) * point));
        Range { base, points: room.max(Decimal::ONE).try_into().unwrap_or(i32::MAX) }
    }

    pub fn terms(&self, terms: Pending, source: &Self) -> Pending {
        let trigger = match terms.trigger {
            Trigger::StopLimit { range } => {
                let scale = |digits| 10i64.saturating_pow(digits);
                Trigger::StopLimit {
                    range: (range.saturating_mul(scale(self.digits)) / scale(source.digits)).max(1),
                }
            }
            other => other,
        };
        Pending {
            trigger,
            price: self.price(terms.price),
            protection: self.protection(terms.protection),
            ..terms
        }
    }
}

#[derive(Debug, Default)]
pub struct Catalog {
    contracts: BTreeMap<SymbolId, SymbolInfo>,
    /// In capitals.
    names: BTreeMap<String, SymbolId>,
}

impl FromIterator<SymbolInfo> for Catalog {
    fn from_iter<I: IntoIterator<Item = SymbolInfo>>(contracts: I) -> Self {
        let contracts: BTreeMap<_, _> =
            contracts.into_iter().map(|contract| (contract.id, contract)).collect();
        Self {
            names: contracts.values().map(|contract| (contract.name.to_uppercase(), contract.id)).collect(),
            contracts,
        }
    }
}

impl Catalog {
    pub fn get(&self, id: SymbolId) -> Option<&SymbolInfo> {
        self.contracts.get(&id)
    }

    pub fn contracts(&self) -> impl Iterator<Item = &SymbolInfo> {
        self.contracts.values()
    }

    pub fn named(&self, name: &str) -> Option<&SymbolInfo> {
        self.get(*self.names.get(&name.to_uppercase())?)
    }

    /// Names that differ from `name` only by a suffix, as `US30.cash` and `US30m` do from `US30`.
    fn look_alikes(&self, name: &str) -> Vec<&str> {
        let extends = |long: &str, short: &str| {
            long.strip_prefix(short)
                .is_some_and(|suffix| suffix.starts_with(|c: char| !c.is_uppercase() && !c.is_ascii_digit()))
        };
        self.all_names().filter(|other| extends(other, name) || extends(name, other)).collect()
    }

    fn all_names(&self) -> impl Iterator<Item = &str> {
        self.contracts.values().map(|contract| contract.name.as_str())
    }

    /// As [`Self::named`], for a name that a user gave in `field`.
    pub fn find(&self, symbol: &Symbol, field: &str, whose: &str) -> Result<&SymbolInfo, Invalid> {
        let missing = || {
            Invalid(format!(
                "{field}: the {whose} has no symbol {symbol}{}",
                did_you_mean(symbol.as_str(), self.all_names())
            ))
        };
        self.named(symbol.as_str()).ok_or_else(missing)
    }

    fn spelling(&self, symbol: &Symbol, field: &str, whose: &str) -> Result<Symbol, Invalid> {
        self.find(symbol, field, whose)?.name.parse()
    }
}

/// Why the rules leave the source's symbol out, if they do.
pub fn exclusion(source: &SymbolInfo, rules: &Rules) -> Option<String> {
    let is_source = |symbol: &Symbol| symbol.as_str() == source.name;
    if !rules.symbols.is_empty() && !rules.symbols.iter().any(is_source) {
        return Some(format!("{} is not among the destination's `symbols`", source.name));
    }
    let is_denied = rules.denied_symbols.iter().any(is_source);
    is_denied.then(|| format!("{} is among the destination's `deniedSymbols`", source.name))
}

/// While trading, nothing is guessed: a symbol is mapped or has the same name.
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

pub fn multiplier(source: &SymbolInfo, rules: &Rules) -> Option<Decimal> {
    rules
        .symbol_multipliers
        .iter()
        .find(|(symbol, _)| symbol.as_str() == source.name)
        .map(|(_, factor)| *factor)
}

/// What set-up does about a symbol that the destination has only with a suffix, when the rules list no `symbols`.
#[derive(Clone, Copy, PartialEq)]
pub enum Unlisted {
    Refuse,
    /// It is mapped if only one name fits. Otherwise it is left unmapped, and its first trade raises an alert.
    MapBySuffix,
}

/// A suffix that starts with a letter is trusted only if so many symbols have it, since `Cocoa` is not `C` with one.
const MIN_SYMBOLS_WITH_SUFFIX: usize = 3;

/// At set-up: spells every name as its broker does, and maps each listed symbol that the
/// destination has only with one suffix. A missing or ambiguous match of a listed symbol is an error.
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
        let (from, to) = (
            source.spelling(from, "symbolMap", "source")?,
            destination.spelling(to, "symbolMap", "destination")?,
        );
        if settled.symbol_map.insert(from.clone(), to.clone()).is_some_and(|earlier| earlier != to) {
            return Err(Invalid(format!("symbolMap: {from} is mapped twice")));
        }
    }
    let (is_listed, mut by_suffix) = (!settled.symbols.is_empty(), BTreeMap::<_, Vec<_>>::new());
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
            ([only], true) => drop(settled.symbol_map.insert(symbol, only.parse()?)),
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
    settled.check().map(|()| settled)
}

#[cfg(test)]
fn catalog(names: &[&str]) -> Catalog {
    let [lot, step, min, max] = [Volume(1); 4];
    let contract = |(id, name): (_, &&str)| SymbolInfo {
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
    (1..).zip(names).map(contract).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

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
