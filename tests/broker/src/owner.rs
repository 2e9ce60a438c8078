//! What an account's owner does by hand, and an owner who does so at random.

use cfleet_ctrader_open_api::wire::{self, Frame, OrderErrorEvent, OrderType, TradeSide};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::account::{RELATIVE_SCALE, direction, is_pending};
use crate::{Account, Millis};

/// The markets that the random owner trades, which every broker can copy without rounding.
const MARKETS: [&str; 3] = ["EURUSD", "USDJPY", "XAUUSD"];
const MAX_OPEN: usize = 6;

/// Something that an owner does in the trading platform.
///
/// Volumes are in hundredths of a unit. A pending order is named by its position, which it has before it fills.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Act {
    /// Opens a position at the market. A negative volume sells.
    Open {
        symbol: String,
        volume: i64,
    },
    /// Opens a position like `Open`, with levels at these distances from its fill.
    Enter {
        symbol: String,
        volume: i64,
        stop: Option<f64>,
        target: Option<f64>,
        label: Option<String>,
    },
    Place {
        symbol: String,
        volume: i64,
        trigger: Trigger,
        price: f64,
        stop_loss: Option<f64>,
        expires_at: Option<Millis>,
    },
    Increase {
        position: i64,
        volume: i64,
    },
    /// Turns the position round, so that it has this volume on the other side.
    Reverse {
        position: i64,
        volume: i64,
    },
    /// Closes that volume of the position, or all of it if none is given.
    Close {
        position: i64,
        volume: Option<i64>,
    },
    Protect {
        position: i64,
        stop_loss: Option<f64>,
        take_profit: Option<f64>,
        is_trailing: Option<bool>,
    },
    Amend {
        position: i64,
        volume: i64,
        price: f64,
    },
    Cancel {
        position: i64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Trigger {
    Limit,
    Stop,
}

impl Account {
    /// Carries the action out. Returns the position that it concerns, or the broker's refusal.
    pub fn act(&mut self, act: &Act) -> Result<i64, String> {
        let (request, position) = self.request(act)?;
        match self.trade(&request).and_then(|refusal| refusal.open::<OrderErrorEvent>()) {
            Some(refusal) => Err(refusal.error_code),
            None => Ok(position.or(self.positions.keys().next_back().copied()).unwrap_or_default()),
        }
    }

    fn request(&self, act: &Act) -> Result<(Frame, Option<i64>), &'static str> {
        let ctid_trader_account_id = self.id;
        let market_order = |symbol_id, volume: i64| wire::NewOrderReq {
            ctid_trader_account_id,
            symbol_id,
            order_type: OrderType::Market.into(),
            trade_side: if volume > 0 { TradeSide::Buy } else { TradeSide::Sell }.into(),
            volume: volume.abs(),
            ..Default::default()
        };
        let named = |name: &str| {
            let listing = self.broker.listings.iter().find(|listing| listing.name == name);
            listing.map(|listing| listing.id).ok_or("SYMBOL_NOT_FOUND")
        };
        let pending = |position| {
            let order =
                self.orders.values().find(|order| order.position_id == Some(position) && is_pending(order));
            order.ok_or("ORDER_NOT_FOUND")
        };
        Ok(match *act {
            Act::Open { ref symbol, volume } => (Frame::of(&market_order(named(symbol)?, volume)), None),
            Act::Enter { ref symbol, volume, stop, target, ref label } => {
                let [relative_stop_loss, relative_take_profit] =
                    [stop, target].map(|distance| Some((distance? * RELATIVE_SCALE).round() as i64));
                let order = wire::NewOrderReq {
                    relative_stop_loss,
                    relative_take_profit,
                    label: label.clone(),
                    ..market_order(named(symbol)?, volume)
                };
                (Frame::of(&order), None)
            }
            Act::Place { ref symbol, volume, trigger, price, stop_loss, expires_at } => {
                let is_limit = trigger == Trigger::Limit;
                let order = wire::NewOrderReq {
                    order_type: if is_limit { OrderType::Limit } else { OrderType::Stop }.into(),
                    limit_price: is_limit.then_some(price),
                    stop_price: (!is_limit).then_some(price),
                    stop_loss,
                    expiration_timestamp: expires_at,
                    ..market_order(named(symbol)?, volume)
                };
                (Frame::of(&order), None)
            }
            Act::Increase { position, volume } => {
                let data = &self.open_position(position)?.trade_data;
                let order = wire::NewOrderReq {
                    position_id: Some(position),
                    trade_side: data.trade_side,
                    ..market_order(data.symbol_id, volume)
                };
                (Frame::of(&order), Some(position))
            }
            Act::Reverse { position, volume } => {
                let data = &self.open_position(position)?.trade_data;
                let opposite =
                    market_order(data.symbol_id, -(direction(data) as i64) * (data.volume + volume));
                (Frame::of(&wire::NewOrderReq { position_id: Some(position), ..opposite }), Some(position))
            }
            Act::Close { position: position_id, volume } => {
                let volume = volume.unwrap_or(self.open_position(position_id)?.trade_data.volume);
                (
                    Frame::of(&wire::ClosePositionReq { ctid_trader_account_id, position_id, volume }),
                    Some(position_id),
                )
            }
            Act::Protect { position, stop_loss, take_profit, is_trailing } => {
                let levels = wire::AmendPositionSLTPReq {
                    ctid_trader_account_id,
                    position_id: position,
                    stop_loss,
                    take_profit,
                    trailing_stop_loss: stop_loss.map(|_| is_trailing.unwrap_or_default()),
                };
                (Frame::of(&levels), Some(position))
            }
            Act::Amend { position, volume, price } => {
                let order = pending(position)?;
                let terms = wire::AmendOrderReq {
                    ctid_trader_account_id,
                    order_id: order.order_id,
                    volume: Some(volume),
                    limit_price: order.limit_price.and(Some(price)),
                    stop_price: order.stop_price.and(Some(price)),
                    expiration_timestamp: order.expiration_timestamp,
                    ..Default::default()
                };
                (Frame::of(&terms), Some(position))
            }
            Act::Cancel { position } => {
                let order_id = pending(position)?.order_id;
                (Frame::of(&wire::CancelOrderReq { ctid_trader_account_id, order_id }), Some(position))
            }
        })
    }

    /// Draws a random action. Pending orders and one level in four lie within 0.1% of the price. The other levels are
    /// 5% or more away.
    pub fn random_action(&self, random: &mut Rng, now: Millis) -> Act {
        let wire::ReconcileRes { position: positions, order: mut orders, .. } = self.reconcile();
        orders.retain(is_pending);
        let away = |symbol, by: f64| {
            self.listing(symbol).map_or(0.0, |listing| listing.round(self.bid(symbol) * (1.0 + by)))
        };
        let reach = |random: &mut Rng| {
            if random.u8(..4) == 0 { random.f64() / 1000.0 } else { 0.05 + random.f64() / 20.0 }
        };
        let lots = |symbol, random: &mut Rng| {
            self.listing(symbol).map_or(0, |listing| listing.step * random.i64(1..20))
        };
        let choice = random.usize(..MAX_OPEN);
        if let Some(position) = positions.get(choice) {
            let data = &position.trade_data;
            let position = position.position_id;
            let volume = lots(data.symbol_id, random);
            let sign = direction(data);
            match random.u8(..11) {
                0..2 => Act::Increase { position, volume },
                2..5 => Act::Close { position, volume: Some(volume.min(data.volume)) },
                5..7 => Act::Protect {
                    position,
                    stop_loss: (random.u8(..4) > 0).then(|| away(data.symbol_id, -sign * reach(random))),
                    take_profit: random.bool().then(|| away(data.symbol_id, sign * reach(random))),
                    is_trailing: Some(random.u8(..4) == 0),
                },
                7 => Act::Reverse { position, volume },
                _ => Act::Close { position, volume: None },
            }
        } else if let Some(order) = orders.get(choice - positions.len()) {
            let symbol = order.trade_data.symbol_id;
            let position = order.position_id();
            let price = away(symbol, (random.f64() - 0.5) / 500.0);
            if random.bool() {
                Act::Amend { position, volume: lots(symbol, random), price }
            } else {
                Act::Cancel { position }
            }
        } else {
            let market = MARKETS[random.usize(..MARKETS.len())];
            let listing = self.broker.listings.iter().find(|listing| listing.market == market);
            let (id, symbol) =
                listing.map(|listing| (listing.id, listing.name.to_owned())).unwrap_or_default();
            let sign = if random.bool() { 1 } else { -1 };
            let volume = lots(id, random) * sign;
            let trigger = if random.bool() { Trigger::Limit } else { Trigger::Stop };
            if random.u8(..4) > 0 {
                let mut distance = || random.bool().then(|| away(id, reach(random)) - away(id, 0.0));
                return Act::Enter { symbol, volume, stop: distance(), target: distance(), label: None };
            }
            let towards = if trigger == Trigger::Limit { -sign } else { sign } as f64;
            Act::Place {
                symbol,
                volume,
                trigger,
                price: away(id, towards * random.f64() / 1000.0),
                stop_loss: random.bool().then(|| away(id, -0.05 * sign as f64)),
                expires_at: random.bool().then(|| now + random.i64(1000..20_000)),
            }
        }
    }
}
