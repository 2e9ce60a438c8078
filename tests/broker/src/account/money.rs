//! Prices, profit and the balance.

use cfleet_ctrader_open_api::wire::{self, ChangeBalanceType, ExecutionType, Frame};

use super::{Account, MONEY_DIGITS, direction};
use crate::brokers::asset_id;

impl Account {
    /// Deposits that many cents, or withdraws them.
    pub fn transfer(&mut self, cents: i64) {
        self.change_balance(cents);
        let operation = if cents < 0 { ChangeBalanceType::Withdraw } else { ChangeBalanceType::Deposit };
        let transfer = wire::DepositWithdraw {
            operation_type: operation.into(),
            balance_history_id: self.next_id(),
            balance: self.balance,
            delta: if self.variant.signs_withdrawals { cents } else { cents.abs() },
            change_balance_timestamp: self.now,
            balance_version: Some(self.balance_version),
            money_digits: Some(MONEY_DIGITS),
        };
        self.transfers.push(transfer.clone());
        self.events.push(Frame::of(&wire::ExecutionEvent {
            ctid_trader_account_id: self.id,
            execution_type: ExecutionType::DepositWithdraw.into(),
            deposit_withdraw: Some(transfer),
            ..Default::default()
        }));
    }

    /// Adds a result of trading, in cents.
    pub fn change_balance(&mut self, cents: i64) {
        self.balance += cents;
        self.balance_version += 1;
    }

    pub fn equity(&self) -> i64 {
        self.balance + self.open_positions().map(|position| self.open_profit(position)).sum::<i64>()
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
