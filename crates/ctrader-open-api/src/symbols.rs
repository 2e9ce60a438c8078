//! Reads an account's symbols. They are read once for each connection, and after that only those that change.

use std::collections::HashMap;
use std::sync::Arc;

use cfleet_copy_engine::{Catalog, SymbolInfo};
use cfleet_runtime::lock;

use crate::cache::Symbols;
use crate::rate_limiter::Priority;
use crate::{Account, Result, translate, wire};

const SYMBOLS_PER_REQUEST: usize = 500;

impl Account {
    /// Returns the account's symbols, after reading those that are new to this connection or have changed.
    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        let (known, changes) = self.symbols(|symbols| (symbols.catalog.clone(), symbols.changes.clone()));
        // This gives `None` if a change names no symbol or an unknown one, and then all are read again.
        let changed_in = |known: &Catalog| {
            changes.keys().map(|id| known.get((*id)?).map(listing)).collect::<Option<Vec<_>>>()
        };
        let catalog = match known.and_then(|known| Some((changed_in(&known)?, known))) {
            Some((_, known)) if changes.is_empty() => return Ok(known),
            Some((changed, known)) => {
                known.symbol_infos().cloned().chain(self.symbol_infos(changed).await?).collect()
            }
            None => {
                let request = wire::SymbolsListReq { ctid_trader_account_id: self.id.0 };
                let list: wire::SymbolsListRes = self.ask(Priority::Read, &request).await?;
                Catalog::from_iter(self.symbol_infos(list.symbol).await?)
            }
        };
        Ok(self.symbols(|symbols| {
            // A symbol that has changed again meanwhile is read again the next time.
            symbols.changes.retain(|id, count| changes.get(id) != Some(count));
            symbols.catalog.insert(Arc::new(catalog)).clone()
        }))
    }

    /// Returns the catalog as it was last read, for what must not wait for changes to be read.
    pub(crate) async fn known_catalog(&self) -> Result<Arc<Catalog>> {
        match self.symbols(|symbols| symbols.catalog.clone()) {
            Some(known) => Ok(known),
            None => self.catalog().await,
        }
    }

    /// Reads the details of these symbols.
    async fn symbol_infos(&self, listed: Vec<wire::LightSymbol>) -> Result<Vec<SymbolInfo>> {
        let names: HashMap<_, _> = listed.iter().map(|symbol| (symbol.symbol_id, symbol)).collect();
        let mut symbol_infos = Vec::new();
        for chunk in listed.chunks(SYMBOLS_PER_REQUEST) {
            let symbol_id = chunk.iter().map(|symbol| symbol.symbol_id).collect();
            let request = wire::SymbolByIdReq { ctid_trader_account_id: self.id.0, symbol_id };
            let details: wire::SymbolByIdRes = self.ask(Priority::Read, &request).await?;
            let details = details.symbol.iter();
            symbol_infos.extend(
                details.filter_map(|symbol| translate::symbol_info(names.get(&symbol.symbol_id)?, symbol)),
            );
        }
        Ok(symbol_infos)
    }

    fn symbols<T>(&self, work: impl FnOnce(&mut Symbols) -> T) -> T {
        work(lock(&self.session.symbols).entry(self.id).or_default())
    }
}

/// Returns the symbol as the broker's list has it.
fn listing(symbol_info: &SymbolInfo) -> wire::LightSymbol {
    wire::LightSymbol {
        symbol_id: symbol_info.id.0,
        symbol_name: Some(symbol_info.name.clone()),
        quote_asset_id: symbol_info.quote_asset.map(|asset| asset.0),
        ..Default::default()
    }
}
