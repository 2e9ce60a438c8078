//! Prices, profit and the balance.

use cfleet_ctrader_open_api::wire::{self, ChangeBalanceType, ExecutionType, Frame};

use super::{Account, direction};
use crate::brokers::asset_id;

/// `BALANCE_WITHDRAW_MANAGEMENT_FEE`, which stands here for every change that is neither a deal nor a transfer.
const FEE: i32 = 28;

/// The execution type `SWAP`, whose event has no order.
const SWAP: i32 = 9;

/// What a position has cost, in cents. A cost is negative, and reaches the balance only when the position closes.
#[derive(Clone, Copy, Default)]
pub(super) struct Costs {
    swap: i64,
    commission: i64,
}

impl Account {
    /// Deposits that many cents, or withdraws them.
    pub fn transfer(&mut self, cents: i64) {
        let operation = if cents < 0 { ChangeBalanceType::Withdraw } else { ChangeBalanceType::Deposit };
        self.book(operation.into(), cents);
    }

    /// Changes the balance by that many cents, as a fee or a dividend does.
    pub fn adjust_balance(&mut self, cents: i64) {
        self.book(FEE, cents);
    }

    fn book(&mut self, operation_type: i32, cents: i64) {
        self.change_balance(cents);
        let transfer = wire::DepositWithdraw {
            operation_type,
            balance_history_id: self.next_id(),
            balance: self.on_wire(self.balance),
            delta: self.on_wire(if self.variant.signs_withdrawals { cents } else { cents.abs() }),
            change_balance_timestamp: self.now,
            balance_version: Some(self.balance_version),
            money_digits: Some(self.money_digits()),
        };
        self.transfers.push(transfer.clone());
        self.events.push(Frame::of(&wire::ExecutionEvent {
            ctid_trader_account_id: self.id,
            execution_type: ExecutionType::DepositWithdraw.into(),
            deposit_withdraw: Some(transfer),
            ..Default::default()
        }));
    }

    /// Adds a night's swap of that many cents to every open position.
    pub fn charge_swap(&mut self, cents: i64) {
        for position in Vec::from_iter(self.open_positions().cloned()) {
            self.costs.entry(position.position_id).or_default().swap += cents;
            self.events.push(Frame::of(&wire::ExecutionEvent {
                ctid_trader_account_id: self.id,
                execution_type: SWAP,
                position: Some(position),
                ..Default::default()
            }));
        }
    }

    /// Adds a result of trading, in cents.
    pub fn change_balance(&mut self, cents: i64) {
        self.balance += cents;
        self.balance_version += 1;
    }

    pub(super) fn money_digits(&self) -> u32 {
        if self.variant.has_eight_money_digits { 8 } else { 2 }
    }

    /// Converts cents to the unit that the account's messages use.
    pub(super) fn on_wire(&self, cents: i64) -> i64 {
        cents * 10i64.pow(self.money_digits() - 2)
    }

    /// Returns the commission for trading that volume one way, in cents.
    pub(super) fn commission(&self, symbol: i64, volume: i64) -> i64 {
        self.listing(symbol).map_or(0, |listing| -self.conditions.commission_per_lot * volume / listing.lot)
    }

    /// Notes the commission for the volume that a fill has added to a position.
    pub(super) fn charge_opening(&mut self, position: &wire::Position, volume: i64) {
        let commission = self.commission(position.trade_data.symbol_id, volume);
        self.costs.entry(position.position_id).or_default().commission += commission;
    }

    /// Books the result of closing that volume at that price. Its commission is that of both ways.
    pub(super) fn realize(
        &mut self,
        position: &wire::Position,
        volume: i64,
        price: f64,
    ) -> wire::ClosePositionDetail {
        let symbol = position.trade_data.symbol_id;
        let costs = self.costs.entry(position.position_id).or_default();
        let [swap, opening_commission] = [&mut costs.swap, &mut costs.commission].map(|cost| {
            let share = *cost * volume / position.trade_data.volume.max(1);
            *cost -= share;
            share
        });
        let commission = opening_commission + self.commission(symbol, volume);
        let gross = self.profit(position, volume, price);
        let is_converted =
            self.listing(symbol).is_ok_and(|listing| listing.assets().1 != asset_id(self.currency));
        let fee = if is_converted { -gross.abs() * self.conditions.conversion_fee / 10_000 } else { 0 };

        let result = gross + swap + commission + fee;
        self.change_balance(result);
        self.results.push((self.now, result));
        wire::ClosePositionDetail {
            entry_price: position.price(),
            gross_profit: self.on_wire(gross),
            swap: self.on_wire(swap),
            commission: self.on_wire(commission),
            pnl_conversion_fee: Some(self.on_wire(fee)),
            balance: self.on_wire(self.balance),
            balance_version: Some(self.balance_version),
            money_digits: Some(self.money_digits()),
        }
    }

    /// Returns an open position's profit with its swap and its opening commission, in cents.
    pub(super) fn net_profit(&self, position: &wire::Position) -> i64 {
        let Costs { swap, commission } = self.costs.get(&position.position_id).copied().unwrap_or_default();
        self.open_profit(position) + swap + commission
    }

    pub fn equity(&self) -> i64 {
        self.balance + self.open_positions().map(|position| self.net_profit(position)).sum::<i64>()
    }

    pub(crate) fn bid(&self, symbol: i64) -> f64 {
        self.listing(symbol).map_or(0.0, |listing| listing.round(self.prices[listing.market]))
    }

    pub(super) fn ask(&self, symbol: i64) -> f64 {
        self.moved(symbol, self.bid(symbol), self.conditions.spread_points as f64)
    }

    /// The price at which this side trades.
    pub(super) fn entry_price(&self, data: &wire::TradeData) -> f64 {
        if direction(data) > 0.0 { self.ask(data.symbol_id) } else { self.bid(data.symbol_id) }
    }

    /// The price at which a position of this side closes.
    pub(crate) fn closing_price(&self, data: &wire::TradeData) -> f64 {
        if direction(data) > 0.0 { self.bid(data.symbol_id) } else { self.ask(data.symbol_id) }
    }

    /// The price that is so many steps of the symbol's last digit higher.
    pub(super) fn moved(&self, symbol: i64, price: f64, points: f64) -> f64 {
        self.listing(symbol).map_or(price, |listing| listing.round(price + points * listing.point()))
    }

    pub(super) fn open_profit(&self, position: &wire::Position) -> i64 {
        self.profit(position, position.trade_data.volume, self.closing_price(&position.trade_data))
    }

    /// What closing that volume at that price gains, in cents.
    pub(super) fn profit(&self, position: &wire::Position, volume: i64, price: f64) -> i64 {
        let gain = (price - position.price()) * direction(&position.trade_data);
        self.in_cents(position.trade_data.symbol_id, gain * volume as f64)
    }

    /// Converts hundredths of the symbol's quote asset to those of the deposit currency.
    pub(super) fn in_cents(&self, symbol: i64, mut amount: f64) -> i64 {
        let mut asset = self.listing(symbol).map_or(0, |listing| listing.assets().1);
        for step in self.chain(asset, asset_id(self.currency)) {
            let (base, quote) = step.assets();
            let price = self.bid(step.id);
            (asset, amount) = if asset == base { (quote, amount * price) } else { (base, amount / price) };
        }
        amount.round() as i64
    }
}
