//! What the broker does by itself with orders: it fills, rejects and cancels them.

use cfleet_ctrader_open_api::wire::{
    self, DealStatus, ExecutionType, Frame, OrderStatus, OrderType, PositionStatus,
};

use super::{Account, direction, is_market, is_pending, is_protective};

use crate::Millis;

const LEVERAGE: f64 = 100.0;

impl Account {
    /// Makes one deal, ends one order, or protects one position. Returns false if nothing is due.
    pub fn execute(&mut self) -> bool {
        if self.protect_filled() {
            return true;
        }
        let Some(&id) = self.working(|order| self.is_due(order)).first() else { return false };
        let order = self.orders[&id].clone();
        let origin = self.origins.get(&id).cloned();
        let position = &self.positions[&order.position_id()];
        let filled = order.executed_volume();
        let left = order.trade_data.volume - order.executed_volume();
        let is_void = position.position_status() == PositionStatus::Closed
            || order.closing_order() && (left > position.trade_data.volume || !is_against(&order, position));
        let refusal = self.conditions.late_refusal.clone().filter(|_| origin.is_some() && is_market(&order));
        if is_void && filled == 0 {
            self.reject(id, "POSITION_NOT_OPEN");
        } else if let Some(code) = refusal.filter(|_| filled == 0) {
            self.reject(id, &code);
        } else if is_void || self.misses_range(&order) || filled > 0 && self.conditions.cancels_the_rest {
            self.end(id, OrderStatus::Cancelled, origin);
        } else {
            let step = self.listing(order.trade_data.symbol_id).map_or(left, |listing| listing.step);
            let is_split = self.conditions.fills_in_parts && filled == 0 && !is_protective(&order);
            self.fill(order, if is_split { (left / 2 / step * step).max(step) } else { left });
        }
        true
    }

    fn is_due(&self, order: &wire::Order) -> bool {
        let price = self.entry_price(&order.trade_data);
        let sign = direction(&order.trade_data);
        is_market(order) && self.market_order_due_at(order) <= self.now
            || order.executed_volume() > 0
            || order.limit_price.is_some_and(|limit| (limit - price) * sign >= 0.0)
            || order.stop_price.is_some_and(|stop| (price - stop) * sign >= 0.0)
    }

    pub(super) fn market_order_due_at(&self, order: &wire::Order) -> Millis {
        let delay = if self.origins.contains_key(&order.order_id) { self.conditions.fill_delay } else { 0 };
        order.trade_data.open_timestamp() + delay
    }

    fn fill_price(&self, order: &wire::Order) -> f64 {
        let points = if is_market(order) { self.conditions.slippage_points as f64 } else { 0.0 };
        let data = &order.trade_data;
        self.moved(data.symbol_id, self.entry_price(data), points * direction(data))
    }

    fn misses_range(&self, order: &wire::Order) -> bool {
        let Ok(listing) = self.listing(order.trade_data.symbol_id) else { return false };
        let worse_by = (self.fill_price(order) - order.base_slippage_price()) * direction(&order.trade_data);
        let points = (worse_by / listing.point()).round() as i64;
        let range = order.slippage_in_points();
        order.order_type() == OrderType::MarketRange
            && (points > range || self.variant.has_two_sided_range && points < -range)
    }

    fn fill(&mut self, mut order: wire::Order, volume: i64) {
        let price = self.fill_price(&order);
        let before = self.positions[&order.position_id()].clone();
        let closed = if is_against(&order, &before) { volume.min(before.trade_data.volume) } else { 0 };
        let close_position_detail = is_against(&order, &before).then(|| self.realize(&before, closed, price));
        self.charge_opening(&before, volume - closed);
        let position = self.after_fill(&before, &order, volume, price);
        self.positions.insert(position.position_id, position.clone());

        order.executed_volume = Some(order.executed_volume() + volume);
        order.execution_price = Some(price);
        let is_whole = order.executed_volume() == order.trade_data.volume;
        let deal = wire::Deal {
            filled_volume: volume,
            execution_price: Some(price),
            commission: Some(self.on_wire(self.commission(order.trade_data.symbol_id, volume))),
            close_position_detail,
            ..self.new_deal(&order, if is_whole { DealStatus::Filled } else { DealStatus::PartiallyFilled })
        };
        self.deals.push(deal.clone());
        self.announce_fill(order.clone(), deal);
        self.follow_fill(&before, &order, price);
    }

    fn new_deal(&mut self, order: &wire::Order, status: DealStatus) -> wire::Deal {
        wire::Deal {
            deal_id: self.next_id(),
            order_id: order.order_id,
            position_id: order.position_id(),
            volume: order.trade_data.volume,
            symbol_id: order.trade_data.symbol_id,
            create_timestamp: self.now,
            execution_timestamp: self.now,
            trade_side: order.trade_data.trade_side,
            deal_status: status.into(),
            money_digits: Some(self.money_digits()),
            ..Default::default()
        }
    }

    /// Returns the position after a fill. An order against it that is larger than it turns it round, under the same id.
    fn after_fill(
        &self,
        before: &wire::Position,
        order: &wire::Order,
        volume: i64,
        price: f64,
    ) -> wire::Position {
        let mut position = before.clone();
        let existing = before.trade_data.volume;
        let data = &mut position.trade_data;
        if !is_against(order, before) {
            position.price =
                Some((before.price() * existing as f64 + price * volume as f64) / (existing + volume) as f64);
            data.volume += volume;
            data.open_timestamp.get_or_insert(self.now);
        } else if volume <= existing {
            data.volume -= volume;
        } else {
            data.trade_side = order.trade_data.trade_side;
            data.volume = volume - existing;
            position.price = Some(price);
            if self.variant.reopens_on_reversal {
                data.open_timestamp = Some(self.now);
            }
        }
        let symbol = data.symbol_id;
        let left = data.volume;
        let margin = self.in_cents(symbol, position.price() * left as f64 / LEVERAGE);
        position.used_margin = Some(self.on_wire(margin).unsigned_abs());
        position.money_digits = Some(self.money_digits());
        position.set_position_status(if left > 0 { PositionStatus::Open } else { PositionStatus::Closed });
        position.utc_last_update_timestamp = Some(self.now);
        position
    }

    fn announce_fill(&mut self, mut order: wire::Order, deal: wire::Deal) {
        let origin = self.origins.get(&order.order_id).cloned();
        let variant = self.variant.clone();
        let is_whole = order.executed_volume() == order.trade_data.volume;
        let is_last = self.conditions.cancels_the_rest && variant.tells_fill_in_cancellation;
        let (kind, status) = match (is_whole, is_last) {
            (true, _) => (ExecutionType::OrderFilled, OrderStatus::Filled),
            (false, true) => (ExecutionType::OrderCancelled, OrderStatus::Cancelled),
            (false, false) => (ExecutionType::OrderPartialFill, OrderStatus::Accepted),
        };
        order.set_order_status(status);
        let mut event = self.record(kind, order);
        if kind != ExecutionType::OrderCancelled || variant.has_deal_in_cancellation {
            event.deal = Some(deal);
        }
        if kind == ExecutionType::OrderPartialFill && variant.tells_part_as_filled {
            event.set_execution_type(ExecutionType::OrderFilled);
            event.order.iter_mut().for_each(|order| order.set_order_status(OrderStatus::Filled));
        }
        if let Some(position) = event.position.as_mut().filter(|_| variant.omits_levels_from_fills) {
            position.stop_loss = None;
            position.take_profit = None;
            position.trailing_stop_loss = None;
        }
        self.publish(event, origin);
    }

    /// Rejects an order that was accepted, since acceptance only means that it has passed validation.
    fn reject(&mut self, id: i64, code: &str) {
        let origin = self.origins.get(&id).cloned();
        let event = self.record_end(id, OrderStatus::Rejected);
        let deal = self.new_deal(&self.orders[&id].clone(), DealStatus::Rejected);
        self.unfilled_deals.push(deal);
        if self.variant.rejects_by_error && origin.is_some() {
            self.events.push(Frame { client_msg_id: origin, ..self.refusal(code) });
        } else {
            self.publish(wire::ExecutionEvent { error_code: Some(code.to_owned()), ..event }, origin);
        }
    }

    pub(super) fn end(&mut self, id: i64, status: OrderStatus, origin: Option<String>) {
        let event = self.record_end(id, status);
        self.publish(event, origin);
    }

    /// Ends an order, and returns its event. An order that never filled takes its placeholder with it, which then reads
    /// as closed.
    fn record_end(&mut self, id: i64, status: OrderStatus) -> wire::ExecutionEvent {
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
        self.record(kind, order)
    }
}

fn is_against(order: &wire::Order, position: &wire::Position) -> bool {
    order.trade_data.trade_side != position.trade_data.trade_side
}
