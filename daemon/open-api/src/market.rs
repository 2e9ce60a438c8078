//! An account's prices and funds.

use std::collections::HashMap;
use std::time::Duration;

use cfleet_copy::{AssetId, Funds, Quote, SymbolId};
use cfleet_service::lock;
use futures_util::future::try_join_all;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::pace::Urgency;
use crate::{Account, Error, Result, translate, wire};

/// The latest price follows a subscription at once, even if the market is closed.
const FIRST_SPOT_PATIENCE: Duration = Duration::from_secs(3);
const MOST_READS_OF_FUNDS: usize = 4;

/// What is known of one account while it is logged in. A symbol stays subscribed, so only its first quote is slow.
#[derive(Default)]
pub(crate) struct Market {
    spots: HashMap<i64, watch::Sender<wire::SpotEvent>>,
    /// From each asset to the deposit asset.
    chains: HashMap<AssetId, Vec<wire::LightSymbol>>,
    balance: Option<i64>,
}

impl Market {
    /// An event may have only one side.
    pub fn hear(&self, new: &wire::SpotEvent) {
        if let Some(spot) = self.spots.get(&new.symbol_id) {
            spot.send_modify(|spot| (spot.bid, spot.ask) = (new.bid.or(spot.bid), new.ask.or(spot.ask)));
        }
    }
}

impl Account {
    pub async fn quote(&self, symbol: SymbolId) -> Result<Quote> {
        let (catalog, unpriced) =
            (self.catalog().await?, || Error::Unanswered("it cannot price the symbol".into()));
        let contract = catalog.get(symbol).ok_or_else(unpriced)?;
        let chain = async {
            let chain = self.chain(contract.quote_asset.ok_or_else(unpriced)?).await?.into_iter();
            try_join_all(chain.map(async |link| self.spot(link.symbol_id).await.map(|spot| (link, spot))))
                .await
        };
        let (own, chain) = tokio::try_join!(self.spot(symbol.0), chain)?;
        translate::quote(contract, &own, &chain).ok_or_else(unpriced)
    }

    /// The broker reports no equity, so it is the balance plus the open positions' net profit. A close
    /// between the two reads would count twice or not at all, so the balance must be the same before and after.
    pub async fn funds(&self) -> Result<Funds> {
        let request = wire::GetPositionUnrealizedPnLReq { ctid_trader_account_id: self.id.0 };
        let mut before = self.market(|market| market.balance);
        for _ in 0..MOST_READS_OF_FUNDS {
            let open: wire::GetPositionUnrealizedPnLRes = self.ask(Urgency::Read, &request).await?;
            let trader = self.trader().await?;
            self.market(|market| market.balance = Some(trader.balance));
            if before.replace(trader.balance) == Some(trader.balance) {
                let profits =
                    open.position_unrealized_pn_l.iter().map(|position| position.net_unrealized_pn_l);
                let profit = translate::money(profits.fold(0, i64::saturating_add), Some(open.money_digits));
                let funds = translate::money(trader.balance, trader.money_digits).zip(profit);
                let funds = funds.map(|(balance, profit)| Funds { balance, equity: balance + profit });
                return funds.ok_or_else(|| Error::Unanswered("its `moneyDigits` make no sense".into()));
            }
        }
        Err(Error::Unanswered("the balance keeps changing".into()))
    }

    async fn spot(&self, symbol: i64) -> Result<wire::SpotEvent> {
        let is_whole = |spot: &wire::SpotEvent| spot.bid.and(spot.ask).is_some();
        let mut spot = self.market(|market| market.spots.entry(symbol).or_default().subscribe());
        if !is_whole(&spot.borrow()) {
            let request =
                wire::SubscribeSpotsReq { ctid_trader_account_id: self.id.0, symbol_id: vec![symbol] };
            let outcome = self.ask::<wire::SubscribeSpotsRes>(Urgency::Open, &request).await;
            outcome.err().filter(|error| !error.is(&["ALREADY_SUBSCRIBED"])).map_or(Ok(()), Err)?;
        }
        match timeout(FIRST_SPOT_PATIENCE, spot.wait_for(is_whole)).await {
            Ok(Ok(spot)) => Ok(spot.clone()),
            _ => Err(Error::Unanswered("it has sent no price".into())),
        }
    }

    async fn chain(&self, from: AssetId) -> Result<Vec<wire::LightSymbol>> {
        if let Some(known) = self.market(|market| market.chains.get(&from).cloned()) {
            return Ok(known);
        }
        let (first_asset_id, last_asset_id) = (from.0, self.trader().await?.deposit_asset_id);
        let mut chain = Vec::new();
        if first_asset_id != last_asset_id {
            let request = wire::SymbolsForConversionReq {
                ctid_trader_account_id: self.id.0,
                first_asset_id,
                last_asset_id,
            };
            chain = self.ask::<wire::SymbolsForConversionRes>(Urgency::Open, &request).await?.symbol;
            if chain.is_empty() {
                return Err(Error::Unanswered("it has no rate to the deposit currency".into()));
            }
        }
        self.market(|market| market.chains.insert(from, chain.clone()));
        Ok(chain)
    }

    fn market<T>(&self, work: impl FnOnce(&mut Market) -> T) -> T {
        work(lock(&self.session.markets).entry(self.id).or_default())
    }
}
