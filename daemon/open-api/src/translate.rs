//! Between the wire's messages and the engine's types. Prices stop being floats here.

use cfleet_copy::{
    AssetId, Contract, Deal, DealId, Event, Order, OrderId, OrderStatus, Pending, Position, PositionId,
    Price, Protection, Quote, Ratio, Request, Side, SymbolId, Time, TraderId, Trigger, Volume,
};
use rust_decimal::Decimal;

use crate::wire::{self, ExecutionType, Frame, OrderType, TimeInForce, TradeSide};

/// Spots and relative levels are in units of 1/100000, whatever the symbol's digits.
const RELATIVE_DIGITS: u32 = 5;
const MOST_DIGITS: u32 = 10;

/// The account that an event is about, and what it means, if anything.
pub fn event(frame: &Frame) -> Option<(TraderId, Event)> {
    if let Some(moved) = frame.open::<wire::TrailingSLChangedEvent>() {
        let (position, at) = (PositionId(moved.position_id), time(Some(moved.utc_last_update_timestamp)));
        return Some((
            TraderId(moved.ctid_trader_account_id),
            Event::Trailed { position, stop_loss: price(Some(moved.stop_price))?, at },
        ));
    }
    let execution: wire::ExecutionEvent = frame.open()?;
    let kind = ExecutionType::try_from(execution.execution_type)
        .ok()
        .filter(|kind| *kind != ExecutionType::OrderCancelRejected)?;
    let is_fill = matches!(kind, ExecutionType::OrderFilled | ExecutionType::OrderPartialFill);
    let (raw, held) = (execution.order.as_ref()?, execution.position.as_ref());
    let id = raw.position_id.or(held.map(|position| position.position_id)).map(PositionId);
    let event = if raw.order_type == OrderType::StopLossTakeProfit as i32 && !is_fill {
        let protection = match kind {
            ExecutionType::OrderAccepted | ExecutionType::OrderReplaced => {
                protection(raw.stop_price, raw.limit_price, raw.trailing_stop_loss)
            }
            ExecutionType::OrderCancelled => Protection::default(),
            _ => return None,
        };
        let at =
            raw.utc_last_update_timestamp.max(held.and_then(|position| position.utc_last_update_timestamp));
        Event::Protected { position: id?, protection, at: time(at) }
    } else {
        // Only a fill says anything of the position: a cancelled order's placeholder is "closed" too.
        let deal = execution.deal.as_ref().and_then(deal);
        let order = Order { position: id, ..order(raw)? };
        let position = held.filter(|_| is_fill).and_then(position).map(|position| {
            let is_first =
                deal.is_some_and(|deal| (deal.side, deal.volume) == (position.side, position.volume));
            Position { deal, origin: is_first.then_some(order.kind), ..position }
        });
        Event::Order { order: Box::new(order), position: position.map(Box::new) }
    };
    Some((TraderId(execution.ctid_trader_account_id), event))
}

pub fn position(raw: &wire::Position) -> Option<Position> {
    let (data, is_open) = (&raw.trade_data, raw.position_status == wire::PositionStatus::Open as i32);
    Some(Position {
        id: PositionId(raw.position_id),
        symbol: SymbolId(data.symbol_id),
        side: side(data.trade_side)?,
        volume: if is_open { Volume(data.volume) } else { Volume::ZERO },
        price: price(raw.price),
        margin: money(raw.used_margin().cast_signed(), raw.money_digits).unwrap_or_default(),
        label: data.label().to_owned(),
        origin: None,
        protection: protection(raw.stop_loss, raw.take_profit, raw.trailing_stop_loss),
        opened_at: time(data.open_timestamp),
        updated_at: time(raw.utc_last_update_timestamp),
        deal: None,
        grown_at: time(data.open_timestamp),
    })
}

pub fn order(raw: &wire::Order) -> Option<Order> {
    let (data, kind) = (&raw.trade_data, OrderType::try_from(raw.order_type).ok()?);
    let (side, status) = (side(data.trade_side)?, wire::OrderStatus::try_from(raw.order_status).ok()?);
    let trigger = match kind {
        OrderType::Limit => price(raw.limit_price).map(|price| (Trigger::Limit, price)),
        OrderType::Stop => price(raw.stop_price).map(|price| (Trigger::Stop, price)),
        OrderType::StopLimit => {
            price(raw.stop_price).map(|price| (Trigger::StopLimit { range: raw.slippage_in_points() }, price))
        }
        OrderType::Market | OrderType::MarketRange | OrderType::StopLossTakeProfit => None,
    };
    let pending = trigger.map(|(trigger, entry)| {
        let level = |distance: Option<i64>, towards: Side| {
            entry.checked_add(
                towards.signed(Decimal::new(distance.filter(|distance| *distance > 0)?, RELATIVE_DIGITS)),
            )
        };
        let protection = Protection {
            stop_loss: price(raw.stop_loss).or(level(raw.relative_stop_loss, side.opposite())),
            take_profit: price(raw.take_profit).or(level(raw.relative_take_profit, side)),
            is_trailing: raw.trailing_stop_loss(),
        };
        Pending {
            trigger,
            price: entry,
            protection,
            expires_at: raw.expiration_timestamp.filter(|at| *at > 0).map(|at| time(Some(at))),
        }
    });
    Some(Order {
        id: OrderId(raw.order_id),
        kind: match kind {
            OrderType::Market | OrderType::StopLossTakeProfit => cfleet_copy::OrderType::Market,
            OrderType::MarketRange => cfleet_copy::OrderType::MarketRange,
            OrderType::Limit => cfleet_copy::OrderType::Limit,
            OrderType::Stop => cfleet_copy::OrderType::Stop,
            OrderType::StopLimit => cfleet_copy::OrderType::StopLimit,
        },
        position: raw.position_id.map(PositionId),
        symbol: SymbolId(data.symbol_id),
        side,
        volume: Volume(data.volume),
        filled: Volume(raw.executed_volume.unwrap_or(if status == wire::OrderStatus::Filled {
            data.volume
        } else {
            0
        })),
        fill_price: price(raw.execution_price),
        status: match status {
            wire::OrderStatus::Accepted => OrderStatus::Working,
            wire::OrderStatus::Filled => OrderStatus::Filled,
            wire::OrderStatus::Rejected => OrderStatus::Rejected,
            wire::OrderStatus::Cancelled => OrderStatus::Cancelled,
            wire::OrderStatus::Expired => OrderStatus::Expired,
        },
        is_closing: raw.closing_order() || kind == OrderType::StopLossTakeProfit,
        // An order that adds to a position may show that position's label in place of its own.
        label: raw
            .client_order_id
            .as_deref()
            .filter(|id| id.starts_with("cf"))
            .unwrap_or(data.label())
            .to_owned(),
        pending,
        created_at: time(data.open_timestamp),
        updated_at: time(raw.utc_last_update_timestamp),
    })
}

/// `None` for one that moved no volume.
pub fn deal(raw: &wire::Deal) -> Option<Deal> {
    let (id, volume, at) =
        (DealId(raw.deal_id), Volume(raw.filled_volume), time(Some(raw.execution_timestamp)));
    (volume > Volume::ZERO).then_some(Deal {
        id,
        side: side(raw.trade_side)?,
        volume,
        price: price(raw.execution_price),
        at,
    })
}

pub fn money(amount: i64, digits: Option<u32>) -> Option<Decimal> {
    Decimal::try_new(amount, digits.unwrap_or(2)).ok()
}

/// `chain` leads from the symbol's quote asset to the deposit asset, and is crossed at its mid prices.
pub fn quote(
    contract: &Contract,
    own: &wire::SpotEvent,
    chain: &[(wire::LightSymbol, wire::SpotEvent)],
) -> Option<Quote> {
    let price = |raw: Option<u64>| Some(Decimal::new(raw?.try_into().ok()?, RELATIVE_DIGITS).normalize());
    let (mut asset, mut rate) = (contract.quote_asset?.0, Ratio::ONE);
    for (symbol, spot) in chain {
        let mid = ((price(spot.bid)? + price(spot.ask)?) / Decimal::TWO).normalize();
        (asset, rate) = match (symbol.base_asset_id?, symbol.quote_asset_id?) {
            (base, quote) if base == asset => (quote, rate.times(mid)?),
            (base, quote) if quote == asset => (base, rate.over(mid)?),
            _ => return None,
        };
    }
    Some(Quote { bid: price(own.bid)?, ask: price(own.ask)?, rate })
}

pub fn contract(listed: &wire::LightSymbol, raw: &wire::Symbol) -> Option<Contract> {
    let positive = |volume: Option<i64>| volume.filter(|volume| *volume > 0).map(Volume);
    let step = positive(raw.step_volume)?;
    Some(Contract {
        id: SymbolId(raw.symbol_id),
        name: cfleet_service::replies::one_line(listed.symbol_name()),
        digits: raw.digits.unsigned_abs().min(MOST_DIGITS),
        pip: Decimal::new(1, raw.pip_position.unsigned_abs().min(MOST_DIGITS)),
        quote_asset: listed.quote_asset_id.map(AssetId),
        lot: positive(raw.lot_size)?,
        step,
        min: positive(raw.min_volume).unwrap_or(step),
        max: positive(raw.max_volume).unwrap_or(Volume(i64::MAX)),
    })
}

pub fn request(account: TraderId, request: &Request) -> Frame {
    let ctid_trader_account_id = account.0;
    let new_order = |label: &cfleet_copy::Label, symbol: SymbolId, side, volume: Volume| wire::NewOrderReq {
        ctid_trader_account_id,
        symbol_id: symbol.0,
        order_type: OrderType::Market.into(),
        trade_side: if side == Side::Buy { TradeSide::Buy } else { TradeSide::Sell }.into(),
        volume: volume.0,
        label: Some(label.to_string()),
        client_order_id: Some(label.to_string()),
        ..Default::default()
    };
    match *request {
        Request::Market { label, symbol, side, volume, position } => Frame::of(&wire::NewOrderReq {
            position_id: position.map(|id| id.0),
            ..new_order(&label, symbol, side, volume)
        }),
        Request::Place { label, symbol, side, volume, terms } => {
            let wire::AmendOrderReq {
                limit_price,
                stop_price,
                expiration_timestamp,
                stop_loss,
                take_profit,
                slippage_in_points,
                trailing_stop_loss,
                ..
            } = amendment(terms);
            let order_type = match terms.trigger {
                Trigger::Limit => OrderType::Limit,
                Trigger::Stop => OrderType::Stop,
                Trigger::StopLimit { .. } => OrderType::StopLimit,
            };
            Frame::of(&wire::NewOrderReq {
                order_type: order_type.into(),
                time_in_force: Some(
                    terms
                        .expires_at
                        .map_or(TimeInForce::GoodTillCancel, |_| TimeInForce::GoodTillDate)
                        .into(),
                ),
                limit_price,
                stop_price,
                expiration_timestamp,
                stop_loss,
                take_profit,
                slippage_in_points,
                trailing_stop_loss,
                ..new_order(&label, symbol, side, volume)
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
            trailing_stop_loss: Some(protection.is_trailing),
        }),
        Request::Cancel { order } => {
            Frame::of(&wire::CancelOrderReq { ctid_trader_account_id, order_id: order.0 })
        }
    }
}

fn amendment(terms: Pending) -> wire::AmendOrderReq {
    let (price, is_limit) = (float(terms.price), terms.trigger == Trigger::Limit);
    wire::AmendOrderReq {
        limit_price: price.filter(|_| is_limit),
        stop_price: price.filter(|_| !is_limit),
        expiration_timestamp: terms.expires_at.map(|at| at.timestamp_millis()),
        stop_loss: terms.protection.stop_loss.and_then(float),
        take_profit: terms.protection.take_profit.and_then(float),
        slippage_in_points: if let Trigger::StopLimit { range } = terms.trigger {
            range.try_into().ok()
        } else {
            None
        },
        trailing_stop_loss: Some(terms.protection.is_trailing),
        ..Default::default()
    }
}

fn protection(stop_loss: Option<f64>, take_profit: Option<f64>, is_trailing: Option<bool>) -> Protection {
    let stop_loss = price(stop_loss);
    Protection {
        stop_loss,
        take_profit: price(take_profit),
        is_trailing: is_trailing == Some(true) && stop_loss.is_some(),
    }
}

fn side(raw: i32) -> Option<Side> {
    TradeSide::try_from(raw).ok().map(|side| if side == TradeSide::Buy { Side::Buy } else { Side::Sell })
}

/// Zero stands for none.
fn price(raw: Option<f64>) -> Option<Price> {
    Some(Decimal::try_from(raw.filter(|price| *price > 0.0)?).ok()?.round_dp(MOST_DIGITS).normalize())
}

/// By way of its digits, which gives the nearest float.
fn float(price: Price) -> Option<f64> {
    price.to_string().parse().ok()
}

fn time(millis: Option<i64>) -> Time {
    millis.and_then(Time::from_timestamp_millis).unwrap_or_default()
}
