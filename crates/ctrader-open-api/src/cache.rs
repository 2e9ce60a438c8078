//! What a session remembers about each account, and keeps current from the broker's events.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cfleet_copy_engine::{AssetId, Catalog, SymbolId};
use tokio::sync::watch;

use crate::wire;

/// The prices and the balance of one account while it is logged in. A symbol stays subscribed, so only its first quote
/// is slow.
#[derive(Default)]
pub(crate) struct Market {
    /// The latest prices, by the symbol's id.
    pub spots: HashMap<i64, watch::Sender<wire::SpotEvent>>,
    /// This changes with each of the prices.
    pub ticks: watch::Sender<()>,
    /// For each asset, the symbols that convert it to the deposit asset.
    pub chains: HashMap<AssetId, Vec<wire::LightSymbol>>,
    /// The balance as it was last read, with its version.
    pub balance: Option<RawBalance>,
}

/// A balance as the broker states it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct RawBalance {
    pub amount: i64,
    pub version: Option<i64>,
}

impl Market {
    /// Takes a new price. An event may have only the bid or only the ask.
    pub fn apply_event(&self, new: &wire::SpotEvent) {
        if let Some(spot) = self.spots.get(&new.symbol_id) {
            spot.send_modify(|spot| {
                spot.bid = new.bid.or(spot.bid);
                spot.ask = new.ask.or(spot.ask);
            });
            self.ticks.send_replace(());
        }
    }
}

/// One account's symbols as they were last read.
#[derive(Default)]
pub(crate) struct Symbols {
    pub catalog: Option<Arc<Catalog>>,
    /// How often each symbol has changed since it was read. `None` stands for a change that named no symbol.
    pub changes: BTreeMap<Option<SymbolId>, u64>,
}

impl Symbols {
    /// Records that some symbols have to be read again.
    pub fn apply_event(&mut self, event: &wire::SymbolChangedEvent) {
        if event.symbol_id.is_empty() {
            *self.changes.entry(None).or_default() += 1;
        }
        for id in &event.symbol_id {
            *self.changes.entry(Some(SymbolId(*id))).or_default() += 1;
        }
    }
}
