//! Reads an account's prices and funds.

use std::collections::BTreeMap;
use std::time::Duration;

use cfleet_copy_engine::{
    AssetId, Balance, BalanceVersion, PositionId, Quote, Spot, SymbolId, Time, Transfer,
};
use cfleet_runtime::lock;
use chrono::{TimeDelta, Utc};
use futures_util::future::try_join_all;
use rust_decimal::Decimal;
use tokio::time::timeout;

use crate::account::CLOCK_ALLOWANCE;
use crate::cache::{Market, RawBalance};
use crate::rate_limiter::Priority;
use crate::{Account, Error, Result, translate, wire};

/// The latest price follows a subscription at once, even if the market is closed.
const FIRST_SPOT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_READS_OF_FUNDS: usize = 6;
/// Only this many of those wait behind other requests. The first often just learns the balance.
const READS_IN_TURN: usize = 2;
/// One request for the cash flow spans a week at most.
const CASH_FLOW_WINDOW: TimeDelta = TimeDelta::weeks(1);
const MAX_CASH_FLOW_WINDOWS: usize = 26;

/// An account's funds, with the profits that its equity includes.
#[derive(Clone)]
pub struct Valuation {
    /// The balance and the equity.
    pub funds: Balance,
    /// The net profit of each open position.
    pub profits: BTreeMap<PositionId, Decimal>,
}

impl Account {
    /// Reads a symbol's prices, and the rate from its quote asset to the deposit currency.
    pub async fn quote(&self, symbol: SymbolId) -> Result<Quote> {
        let catalog = self.known_catalog().await?;
        let unpriced = || Error::Unanswered("it cannot price the symbol".into());
        let symbol_info = catalog.get(symbol).ok_or_else(unpriced)?;
        let chain = async {
            let chain = self.chain(symbol_info.quote_asset.ok_or_else(unpriced)?).await?.into_iter();
            try_join_all(chain.map(async |step| self.raw_spot(step.symbol_id).await.map(|spot| (step, spot))))
                .await
        };
        let (own, chain) = tokio::try_join!(self.raw_spot(symbol.0), chain)?;
        translate::quote(symbol_info, &own, &chain).ok_or_else(unpriced)
    }

    /// Reads the balance and the equity.
    pub async fn funds(&self) -> Result<Balance> {
        Ok(self.valuation().await?.funds)
    }

    /// Reads the funds, and the profit of each position.
    ///
    /// The broker reports no equity, so it is the balance plus the open positions' net profit. A close between the two
    /// reads would count twice or not at all, so the balance must be the same before and after.
    pub async fn valuation(&self) -> Result<Valuation> {
        let request = wire::GetPositionUnrealizedPnLReq { ctid_trader_account_id: self.id.0 };
        let mut before = self.market(|market| market.balance);
        for tries in 0..MAX_READS_OF_FUNDS {
            // While requests queue for seconds, a busy account's balance changes between any two that wait their turn.
            let priority = if tries < READS_IN_TURN { Priority::Read } else { Priority::Close };
            let open: wire::GetPositionUnrealizedPnLRes = self.ask(priority, &request).await?;
            let trader = self.trader(priority).await?;
            let after = RawBalance { amount: trader.balance, version: trader.balance_version };
            self.market(|market| market.balance = Some(after));
            if before.replace(after) == Some(after) {
                let valuation = || {
                    let profit = |one: &wire::PositionUnrealizedPnL| {
                        Some((
                            PositionId(one.position_id),
                            translate::money(one.net_unrealized_pn_l, Some(open.money_digits))?,
                        ))
                    };
                    let profits: BTreeMap<_, _> =
                        open.position_unrealized_pn_l.iter().map(profit).collect::<Option<_>>()?;
                    let balance = translate::money(trader.balance, trader.money_digits)?;
                    let equity = profits.values().fold(balance, |sum, profit| sum.saturating_add(*profit));
                    let balance_version = trader.balance_version.map(BalanceVersion);
                    Some(Valuation { funds: Balance { balance, equity, balance_version }, profits })
                };
                return valuation()
                    .ok_or_else(|| Error::Unanswered("its `moneyDigits` make no sense".into()));
            }
        }
        Err(Error::Unanswered("the balance keeps changing".into()))
    }

    /// Reads the changes of the balance since then that are not deals, going back half a year at most.
    pub async fn transfers(&self, since: Time) -> Result<Vec<Transfer>> {
        let ends =
            std::iter::successors(Some(Utc::now() + CLOCK_ALLOWANCE), |end| Some(*end - CASH_FLOW_WINDOW));
        let mut transfers = BTreeMap::new();
        for end in ends.take_while(|end| *end > since).take(MAX_CASH_FLOW_WINDOWS) {
            let request = wire::CashFlowHistoryListReq {
                ctid_trader_account_id: self.id.0,
                from_timestamp: since.max(end - CASH_FLOW_WINDOW).timestamp_millis(),
                to_timestamp: end.timestamp_millis(),
            };
            let list: wire::CashFlowHistoryListRes = self.ask(Priority::History, &request).await?;
            let listed = list.deposit_withdraw.iter().filter_map(translate::transfer);
            transfers.extend(listed.map(|transfer| (transfer.balance_version, transfer)));
        }
        Ok(transfers.into_values().collect())
    }

    /// Returns a symbol's latest prices. The first call subscribes to them, and waits for them to arrive.
    pub async fn spot(&self, symbol: SymbolId) -> Result<Spot> {
        let spot = translate::spot(&self.raw_spot(symbol.0).await?);
        spot.ok_or_else(|| Error::Unanswered("its price makes no sense".into()))
    }

    async fn raw_spot(&self, symbol: i64) -> Result<wire::SpotEvent> {
        let is_whole = |spot: &wire::SpotEvent| spot.bid.and(spot.ask).is_some();
        let mut spot = self.market(|market| market.spots.entry(symbol).or_default().subscribe());
        if !is_whole(&spot.borrow()) {
            let request =
                wire::SubscribeSpotsReq { ctid_trader_account_id: self.id.0, symbol_id: vec![symbol] };
            let outcome = self.ask::<wire::SubscribeSpotsRes>(Priority::Open, &request).await;
            if let Err(error) = outcome
                && !error.is(&["ALREADY_SUBSCRIBED"])
            {
                return Err(error);
            }
        }
        match timeout(FIRST_SPOT_TIMEOUT, spot.wait_for(is_whole)).await {
            Ok(Ok(spot)) => Ok(spot.clone()),
            _ => Err(Error::Unanswered("it has sent no price".into())),
        }
    }

    /// Returns the symbols that convert an asset to the deposit asset. There are none if it is that asset.
    async fn chain(&self, from: AssetId) -> Result<Vec<wire::LightSymbol>> {
        if let Some(known) = self.market(|market| market.chains.get(&from).cloned()) {
            return Ok(known);
        }
        let first_asset_id = from.0;
        let last_asset_id = self.trader(Priority::Read).await?.deposit_asset_id;
        let mut chain = Vec::new();
        if first_asset_id != last_asset_id {
            let request = wire::SymbolsForConversionReq {
                ctid_trader_account_id: self.id.0,
                first_asset_id,
                last_asset_id,
            };
            chain = self.ask::<wire::SymbolsForConversionRes>(Priority::Open, &request).await?.symbol;
            if chain.is_empty() {
                return Err(Error::Unanswered("it has no rate to the deposit currency".into()));
            }
        }
        self.market(|market| market.chains.insert(from, chain.clone()));
        Ok(chain)
    }

    pub(crate) fn market<T>(&self, work: impl FnOnce(&mut Market) -> T) -> T {
        work(lock(&self.session.markets).entry(self.id).or_default())
    }
}
