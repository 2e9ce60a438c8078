//! Requests that trade. Each is refused, or answered by events.

use cfleet_ctrader_open_api::wire::{
    self, ExecutionType, Frame, OrderStatus, OrderType, PositionStatus, TradeData, TradeSide,
};

use super::protection::Levels;
use super::{Account, RELATIVE_SCALE, direction, is_pending, is_protective};
use crate::Refusal;

const MAX_LABEL_LENGTH: usize = 100;
const MAX_CLIENT_ID_LENGTH: usize = 50;

/// A refusal is a code, which a colon and a description may follow.
const NOTHING_TO_AMEND: Refusal = "INVALID_REQUEST: Nothing to amend";
const TRAILING_WITHOUT_STOP: Refusal = "INVALID_REQUEST: trailingStopLoss needs a stop loss";

type Outcome = Result<(), Refusal>;

fn require(condition: bool, refusal: Refusal) -> Outcome {
    if condition { Ok(()) } else { Err(refusal) }
}

impl Account {
    /// Carries out a trading request. Returns the refusal, if any, which is for the sender alone.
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
        Some(Frame { client_msg_id: origin, ..self.refusal(&error_code) })
    }

    pub(super) fn refusal(&self, refusal: &str) -> Frame {
        let (code, description) = refusal.split_once(": ").unzip();
        Frame::of(&wire::OrderErrorEvent {
            ctid_trader_account_id: self.id,
            error_code: code.unwrap_or(refusal).to_owned(),
            description: description.map(str::to_owned),
        })
    }

    fn new_order(&mut self, request: wire::NewOrderReq, origin: Option<String>) -> Outcome {
        self.check_volume(request.symbol_id, request.volume)?;
        require(request.label().len() <= MAX_LABEL_LENGTH, "INVALID_REQUEST")?;
        require(request.client_order_id().len() <= MAX_CLIENT_ID_LENGTH, "INVALID_REQUEST")?;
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
            base_slippage_price: request.base_slippage_price,
            slippage_in_points: request.slippage_in_points.map(i64::from),
            limit_price: request.limit_price,
            stop_price: request.stop_price,
            relative_stop_loss: request.relative_stop_loss,
            relative_take_profit: request.relative_take_profit,
            trailing_stop_loss: request.trailing_stop_loss,
            ..Default::default()
        };
        self.set_levels(&mut order, request.stop_loss, request.take_profit)?;
        let has_range = order.base_slippage_price.is_some() && order.slippage_in_points() > 0;
        require(has_range || order.order_type() != OrderType::MarketRange, "INVALID_REQUEST")?;
        if let Some(id) = request.position_id {
            let existing = &self.open_position(id)?.trade_data;
            require(existing.symbol_id == request.symbol_id, "INVALID_REQUEST")?;
            order.trade_data.label.clone_from(&existing.label);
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
        let is_full = request.volume == order.trade_data.volume;
        order.trade_data.volume = request.volume;
        let id = self.accept(order, origin);
        self.full_closes.extend(is_full.then_some(id));
        Ok(())
    }

    fn amend_levels(&mut self, request: wire::AmendPositionSLTPReq, origin: Option<String>) -> Outcome {
        let id = request.position_id;
        let position = self.open_position(request.position_id)?;
        let data = &position.trade_data;
        let old = Levels::of(position);
        let stop_loss = request.stop_loss;
        let take_profit = request.take_profit;
        let new = Levels {
            stop_loss,
            take_profit,
            is_trailing: request.trailing_stop_loss.unwrap_or(old.is_trailing),
        };
        require(stop_loss.is_some() || request.trailing_stop_loss.is_none(), TRAILING_WITHOUT_STOP)?;
        require(!new.is_empty() || !old.is_empty(), NOTHING_TO_AMEND)?;
        let price = self.closing_price(data);
        let is_passed =
            |target: &f64| self.variant.accepts_passed_target && (price - target) * direction(data) >= 0.0;
        let distances =
            self.distances(data, price, stop_loss, take_profit.filter(|target| !is_passed(target)))?;
        self.check_distances(data.symbol_id, distances)?;
        let old = self.coming_levels.remove(&id).map_or(old, |(_, coming)| coming);
        let history = self.histories.entry(id).or_default();
        history.stop_loss.was_removed |= old.stop_loss.is_some() && stop_loss.is_none();
        history.take_profit.was_removed |= old.take_profit.is_some() && take_profit.is_none();
        self.protect(id, new, origin);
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
        let lacks_stop = old.relative_stop_loss.is_some() && order.relative_stop_loss.is_none();
        let lacks_target = old.relative_take_profit.is_some() && order.relative_take_profit.is_none();
        order.trailing_stop_loss = order.trailing_stop_loss.or(old.trailing_stop_loss);
        let history = self.histories.entry(order.position_id()).or_default();
        history.stop_loss.was_removed |= lacks_stop;
        history.take_profit.was_removed |= lacks_target;
        self.announce(ExecutionType::OrderReplaced, order, origin);
        Ok(())
    }

    fn cancel(&mut self, request: wire::CancelOrderReq, origin: Option<String>) -> Outcome {
        self.pending_order(request.order_id)?;
        self.end(request.order_id, OrderStatus::Cancelled, origin);
        Ok(())
    }

    fn accept(&mut self, mut order: wire::Order, origin: Option<String>) -> i64 {
        let id = self.next_id();
        order.order_id = id;
        order.set_order_status(OrderStatus::Accepted);
        self.origins.extend(origin.clone().map(|origin| (id, origin)));
        self.announce(ExecutionType::OrderAccepted, order, origin);
        id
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
        let is_flag_alone = order.trailing_stop_loss.is_some() && order.relative_stop_loss.is_none();
        require(!is_flag_alone || !self.variant.checks_trailing_on_orders, TRAILING_WITHOUT_STOP)?;
        self.check_distances(
            order.trade_data.symbol_id,
            (order.relative_stop_loss, order.relative_take_profit),
        )
    }

    fn check_distances(&self, symbol: i64, (stop, target): (Option<i64>, Option<i64>)) -> Outcome {
        let listing = self.listing(symbol)?;
        let point = 10i64.pow(5 - listing.digits.unsigned_abs());
        stop.into_iter().chain(target).try_for_each(|distance| {
            require(distance > 0 && distance % point == 0, "INVALID_REQUEST")?;
            require(distance / point >= listing.min_distance.into(), "PROTECTION_IS_TOO_CLOSE_TO_MARKET")
        })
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
