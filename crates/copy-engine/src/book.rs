//! One hedged account's open positions and working orders.
//!
//! An event states how things stand, not what changed, and an older state never replaces a newer one. So events may be
//! repeated, or be applied on top of a snapshot that already includes them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

use chrono::TimeDelta;
use rust_decimal::Decimal;

use crate::{Deal, Event, Order, OrderId, OrderStatus, Position, PositionId, StopLevels, Time, Volume};

/// How many closed positions and finished orders are remembered, so that a repeated event does not revive them.
const MAX_REMEMBERED: usize = 4096;
/// How long after a fill a broker may take to show the levels that the order had.
const EXPECTED_LEVELS_TIMEOUT: TimeDelta = TimeDelta::seconds(5);
/// How long levels are awaited for a position whose order was not seen. It is short, because the position may well have
/// no levels, and its copy waits to find out.
const UNKNOWN_LEVELS_TIMEOUT: TimeDelta = TimeDelta::milliseconds(600);

/// What one account has open, as far as its events and snapshots show.
#[derive(Debug, Default)]
pub struct Book {
    /// The open positions.
    pub positions: BTreeMap<PositionId, Position>,
    /// The working orders, which the broker has accepted and not yet ended.
    pub orders: BTreeMap<OrderId, Order>,
    /// The positions that were closed recently, each with its closing deal if that is known.
    closed: BTreeMap<PositionId, Option<Deal>>,
    /// The orders that ended recently.
    finished: BTreeSet<OrderId>,
}

impl Book {
    /// Takes an event that arrived at `now`, unless the book already has a newer state.
    pub fn apply(&mut self, event: &Event, now: Time) {
        match event {
            Event::Order { order, position } => {
                self.set_order(order);
                if let Some(position) = position {
                    self.set_position(position, order, now);
                }
            }
            Event::Protected { position, protection, at } => self.protect(*position, *at, |_| *protection),
            Event::Trailed { position, stop_loss, at } => {
                self.protect(*position, *at, |old| StopLevels { stop_loss: Some(*stop_loss), ..old });
            }
            Event::Transfer(_) => {}
        }
    }

    /// Whether the event reports a fill that does not fit into the book, so that only a snapshot can settle it.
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

    /// Takes a snapshot that was asked for at `asked_at`, and keeps the details that only events provide.
    pub fn replace(&mut self, positions: Vec<Position>, orders: Vec<Order>, asked_at: Time) {
        let known = std::mem::take(&mut self.positions);
        for mut position in positions.into_iter().filter(|position| !self.closed.contains_key(&position.id)) {
            let old = known.get(&position.id).filter(|old| old.side == position.side);
            if let Some(old) = old {
                position.origin = old.origin;
                position.opened_at = old.opened_at.max(position.opened_at);
                position.reversed_at = old.reversed_at;
            }
            if let Some(old) = old.filter(|old| old.volume == position.volume) {
                position.deal = old.deal;
                position.grown_at = old.grown_at;
                position.received_at = old.received_at;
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

    /// Finds the deal that brought a position to its volume. The history may be behind the book or ahead of it.
    ///
    /// `is_complete` says whether `deals` are all of the position's deals. If they are not, the latest one is taken.
    pub fn explain(&mut self, id: PositionId, mut deals: Vec<Deal>, is_complete: bool) {
        let Some(position) = self.positions.get_mut(&id) else { return };
        deals.sort_by_key(|deal| (deal.at, deal.id));
        // The volume is negative while the position was on the other side.
        let mut volume = Volume::ZERO;
        let mut reversed_at = position.reversed_at;
        let mut grown_at = position.opened_at;
        for deal in deals {
            if deal.side == position.side {
                if volume < Volume::ZERO && is_complete {
                    reversed_at = Some(deal.at);
                }
                volume = volume + deal.volume;
                grown_at = deal.at;
            } else {
                volume = volume - deal.volume;
            }
            if (volume == position.volume || !is_complete) && !is_older(&deal, position.deal) {
                position.deal = Some(deal);
                position.reversed_at = reversed_at;
                position.grown_at = grown_at;
                position.opened_at = reversed_at.unwrap_or(position.opened_at);
            }
        }
    }

    /// Returns the margin that the positions in this range of ids use. A later position has a higher id.
    pub fn margin(&self, ids: impl RangeBounds<PositionId>) -> Decimal {
        self.positions.range(ids).map(|(_, position)| position.margin).sum()
    }

    /// Returns the deal that closed a position, if an event reported it recently.
    pub fn closing_deal(&self, position: PositionId) -> Option<Deal> {
        *self.closed.get(&position)?
    }

    /// Whether the order is known to have ended recently.
    pub fn has_finished(&self, order: OrderId) -> bool {
        self.finished.contains(&order)
    }

    /// Whether the broker is working on an order that closes all or a part of the position.
    pub fn is_closing(&self, position: PositionId) -> bool {
        self.orders.values().any(|order| order.is_closing && order.position == Some(position))
    }

    /// Returns when a snapshot should be read to find a new position's levels, since their event may be late.
    pub fn levels_due(&self) -> Option<Time> {
        self.positions.values().filter_map(|position| position.awaits_levels_until).min()
    }

    fn set_order(&mut self, order: &Order) {
        let is_new = |old: &Order| (old.updated_at, old.filled) <= (order.updated_at, order.filled);
        if order.status != OrderStatus::Working {
            self.orders.remove(&order.id);
            self.finished.insert(order.id);
            if self.finished.len() > MAX_REMEMBERED {
                self.finished.pop_first();
            }
        } else if !self.finished.contains(&order.id) && self.orders.get(&order.id).is_none_or(is_new) {
            self.orders.insert(order.id, order.clone());
        }
    }

    fn set_position(&mut self, new: &Position, order: &Order, now: Time) {
        if new.volume == Volume::ZERO {
            self.positions.remove(&new.id);
            self.orders.retain(|_, order| order.position != Some(new.id) || order.pending.is_some());
            if self.closed.len() >= MAX_REMEMBERED {
                self.closed.pop_first();
            }
            self.closed.insert(new.id, new.deal);
            return;
        }
        let old = self.positions.get(&new.id);
        // A position that the book lacks is taken only from the event of its first fill.
        let is_current = old.map_or(new.origin.is_some(), |old| is_newer(new, old));
        if self.closed.contains_key(&new.id) || !is_current {
            return;
        }
        let filled_at = new.deal.map_or(new.updated_at, |deal| deal.at);
        let mut position = Position { received_at: Some(now), grown_at: filled_at, ..new.clone() };
        match old.filter(|old| old.side == new.side) {
            // A fill's event may leave out the levels, which have events of their own.
            Some(old) => {
                position.protection = old.protection;
                position.awaits_levels_until = old.awaits_levels_until;
                position.origin = old.origin.or(new.origin);
                position.opened_at = old.opened_at;
                position.reversed_at = old.reversed_at;
                let has_grown = new.deal.map_or(new.volume > old.volume, |deal| deal.side == new.side);
                if !has_grown {
                    position.grown_at = old.grown_at;
                }
                if new.origin.is_some() && old.awaits_levels_until.is_some() {
                    expect_levels(&mut position, order, now);
                }
            }
            None if old.is_none() && !new.protection.is_empty() => {}
            // The position is new, or it has been reversed and the levels of its other side mean nothing any more.
            None => {
                position.origin = Some(order.kind);
                position.opened_at = filled_at;
                position.reversed_at = old.and(new.deal).map(|deal| deal.at);
                expect_levels(&mut position, order, now);
            }
        }
        self.positions.insert(new.id, position);
    }

    /// Changes a position's levels, unless the position has been updated since `at`.
    fn protect(&mut self, id: PositionId, at: Time, change: impl FnOnce(StopLevels) -> StopLevels) {
        if let Some(position) = self.positions.get_mut(&id).filter(|position| position.updated_at <= at) {
            position.protection = change(position.protection);
            position.updated_at = at;
            position.awaits_levels_until = None;
        }
    }
}

/// Takes a position's levels from its order, because the event of the first fill does not have them.
fn expect_levels(position: &mut Position, order: &Order, now: Time) {
    position.protection = position.price.map(|price| order.levels_from(price)).unwrap_or_default();
    position.awaits_levels_until = (!position.protection.is_empty()).then(|| now + EXPECTED_LEVELS_TIMEOUT);
}

/// Whether `new` is a later state than `old`. Within one millisecond, only the deals show which fill came first.
fn is_newer(new: &Position, old: &Position) -> bool {
    match &new.deal {
        Some(deal) => old.updated_at <= new.updated_at && !is_older(deal, old.deal),
        None => old.updated_at < new.updated_at && (old.side, old.volume) != (new.side, new.volume),
    }
}

fn is_older(deal: &Deal, than: Option<Deal>) -> bool {
    than.is_some_and(|other| (deal.at, deal.id) < (other.at, other.id))
}
