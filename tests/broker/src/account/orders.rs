//! Requests that trade. Each is refused, or answered by events.

use cfleet_open_api::wire::{
    self, ExecutionType, Frame, OrderStatus, OrderType, PositionStatus, TradeData, TradeSide,
};

use super::{Account, RELATIVE_SCALE, direction, is_pending, is_protective};
use crate::Refusal;

const MOST_LABEL_LENGTH: usize = 100;
const MOST_CLIENT_ID_LENGTH: usize = 50;

type Outcome = Result<(), Refusal>;

fn require(holds: bool, refusal: Refusal) -> Outcome {
    holds.then_some(()).ok_or(refusal)
}

impl Account {
    /// Returns the refusal, if any, which is for the sender alone.
    pub fn trade(&mut self, request: &Frame) -> Option<Frame> {
        let origin = request.client_msg_id.clone();
        let error_code = self.conditions.refusal.clone().filter(|_| origin.is_some()).or_else(|| {
            let outcome = (request.open().map(|new| self.new_order(new, origin.clone())))
                .or_else(|| request.open().map(|close| self.close(close, origin.clone())))
                .or_else(|| request.open().map(|levels| self.amend_levels(levels, origin.clone())))
                .or_else(|| request.open().map(|terms| self.amend_order(terms, origin.clone())))
                .or_else(|| request.open().map(|cancel| self.cancel(cancel, origin.clone())));
            outcome.unwrap_or(Err("INVALID_REQUEST")).err().map(str::to_owned)
        })?;
        let refusal =
            wire::OrderErrorEvent { ctid_trader_account_id: self.id, error_code, description: None };
        Some(Frame { client_msg_id: origin, ..Frame::of(&refusal) })
    }

    fn new_order(&mut self, request: wire::NewOrderReq, origin: Option<String>) -> Outcome {
        self.check_volume(request.symbol_id, request.volume)?;
        require(request.label().len() <= MOST_LABEL_LENGTH, "INVALID_REQUEST")?;
        require(request.client_order_id().len() <= MOST_CLIENT_ID_LENGTH, "INVALID_REQUEST")?;
        let mut order = wire::Order {
            trade_data: TradeData {
                symbol_id: request.symbol_id,
                volume: request.volume,
                trade_side: request.trade_side,
                open_timestamp: Some(self.now),
                label: request.label.clone(),
            },
            order_type: request.order_type,
            client_order_id: request.client_order_id.clone(),
            position_id: request.position_id,
            expiration_timestamp: request.expiration_timestamp,
            slippage_in_points: request.slippage_in_points.map(i64::from),
            limit_price: request.limit_price,
            stop_price: request.stop_price,
            relative_stop_loss: request.relative_stop_loss,
            relative_take_profit: request.relative_take_profit,
            trailing_stop_loss: request.trailing_stop_loss,
            ..Default::default()
        };
        self.set_levels(&mut order, request.stop_loss, request.take_profit)?;
        if let Some(id) = request.position_id {
            let held = &self.open_position(id)?.trade_data;
            let is_same = (held.symbol_id, held.trade_side) == (request.symbol_id, request.trade_side);
            require(is_same, "INVALID_REQUEST")?;
            order.trade_data.label.clone_from(&held.label);
        } else {
            let placeholder = wire::Position {
                position_id: self.next_id(),
                trade_data: TradeData { volume: 0, open_timestamp: None, ..order.trade_data.clone() },
                position_status: PositionStatus::Created.into(),
                ..Default::default()
            };
            order.position_id = Some(placeholder.position_id);
            self.positions.insert(placeholder.position_id, placeholder);
        }
        self.accept(order, origin);
        Ok(())
    }

    fn close(&mut self, request: wire::ClosePositionReq, origin: Option<String>) -> Outcome {
        let position = self.open_position(request.position_id)?;
        self.check_volume(position.trade_data.symbol_id, request.volume)?;
        require(request.volume <= position.trade_data.volume, "TRADING_BAD_VOLUME")?;
        let mut order = self.closing_order(position, OrderType::Market);
        order.trade_data.volume = request.volume;
        self.accept(order, origin);
        Ok(())
    }

    fn amend_levels(&mut self, request: wire::AmendPositionSLTPReq, origin: Option<String>) -> Outcome {
        let data = &self.open_position(request.position_id)?.trade_data;
        self.distances(data, self.price(data.symbol_id), request.stop_loss, request.take_profit)?;
        let levels = (request.stop_loss, request.take_profit);
        self.protect(request.position_id, levels, request.trailing_stop_loss(), origin);
        Ok(())
    }

    fn amend_order(&mut self, request: wire::AmendOrderReq, origin: Option<String>) -> Outcome {
        let old = self.pending_order(request.order_id)?;
        let mut order = wire::Order {
            trade_data: TradeData {
                volume: request.volume.unwrap_or(old.trade_data.volume),
                ..old.trade_data.clone()
            },
            limit_price: request.limit_price.or(old.limit_price),
            stop_price: request.stop_price.or(old.stop_price),
            expiration_timestamp: request.expiration_timestamp,
            slippage_in_points: request.slippage_in_points.map(i64::from).or(old.slippage_in_points),
            trailing_stop_loss: request.trailing_stop_loss,
            relative_stop_loss: None,
            relative_take_profit: None,
            ..old.clone()
        };
        self.check_volume(order.trade_data.symbol_id, order.trade_data.volume - order.executed_volume())?;
        self.set_levels(&mut order, request.stop_loss, request.take_profit)?;
        self.announce(ExecutionType::OrderReplaced, order, None, origin);
        Ok(())
    }

    fn cancel(&mut self, request: wire::CancelOrderReq, origin: Option<String>) -> Outcome {
        self.pending_order(request.order_id)?;
        self.end(request.order_id, OrderStatus::Cancelled, origin);
        Ok(())
    }

    fn accept(&mut self, mut order: wire::Order, origin: Option<String>) {
        order.order_id = self.next_id();
        order.set_order_status(OrderStatus::Accepted);
        self.origins.extend(origin.clone().map(|origin| (order.order_id, origin)));
        self.announce(ExecutionType::OrderAccepted, order, None, origin);
    }

    pub(super) fn closing_order(&self, position: &wire::Position, kind: OrderType) -> wire::Order {
        let is_long = position.trade_data.trade_side() == TradeSide::Buy;
        wire::Order {
            trade_data: TradeData {
                trade_side: if is_long { TradeSide::Sell } else { TradeSide::Buy }.into(),
                open_timestamp: Some(self.now),
                ..position.trade_data.clone()
            },
            order_type: kind.into(),
            order_status: OrderStatus::Accepted.into(),
            closing_order: Some(true),
            position_id: Some(position.position_id),
            ..Default::default()
        }
    }

    /// An order shows its levels as distances. A market order may only be given them as such.
    fn set_levels(
        &self,
        order: &mut wire::Order,
        stop_loss: Option<f64>,
        take_profit: Option<f64>,
    ) -> Outcome {
        let entry = if order.order_type() == OrderType::Limit { order.limit_price } else { order.stop_price };
        require(entry.is_some() == is_pending(order) && !is_protective(order), "INVALID_REQUEST")?;
        if let Some(entry) = entry {
            let (loss, profit) = self.distances(&order.trade_data, entry, stop_loss, take_profit)?;
            order.relative_stop_loss = loss.or(order.relative_stop_loss);
            order.relative_take_profit = profit.or(order.relative_take_profit);
        } else {
            require(stop_loss.or(take_profit).is_none(), "INVALID_REQUEST")?;
        }
        let point = 10i64.pow(5 - self.listing(order.trade_data.symbol_id)?.digits.unsigned_abs());
        require(
            order.relative_stop_loss() % point + order.relative_take_profit() % point == 0,
            "INVALID_REQUEST",
        )
    }

    fn distances(
        &self,
        data: &TradeData,
        from: f64,
        stop_loss: Option<f64>,
        take_profit: Option<f64>,
    ) -> Result<(Option<i64>, Option<i64>), Refusal> {
        let listing = self.listing(data.symbol_id)?;
        let distance = |level: Option<f64>, sign: f64| {
            let Some(level) = level else { return Ok(None) };
            require(listing.round(level) == level && listing.round(from) == from, "INVALID_REQUEST")?;
            let distance = ((level - from) * sign * RELATIVE_SCALE).round() as i64;
            require(distance > 0, "TRADING_BAD_STOPS").map(|()| Some(distance))
        };
        Ok((distance(stop_loss, -direction(data))?, distance(take_profit, direction(data))?))
    }

    fn check_volume(&self, symbol: i64, volume: i64) -> Outcome {
        let listing = self.listing(symbol)?;
        require(
            (listing.step..=listing.max()).contains(&volume) && volume % listing.step == 0,
            "TRADING_BAD_VOLUME",
        )
    }

    pub(crate) fn open_position(&self, id: i64) -> Result<&wire::Position, Refusal> {
        let position = self.positions.get(&id).ok_or("POSITION_NOT_FOUND")?;
        require(position.position_status() == PositionStatus::Open, "POSITION_NOT_OPEN").map(|()| position)
    }

    pub(crate) fn pending_order(&self, id: i64) -> Result<&wire::Order, Refusal> {
        let order = self.orders.get(&id).filter(|order| order.order_status() == OrderStatus::Accepted);
        order.filter(|order| is_pending(order)).ok_or("ORDER_NOT_FOUND")
    }
}
