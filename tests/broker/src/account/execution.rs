//! What the broker does by itself: fills, stops, trailing and expiry.

use cfleet_open_api::wire::{self, DealStatus, ExecutionType, Frame, OrderStatus, OrderType, PositionStatus};

use super::{Account, RELATIVE_SCALE, direction, is_pending, is_protective};
use crate::brokers::asset_id;

const LEVERAGE: f64 = 100.0;

impl Account {
    /// Makes one deal, or ends one order. Returns false if nothing is due.
    pub fn execute(&mut self) -> bool {
        let Some(&id) = self.working(|order| self.is_due(order)).first() else { return false };
        let order = self.orders[&id].clone();
        let (position, left) =
            (&self.positions[&order.position_id()], order.trade_data.volume - order.executed_volume());
        let step = self.listing(order.trade_data.symbol_id).map_or(left, |listing| listing.step);
        if position.position_status() == PositionStatus::Closed
            || order.closing_order() && left > position.trade_data.volume
        {
            let status =
                if order.executed_volume() > 0 { OrderStatus::Cancelled } else { OrderStatus::Rejected };
            self.end(id, status, self.origins.get(&id).cloned());
        } else if order.executed_volume() > 0 && self.conditions.cancels_the_rest {
            self.end(id, OrderStatus::Cancelled, self.origins.get(&id).cloned());
        } else {
            let is_split =
                self.conditions.fills_in_parts && order.executed_volume() == 0 && !is_protective(&order);
            self.fill(order, if is_split { (left / 2 / step * step).max(step) } else { left });
        }
        true
    }

    /// `market` is a symbol as Alpha names it.
    pub fn set_price(&mut self, market: &str, price: f64) {
        let Some(known) = self.prices.get_mut(market) else { return };
        let rise = price - std::mem::replace(known, price);
        for id in self.working(|order| is_protective(order) && order.trailing_stop_loss()) {
            let mut order = self.orders[&id].clone();
            let Ok(listing) = self.listing(order.trade_data.symbol_id) else { continue };
            let Some(position) = self.positions.get_mut(&order.position_id()) else { continue };
            if listing.market == market && rise * direction(&position.trade_data) > 0.0 {
                let stop_price = listing.round(order.stop_price() + rise);
                (order.stop_price, position.stop_loss) = (Some(stop_price), Some(stop_price));
                position.utc_last_update_timestamp = Some(self.now);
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

    fn is_due(&self, order: &wire::Order) -> bool {
        let (price, sign) = (self.price(order.trade_data.symbol_id), direction(&order.trade_data));
        order.order_type() == OrderType::Market
            || order.executed_volume() > 0
            || order.limit_price.is_some_and(|limit| (limit - price) * sign >= 0.0)
            || order.stop_price.is_some_and(|stop| (price - stop) * sign >= 0.0)
    }

    fn fill(&mut self, mut order: wire::Order, volume: i64) {
        let (price, mut position) =
            (self.price(order.trade_data.symbol_id), self.positions[&order.position_id()].clone());
        let (held, is_first) =
            (position.trade_data.volume, position.position_status() == PositionStatus::Created);
        if order.closing_order() {
            self.balance += self.profit(&position, volume);
            position.trade_data.volume -= volume;
        } else {
            position.price =
                Some((position.price() * held as f64 + price * volume as f64) / (held + volume) as f64);
            position.trade_data.volume += volume;
            position.trade_data.open_timestamp.get_or_insert(self.now);
        }
        let (is_open, data) = (position.trade_data.volume > 0, &position.trade_data);
        position.used_margin = Some(
            self.in_cents(data.symbol_id, position.price() * data.volume as f64 / LEVERAGE).unsigned_abs(),
        );
        position.set_position_status(if is_open { PositionStatus::Open } else { PositionStatus::Closed });
        position.utc_last_update_timestamp = Some(self.now);
        self.positions.insert(position.position_id, position.clone());

        (order.executed_volume, order.execution_price) =
            (Some(order.executed_volume() + volume), Some(price));
        let is_whole = order.executed_volume() == order.trade_data.volume;
        order.set_order_status(if is_whole { OrderStatus::Filled } else { OrderStatus::Accepted });
        let deal = wire::Deal {
            deal_id: self.next_id(),
            order_id: order.order_id,
            position_id: position.position_id,
            volume: order.trade_data.volume,
            filled_volume: volume,
            symbol_id: order.trade_data.symbol_id,
            create_timestamp: self.now,
            execution_timestamp: self.now,
            execution_price: Some(price),
            trade_side: order.trade_data.trade_side,
            deal_status: if is_whole { DealStatus::Filled } else { DealStatus::PartiallyFilled }.into(),
        };
        self.deals.push(deal.clone());
        let kind = if is_whole { ExecutionType::OrderFilled } else { ExecutionType::OrderPartialFill };
        self.announce(kind, order.clone(), Some(deal), self.origins.get(&order.order_id).cloned());

        if is_first && order.relative_stop_loss.or(order.relative_take_profit).is_some() {
            let listing = self.listing(order.trade_data.symbol_id).ok();
            let level =
                |distance: Option<i64>, sign: f64| {
                    Some(listing?.round(
                        price + sign * direction(&order.trade_data) * distance? as f64 / RELATIVE_SCALE,
                    ))
                };
            let levels = (level(order.relative_stop_loss, -1.0), level(order.relative_take_profit, 1.0));
            self.protect(position.position_id, levels, order.trailing_stop_loss(), None);
        } else if self.protective_order(position.position_id).is_some() {
            let levels = if is_open { (position.stop_loss, position.take_profit) } else { (None, None) };
            self.protect(position.position_id, levels, position.trailing_stop_loss(), None);
        }
    }

    /// A position has one protective order for its stop loss and take profit, in that order.
    pub(super) fn protect(
        &mut self,
        id: i64,
        (stop_loss, take_profit): (Option<f64>, Option<f64>),
        is_trailing: bool,
        origin: Option<String>,
    ) {
        let trailing_stop_loss = Some(is_trailing && stop_loss.is_some());
        let position = wire::Position {
            stop_loss,
            take_profit,
            trailing_stop_loss,
            utc_last_update_timestamp: Some(self.now),
            ..self.positions[&id].clone()
        };
        let known = self.protective_order(id);
        let mut order = wire::Order {
            order_id: known.unwrap_or_else(|| self.next_id()),
            stop_price: stop_loss,
            limit_price: take_profit,
            trailing_stop_loss,
            ..self.closing_order(&position, OrderType::StopLossTakeProfit)
        };
        self.positions.insert(id, position);
        let kind = if stop_loss.or(take_profit).is_none() {
            order.set_order_status(OrderStatus::Cancelled);
            ExecutionType::OrderCancelled
        } else if known.is_some() {
            ExecutionType::OrderReplaced
        } else {
            ExecutionType::OrderAccepted
        };
        self.announce(kind, order, None, origin);
    }

    /// An order that never filled takes its placeholder with it, which then reads as closed.
    pub(super) fn end(&mut self, id: i64, status: OrderStatus, origin: Option<String>) {
        let order = wire::Order { order_status: status.into(), ..self.orders[&id].clone() };
        if let Some(position) = self.positions.get_mut(&order.position_id())
            && position.position_status() == PositionStatus::Created
        {
            position.set_position_status(PositionStatus::Closed);
        }
        let kind = match status {
            OrderStatus::Expired if is_pending(&order) => ExecutionType::OrderExpired,
            OrderStatus::Rejected => ExecutionType::OrderRejected,
            _ => ExecutionType::OrderCancelled,
        };
        self.announce(kind, order, None, origin);
    }

    /// In cents.
    pub(super) fn profit(&self, position: &wire::Position, volume: i64) -> i64 {
        let rise = self.price(position.trade_data.symbol_id) - position.price();
        self.in_cents(position.trade_data.symbol_id, rise * direction(&position.trade_data) * volume as f64)
    }

    /// From hundredths of the symbol's quote asset to those of the deposit currency.
    fn in_cents(&self, symbol: i64, mut amount: f64) -> i64 {
        let mut asset = self.listing(symbol).map_or(0, |listing| listing.assets().1);
        for link in self.chain(asset, asset_id(self.currency)) {
            let ((base, quote), price) = (link.assets(), self.price(link.id));
            (asset, amount) = if asset == base { (quote, amount * price) } else { (base, amount / price) };
        }
        amount.round() as i64
    }

    fn protective_order(&self, position: i64) -> Option<i64> {
        self.working(|order| is_protective(order) && order.position_id() == position).pop()
    }
}
