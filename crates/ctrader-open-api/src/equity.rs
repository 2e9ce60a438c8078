//! Follows an account's equity from price ticks.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use cfleet_copy_engine::{Balance, EquityBand, Holdings, Quote, SymbolId, Urgency};
use futures_util::future::try_join_all;
use rust_decimal::Decimal;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::{Account, Result};

/// The least time between two readings, except before one that is to confirm that a limit has been reached.
const LEAST_PAUSE: Duration = Duration::from_millis(500);
/// How often the funds are read while the positions cannot be priced.
const PAUSE_WITHOUT_PRICES: Duration = Duration::from_secs(2);

type Quotes = BTreeMap<SymbolId, Quote>;

/// What an estimate starts from: the equity that the broker has stated for these holdings at these prices.
struct Reading {
    holdings: Holdings,
    quotes: Quotes,
    equity: Decimal,
}

impl Account {
    /// Reads the funds whenever the holdings change, or ticks put the equity outside the band, and reports them. It
    /// does nothing while there is no band, or nothing is held.
    pub async fn follow_equity(
        &self,
        mut band: watch::Receiver<Option<EquityBand>>,
        report: impl Fn(Result<Balance>),
    ) -> Infallible {
        let mut urgency = Urgency::Due;
        let mut reading = None;
        loop {
            let is_exposed = |band: &Option<EquityBand>| {
                band.as_ref().is_some_and(|band| band.holdings != Holdings::default())
            };
            let Some(holdings) =
                band.wait_for(is_exposed).await.ok().and_then(|band| Some(band.as_ref()?.holdings.clone()))
            else {
                return std::future::pending().await;
            };
            let pause_end = Instant::now() + LEAST_PAUSE;
            let earlier = reading.take();
            reading = match (std::mem::replace(&mut urgency, Urgency::Due), &earlier) {
                (Urgency::PastLimit, _) => {
                    let confirmed = self.urgent().take_reading(holdings, &report).await;
                    // Bad ticks could otherwise cause one urgent reading after another.
                    sleep_until(pause_end).await;
                    confirmed
                }
                // When a market moves, many accounts are read at once. One that reaches a limit leaves that queue.
                (_, Some(earlier)) => tokio::select! {
                    biased;
                    read = self.take_reading(holdings, &report) => read,
                    _ = self.until_estimate(&mut band, earlier, Urgency::PastLimit) => {
                        urgency = Urgency::PastLimit;
                        continue;
                    }
                },
                (_, None) => self.take_reading(holdings, &report).await,
            };
            let Some(reading) = &reading else {
                sleep(PAUSE_WITHOUT_PRICES).await;
                continue;
            };
            let past_limit = self.until_estimate(&mut band, reading, Urgency::PastLimit);
            urgency = match timeout_at(pause_end, past_limit).await {
                Ok(urgency) => urgency,
                Err(_) => self.until_estimate(&mut band, reading, Urgency::Due).await,
            };
        }
    }

    /// Reads the funds and reports them. Returns `None` unless the prices are known too.
    async fn take_reading(&self, holdings: Holdings, report: impl Fn(Result<Balance>)) -> Option<Reading> {
        // The prices are taken first, so that a tick during the reading is counted twice and not missed.
        let quotes = self.quotes(&holdings).await;
        let funds = self.funds().await;
        report(funds.clone());
        Some(Reading { holdings, quotes: quotes.ok()?, equity: funds.ok()?.equity })
    }

    /// Estimates the equity at each tick, until that is at least this urgent, and returns how urgent it is.
    async fn until_estimate(
        &self,
        band: &mut watch::Receiver<Option<EquityBand>>,
        reading: &Reading,
        least: Urgency,
    ) -> Urgency {
        let mut ticks = self.market(|market| market.ticks.subscribe());
        loop {
            let urgency = self.urgency(band, reading).await;
            if urgency >= least {
                return urgency;
            }
            tokio::select! {
                Ok(()) = ticks.changed() => {}
                Ok(()) = band.changed() => {}
                else => std::future::pending().await,
            }
        }
    }

    /// Judges the latest prices. A reading is due if they give no estimate, or if the holdings have changed.
    async fn urgency(&self, band: &mut watch::Receiver<Option<EquityBand>>, reading: &Reading) -> Urgency {
        let Reading { holdings, quotes: earlier, equity } = reading;
        let gain = self.quotes(holdings).await.ok().and_then(|quotes| holdings.gain(earlier, &quotes));
        match (&*band.borrow_and_update(), gain.and_then(|gain| equity.checked_add(gain))) {
            (Some(band), Some(estimate)) => match band.urgency(*equity, estimate) {
                Urgency::Quiet if band.holdings != *holdings => Urgency::Due,
                urgency => urgency,
            },
            _ => Urgency::Due,
        }
    }

    async fn quotes(&self, holdings: &Holdings) -> Result<Quotes> {
        let symbols = BTreeSet::from_iter(holdings.symbols());
        let quotes = symbols
            .into_iter()
            .map(|symbol| async move { self.quote(symbol).await.map(|quote| (symbol, quote)) });
        Ok(try_join_all(quotes).await?.into_iter().collect())
    }
}
