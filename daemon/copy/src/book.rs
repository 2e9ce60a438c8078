//! One hedged account's open positions and working orders.
//!
//! An event states how things stand, not what changed, and older news never replaces newer. So
//! events may be repeated, or be applied on top of a snapshot that has them already.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

use cfleet_types::keyword;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{DealId, OrderId, PositionId, Price, Side, SymbolId, Time, Volume};

/// How many closed positions and finished orders are remembered, against repeats of their events.
const MEMORY: usize = 4096;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protection {
    pub stop_loss: Option<Price>,
    pub take_profit: Option<Price>,
    pub is_trailing: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Position {
    pub id: PositionId,
    pub symbol: SymbolId,
    pub side: Side,
    /// Zero once it is closed.
    pub volume: Volume,
    /// The average of its entries.
    pub price: Option<Price>,
    /// In the deposit currency.
    pub margin: Decimal,
    pub label: String,
    /// Of the order that opened it. A snapshot does not say.
    pub origin: Option<OrderType>,
    pub protection: Protection,
    pub opened_at: Time,
    pub updated_at: Time,
    /// The deal that brought it to this volume. A snapshot does not say.
    pub deal: Option<Deal>,
    /// When it last grew, as far as is known.
    pub grown_at: Time,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Deal {
    pub id: DealId,
    pub side: Side,
    pub volume: Volume,
    pub price: Option<Price>,
    pub at: Time,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Order {
    pub id: OrderId,
    pub kind: OrderType,
    /// A pending order has its position's id before it fills.
    pub position: Option<PositionId>,
    pub symbol: SymbolId,
    pub side: Side,
    pub volume: Volume,
    pub filled: Volume,
    pub fill_price: Option<Price>,
    pub status: OrderStatus,
    pub is_closing: bool,
    pub label: String,
    /// `None` for a market order.
    pub pending: Option<Pending>,
    pub created_at: Time,
    pub updated_at: Time,
}

keyword! {
    OrderType { Market = "market", MarketRange = "marketRange", Limit = "limit", Stop = "stop", StopLimit = "stopLimit" }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OrderStatus {
    Working,
    Filled,
    Rejected,
    Cancelled,
    Expired,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pending {
    pub trigger: Trigger,
    pub price: Price,
    pub protection: Protection,
    pub expires_at: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trigger {
    Limit,
    Stop,
    /// The range is in steps of the symbol's last digit.
    StopLimit {
        range: i64,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// A fill comes with the position as it left it, and that with its deal.
    Order {
        order: Box<Order>,
        position: Option<Box<Position>>,
    },
    Protected {
        position: PositionId,
        protection: Protection,
        at: Time,
    },
    Trailed {
        position: PositionId,
        stop_loss: Price,
        at: Time,
    },
}

#[derive(Debug, Default)]
pub struct Book {
    pub positions: BTreeMap<PositionId, Position>,
    pub orders: BTreeMap<OrderId, Order>,
    closed: BTreeMap<PositionId, Option<Deal>>,
    finished: BTreeSet<OrderId>,
}

impl Book {
    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Order { order, position } => {
                self.set_order(order);
                position.iter().for_each(|position| self.set_position(position));
            }
            Event::Protected { position, protection, at } => self.protect(*position, *at, |_| *protection),
            Event::Trailed { position, stop_loss, at } => {
                self.protect(*position, *at, |old| Protection { stop_loss: Some(*stop_loss), ..old });
            }
        }
    }

    /// Whether the event is a later deal of a position that is not here. Either a snapshot has
    /// overtaken it and the position is closed, or something was missed.
    pub fn is_puzzled_by(&self, event: &Event) -> bool {
        matches!(event, Event::Order { position: Some(position), .. } if self.lacks_start_of(position))
    }

    pub fn replace(&mut self, positions: Vec<Position>, orders: Vec<Order>) {
        let known = std::mem::take(&mut self.positions);
        for mut position in positions.into_iter().filter(|position| !self.closed.contains_key(&position.id)) {
            if let Some(old) = known.get(&position.id).filter(|old| old.volume == position.volume) {
                (position.deal, position.grown_at) = (old.deal, old.grown_at);
            }
            position.origin = known.get(&position.id).and_then(|old| old.origin);
            self.positions.insert(position.id, position);
        }
        self.orders.clear();
        orders.iter().for_each(|order| self.set_order(order));
    }

    /// Finds the deal that brought a position to its volume. History may be behind the book or ahead.
    pub fn explain(&mut self, id: PositionId, mut deals: Vec<Deal>, is_whole: bool) {
        let Some(position) = self.positions.get_mut(&id) else { return };
        deals.sort_by_key(|deal| (deal.at, deal.id));
        let (mut volume, mut grown_at) = (Volume::ZERO, position.opened_at);
        for deal in deals {
            if deal.side == position.side {
                (volume, grown_at) = (volume + deal.volume, deal.at);
            } else {
                volume = volume - deal.volume;
            }
            if (volume == position.volume || !is_whole) && !is_older(&deal, position.deal) {
                (position.deal, position.grown_at) = (Some(deal), grown_at);
            }
        }
    }

    /// What these positions use. A later position has a higher id.
    pub fn margin(&self, ids: impl RangeBounds<PositionId>) -> Decimal {
        self.positions.range(ids).map(|(_, position)| position.margin).sum()
    }

    pub fn closing_deal(&self, position: PositionId) -> Option<Deal> {
        *self.closed.get(&position)?
    }

    fn lacks_start_of(&self, new: &Position) -> bool {
        let is_later = new.deal.is_some_and(|deal| (deal.side, deal.volume) != (new.side, new.volume));
        let is_known = self.positions.contains_key(&new.id) || self.closed.contains_key(&new.id);
        is_later && new.volume > Volume::ZERO && !is_known
    }

    fn set_order(&mut self, order: &Order) {
        if order.status != OrderStatus::Working {
            self.orders.remove(&order.id);
            self.finished.insert(order.id);
            if self.finished.len() > MEMORY {
                self.finished.pop_first();
            }
        } else if !self.finished.contains(&order.id)
            && self
                .orders
                .get(&order.id)
                .is_none_or(|old| (old.updated_at, old.filled) <= (order.updated_at, order.filled))
        {
            self.orders.insert(order.id, order.clone());
        }
    }

    fn set_position(&mut self, new: &Position) {
        if new.volume == Volume::ZERO {
            self.positions.remove(&new.id);
            if self.closed.len() >= MEMORY {
                self.closed.pop_first();
            }
            self.closed.insert(new.id, new.deal);
        } else if !self.closed.contains_key(&new.id) && !self.lacks_start_of(new) {
            let position = self.positions.entry(new.id).or_insert_with(|| new.clone());
            let Some(deal) = new.deal.filter(|deal| !is_older(deal, position.deal)) else { return };
            if position.updated_at <= new.updated_at {
                // A fill's event may leave out the protection, which has events of its own.
                let grown_at = if deal.side == new.side { deal.at } else { position.grown_at };
                let (protection, origin) = (position.protection, position.origin.or(new.origin));
                *position = Position { protection, origin, grown_at, ..new.clone() };
            }
        }
    }

    fn protect(&mut self, id: PositionId, at: Time, change: impl FnOnce(Protection) -> Protection) {
        if let Some(position) = self.positions.get_mut(&id).filter(|position| position.updated_at <= at) {
            (position.protection, position.updated_at) = (change(position.protection), at);
        }
    }
}

fn is_older(deal: &Deal, than: Option<Deal>) -> bool {
    than.is_some_and(|other| (deal.at, deal.id) < (other.at, other.id))
}
