//! One trade as both books have it at one moment.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::account::Account;
use super::filter::{Objection, skip};
use super::{Destination, Round};
use crate::symbols::counterpart;
use crate::{
    Action, Aspect, Book, Catalog, Cause, Contract, Entry, Label, LockOut, Order, Pending, Position,
    PositionId, Price, Protection, Quote, Side, Status, SymbolId, Time, Trigger, Volume,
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

    pub fn label_and_side(self) -> Option<(&'a str, Side)> {
        let position = self.position.map(|position| (&*position.label, position.side));
        position.or(self.order.map(|order| (&*order.label, order.side)))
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
    pub is_reversed: bool,
    /// The volume of a copy that exists only in the journal.
    pub shadow: Option<Volume>,
    pub lock_out: Option<&'a LockOut>,
    /// Whether an order for some trade at this destination awaits its outcome.
    pub is_sending: bool,
}

impl<'a> View<'a> {
    pub fn source_contract(&self) -> Option<&'a Contract> {
        self.source_account.catalog()?.get(self.source.symbol_and_side()?.0)
    }

    /// That of the copy, if there is one. Else the one that the rules choose, or why there is none.
    pub fn copy_contract(&self) -> Result<&'a Contract, Objection> {
        let unlisted = || skip(Cause::Symbol, "The broker does not list the symbol");
        let catalog = self.copy_account.catalog().ok_or_else(unlisted)?;
        match self.copy.symbol_and_side() {
            Some((symbol, _)) => catalog.get(symbol).ok_or_else(unlisted),
            None => {
                counterpart(self.source_contract().ok_or_else(unlisted)?, &self.destination.rules, catalog)
                    .map_err(|reason| skip(Cause::Symbol, reason))
            }
        }
    }

    pub fn quote(&self, round: &mut Round) -> Option<Quote> {
        self.copy_account.quote(self.destination.id, self.copy_contract().ok()?.id, round)
    }

    /// The levels that the source's position gives its copy, without those that are left to its owner.
    pub fn protection(&self) -> Option<Protection> {
        let source = self.source.position?.protection;
        let mut protection = self.copy_contract().ok()?.protection(self.mirrored(source));
        if self.keeps_own_stop() {
            protection.stop_loss = None;
        }
        Some(protection)
    }

    /// With the levels that are left to the copy's owner.
    pub fn with_own_levels(&self, mirrored: Protection, own: Protection) -> Protection {
        let stop = if self.keeps_own_stop() { own } else { mirrored };
        let target = if self.destination.rules.ignores(Aspect::TakeProfit) { own } else { mirrored };
        Protection { take_profit: target.take_profit, ..stop }
    }

    /// What the source's pending order comes to at the destination.
    pub fn terms(&self) -> Option<Pending> {
        let (_, source) = self.source.pending()?;
        let terms = Pending {
            trigger: match source.trigger {
                same if !self.is_reversed => same,
                Trigger::Limit => Trigger::Stop,
                Trigger::Stop | Trigger::StopLimit { .. } => Trigger::Limit,
            },
            protection: self.mirrored(source.protection),
            expires_at: source.expires_at.filter(|_| !self.destination.rules.ignores(Aspect::Expiry)),
            ..source
        };
        Some(self.copy_contract().ok()?.terms(terms, self.source_contract()?))
    }

    /// The level that would stop the copy out, and how far that is from the source's entry, if it is a loss.
    pub fn stop_and_distance(&self) -> Option<(Price, Price)> {
        let pending = self.source.pending().map(|(_, terms)| (Some(terms.price), terms.protection));
        let position = self.source.position.map(|position| (position.price, position.protection));
        let (entry, levels) = position.or(pending)?;
        let stop = if self.is_reversed { levels.take_profit } else { levels.stop_loss };
        Some((stop?, self.side()?.signed(entry?.checked_sub(stop?)?)))
            .filter(|(_, distance)| *distance > Price::ZERO)
    }

    fn mirrored(&self, source: Protection) -> Protection {
        let follows = |aspect| !self.destination.rules.ignores(aspect);
        let Protection { stop_loss, take_profit, is_trailing } = source;
        let (stop_loss, take_profit) =
            if self.is_reversed { (take_profit, stop_loss) } else { (stop_loss, take_profit) };
        Protection {
            stop_loss: stop_loss.filter(|_| follows(Aspect::StopLoss)),
            take_profit: take_profit.filter(|_| follows(Aspect::TakeProfit)),
            is_trailing: is_trailing && !self.is_reversed && follows(Aspect::Trailing),
        }
    }

    /// A trailing stop that is ignored gives the copy its first level, and then moves without it.
    fn keeps_own_stop(&self) -> bool {
        let rules = &self.destination.rules;
        let is_trailing =
            !self.is_reversed && self.source.position.is_some_and(|source| source.protection.is_trailing);
        let has_stop = self.copy.position.is_some_and(|copy| copy.protection.stop_loss.is_some());
        rules.ignores(Aspect::StopLoss) || rules.ignores(Aspect::Trailing) && is_trailing && has_stop
    }

    /// The one that a copy of the source should have.
    fn side(&self) -> Option<Side> {
        self.source.symbol_and_side().map(|(_, side)| if self.is_reversed { side.opposite() } else { side })
    }

    /// Whether the source is known to hold nothing that the copy could follow.
    pub fn is_orphaned(&self) -> bool {
        let sides = self.side().zip(self.copy.symbol_and_side());
        self.source_account.catalog().is_some()
            && (self.source.is_empty() || sides.is_some_and(|(wanted, copy)| wanted != copy.1))
    }

    /// An entry with what the books say, for the caller to complete.
    pub fn entry(&self, action: Action, status: Status, now: Time) -> Entry {
        let side = self.copy.symbol_and_side().map(|(_, side)| side).or(self.side()).unwrap_or(Side::Buy);
        let contract = self.copy_contract().ok().or(self.source_contract());
        let held = self.shadow.unwrap_or(self.copy.volume());
        Entry {
            destination: self.destination.id,
            trade: self.trade,
            key: None,
            revision: 1,
            is_retired: false,
            at: now,
            action,
            status,
            cause: None,
            reason: None,
            symbol: contract.map(|contract| contract.name.clone()).unwrap_or_default(),
            pip: contract.map(|contract| contract.pip),
            is_reversed: self.is_reversed,
            order_type: None,
            ordered: Volume::ZERO,
            side: if matches!(action, Action::Reduce | Action::Close) { side.opposite() } else { side },
            source_volume: self.source.volume(),
            source_at: None,
            source_price: None,
            volume: Volume::ZERO,
            before: held,
            intended: held,
            ratio: None,
            filled_at: None,
            price: None,
            mirrored: Some(Protection::default()),
        }
    }
}
