//! Guesses at which of two brokers' symbols are the same market. A person confirms them.

use std::collections::BTreeMap;

use cfleet_ctrader_cli::Symbol;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Catalog;

/// Each line has names that brokers commonly give to one market.
const SYNONYMS: &str = "XAUUSD GOLD
    XAGUSD SILVER
    XTIUSD USOIL WTI USOUSD SPOTCRUDE
    XBRUSD UKOIL BRENT UKOUSD SPOTBRENT
    US30 DJ30 WS30 DOW30
    US500 SPX500 SP500
    US100 NAS100 USTEC NDX100
    DE40 GER40 DAX40 DE30 GER30
    UK100 FTSE100
    JP225 JPN225 NIKKEI225";

/// The likely matches for a symbol of the source's that the destination does not have by that name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Suggestion {
    /// The source's name for the symbol.
    pub source: Symbol,
    /// The destination's symbols that may be the same market. With more than one, a person has to choose.
    pub candidates: Vec<Symbol>,
}

/// Returns a suggestion for each of the source's symbols that the destination lacks and has something like.
pub fn suggest(source: &Catalog, destination: &Catalog) -> Vec<Suggestion> {
    let mut markets = BTreeMap::<_, Vec<_>>::new();
    for name in destination.all_names() {
        markets.entry(market(name)).or_default().extend(name.parse::<Symbol>());
    }
    let lacking = source.all_names().filter(|name| destination.named(name).is_none());
    let suggestion = |name: &str| {
        Some(Suggestion { source: name.parse().ok()?, candidates: markets.get(&market(name))?.clone() })
    };
    lacking.filter_map(suggestion).collect()
}

/// Returns the name without a broker's prefix and suffix: `US30` for `#DJ30`, `US30.cash` and `US30m`.
fn market(name: &str) -> String {
    let word =
        name.split(|c: char| !c.is_alphanumeric() && c != ' ').find(|word| !word.is_empty()).unwrap_or(name);
    let stem = Some(word.trim_end_matches(char::is_lowercase))
        .filter(|stem| stem.len() > 3 && !stem.contains(char::is_lowercase));
    let stem = stem.unwrap_or(word).replace(' ', "").to_uppercase();
    let mut synonyms = SYNONYMS.lines().filter(|line| line.split_whitespace().any(|synonym| synonym == stem));
    synonyms.find_map(|line| line.split_whitespace().next()).map_or(stem, str::to_owned)
}

#[test]
fn suffixes_and_common_synonyms_are_suggested_and_strangers_are_not() {
    let source = super::catalog::catalog(&["EURUSD", "XAUUSD", "US30", "US 500", "BTCUSD", "GBPUSD"]);
    let destination = super::catalog::catalog(&[
        "EURUSDm", "Gold", "#DJ30", "US30.fut", "US300", "SPX500_i", "gbpusd", "BTCUSDT",
    ]);
    let found = suggest(&source, &destination).into_iter();
    let found = found.map(|one| {
        format!("{}={}", one.source, Vec::from_iter(one.candidates.iter().map(Symbol::as_str)).join("|"))
    });
    assert_eq!(
        Vec::from_iter(found),
        ["EURUSD=EURUSDm", "XAUUSD=Gold", "US30=#DJ30|US30.fut", "US 500=SPX500_i"]
    );
}
