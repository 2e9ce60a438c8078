//! Groups an account's positions and orders by the trade that they belong to.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Book, Catalog, Label, Order, PathTag, Pending, Position, PositionId, Side, SymbolId, Volume};

/// An open position or a pending order, at the source or at a destination.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenPosition {
    /// The id of the source's position that this is, or that this copies.
    pub source_position: PositionId,
    /// The symbol, by this account's name for it.
    pub symbol: String,
    /// Whether it buys or sells.
    pub side: Side,
    /// The volume in units of the symbol.
    pub volume: Decimal,
    /// The volume in this account's lots. It is absent if the broker no longer lists the symbol.
    pub lots: Option<Decimal>,
    /// Whether it is an order that has not filled yet.
    pub is_pending: bool,
}

impl OpenPosition {
    pub(super) fn all(exposures: BTreeMap<PositionId, Exposure>, catalog: &Catalog) -> Vec<Self> {
        let describe = |(source_position, exposure): (PositionId, Exposure)| {
            let (id, side) = exposure.symbol_and_side()?;
            let volume = exposure
                .position
                .map(|position| position.volume)
                .or(exposure.order.map(|order| order.volume))?;
            let symbol_info = catalog.get(id);
            Some(Self {
                source_position,
                symbol: symbol_info.map_or_else(|| id.0.to_string(), |symbol_info| symbol_info.name.clone()),
                side,
                volume: volume.units(),
                lots: symbol_info.map(|symbol_info| symbol_info.lots(volume)),
                is_pending: exposure.position.is_none(),
            })
        };
        exposures.into_iter().filter_map(describe).collect()
    }
}

/// What one account has of a trade.
#[derive(Clone, Copy, Default)]
pub struct Exposure<'a> {
    pub position: Option<&'a Position>,
    /// A working order that opens or adds to it.
    pub order: Option<&'a Order>,
}

impl<'a> Exposure<'a> {
    /// Groups the source's positions and opening orders by position.
    pub fn at_source(book: &'a Book) -> BTreeMap<PositionId, Self> {
        let mut exposures = BTreeMap::<_, Self>::new();
        for position in book.positions.values() {
            exposures.entry(position.id).or_default().position = Some(position);
        }
        for (id, order) in book.orders.values().filter_map(|order| Some((order.position?, order))) {
            if !order.is_closing {
                exposures.entry(id).or_default().order.get_or_insert(order);
            }
        }
        exposures
    }

    /// Takes only what carries the path's label, so nothing else is ever touched. If a trade has a copy from before a
    /// reversal beside a later one, the earlier is taken, so that it gets closed.
    pub fn at_destination(
        book: &'a Book,
        path: PathTag,
        is_superseded: impl Fn(Label) -> bool,
    ) -> BTreeMap<PositionId, Self> {
        let mut exposures = BTreeMap::<_, Self>::new();
        for position in book.positions.values() {
            let Some(label) = Label::parse(&position.label, path) else { continue };
            let current = &mut exposures.entry(label.trade).or_default().position;
            if current.is_none() || is_superseded(label) {
                *current = Some(position);
            }
        }
        for order in book.orders.values().filter(|order| !order.is_closing) {
            if let Some(label) = Label::parse(&order.label, path) {
                exposures.entry(label.trade).or_default().order.get_or_insert(order);
            }
        }
        exposures
    }

    /// Returns the order with its terms, if it is a pending order.
    pub fn pending(self) -> Option<(&'a Order, Pending)> {
        self.order.and_then(|order| Some((order, order.pending?)))
    }

    pub fn is_empty(self) -> bool {
        self.position.is_none() && self.order.is_none()
    }

    pub fn volume(self) -> Volume {
        self.position.map_or(Volume::ZERO, |position| position.volume)
    }

    pub fn label_and_side(self) -> Option<(&'a str, Side)> {
        let position = self.position.map(|position| (&*position.label, position.side));
        position.or(self.order.map(|order| (&*order.label, order.side)))
    }

    pub fn symbol_and_side(self) -> Option<(SymbolId, Side)> {
        self.position
            .map(|position| (position.symbol, position.side))
            .or(self.order.map(|order| (order.symbol, order.side)))
    }
}
