//! Requests that change nothing.

use cfleet_ctrader_open_api::wire::{self, Frame, OrderStatus, PositionStatus};

use super::{Account, RELATIVE_SCALE, is_market, is_pending};
use crate::brokers::{Listing, asset_id};

/// How many items a history list contains before it says that there are more.
const PAGE: usize = 100;
const WEEK: i64 = 7 * 24 * 3_600_000;

impl Account {
    /// Answers a request, or returns `None` if it is not a read.
    pub fn read(&self, request: &Frame) -> Option<Frame> {
        let ctid_trader_account_id = self.id;
        let listings = self.broker.listings.iter();
        Some(if request.open::<wire::ReconcileReq>().is_some() {
            Frame::of(&self.reconcile())
        } else if let Some(window) = request.open::<wire::OrderListReq>() {
            let (order, has_more) = self.page(self.history(window.from_timestamp, window.to_timestamp));
            Frame::of(&wire::OrderListRes { ctid_trader_account_id, order, has_more })
        } else if let Some(wanted) = request.open::<wire::DealListReq>() {
            let window =
                wanted.from_timestamp..=wanted.to_timestamp.min(self.now - self.variant.history_delay);
            let mut deals = Vec::from_iter(self.deals.iter().chain(&self.unfilled_deals));
            deals.retain(|deal| window.contains(&deal.execution_timestamp));
            deals.sort_by_key(|deal| deal.deal_id);
            let (deal, has_more) = self.page(deals.into_iter());
            Frame::of(&wire::DealListRes { ctid_trader_account_id, deal, has_more })
        } else if let Some(wanted) = request.open::<wire::DealListByPositionIdReq>() {
            let window = wanted.from_timestamp..=wanted.to_timestamp;
            let deals = self.deals_of(wanted.position_id);
            let (deal, has_more) = self.page(deals.filter(|deal| window.contains(&deal.execution_timestamp)));
            Frame::of(&wire::DealListByPositionIdRes { ctid_trader_account_id, deal, has_more })
        } else if let Some(wanted) = request.open::<wire::CashFlowHistoryListReq>() {
            if wanted.to_timestamp - wanted.from_timestamp > WEEK {
                return Some(Frame::of(&wire::ErrorRes {
                    error_code: "INCORRECT_BOUNDARIES".into(),
                    ..Default::default()
                }));
            }
            let deposit_withdraw =
                self.transfers(wanted.from_timestamp, wanted.to_timestamp).cloned().collect();
            Frame::of(&wire::CashFlowHistoryListRes { ctid_trader_account_id, deposit_withdraw })
        } else if request.open::<wire::TraderReq>().is_some() {
            Frame::of(&wire::TraderRes { ctid_trader_account_id, trader: self.trader() })
        } else if request.open::<wire::GetPositionUnrealizedPnLReq>().is_some() {
            let profits = self.open_positions().map(|position| wire::PositionUnrealizedPnL {
                position_id: position.position_id,
                gross_unrealized_pn_l: self.on_wire(self.open_profit(position)),
                net_unrealized_pn_l: self.on_wire(self.net_profit(position)),
            });
            Frame::of(&wire::GetPositionUnrealizedPnLRes {
                ctid_trader_account_id,
                position_unrealized_pn_l: profits.collect(),
                money_digits: self.money_digits(),
            })
        } else if request.open::<wire::AssetListReq>().is_some() {
            let asset = vec![wire::Asset { asset_id: asset_id(self.currency), name: self.currency.into() }];
            Frame::of(&wire::AssetListRes { ctid_trader_account_id, asset })
        } else if request.open::<wire::SymbolsListReq>().is_some() {
            let symbols = listings.map(Listing::summary);
            Frame::of(&wire::SymbolsListRes { ctid_trader_account_id, symbol: symbols.collect() })
        } else if let Some(wanted) = request.open::<wire::SymbolsForConversionReq>() {
            let chain = self.chain(wanted.first_asset_id, wanted.last_asset_id);
            Frame::of(&wire::SymbolsForConversionRes {
                ctid_trader_account_id,
                symbol: chain.into_iter().map(Listing::summary).collect(),
            })
        } else {
            let wanted = request.open::<wire::SymbolByIdReq>()?.symbol_id;
            let symbols =
                listings.filter(|listing| wanted.contains(&listing.id)).map(|listing| listing.details());
            Frame::of(&wire::SymbolByIdRes { ctid_trader_account_id, symbol: symbols.collect() })
        })
    }

    pub fn spot(&self, symbol_id: i64) -> wire::SpotEvent {
        let [bid, ask] = [self.bid(symbol_id), self.ask(symbol_id)]
            .map(|price| Some((price * RELATIVE_SCALE).round() as u64));
        wire::SpotEvent { ctid_trader_account_id: self.id, symbol_id, bid, ask }
    }

    /// Returns the symbols that convert one asset to another, always by way of the dollar.
    pub fn chain(&self, from: i64, to: i64) -> Vec<&'static Listing> {
        let dollar = asset_id("USD");
        let pair = |asset| {
            self.broker
                .listings
                .iter()
                .find(|listing| [(asset, dollar), (dollar, asset)].contains(&listing.assets()))
        };
        [from, to].into_iter().filter(|_| from != to).filter_map(pair).collect()
    }

    pub fn reconcile(&self) -> wire::ReconcileRes {
        let working =
            self.working(|order| is_pending(order) || is_market(order) && !self.variant.omits_working_orders);
        wire::ReconcileRes {
            ctid_trader_account_id: self.id,
            position: self.open_positions().cloned().collect(),
            order: working.iter().map(|id| self.orders[id].clone()).collect(),
        }
    }

    /// The orders that ended in this window.
    pub fn history(&self, from: i64, to: i64) -> impl DoubleEndedIterator<Item = &wire::Order> {
        self.orders.values().filter(move |order| {
            let is_omitted =
                order.order_status() == OrderStatus::Rejected && self.variant.omits_rejected_orders;
            order.order_status() != OrderStatus::Accepted
                && !is_omitted
                && (from..=to).contains(&order.utc_last_update_timestamp())
        })
    }

    pub fn deals_of(&self, position: i64) -> impl DoubleEndedIterator<Item = &wire::Deal> {
        let listed_until = self.now - self.variant.history_delay;
        self.deals
            .iter()
            .filter(move |deal| deal.position_id == position && deal.execution_timestamp <= listed_until)
    }

    pub fn transfers(&self, from: i64, to: i64) -> impl Iterator<Item = &wire::DepositWithdraw> {
        self.transfers.iter().filter(move |transfer| (from..=to).contains(&transfer.change_balance_timestamp))
    }

    pub(super) fn open_positions(&self) -> impl Iterator<Item = &wire::Position> {
        self.positions.values().filter(|position| position.position_status() == PositionStatus::Open)
    }

    fn trader(&self) -> wire::Trader {
        wire::Trader {
            ctid_trader_account_id: self.id,
            balance: self.on_wire(self.balance),
            balance_version: Some(self.balance_version),
            deposit_asset_id: asset_id(self.currency),
            trader_login: Some(self.number),
            account_type: Some(self.kind.into()),
            broker_name: Some(self.broker.name.into()),
            money_digits: Some(self.money_digits()),
            ..Default::default()
        }
    }
    fn page<'a, T: Clone + 'a>(&self, items: impl Iterator<Item = &'a T>) -> (Vec<T>, bool) {
        let mut items: Vec<_> = items.collect();
        if !self.variant.lists_oldest_first {
            items.reverse();
        }
        (items.iter().take(PAGE).map(|item| (*item).clone()).collect(), items.len() > PAGE)
    }
}
