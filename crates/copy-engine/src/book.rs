//! One hedged account's open positions and working orders.
//!
//! An event states how things stand, not what changed, and older news never replaces newer. So
//! events may be repeated, or be applied on top of a snapshot that has them already.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

use chrono::TimeDelta;
use rust_decimal::Decimal;

use crate::{Deal, Event, Order, OrderId, OrderStatus, Position, PositionId, StopLevels, Time, Volume};

/// How many closed positions and finished orders are remembered, against repeats of their events.
const MEMORY: usize = 4096;
/// How long after a fill a broker may take to show the levels that the order had.
const EXPECTED_LEVELS_TIMEOUT: TimeDelta = TimeDelta::seconds(5);
/// The same for a position whose order was not seen. It may well have no levels, and its copy waits to find out.
const UNKNOWN_LEVELS_TIMEOUT: TimeDelta = TimeDelta::milliseconds(600);

#[derive(Debug, Default)]
pub struct Book {
    pub positions: BTreeMap<PositionId, Position>,
    pub orders: BTreeMap<OrderId, Order>,
    closed: BTreeMap<PositionId, Option<Deal>>,
    finished: BTreeSet<OrderId>,
}

impl Book {
    pub fn apply(&mut self, event: &Event, now: Time) {
        match event {
            Event::Order { order, position } => {
                self.set_order(order);
                position.iter().for_each(|position| self.set_position(position, order, now));
            }
            Event::Protected { position, protection, at } => self.protect(*position, *at, |_| *protection),
            Event::Trailed { position, stop_loss, at } => {
                self.protect(*position, *at, |old| StopLevels { stop_loss: Some(*stop_loss), ..old });
            }
            Event::Transfer(_) => {}
        }
    }

    /// Whether the event tells of a fill that cannot be fitted into the book, so that only a snapshot can settle it.
    pub fn is_contradicted_by(&self, event: &Event) -> bool {
        let Event::Order { position: Some(new), .. } = event else { return false };
        match self.positions.get(&new.id) {
            // Either a snapshot has overtaken the event and the position is closed, or its opening was missed.
            None => new.origin.is_none() && new.volume > Volume::ZERO && !self.closed.contains_key(&new.id),
            Some(old) => {
                new.deal.is_none() && !is_newer(new, old) && (old.side, old.volume) != (new.side, new.volume)
            }
        }
    }

    /// Takes a snapshot that was asked for at `asked_at`, and keeps what events have told beyond it.
    pub fn replace(&mut self, positions: Vec<Position>, orders: Vec<Order>, asked_at: Time) {
        let known = std::mem::take(&mut self.positions);
        for mut position in positions.into_iter().filter(|position| !self.closed.contains_key(&position.id)) {
            let old = known.get(&position.id).filter(|old| old.side == position.side);
            if let Some(old) = old {
                (position.origin, position.opened_at) = (old.origin, old.opened_at.max(position.opened_at));
                position.reversed_at = old.reversed_at;
            }
            if let Some(old) = old.filter(|old| old.volume == position.volume) {
                (position.deal, position.grown_at, position.heard_at) =
                    (old.deal, old.grown_at, old.heard_at);
            }
            let if_new = Some(position.opened_at.min(asked_at) + UNKNOWN_LEVELS_TIMEOUT);
            let awaited = old.map_or(if_new, |old| old.awaits_levels_until).filter(|until| asked_at < *until);
            if position.protection.is_empty() && awaited.is_some() {
                position.awaits_levels_until = awaited;
                position.protection = old.map(|old| old.protection).unwrap_or_default();
            }
            self.positions.insert(position.id, position);
        }
        self.orders.clear();
        orders.iter().for_each(|order| self.set_order(order));
    }

    /// Finds the deal that brought a position to its volume. History may be behind the book or ahead.
    pub fn explain(&mut self, id: PositionId, mut deals: Vec<Deal>, is_whole: bool) {
        let Some(position) = self.positions.get_mut(&id) else { return };
        deals.sort_by_key(|deal| (deal.at, deal.id));
        // The volume is negative while the position was on the other side.
        let (mut volume, mut reversed_at, mut grown_at) =
            (Volume::ZERO, position.reversed_at, position.opened_at);
        for deal in deals {
            if deal.side == position.side {
                if volume < Volume::ZERO && is_whole {
                    reversed_at = Some(deal.at);
                }
                (volume, grown_at) = (volume + deal.volume, deal.at);
            } else {
                volume = volume - deal.volume;
            }
            if (volume == position.volume || !is_whole) && !is_older(&deal, position.deal) {
                (position.deal, position.reversed_at, position.grown_at) =
                    (Some(deal), reversed_at, grown_at);
                position.opened_at = reversed_at.unwrap_or(position.opened_at);
            }
        }
    }

    /// The margin that these positions use. A later position has a higher id.
    pub fn margin(&self, ids: impl RangeBounds<PositionId>) -> Decimal {
        self.positions.range(ids).map(|(_, position)| position.margin).sum()
    }

    pub fn closing_deal(&self, position: PositionId) -> Option<Deal> {
        *self.closed.get(&position)?
    }

    pub fn has_finished(&self, order: OrderId) -> bool {
        self.finished.contains(&order)
    }

    /// Whether the broker is working on an order that closes all or a part of the position.
    pub fn is_closing(&self, position: PositionId) -> bool {
        self.orders.values().any(|order| order.is_closing && order.position == Some(position))
    }

    /// When a snapshot should tell which levels a new position has got, since their event may be late.
    pub fn levels_due(&self) -> Option<Time> {
        self.positions.values().filter_map(|position| position.awaits_levels_until).min()
    }

    fn set_order(&mut self, order: &Order) {
        let is_news = |old: &Order| (old.updated_at, old.filled) <= (order.updated_at, order.filled);
        if order.status != OrderStatus::Working {
            self.orders.remove(&order.id);
            self.finished.insert(order.id);
            if self.finished.len() > MEMORY {
                self.finished.pop_first();
            }
        } else if !self.finished.contains(&order.id) && self.orders.get(&order.id).is_none_or(is_news) {
            self.orders.insert(order.id, order.clone());
        }
    }

    fn set_position(&mut self, new: &Position, order: &Order, now: Time) {
        if new.volume == Volume::ZERO {
            self.positions.remove(&new.id);
            self.orders.retain(|_, order| order.position != Some(new.id) || order.pending.is_some());
            if self.closed.len() >= MEMORY {
                self.closed.pop_first();
            }
            self.closed.insert(new.id, new.deal);
            return;
        }
        let old = self.positions.get(&new.id);
        if self.closed.contains_key(&new.id) || !old.map_or(new.origin.is_some(), |old| is_newer(new, old)) {
            return;
        }
        let filled_at = new.deal.map_or(new.updated_at, |deal| deal.at);
        let mut position = Position { heard_at: Some(now), grown_at: filled_at, ..new.clone() };
        match old.filter(|old| old.side == new.side) {
            // A fill's event may leave out the levels, which have events of their own.
            Some(old) => {
                (position.protection, position.awaits_levels_until) =
                    (old.protection, old.awaits_levels_until);
                (position.origin, position.opened_at) = (old.origin.or(new.origin), old.opened_at);
                position.reversed_at = old.reversed_at;
                if !new.deal.map_or(new.volume > old.volume, |deal| deal.side == new.side) {
                    position.grown_at = old.grown_at;
                }
                if new.origin.is_some() && old.awaits_levels_until.is_some() {
                    expect_levels(&mut position, order, now);
                }
            }
            None if old.is_none() && !new.protection.is_empty() => {}
            // The position is new, or it has been reversed and the levels of its other side mean nothing any more.
            None => {
                (position.origin, position.opened_at) = (Some(order.kind), filled_at);
                position.reversed_at = old.and(new.deal).map(|deal| deal.at);
                expect_levels(&mut position, order, now);
            }
        }
        self.positions.insert(new.id, position);
    }

    fn protect(&mut self, id: PositionId, at: Time, change: impl FnOnce(StopLevels) -> StopLevels) {
        if let Some(position) = self.positions.get_mut(&id).filter(|position| position.updated_at <= at) {
            (position.protection, position.updated_at) = (change(position.protection), at);
            position.awaits_levels_until = None;
        }
    }
}

/// The first fill's event has no levels, but its order says what they will be.
fn expect_levels(position: &mut Position, order: &Order, now: Time) {
    position.protection = position.price.map(|price| order.levels_from(price)).unwrap_or_default();
    position.awaits_levels_until = (!position.protection.is_empty()).then(|| now + EXPECTED_LEVELS_TIMEOUT);
}

/// Within one millisecond, only deals tell the order of two fills.
fn is_newer(new: &Position, old: &Position) -> bool {
    match &new.deal {
        Some(deal) => old.updated_at <= new.updated_at && !is_older(deal, old.deal),
        None => old.updated_at < new.updated_at && (old.side, old.volume) != (new.side, new.volume),
    }
}

fn is_older(deal: &Deal, than: Option<Deal>) -> bool {
    than.is_some_and(|other| (deal.at, deal.id) < (other.at, other.id))
}
