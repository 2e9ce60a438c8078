//! Stop losses and take profits. A position has one protective order for both.

use cfleet_ctrader_open_api::wire::{self, ExecutionType, Frame, OrderStatus, OrderType, PositionStatus};

use super::{Account, RELATIVE_SCALE, direction, is_market, is_protective};
use crate::Millis;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Levels {
    pub stop_loss: Option<f64>,
    pub take_profit: Option<f64>,
    pub is_trailing: bool,
}

impl Levels {
    pub fn of(position: &wire::Position) -> Self {
        let stop_loss = position.stop_loss;
        let take_profit = position.take_profit;
        Self { stop_loss, take_profit, is_trailing: position.trailing_stop_loss() }
    }

    pub fn is_empty(self) -> bool {
        self.stop_loss.or(self.take_profit).is_none()
    }
}

impl Account {
    /// Moves a price and the trailing stops with it. `market` is a symbol as Alpha names it. A trailing stop's move
    /// changes no timestamp.
    pub fn set_price(&mut self, market: &str, price: f64) {
        let Some(known) = self.prices.get_mut(market) else { return };
        let rise = price - std::mem::replace(known, price);
        let is_trailing = |order: &wire::Order| order.trailing_stop_loss() && order.stop_price.is_some();
        for id in self.working(|order| is_protective(order) && is_trailing(order)) {
            let mut order = self.orders[&id].clone();
            let Ok(listing) = self.listing(order.trade_data.symbol_id) else { continue };
            let Some(position) = self.positions.get_mut(&order.position_id()) else { continue };
            if listing.market == market && rise * direction(&position.trade_data) > 0.0 {
                let stop_price = listing.round(order.stop_price() + rise);
                order.stop_price = Some(stop_price);
                position.stop_loss = Some(stop_price);
                self.events.push(Frame::of(&wire::TrailingSLChangedEvent {
                    ctid_trader_account_id: self.id,
                    position_id: position.position_id,
                    order_id: id,
                    stop_price,
                    utc_last_update_timestamp: self.now,
                }));
                self.orders.insert(id, order);
            }
        }
    }

    /// When something will next happen without a request or a new price.
    pub fn next_due(&self) -> Option<Millis> {
        let working = self.working(|_| true).into_iter().map(|id| &self.orders[&id]);
        let orders = working.filter_map(|order| {
            is_market(order).then(|| self.market_order_due_at(order)).or(order.expiration_timestamp)
        });
        self.coming_levels.values().map(|(due, _)| *due).chain(orders).filter(|due| *due > self.now).min()
    }

    /// Brings the protective order into line with a fill. An opening order's distances count from its first fill.
    pub(super) fn follow_fill(&mut self, before: &wire::Position, order: &wire::Order, price: f64) {
        let id = before.position_id;
        let position = self.positions[&before.position_id].clone();
        let is_reversed = position.trade_data.trade_side != before.trade_data.trade_side;
        let is_over = is_reversed || position.position_status() == PositionStatus::Closed;
        if is_over {
            self.coming_levels.remove(&id);
        }
        self.histories.entry(id).or_default().reversals += usize::from(is_reversed);
        if before.position_status() == PositionStatus::Created {
            let level = |distance: Option<i64>, sign: f64| {
                let offset = sign * direction(&order.trade_data) * distance? as f64 / RELATIVE_SCALE;
                Some(self.listing(order.trade_data.symbol_id).ok()?.round(price + offset))
            };
            let levels = Levels {
                stop_loss: level(order.relative_stop_loss, -1.0),
                take_profit: level(order.relative_take_profit, 1.0),
                is_trailing: order.trailing_stop_loss(),
            };
            let history = self.histories.entry(id).or_default();
            history.stop_loss.came_with_order = levels.stop_loss.is_some();
            history.take_profit.came_with_order = levels.take_profit.is_some();
            if !levels.is_empty() {
                self.coming_levels.insert(id, (self.now + self.variant.protection_delay, levels));
            }
        } else if self.protective_order(id).is_some() {
            self.protect(id, if is_over { Levels::default() } else { Levels::of(&position) }, None);
        }
    }

    /// Gives one filled position the levels of its order, if that is due.
    pub(super) fn protect_filled(&mut self) -> bool {
        let due = self.coming_levels.extract_if(.., |_, (due, _)| *due <= self.now).next();
        due.map(|(id, (_, levels))| self.protect(id, levels, None)).is_some()
    }

    pub(super) fn protect(&mut self, id: i64, levels: Levels, origin: Option<String>) {
        let Levels { stop_loss, take_profit, is_trailing } = levels;
        let known = self.protective_order(id);
        let position = wire::Position {
            stop_loss,
            take_profit,
            trailing_stop_loss: Some(is_trailing),
            utc_last_update_timestamp: Some(self.now),
            ..self.positions[&id].clone()
        };
        let mut order = wire::Order {
            order_id: known.unwrap_or_else(|| self.next_id()),
            stop_price: stop_loss,
            limit_price: take_profit,
            trailing_stop_loss: Some(is_trailing),
            ..self.closing_order(&position, OrderType::StopLossTakeProfit)
        };
        self.positions.insert(id, position);
        let kind = if levels.is_empty() {
            order.set_order_status(OrderStatus::Cancelled);
            ExecutionType::OrderCancelled
        } else if known.is_some() {
            ExecutionType::OrderReplaced
        } else {
            ExecutionType::OrderAccepted
        };
        self.announce(kind, order, origin);
    }

    fn protective_order(&self, position: i64) -> Option<i64> {
        self.working(|order| is_protective(order) && order.position_id() == position).pop()
    }
}
