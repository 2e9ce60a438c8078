//! Turns the engine's requests into the wire's messages.

use cfleet_copy_engine::{
    Label, Pending, Price, Request, Side, StopLevels, SymbolId, TraderId, Trigger, Volume,
};
use rust_decimal::Decimal;

use crate::translate::RELATIVE_DIGITS;
use crate::wire::{self, Frame, OrderType, TimeInForce, TradeSide};

/// Returns the message for a trading request. A new order has its label as its `clientOrderId` too.
pub fn request(account: TraderId, request: &Request) -> Frame {
    let ctid_trader_account_id = account.0;
    let new_order = |label: Label, symbol: SymbolId, side, volume: Volume| wire::NewOrderReq {
        ctid_trader_account_id,
        symbol_id: symbol.0,
        trade_side: if side == Side::Buy { TradeSide::Buy } else { TradeSide::Sell }.into(),
        volume: volume.0,
        label: Some(label.to_string()),
        client_order_id: Some(label.to_string()),
        ..Default::default()
    };
    match *request {
        Request::Market { label, symbol, side, volume, position, distances, range } => {
            Frame::of(&wire::NewOrderReq {
                order_type: if range.is_some() { OrderType::MarketRange } else { OrderType::Market }.into(),
                time_in_force: range.map(|_| TimeInForce::ImmediateOrCancel.into()),
                base_slippage_price: range.and_then(|range| float(range.base)),
                slippage_in_points: range.map(|range| range.points),
                position_id: position.map(|id| id.0),
                relative_stop_loss: distances.stop_loss.and_then(relative),
                relative_take_profit: distances.take_profit.and_then(relative),
                trailing_stop_loss: distances.stop_loss.map(|_| distances.is_trailing),
                ..new_order(label, symbol, side, volume)
            })
        }
        Request::Place { label, symbol, side, volume, terms } => {
            let order_type = match terms.trigger {
                Trigger::Limit => OrderType::Limit,
                Trigger::Stop => OrderType::Stop,
                Trigger::StopLimit { .. } => OrderType::StopLimit,
            };
            let time_in_force = if terms.expires_at.is_some() {
                TimeInForce::GoodTillDate
            } else {
                TimeInForce::GoodTillCancel
            };
            let terms = amendment(terms);
            Frame::of(&wire::NewOrderReq {
                order_type: order_type.into(),
                time_in_force: Some(time_in_force.into()),
                limit_price: terms.limit_price,
                stop_price: terms.stop_price,
                expiration_timestamp: terms.expiration_timestamp,
                stop_loss: terms.stop_loss,
                take_profit: terms.take_profit,
                slippage_in_points: terms.slippage_in_points,
                trailing_stop_loss: terms.trailing_stop_loss,
                ..new_order(label, symbol, side, volume)
            })
        }
        Request::Amend { order, volume, terms } => Frame::of(&wire::AmendOrderReq {
            ctid_trader_account_id,
            order_id: order.0,
            volume: Some(volume.0),
            ..amendment(terms)
        }),
        Request::Close { position, volume } => Frame::of(&wire::ClosePositionReq {
            ctid_trader_account_id,
            position_id: position.0,
            volume: volume.0,
        }),
        // A level that is left out is removed, so both are always sent.
        Request::Protect { position, protection } => Frame::of(&wire::AmendPositionSLTPReq {
            ctid_trader_account_id,
            position_id: position.0,
            stop_loss: protection.stop_loss.and_then(float),
            take_profit: protection.take_profit.and_then(float),
            trailing_stop_loss: trailing_flag(protection),
        }),
        Request::Cancel { order } => {
            Frame::of(&wire::CancelOrderReq { ctid_trader_account_id, order_id: order.0 })
        }
    }
}

/// Returns a pending order's terms in the wire's form, which a new order and an amendment share.
fn amendment(terms: Pending) -> wire::AmendOrderReq {
    let price = float(terms.price);
    let is_limit = terms.trigger == Trigger::Limit;
    wire::AmendOrderReq {
        limit_price: if is_limit { price } else { None },
        stop_price: if is_limit { None } else { price },
        expiration_timestamp: terms.expires_at.map(|at| at.timestamp_millis()),
        stop_loss: terms.protection.stop_loss.and_then(float),
        take_profit: terms.protection.take_profit.and_then(float),
        slippage_in_points: if let Trigger::StopLimit { range } = terms.trigger {
            range.try_into().ok()
        } else {
            None
        },
        trailing_stop_loss: trailing_flag(terms.protection),
        ..Default::default()
    }
}

/// A broker refuses the flag without a stop, even if it is false. Left out beside a stop, it would keep its old value.
fn trailing_flag(protection: StopLevels) -> Option<bool> {
    protection.stop_loss.map(|_| protection.is_trailing)
}

/// Converts a distance to the wire's unit.
fn relative(distance: Price) -> Option<i64> {
    distance.checked_div(Decimal::new(1, RELATIVE_DIGITS))?.try_into().ok()
}

/// Converts a price by way of its digits, which gives the nearest float.
fn float(price: Price) -> Option<f64> {
    price.to_string().parse().ok()
}
