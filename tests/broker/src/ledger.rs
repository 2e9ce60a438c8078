//! The broker's own record of an account, by which tests and drills are judged.

use cfleet_ctrader_open_api::wire::{OrderStatus, TradeSide};
use serde::{Deserialize, Serialize};

use crate::account::{is_pending, is_protective};
use crate::{Account, Millis};

/// All that has happened in one account.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ledger {
    /// Every position that there has been, oldest first, and the placeholders of pending orders.
    pub holdings: Vec<Holding>,
    /// The balance, in cents.
    pub balance: i64,
    /// The balance with the net profit of the open positions, in cents.
    pub equity: i64,
    /// When each closing deal was made, and by how many cents it moved the balance.
    pub results: Vec<(Millis, i64)>,
}

/// A position, open or not, with its orders. Volumes are in hundredths of a unit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub id: i64,
    pub symbol: String,
    pub is_buy: bool,
    pub label: String,
    pub volume: i64,
    pub history: History,
    /// The price at which it would close now.
    pub price: f64,
    /// How near that price a level may be.
    pub min_distance: f64,
    pub stop_loss: Option<f64>,
    pub take_profit: Option<f64>,
    pub is_trailing: bool,
    /// Every order that the broker accepted for it, oldest first.
    pub instructions: Vec<Instruction>,
}

/// What has happened to a position that its present state does not show.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// The largest that its volume has been, counting what was on order.
    pub peak: i64,
    /// How often it has changed sides.
    pub reversals: usize,
    pub stop_loss: LevelHistory,
    pub take_profit: LevelHistory,
}

/// What has happened to a position's stop loss, or to its take profit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct LevelHistory {
    /// The order that opened the position had this level.
    pub came_with_order: bool,
    /// A request has taken it away at some time.
    pub was_removed: bool,
}

/// An order that the broker has accepted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Instruction {
    pub id: i64,
    pub client_id: Option<String>,
    /// Whether it came over the API. Otherwise it is the owner's, or a stop that was hit.
    pub is_from_api: bool,
    pub is_closing: bool,
    /// Whether it was for the whole position when it was accepted.
    pub is_full_close: bool,
    pub is_working: bool,
    pub volume: i64,
    pub filled: i64,
    /// The price that a pending order waits for. A market order has none.
    pub price: Option<f64>,
}

impl Ledger {
    /// Returns the sum of the results from that time on, in cents.
    pub fn realized_since(&self, since: Millis) -> i64 {
        self.results.iter().filter(|(at, _)| *at >= since).map(|(_, cents)| cents).sum()
    }

    pub fn open(&self) -> impl Iterator<Item = &Holding> {
        self.holdings.iter().filter(|holding| holding.volume > 0 || holding.pending().is_some())
    }
}

impl Holding {
    pub fn pending(&self) -> Option<&Instruction> {
        self.instructions.iter().find(|order| order.is_working && order.price.is_some())
    }

    /// Returns the sum of all that it has ever grown by.
    pub fn bought(&self) -> i64 {
        self.instructions.iter().filter(|order| !order.is_closing).map(|order| order.filled).sum()
    }
}

impl Account {
    pub fn ledger(&self) -> Ledger {
        let mut holdings: Vec<_> = (self.positions.values())
            .map(|position| Holding {
                id: position.position_id,
                symbol: self.listing(position.trade_data.symbol_id).map_or("", |listing| listing.name).into(),
                is_buy: position.trade_data.trade_side() == TradeSide::Buy,
                label: position.trade_data.label().into(),
                volume: position.trade_data.volume,
                history: self.histories.get(&position.position_id).copied().unwrap_or_default(),
                price: self.closing_price(&position.trade_data),
                min_distance: self
                    .listing(position.trade_data.symbol_id)
                    .map_or(0.0, |listing| f64::from(listing.min_distance) * listing.point()),
                stop_loss: position.stop_loss,
                take_profit: position.take_profit,
                is_trailing: position.trailing_stop_loss() && position.stop_loss.is_some(),
                instructions: Vec::new(),
            })
            .collect();
        for order in self.orders.values().filter(|order| !is_protective(order) || order.executed_volume() > 0)
        {
            let Ok(index) = holdings.binary_search_by_key(&order.position_id(), |holding| holding.id) else {
                continue;
            };
            holdings[index].instructions.push(Instruction {
                id: order.order_id,
                client_id: order.client_order_id.clone(),
                is_from_api: self.origins.contains_key(&order.order_id),
                is_closing: order.closing_order()
                    || self
                        .deals
                        .iter()
                        .any(|deal| deal.order_id == order.order_id && deal.close_position_detail.is_some()),
                is_full_close: is_protective(order) || self.full_closes.contains(&order.order_id),
                is_working: order.order_status() == OrderStatus::Accepted,
                volume: order.trade_data.volume,
                filled: order.executed_volume(),
                price: order.limit_price.or(order.stop_price).filter(|_| is_pending(order)),
            });
        }
        Ledger { holdings, balance: self.balance, equity: self.equity(), results: self.results.clone() }
    }
}
