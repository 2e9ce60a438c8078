//! One trade as both books have it at one moment.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Destination;
use super::account::Account;
use crate::symbols::counterpart;
use crate::{
    Action, Book, Catalog, Contract, Entry, Label, Order, Pending, Position, PositionId, Protection, Side,
    Status, SymbolId, Time, Volume,
};

/// A position or a pending order, for people to see.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenPosition {
    /// The one that it is, or copies.
    pub source_position: PositionId,
    pub symbol: String,
    pub side: Side,
    /// In units of the symbol.
    pub volume: Decimal,
    pub is_pending: bool,
}

impl OpenPosition {
    pub(super) fn all(holdings: BTreeMap<PositionId, Holding>, catalog: &Catalog) -> Vec<Self> {
        let describe = |(source_position, holding): (PositionId, Holding)| {
            let position = holding.position.map(|position| (position.symbol, position.side, position.volume));
            let (symbol, side, volume) =
                position.or(holding.order.map(|order| (order.symbol, order.side, order.volume)))?;
            let symbol =
                catalog.get(symbol).map_or_else(|| symbol.0.to_string(), |contract| contract.name.clone());
            Some(Self {
                source_position,
                symbol,
                side,
                volume: volume.units(),
                is_pending: position.is_none(),
            })
        };
        holdings.into_iter().filter_map(describe).collect()
    }
}

/// What one account has of a trade.
#[derive(Clone, Copy, Default)]
pub struct Holding<'a> {
    pub position: Option<&'a Position>,
    /// A working order that opens or adds to it.
    pub order: Option<&'a Order>,
}

impl<'a> Holding<'a> {
    pub fn at_source(book: &'a Book) -> BTreeMap<PositionId, Self> {
        Self::index(book, |_, position| position)
    }

    /// Only what carries this destination's label, so nothing else is ever touched.
    pub fn at_destination(book: &'a Book, destination: &Destination) -> BTreeMap<PositionId, Self> {
        Self::index(book, |label, _| Some(Label::parse(label, destination.path)?.trade))
    }

    fn index(
        book: &'a Book,
        trade: impl Fn(&str, Option<PositionId>) -> Option<PositionId>,
    ) -> BTreeMap<PositionId, Self> {
        let mut holdings = BTreeMap::<_, Self>::new();
        for position in book.positions.values() {
            if let Some(trade) = trade(&position.label, Some(position.id)) {
                holdings.entry(trade).or_default().position.get_or_insert(position);
            }
        }
        for order in book.orders.values().filter(|order| !order.is_closing) {
            if let Some(trade) = trade(&order.label, order.position) {
                holdings.entry(trade).or_default().order.get_or_insert(order);
            }
        }
        holdings
    }

    pub fn pending(self) -> Option<(&'a Order, Pending)> {
        self.order.and_then(|order| Some((order, order.pending?)))
    }

    pub fn is_empty(self) -> bool {
        self.position.is_none() && self.order.is_none()
    }

    pub fn volume(self) -> Volume {
        self.position.map_or(Volume::ZERO, |position| position.volume)
    }

    fn symbol_and_side(self) -> Option<(SymbolId, Side)> {
        self.position
            .map(|position| (position.symbol, position.side))
            .or(self.order.map(|order| (order.symbol, order.side)))
    }
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub trade: PositionId,
    pub destination: &'a Destination,
    pub source: Holding<'a>,
    pub copy: Holding<'a>,
    pub source_account: &'a Account,
    pub copy_account: &'a Account,
}

impl<'a> View<'a> {
    pub fn source_contract(&self) -> Option<&'a Contract> {
        self.source_account.catalog()?.get(self.source.symbol_and_side()?.0)
    }

    /// That of the copy, if there is one. Else the one that the rules choose, or why there is none.
    pub fn copy_contract(&self) -> Result<&'a Contract, String> {
        let unlisted = || "The broker does not list the symbol".to_owned();
        let catalog = self.copy_account.catalog().ok_or_else(unlisted)?;
        match self.copy.symbol_and_side() {
            Some((symbol, _)) => catalog.get(symbol).ok_or_else(unlisted),
            None => {
                counterpart(self.source_contract().ok_or_else(unlisted)?, &self.destination.rules, catalog)
            }
        }
    }

    /// Whether the source is known to hold nothing that the copy could follow.
    pub fn is_orphaned(&self) -> bool {
        let sides = self.source.symbol_and_side().zip(self.copy.symbol_and_side());
        self.source_account.catalog().is_some()
            && (self.source.is_empty() || sides.is_some_and(|(source, copy)| source.1 != copy.1))
    }

    /// An entry with what the books say, for the caller to complete.
    pub fn entry(&self, action: Action, status: Status, now: Time) -> Entry {
        let side =
            self.copy.symbol_and_side().or(self.source.symbol_and_side()).map_or(Side::Buy, |(_, side)| side);
        Entry {
            destination: self.destination.id,
            trade: self.trade,
            key: None,
            revision: 1,
            is_retired: false,
            at: now,
            action,
            status,
            reason: None,
            symbol: self
                .copy_contract()
                .ok()
                .or(self.source_contract())
                .map(|contract| contract.name.clone())
                .unwrap_or_default(),
            side: if matches!(action, Action::Reduce | Action::Close) { side.opposite() } else { side },
            source_volume: self.source.volume(),
            source_at: None,
            source_price: None,
            volume: Volume::ZERO,
            before: self.copy.volume(),
            intended: self.copy.volume(),
            ratio: None,
            filled_at: None,
            price: None,
            mirrored: Some(Protection::default()),
        }
    }
}
