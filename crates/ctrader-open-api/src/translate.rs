//! Turns the wire's messages into the engine's types. Prices stop being floats here.

use cfleet_copy_engine::{
    AssetId, BalanceVersion, Deal, DealId, Distances, Event, Order, OrderId, OrderStatus, Pending, Position,
    PositionId, Price, Quote, Ratio, Side, Spot, StopLevels, SymbolId, SymbolInfo, Time, TraderId, Transfer,
    Trigger, Volume,
};
use rust_decimal::Decimal;

use crate::wire::{self, ChangeBalanceType, DealStatus, ExecutionType, Frame, OrderType, TradeSide};
use crate::{AccountDeal, Closing};

/// Spots and relative levels are in units of 1/100000, whatever the symbol's digits.
pub(crate) const RELATIVE_DIGITS: u32 = 5;
const MAX_DIGITS: u32 = 10;

/// Returns the account that a frame is about and the engine's event for it, if it is one that the engine needs.
pub fn event(frame: &Frame) -> Option<(TraderId, Event)> {
    if let Some(moved) = frame.open::<wire::TrailingSLChangedEvent>() {
        let position = PositionId(moved.position_id);
        let at = time(Some(moved.utc_last_update_timestamp));
        return Some((
            TraderId(moved.ctid_trader_account_id),
            Event::Trailed { position, stop_loss: price(Some(moved.stop_price))?, at },
        ));
    }
    let execution: wire::ExecutionEvent = frame.open()?;
    if let Some(change) = &execution.deposit_withdraw {
        return Some((TraderId(execution.ctid_trader_account_id), Event::Transfer(transfer(change)?)));
    }
    let kind = ExecutionType::try_from(execution.execution_type)
        .ok()
        .filter(|kind| *kind != ExecutionType::OrderCancelRejected)?;
    let is_fill = matches!(kind, ExecutionType::OrderFilled | ExecutionType::OrderPartialFill);
    let raw = execution.order.as_ref()?;
    let raw_position = execution.position.as_ref();
    let id = raw.position_id.or(raw_position.map(|position| position.position_id)).map(PositionId);
    let event = if raw.order_type == OrderType::StopLossTakeProfit as i32 && !is_fill {
        // A position's levels are one protective order, whose stop price and limit price they are.
        let protection = match kind {
            ExecutionType::OrderAccepted | ExecutionType::OrderReplaced => {
                protection(raw.stop_price, raw.limit_price, raw.trailing_stop_loss)
            }
            ExecutionType::OrderCancelled => StopLevels::default(),
            _ => return None,
        };
        let at = raw
            .utc_last_update_timestamp
            .max(raw_position.and_then(|position| position.utc_last_update_timestamp));
        Event::Protected { position: id?, protection, at: time(at) }
    } else {
        let deal = execution.deal.as_ref().and_then(deal);
        let error_code = execution.error_code.as_deref().map(cfleet_types::one_line);
        let mut order = Order { position: id, error_code, ..order(raw)? };
        // The fill of a part may be reported as if the order had ended, although the rest follows.
        if is_fill && order.status == OrderStatus::Filled && order.filled < order.volume {
            order.status = OrderStatus::Working;
        }
        // A fill may be reported inside a cancellation. Without any, a "closed" position is only the order's
        // placeholder.
        let has_filled = is_fill || order.filled > Volume::ZERO;
        let position =
            raw_position.and_then(position).filter(|position| has_filled || position.volume > Volume::ZERO);
        let position = position.map(|position| {
            let (side, volume) = deal.map_or((order.side, order.filled), |deal| (deal.side, deal.volume));
            let is_first = (side, volume) == (position.side, position.volume);
            Position { deal, origin: is_first.then_some(order.kind), ..position }
        });
        Event::Order { order: Box::new(order), position: position.map(Box::new) }
    };
    Some((TraderId(execution.ctid_trader_account_id), event))
}

/// Converts a position, giving it no volume unless it is open. Returns `None` if its side is unknown.
pub fn position(raw: &wire::Position) -> Option<Position> {
    let data = &raw.trade_data;
    let is_open = raw.position_status == wire::PositionStatus::Open as i32;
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
        awaits_levels_until: None,
        received_at: None,
        reversed_at: None,
        grown_at: time(data.open_timestamp),
    })
}

/// Converts an order. Returns `None` if its type, side or status is unknown.
pub fn order(raw: &wire::Order) -> Option<Order> {
    let data = &raw.trade_data;
    let kind = OrderType::try_from(raw.order_type).ok()?;
    let side = side(data.trade_side)?;
    let status = wire::OrderStatus::try_from(raw.order_status).ok()?;
    let trigger = match kind {
        OrderType::Limit => price(raw.limit_price).map(|price| (Trigger::Limit, price)),
        OrderType::Stop => price(raw.stop_price).map(|price| (Trigger::Stop, price)),
        OrderType::StopLimit => {
            price(raw.stop_price).map(|price| (Trigger::StopLimit { range: raw.slippage_in_points() }, price))
        }
        OrderType::Market | OrderType::MarketRange | OrderType::StopLossTakeProfit => None,
    };
    let distance =
        |raw: Option<i64>| Some(Decimal::new(raw.filter(|raw| *raw > 0)?, RELATIVE_DIGITS).normalize());
    let distances = Distances {
        stop_loss: distance(raw.relative_stop_loss),
        take_profit: distance(raw.relative_take_profit),
        is_trailing: raw.trailing_stop_loss(),
    };
    let pending = trigger.map(|(trigger, entry)| {
        let measured = distances.from(entry, side);
        let stop_loss = price(raw.stop_loss).or(measured.stop_loss);
        let protection = StopLevels {
            stop_loss,
            take_profit: price(raw.take_profit).or(measured.take_profit),
            is_trailing: distances.is_trailing && stop_loss.is_some(),
        };
        Pending {
            trigger,
            price: entry,
            protection,
            expires_at: raw.expiration_timestamp.filter(|at| *at > 0).map(|at| time(Some(at))),
        }
    });
    let filled =
        raw.executed_volume.unwrap_or(if status == wire::OrderStatus::Filled { data.volume } else { 0 });
    // An order that adds to a position may show that position's label in place of its own.
    let label = raw.client_order_id.as_deref().filter(|id| id.starts_with("cf")).unwrap_or(data.label());
    Some(Order {
        id: OrderId(raw.order_id),
        kind: match kind {
            OrderType::Market | OrderType::StopLossTakeProfit => cfleet_copy_engine::OrderType::Market,
            OrderType::MarketRange => cfleet_copy_engine::OrderType::MarketRange,
            OrderType::Limit => cfleet_copy_engine::OrderType::Limit,
            OrderType::Stop => cfleet_copy_engine::OrderType::Stop,
            OrderType::StopLimit => cfleet_copy_engine::OrderType::StopLimit,
        },
        position: raw.position_id.map(PositionId),
        symbol: SymbolId(data.symbol_id),
        side,
        volume: Volume(data.volume),
        filled: Volume(filled),
        fill_price: price(raw.execution_price),
        status: match status {
            wire::OrderStatus::Accepted => OrderStatus::Working,
            wire::OrderStatus::Filled => OrderStatus::Filled,
            wire::OrderStatus::Rejected => OrderStatus::Rejected,
            wire::OrderStatus::Cancelled => OrderStatus::Cancelled,
            wire::OrderStatus::Expired => OrderStatus::Expired,
        },
        error_code: None,
        distances,
        is_closing: raw.closing_order() || kind == OrderType::StopLossTakeProfit,
        label: label.to_owned(),
        pending,
        created_at: time(data.open_timestamp),
        updated_at: time(raw.utc_last_update_timestamp),
    })
}

/// Converts a deal. Returns `None` if it moved no volume.
pub fn deal(raw: &wire::Deal) -> Option<Deal> {
    let volume = Volume(raw.filled_volume);
    if volume <= Volume::ZERO {
        return None;
    }
    let balance_version = raw.close_position_detail.as_ref().and_then(|detail| detail.balance_version);
    Some(Deal {
        id: DealId(raw.deal_id),
        side: side(raw.trade_side)?,
        volume,
        price: price(raw.execution_price),
        at: time(Some(raw.execution_timestamp)),
        balance_version: balance_version.map(BalanceVersion),
    })
}

/// Converts a deal for an account's books. Returns `None` unless it has filled.
pub fn account_deal(raw: &wire::Deal) -> Option<AccountDeal> {
    let status = DealStatus::try_from(raw.deal_status).ok()?;
    let fill = deal(raw).filter(|_| matches!(status, DealStatus::Filled | DealStatus::PartiallyFilled))?;
    let closing = |detail: &wire::ClosePositionDetail| {
        let amount = |amount| money(amount, detail.money_digits.or(raw.money_digits));
        Some(Closing {
            entry_price: price(Some(detail.entry_price)),
            gross: amount(detail.gross_profit)?,
            swap: amount(detail.swap)?,
            commission: amount(detail.commission)?,
            conversion_fee: amount(detail.pnl_conversion_fee())?,
        })
    };
    Some(AccountDeal {
        fill,
        order: OrderId(raw.order_id),
        ordered: Volume(raw.volume),
        position: PositionId(raw.position_id),
        symbol: SymbolId(raw.symbol_id),
        label: None,
        closing: raw.close_position_detail.as_ref().and_then(closing),
    })
}

/// Returns the deal that a frame reports, if any.
pub(crate) fn reported_deal(frame: &Frame) -> Option<AccountDeal> {
    let execution: wire::ExecutionEvent = frame.open()?;
    let label = execution.position.map(|position| position.trade_data.label().to_owned());
    Some(AccountDeal { label, ..account_deal(&execution.deal?)? })
}

/// Converts a change of the balance, if it has a version. Brokers may or may not give a withdrawal a negative `delta`,
/// so the operation decides the sign.
pub fn transfer(raw: &wire::DepositWithdraw) -> Option<Transfer> {
    use ChangeBalanceType::*;
    let size = money(raw.delta, raw.money_digits)?.abs();
    let amount = match ChangeBalanceType::try_from(raw.operation_type) {
        Ok(
            Deposit
            | DepositNonwithdrawableBonus
            | DepositToSubaccount
            | DepositFromSubaccount
            | DepositTransfer
            | DepositConvertedBonus,
        ) => size,
        Ok(
            Withdraw
            | WithdrawNonwithdrawableBonus
            | WithdrawForSubaccount
            | WithdrawFromSubaccount
            | WithdrawTransfer,
        ) => -size,
        Err(_) => Decimal::ZERO,
    };
    Some(Transfer { balance_version: BalanceVersion(raw.balance_version?), amount })
}

/// Converts a price. Returns `None` unless it has both a bid and an ask.
pub fn spot(raw: &wire::SpotEvent) -> Option<Spot> {
    let price = |raw: Option<u64>| Some(Decimal::new(raw?.try_into().ok()?, RELATIVE_DIGITS).normalize());
    Some(Spot { bid: price(raw.bid)?, ask: price(raw.ask)? })
}

/// Converts an amount that is scaled by `moneyDigits`, which is 2 if the broker leaves it out.
pub fn money(amount: i64, digits: Option<u32>) -> Option<Decimal> {
    Decimal::try_new(amount, digits.unwrap_or(2)).ok()
}

/// Builds a quote from the symbol's `own` prices. `chain` leads from the symbol's quote asset to the deposit asset, and
/// is crossed at its mid prices.
pub fn quote(
    symbol_info: &SymbolInfo,
    own: &wire::SpotEvent,
    chain: &[(wire::LightSymbol, wire::SpotEvent)],
) -> Option<Quote> {
    let mut asset = symbol_info.quote_asset?.0;
    let mut rate = Ratio::ONE;
    for (symbol, raw) in chain {
        let mid = spot(raw).map(|spot| ((spot.bid + spot.ask) / Decimal::TWO).normalize())?;
        let base = symbol.base_asset_id?;
        let quote = symbol.quote_asset_id?;
        if base == asset {
            asset = quote;
            rate = rate.times(mid)?;
        } else if quote == asset {
            asset = base;
            rate = rate.over(mid)?;
        } else {
            return None;
        }
    }
    Some(Quote { spot: spot(own)?, rate })
}

/// Combines a symbol's entry in the list with its details. Returns `None` if it has no lot size or no step.
pub fn symbol_info(listed: &wire::LightSymbol, raw: &wire::Symbol) -> Option<SymbolInfo> {
    let positive = |volume: Option<i64>| volume.filter(|volume| *volume > 0).map(Volume);
    let step = positive(raw.step_volume)?;
    let digits = raw.digits.unsigned_abs().min(MAX_DIGITS);
    // Nothing says in which unit a percentage would be given, so only a distance in points is allowed for.
    let is_in_points = raw.distance_set_in() == wire::SymbolDistanceType::InPoints;
    let distance = |points: u32| Decimal::new(if is_in_points { points.into() } else { 0 }, digits);
    Some(SymbolInfo {
        id: SymbolId(raw.symbol_id),
        name: cfleet_types::one_line(listed.symbol_name()),
        digits,
        min_stop_distance: distance(raw.sl_distance()),
        min_target_distance: distance(raw.tp_distance()),
        pip: Decimal::new(1, raw.pip_position.unsigned_abs().min(MAX_DIGITS)),
        quote_asset: listed.quote_asset_id.map(AssetId),
        lot: positive(raw.lot_size)?,
        step,
        min: positive(raw.min_volume).unwrap_or(step),
        max: positive(raw.max_volume).unwrap_or(Volume(i64::MAX)),
    })
}

fn protection(stop_loss: Option<f64>, take_profit: Option<f64>, is_trailing: Option<bool>) -> StopLevels {
    let stop_loss = price(stop_loss);
    StopLevels {
        stop_loss,
        take_profit: price(take_profit),
        is_trailing: is_trailing == Some(true) && stop_loss.is_some(),
    }
}

fn side(raw: i32) -> Option<Side> {
    TradeSide::try_from(raw).ok().map(|side| if side == TradeSide::Buy { Side::Buy } else { Side::Sell })
}

/// Converts a price. On the wire, zero stands for none.
fn price(raw: Option<f64>) -> Option<Price> {
    Some(Decimal::try_from(raw.filter(|price| *price > 0.0)?).ok()?.round_dp(MAX_DIGITS).normalize())
}

fn time(millis: Option<i64>) -> Time {
    millis.and_then(Time::from_timestamp_millis).unwrap_or_default()
}
