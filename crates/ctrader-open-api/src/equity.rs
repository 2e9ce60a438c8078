//! Follows an account's equity from price ticks.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use cfleet_copy_engine::{Balance, EquityBand, Holdings, Quote, SymbolId};
use futures_util::future::try_join_all;
use rust_decimal::Decimal;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{Account, Result};

/// How often the latest ticks are valued. That takes no request.
const ESTIMATE_INTERVAL: Duration = Duration::from_millis(100);
/// The least time between two readings, however near a limit the equity is.
const LEAST_PAUSE: Duration = Duration::from_millis(500);
/// How often the funds are read while the positions cannot be priced.
const PAUSE_WITHOUT_PRICES: Duration = Duration::from_secs(2);

type Quotes = BTreeMap<SymbolId, Quote>;

impl Account {
    /// Reads the funds whenever the holdings change, or ticks put the equity outside the band, and reports them. It
    /// does nothing while there is no band, or nothing is held.
    pub async fn follow_equity(
        &self,
        mut band: watch::Receiver<Option<EquityBand>>,
        report: impl Fn(Result<Balance>),
    ) -> Infallible {
        loop {
            let is_exposed = |band: &Option<EquityBand>| {
                band.as_ref().is_some_and(|band| band.holdings != Holdings::default())
            };
            let Some(holdings) =
                band.wait_for(is_exposed).await.ok().and_then(|band| Some(band.as_ref()?.holdings.clone()))
            else {
                return std::future::pending().await;
            };
            let next_reading = Instant::now() + LEAST_PAUSE;
            // The prices are taken first, so that a tick during the reading is counted twice and not missed.
            let marks = self.quotes(&holdings).await;
            let funds = self.funds().await;
            report(funds.clone());
            match marks.ok().zip(funds.ok()) {
                Some((marks, funds)) => self.until_outside(&band, &holdings, &marks, funds.equity).await,
                None => sleep(PAUSE_WITHOUT_PRICES).await,
            }
            sleep_until(next_reading).await;
        }
    }

    /// Waits until the estimate has left the band, or can no longer be made. `equity` is what the broker stated for
    /// these holdings at the prices `marks`.
    async fn until_outside(
        &self,
        band: &watch::Receiver<Option<EquityBand>>,
        holdings: &Holdings,
        marks: &Quotes,
        equity: Decimal,
    ) {
        loop {
            sleep(ESTIMATE_INTERVAL).await;
            let gain = self.quotes(holdings).await.ok().and_then(|quotes| holdings.gain(marks, &quotes));
            let estimate = gain.and_then(|gain| equity.checked_add(gain));
            let is_quiet = |band: &EquityBand| {
                band.holdings == *holdings && estimate.is_some_and(|estimate| band.quiet.contains(&estimate))
            };
            if !band.borrow().as_ref().is_some_and(is_quiet) {
                return;
            }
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
