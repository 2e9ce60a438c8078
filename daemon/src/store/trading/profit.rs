//! Sums and lists of the stored deals.

use cfleet_api_types::{BrokerAccountId, ClosedTrade, Page};
use cfleet_copy_engine::{BalanceVersion, Time};
use cfleet_types::InstanceId;
use postgres_types::Json;
use serde::Serialize;

use super::{ATTRIBUTION, IS_OF_RUN};
use crate::decide::profit::Realized;
use crate::store::database::{json, sql};
use crate::store::{PageCursor, Result, Store};

/// Which deals of one account to sum up.
#[derive(Debug, Serialize)]
pub struct DayWindows {
    pub account: BrokerAccountId,
    /// The start of each window, in order. The last one has no end.
    pub starts: Vec<Time>,
    /// Later changes of the balance are left out, so that the sums agree with the funds that have this version.
    pub up_to: Option<BalanceVersion>,
}

impl Store {
    /// Sums up closing deals by account, window, owner and symbol.
    pub async fn realized(&self, windows: &[DayWindows]) -> Result<Vec<Realized>> {
        let sums = sql!(file "../sql/trading/sum_deals.sql" with [ATTRIBUTION], windows = Json(windows))
            .column(&self.db)
            .await?;
        Ok(sums.into_iter().map(|Json(sum)| sum).collect())
    }

    /// Lists an account's closing deals, or only those of one run, newest first.
    pub async fn closed_trades(
        &self,
        account: BrokerAccountId,
        run: Option<InstanceId>,
        cursor: PageCursor,
    ) -> Result<Page<ClosedTrade>> {
        let rows = sql!(
            file "../sql/trading/list_trades.sql" with [ATTRIBUTION, IS_OF_RUN],
            account,
            run,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page_with(rows, |row| json(row, "trade"))
    }
}
